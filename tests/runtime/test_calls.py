import asyncio
import contextvars
import gc
import threading
import weakref

import pytest
from support import call_once, told
from support.server import DONE, DROP, call, chunk, completion, sse

from toolturn import Agent, Context, LimitExceeded, ToolError, events, tool
from toolturn.testing import Scripted, calls


def traced(log, name, **options):
    async def step(n: int = 0):
        log.append(f"+{name}{n or ''}")
        for _ in range(20):
            await asyncio.sleep(0)
        log.append(f"-{name}{n or ''}")

    return tool(step, name=name, **options)


def test_64_blocking_tools_run_at_once_and_answer_in_order():
    barrier = threading.Barrier(64, timeout=20)

    def wait(n: int):
        barrier.wait()
        return n

    model = Scripted([calls("wait", n=n) for n in range(64)], "done")
    Agent(model, tools=[wait]).run("go")
    assert [r.text for r in model.requests[1].messages[-1].results] == [str(n) for n in range(64)]


@pytest.mark.parametrize("alone", [{"effect": "write"}, {"exclusive": True}])
def test_writes_and_exclusive_tools_run_alone_in_order(alone):
    log = []
    script = [calls("r", n=1), calls("r", n=2), calls("w", n=1), calls("w", n=2), calls("r", n=3)]
    Agent(Scripted(script, "done"), tools=[traced(log, "r"), traced(log, "w", **alone)]).run("go")
    assert log == ["+r1", "+r2", "-r1", "-r2", "+w1", "-w1", "+w2", "-w2", "+r3", "-r3"]


@pytest.mark.parametrize("option", [{"parallel": False}, {"max_concurrency": 1}])
def test_one_at_a_time(option):
    log = []
    model = Scripted([calls("r", n=1), calls("r", n=2)], "done")
    Agent(model, tools=[traced(log, "r", effect="read")], **option).run("go")
    assert log == ["+r1", "-r1", "+r2", "-r2"]


async def test_one_returns_one_raises_one_hangs():
    async def fine():
        return 1

    async def cancelled():
        raise asyncio.CancelledError

    @tool(timeout=0.01)
    async def hangs():
        await asyncio.Event().wait()

    model = Scripted([calls("fine"), calls("cancelled"), calls("hangs")], "done")
    result = await Agent(model, tools=[fine, cancelled, hangs]).arun("go")
    assert [made.error for made in result.calls] == [None, "failed", "timeout"]
    assert asyncio.all_tasks() == {asyncio.current_task()}


def test_the_time_limit_counts_from_the_start_of_the_call():
    @tool(timeout=0.25)
    async def slow():
        await asyncio.sleep(0.03)

    result = Agent(Scripted([calls("slow")] * 10, "done"), tools=[slow], parallel=False).run("go")
    assert not any(made.error for made in result.calls)


@pytest.mark.parametrize(
    ("effect", "tries"), [("read", 3), ("idempotent", 3), (None, 1), ("write", 1)]
)
def test_transient_errors_are_retried_where_the_effect_allows(effect, tries):
    keys = []

    def flaky(ctx: Context):
        keys.append(ctx.idempotency_key)
        raise ToolError("busy", retry_after=0)

    assert call_once(tool(flaky, effect=effect)).error == "transient"
    assert (len(keys), len(set(keys))) == (tries, 1)


def test_an_unknown_tool_gets_the_closest_names_and_runs_nothing():
    log = []
    model = Scripted([calls("get_wether"), calls("get_weather")], "done")
    result = Agent(model, tools=[traced(log, "get_weather"), traced(log, "pay")]).run("go")
    assert told(result.calls[0])["error"] == "unknown_tool"
    assert "get_weather" in told(result.calls[0])["details"]
    assert log == ["+get_weather", "-get_weather"]


def test_a_repeated_failure_is_pointed_out_and_polling_is_not():
    def poll(n: int):
        return "pending"

    model = Scripted(*[[calls("poll", n="x"), calls("poll", n=1)]] * 2, "done")
    first, _, again, polled = Agent(model, tools=[poll]).run("go").calls
    assert "same call" not in told(first)["hint"]
    assert "same call 2 times" in told(again)["hint"]
    assert polled.result.text == "pending"


def test_the_round_limit_leaves_a_history_for_a_last_answer(server):
    server.fallback = completion(call("r"))
    agent = Agent(server.model(), tools=[traced([], "r")])
    with pytest.raises(LimitExceeded, match="20 rounds") as raised:
        agent.run("go")
    assert (len(server.requests), raised.value.result.usage.input_tokens) == (20, 200)
    server.says(completion("best guess"))
    assert agent.run(history=raised.value.result.messages, tool_choice="none").text == "best guess"
    assert server.requests[-1].body["tool_choice"] == "none"


def test_token_budget(server):
    server.fallback = completion(call("r"))
    with pytest.raises(LimitExceeded, match="30 tokens"):
        Agent(server.model(), tools=[traced([], "r")], token_budget=20).run("go")


