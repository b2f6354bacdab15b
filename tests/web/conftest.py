import pytest
from support import need_module
from support.web import Shop


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def location(request, tmp_path):
    for name in "starlette", "httpx", "uvicorn":
        need_module(name)
    if request.param == "sqlite":
        return tmp_path / "runs.db"
    return request.getfixturevalue("postgres").new_store()


@pytest.fixture
def shop(location):
    made = Shop(location)
    yield made
    made.gate.set()
    made.agent.store.close()
