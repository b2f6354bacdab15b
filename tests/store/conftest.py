import multiprocessing

import pytest
from store.shop import Shop

pytest.register_assert_rewrite("toolturn.store.contract")

_PRELOADED = [
    "toolturn.runtime.agent",
    "toolturn.store.postgres",
    "toolturn.store.sqlite",
    "toolturn.testing",
    "toolturn.tools.signature",
    "pytest",
]


@pytest.fixture
def shop(location, tmp_path):
    return Shop(location, tmp_path / "ledger")


@pytest.fixture
def spawn():
    """Calls a function in a new process, forked from one that has the imports behind it."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(_PRELOADED)
    started = []

    def start(function, *arguments):
        started.append(context.Process(target=function, args=arguments))
        started[-1].start()
        return started[-1]

    start.context = context
    yield start
    for process in started:
        process.kill()
        process.join()
