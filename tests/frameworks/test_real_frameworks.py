"""Each framework runs in a process of its own, since each changes the one that it is in."""

import contextlib
import json
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated

import httpx
import pytest
from support import need_module
from support.servers import free_port, until

from toolturn import Agent, Context, tool
from toolturn.testing import Scripted, calls

pytestmark = pytest.mark.slow

APPS = Path(__file__).parent / "apps"
TOKYO = ["Asia/Tokyo", "fr"]
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="its workers are forked")


def printed(script, folder, *arguments):
    command = [sys.executable, APPS / script, *arguments]
    quiet = os.environ | {"STREAMLIT_BROWSER_GATHER_USAGE_STATS": "false"}
    done = subprocess.run(command, cwd=folder, env=quiet, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@contextlib.contextmanager
def serving(folder, command):
    path = os.pathsep.join([str(APPS), os.environ.get("PYTHONPATH", "")])
    command = [sys.executable, "-m", *command.split()]
    with subprocess.Popen(command, cwd=folder, env=os.environ | {"PYTHONPATH": path}) as server:
        try:
            yield
        finally:
            server.terminate()


@pytest.fixture
def django_view(tmp_path):
    need_module("django")
    return lambda name: printed("django_site.py", tmp_path, tmp_path, name)


def test_everything_in_a_django_view_has_its_transaction_time_zone_and_language(django_view):
    page = django_view("in_a_transaction")
    books = ["view", "tool", "inner call", "inner agent", "async"]
    by_async = {"books": books, "locale": TOKYO}
    assert page["told"] == [books[:2], TOKYO, books[:3], 0, by_async]
    assert page["seen"] == [[n, True, *TOKYO] for n in ("instructions", "approval", "validate")]
    assert (page["value"], page["left"], page["loop_noted"]) == ("QuerySet", 0, False)


def test_a_streamed_django_response_runs_tools_on_its_thread(django_view):
    assert django_view("streamed") is True


def test_an_async_django_view_shares_its_locale_and_leaves_no_connection_open(django_view):
    assert django_view("asynchronous") == {
        "told": [[1, *TOKYO], [{"title": "Dune"}]],
        "closed": True,
    }


def test_django_alone_takes_away_no_concurrency_or_time_limit(django_view):
    assert django_view("without_state") == [None, None, "timeout"]


@pytest.fixture(scope="module")
def gevent_worker(tmp_path_factory):
    for name in "gunicorn", "gevent", "flask_sqlalchemy":
        need_module(name)
    address = f"127.0.0.1:{free_port()}"
    command = (
        f"gunicorn -k gevent -b {address} --graceful-timeout 5 --no-control-socket flask_site:app"
    )

    def get(path):
        return httpx.get(f"http://{address}{path}", timeout=40, trust_env=False)

    def answers():
        with contextlib.suppress(httpx.TransportError):
            return get("/")

    with serving(tmp_path_factory.mktemp("flask"), command):
        until(answers)
        yield lambda path: get(path).raise_for_status()


@posix_only
def test_flask_tools_take_turns_with_the_views_session(gevent_worker):
    for user in "ann", "bob":
        page = gevent_worker(f"/orders?user={user}").json()
        assert page["told"] == [[user, count, page["thread"]] for count in (1, 2, 3)]
        assert page["asyncio"] == "works"


@posix_only
def test_a_gevent_worker_serves_other_requests_during_a_run(gevent_worker):
    with ThreadPoolExecutor(4) as clients:
        assert sorted(page.json() for page in clients.map(gevent_worker, ["/meet"] * 4)) == [
            0,
            1,
            2,
            3,
        ]
    assert gevent_worker("/http").text == "Hello."


@posix_only
def test_under_gevent_tools_keep_their_concurrency_and_time_limits(gevent_worker):
    assert gevent_worker("/background").json() == ["hello", "timeout"]


def test_gevent_may_patch_after_the_import_as_with_preload():
    need_module("gevent")
    program = """if True:
        from toolturn import Agent
        from toolturn.testing import Scripted, calls
        import gevent.monkey, threading

        gevent.monkey.patch_all()
        everyone = threading.Barrier(20, timeout=20)

        def meet() -> int:
            return everyone.wait()

        agents = [Agent(Scripted(calls("meet"), "Done."), tools=[meet]) for _ in range(20)]
        runs = [gevent.spawn(agent.run, "Go") for agent in agents]
        assert sorted(run.get().calls[0].value for run in runs) == list(range(20))
    """
    subprocess.run([sys.executable, "-c", program], check=True, timeout=40)


def test_each_streamlit_user_has_their_own_session_state(tmp_path):
    need_module("streamlit")
    carts = [[[repr([item] * 2)], [item] * 2] for item in ("tea", "jam")]
    forms = "run", "stream", "arun", "stop"
    assert printed("streamlit_page.py", tmp_path) == dict.fromkeys(forms, carts)


@posix_only
def test_a_celery_tool_sees_its_task_and_a_soft_time_limit_ends_the_run(tmp_path):
    need_module("celery")
    need_module("sqlalchemy")
    worker = "celery -A celery_tasks worker -c 1 --without-mingle --without-gossip"
    with serving(tmp_path, worker):
        assert printed("celery_tasks.py", tmp_path, "answer", "overrun") == [True, "stopped"]


async def test_fastapi_tools_take_turns_with_an_async_session(tmp_path):
    for name in "fastapi", "sqlalchemy", "aiosqlite", "greenlet":
        need_module(name)
    from fastapi import Depends, FastAPI
    from sqlalchemy import text
    from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine

    engine, app = create_async_engine(f"sqlite+aiosqlite:///{tmp_path}/db"), FastAPI()

    async def session():
        async with AsyncSession(engine) as opened:
            yield opened

    @tool(effect="read")
    async def double(ctx: Context, n: int):
        async with ctx.deps["db"].begin():  # it raises if another call is within its own
            return await ctx.deps["db"].execute(text("select 2 * :n as twice"), {"n": n})

    @app.get("/")
    async def view(db: Annotated[AsyncSession, Depends(session)]):
        agent = Agent(Scripted([calls("double", n=n) for n in range(4)], "Done."), tools=[double])
        result = await agent.arun("Go", deps={"db": db})
        return [json.loads(call.result.text) for call in result.calls]

    async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://app") as web:
        assert (await web.get("/")).json() == [[{"twice": 2 * n}] for n in range(4)]
    await engine.dispose()


def test_in_flask_a_tool_keeps_its_own_time_limit_and_the_context():
    need_module("flask")
    import flask

    seen, release = [], threading.Event()

    @tool(effect="read", timeout=0.2)
    def hang():
        seen.append(flask.g.user)
        release.wait(5)

    with flask.Flask(__name__).app_context():
        flask.g.user = "ann"
        result = Agent(Scripted(calls("hang"), "Sorry."), tools=[hang]).run("Go")
    release.set()
    assert (result.calls[0].error, seen) == ("timeout", ["ann"])
