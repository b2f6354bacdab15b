"""A connection in `deps` has one user at a time, and lazy values are read where they work."""

import asyncio
import contextlib
import dataclasses
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from support import need_module, told
from support.servers import Postgres

from toolturn import Agent, Context, Hooks, events, tool
from toolturn.testing import Scripted, calls


class Connection:
    """A DB-API driver's, which notes who has it."""

    def __init__(self):
        self.log = []

    def cursor(self): ...

    def commit(self): ...

    @contextlib.contextmanager
    def used(self, name):
        self.log.append(name)
        yield
        self.log.append(name)

    def work(self, name):
        with self.used(name):
            time.sleep(0.01)


def in_turn(*names):
    return [name for name in names for _ in range(2)]


def agent_for(reply, *tools, **options):
    return Agent(Scripted(reply, "Done."), tools=tools, **options)


@dataclasses.dataclass(slots=True)
class Slotted:
    db: object


@pytest.mark.parametrize("form", ["run", "stream"])
@pytest.mark.parametrize(
    "wrap",
    [
        lambda db: db,
        lambda db: {"user": "ann", "db": db},
        Slotted,
        lambda db: SimpleNamespace(repos=[SimpleNamespace(_db=db)]),
    ],
)
def test_calls_use_it_in_call_order(wrap, form):
    db = Connection()

    @tool(effect="read")
    def query(ctx: Context, n: int) -> None:
        db.work(n)

    async def query_async(n: int) -> None:  # through its closure
        with db.used(n):
            await asyncio.sleep(0.01)

    reply = [calls("query", n=0), calls("query", n=1), calls("query_async", n=2)]
    agent = agent_for([*reply, calls("query", n=3)], query, query_async)
    outcome = getattr(agent, form)("Go", deps=wrap(db))
    if form == "stream":
        list(outcome)
    assert db.log == in_turn(0, 1, 2, 3)


def test_tools_that_cannot_reach_it_still_run_together():
    both = threading.Barrier(2, timeout=20)

    def meet() -> int:
        return both.wait()

    result = agent_for([calls("meet")] * 2, meet).run("Go", deps=Connection())
    assert sorted(call.value for call in result.calls) == [0, 1]


def test_an_engine_is_no_connection(tmp_path):
    need_module("sqlalchemy")
    from sqlalchemy import create_engine

    engine, both = create_engine(f"sqlite:///{tmp_path}/db"), threading.Barrier(2, timeout=20)
    engine.connect().close()

    def meet(ctx: Context) -> int:
        return both.wait()

    result = agent_for([calls("meet")] * 2, meet).run("Go", deps={"engine": engine})
    assert sorted(call.value for call in result.calls) == [0, 1]
    engine.dispose()


def test_hooks_inner_calls_and_inner_agents_take_turns_too():
    db = Connection()

    def query(ctx: Context, n: int) -> None:
        ctx.deps.work(n)

    async def several(ctx: Context) -> None:
        await asyncio.gather(ctx.call("query", n=1), ctx.call("query", n=2))

    def check(call, ctx):
        if call.arguments == {"n": 5}:
            ctx.deps.work("hook")

    helper = agent_for([calls("query", n=3), calls("query", n=4)], query).as_tool("helper")
    reply = [calls("query", n=0), calls("several"), calls("helper", task="Go"), calls("query", n=5)]
    agent_for(reply, query, several, helper, hooks=Hooks(before_call=check)).run("Go", deps=db)
    assert db.log == in_turn(0, 1, 2, 3, 4, "hook", 5)


async def test_runs_that_share_one_take_turns():
    def query(ctx: Context, n: int) -> None:
        ctx.deps.work(n)

    db = Connection()
    await asyncio.gather(
        *(agent_for(calls("query", n=n), query).arun("Go", deps=db) for n in range(4))
    )
    assert db.log[::2] == db.log[1::2]
    assert sorted(db.log) == in_turn(0, 1, 2, 3)


def test_a_call_past_its_time_limit_keeps_it_until_its_thread_ends():
    db, free = Connection(), threading.Event()

    @tool(timeout=0.05)
    def stuck(ctx: Context) -> None:
        with db.used("stuck"):
            free.wait(20)

    @tool(timeout=0.05)
    def impatient(ctx: Context) -> None:
        db.work("impatient")

    def patient(ctx: Context) -> None:
        db.work("patient")

    result = agent_for([calls("stuck"), calls("impatient")], stuck, impatient).run("Go", deps=db)
    assert "was not run" in told(result.calls[1])["details"]
    threading.Timer(0.05, free.set).start()
    agent_for(calls("patient"), patient).run("Go", deps=db)
    assert db.log == in_turn("stuck", "patient")


def test_a_sqlite_connection_is_used_on_its_own_thread():
    def query(ctx: Context, n: int):
        return ctx.deps.execute("select ? as n", [n])

    with contextlib.closing(sqlite3.connect(":memory:")) as db:
        result = agent_for([calls("query", n=1), calls("query", n=2)], query).run("Go", deps=db)
    assert [told(call) for call in result.calls] == [[{"n": 1}], [{"n": 2}]]
    assert result.calls[0].value == [{"n": 1}]  # the cursor is used up


@pytest.mark.slow
async def test_psycopg_transactions_are_not_interleaved():
    def query(ctx: Context, n: int):
        with ctx.deps.transaction():
            ctx.deps.execute("select set_config('app.n', %s, true), pg_sleep(0.02)", [str(n)])
            return ctx.deps.execute("select current_setting('app.n')::int as n")

    agent = agent_for([calls("query", n=n) for n in range(3)], query)
    with Postgres() as server:
        import psycopg

        with psycopg.connect(server.url(), autocommit=True) as db:
            result = await agent.arun("Go", deps=db)
    assert [told(call) for call in result.calls] == [[{"n": n}] for n in range(3)]


@pytest.fixture
def flask_context():
    need_module("flask")
    import flask

    with flask.Flask(__name__).app_context():
        yield


def test_a_stream_runs_its_tools_on_whichever_thread_reads_it(flask_context):
    def where() -> int:
        return threading.get_ident()

    stream = Agent(Scripted(calls("where"), calls("where"), "Done."), tools=[where]).stream("Go")
    next(event for event in stream if isinstance(event, events.CallFinished))
    with ThreadPoolExecutor(1) as other:
        *_, last = other.submit(list, stream).result()
        threads = [threading.get_ident(), other.submit(where).result()]
    assert [call.value for call in last.result.calls] == threads


def test_ctrl_c_on_the_callers_thread_starts_no_further_call(flask_context):
    ran = []

    def step(n: int) -> None:
        ran.append(n)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        agent_for([calls("step", n=0), calls("step", n=1)], step).run("Go")
    assert ran == [0]


@pytest.mark.parametrize("name", ["blocking", "awaited"])
def test_a_cursor_is_read_on_the_thread_that_made_it(name):
    def blocking():
        return {"rows": sqlite3.connect(":memory:").execute("select 1 as n")}

    async def awaited():
        return blocking()

    result = agent_for(calls(name), blocking, awaited).run("Go")
    assert told(result.calls[0]) == {"rows": [{"n": 1}]}


async def test_an_async_tools_lazy_value_is_read_off_the_loop():
    async def where():
        return {"thread": (threading.get_ident() for _ in "x")}

    result = await agent_for(calls("where"), where).arun("Go")
    (thread,) = told(result.calls[0])["thread"]
    assert thread != threading.get_ident()


def test_a_lazy_value_that_raises_is_a_failed_call():
    def broken():
        return {"rows": (1 / n for n in [0])}

    assert agent_for(calls("broken"), broken).run("Go").calls[0].error
