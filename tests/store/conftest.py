import multiprocessing

import pytest
from store.shop import Shop
from support.servers import Postgres

pytest.register_assert_rewrite("toolturn.store.contract")

_PRELOADED = [
    "toolturn.runtime.agent",
    "toolturn.store.postgres",
    "toolturn.store.sqlite",
    "toolturn.testing",
    "toolturn.tools.signature",
    "pytest",
]


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def location(request, tmp_path):
    """An empty store of each kind."""
    if request.param == "sqlite":
        return str(tmp_path / "runs.db")
    return request.getfixturevalue("postgres").new_store()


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
