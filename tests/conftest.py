import os
import signal

import pytest
from hypothesis import settings
from support.server import Server, completion, streamed
from support.servers import Postgres

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")
# A background job inherits an ignored SIGINT, and would pass that on to the Ctrl-C tests.
signal.signal(signal.SIGINT, signal.default_int_handler)
os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", DO_NOT_TRACK="1")


@pytest.fixture
def server():
    with Server() as started:
        yield started


@pytest.fixture(params=[completion, streamed], ids=["whole", "streamed"])
def reply(request):
    """Builds a Chat reply; a test that uses it runs streamed and not."""
    return request.param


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