def test_time_budget_stops_a_hung_tool():
    async def hangs():
        await asyncio.Event().wait()

    with pytest.raises(LimitExceeded, match="time budget") as raised:
        Agent(Scripted(calls("hangs")), tools=[hangs], time_budget=0.05).run("go")
    assert raised.value.result.status == "failed"


def whole_call(index, name):
    return chunk(tool_calls=[{"index": index, **call(name, id=f"c{index}")}])


@pytest.mark.parametrize(
    ("options", "before", "early"),
    [
        ({"effect": "read"}, [], True),
        ({}, [], False),
        ({"effect": "read", "exclusive": True}, [], False),
        ({"effect": "read"}, ["other"], False),
    ],
)
def test_only_a_leading_read_starts_while_the_reply_streams(server, options, before, early):
    started, seen = threading.Event(), []
    pieces = [whole_call(i, name) for i, name in enumerate([*before, "look", "other"])]
    wait = lambda: seen.append(started.wait(10 if early else 0.05))  # noqa: E731
    server.says(sse(*pieces, wait, chunk("tool_calls"), DONE), completion("ok"))
    look = tool(lambda: started.set(), name="look", **options)
    result = Agent(server.model(), tools=[look, traced([], "other")]).run("go")
    assert seen == [early]
    assert [made.attempts for made in result.calls] == [1] * len(pieces)


def test_a_voided_reply_cancels_its_early_read(server):
    started, cancelled = threading.Event(), []

    @tool(effect="read")
    async def look():
        started.set()
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.append(True)

    server.says(
        sse(whole_call(0, "look"), whole_call(1, "look"), started.wait, DROP), completion("ok")
    )
    result = Agent(server.model(retries=1), tools=[look]).run("go")
    assert (result.text, result.calls, cancelled) == ("ok", [], [True])


def test_a_stream_has_progress_and_ends_with_the_result():
    def work(ctx: Context):
        ctx.progress("half", done=1, total=2)

    seen = list(Agent(Scripted(calls("work"), "All done."), tools=[work]).stream("go"))
    kinds = [type(e) for e in seen if type(e).__name__.startswith("Call")]
    assert kinds == [events.CallStarted, events.CallProgress, events.CallFinished]
    assert "".join(e.text for e in seen if isinstance(e, events.TextDelta)) == seen[-1].result.text


async def test_every_way_to_run_leaves_the_same_history(server, reply):
    def add(a: int):
        return a + 1

    def agent(build):
        server.says(build("Adding.", call("add", {"a": 1}, id=""), call("nope")), build("2"))
        return Agent(server.model(), tools=[add])

    expected = agent(completion).run("go").messages
    assert agent(reply).run("go").messages == expected
    assert (await agent(reply).arun("go")).messages == expected
    assert list(agent(reply).stream("go"))[-1].result.messages == expected
    assert [e async for e in agent(reply).astream("go")][-1].result.messages == expected


async def test_tools_see_the_callers_context_and_do_not_block_the_loop():
    user, released = contextvars.ContextVar("user"), threading.Event()
    user.set("ada")

    def blocking():
        return released.wait(10) and user.get()

    async def release():
        released.set()
        return user.get()

    def agent():
        return Agent(
            Scripted([calls("blocking"), calls("release")], "done"), tools=[blocking, release]
        )

    assert [made.value for made in (await agent().arun("go")).calls] == ["ada", "ada"]
    assert [made.value for made in agent().run("go").calls] == ["ada", "ada"]


def test_a_failure_stops_the_rest_of_its_batch():
    log = []
    step = traced(log, "step", batch="ui", exclusive=True)
    model = Scripted([calls("step", n=1), calls("step", n="x"), calls("step", n=3)], "done")
    assert [made.error for made in Agent(model, tools=[step]).run("go").calls] == [
        None,
        "validation",
        "failed",
    ]
    assert log == ["+step1", "-step1"]


def test_an_exit_in_a_tools_own_task_does_not_stop_the_loop():
    async def leave():
        raise SystemExit(3)

    async def fan_out():
        await asyncio.gather(leave())

    assert call_once(fan_out).error == "failed"


def test_each_retry_gets_the_arguments_afresh():
    seen = []

    @tool(effect="idempotent")
    def send(items: list[int]):
        seen.append(list(items))
        items.pop()
        raise ToolError("busy", retry_after="0")

    call_once(send, {"items": [1, 2]})
    assert seen == [[1, 2]] * 3


async def test_a_finished_run_is_freed_without_the_garbage_collector():
    class Deps:
        pass

    async def look(ctx: Context[Deps]):
        return "found"

    agent, deps = Agent(Scripted(calls("look"), "done"), tools=[look]), Deps()
    kept = weakref.ref(deps)
    gc.disable()
    try:
        assert (await agent.arun("go", deps=deps)).text == "done"
        del deps
        assert kept() is None
    finally:
        gc.enable()
