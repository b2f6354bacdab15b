import asyncio
import json
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.server import Server, assert_sendable, call, completion

from toolturn import Agent, Media, ProviderError, RunBusy, ToolturnError, UsageError, events, tool
from toolturn.core.messages import ToolCall
from toolturn.testing import Scripted, calls


def echo(n: int = 0):
    return f"echo {n}"


def sent(server, history, spec="compatible:mock"):
    server.says(completion("ok"))
    Agent(server.model(spec), tools=[echo]).run("go on", history=history)
    messages = server.requests[-1].body["messages"]
    assert_sendable(messages)
    return messages


async def test_a_cancel_keeps_real_results_and_never_reruns(server):
    started = []

    async def hangs():
        started.append(True)
        await asyncio.Event().wait()

    server.says(completion(call("echo"), call("hangs")), completion("ok"))
    chat = Agent(server.model(), tools=[echo, hangs]).conversation()
    finished = asyncio.Event()
    chat.agent.listeners.append(lambda _, e: isinstance(e, events.CallFinished) and finished.set())
    running = asyncio.create_task(chat.arun("go"))
    await finished.wait()
    with pytest.raises(RunBusy):
        await chat.arun("meanwhile")
    running.cancel()
    with pytest.raises(asyncio.CancelledError):
        await running
    await chat.arun("go on")
    *_, first, second, prompt = server.requests[1].body["messages"]
    assert (first["content"], prompt["content"], started) == ("echo 0", "go on", [True])
    assert "may have taken effect" in second["content"]


@pytest.mark.parametrize("how", ["break", "keep", "async break"])
async def test_abandoning_a_stream_lets_a_started_write_finish(how):
    paid, release = [], threading.Event()

    @tool(effect="write")
    def pay(n: int):
        release.wait(10)
        paid.append(n)
        return "paid"

    chat = Agent(Scripted([calls("pay", n=1), calls("pay", n=2)], "ok"), tools=[pay]).conversation()
    if how == "async break":
        async for event in chat.astream("go"):
            if isinstance(event, events.CallStarted):
                break
    else:
        stream = chat.stream("go")
        next(e for e in stream if isinstance(e, events.CallStarted))
    threading.Timer(0.02, release.set).start()
    if how == "break":
        del stream
    first, second = (await chat.arun("go on")).messages[2].results
    assert (paid, first.text, second.unsettled) == ([1], "paid", None)
    assert "not run" in second.text


def test_an_async_write_outlasts_the_end_of_asyncio_run():
    paid = []

    @tool(effect="write")
    async def pay():
        await asyncio.sleep(0.02)
        paid.append(True)

    chat = Agent(Scripted(calls("pay")), tools=[pay]).conversation()

    async def main():
        async for event in chat.astream("go"):
            if isinstance(event, events.CallStarted):
                break

    asyncio.run(main())
    assert paid and chat.messages[-1].results[0].error is None


def test_a_broken_history_heals_on_load(server):
    turn = {"role": "assistant", "content": " ", "citations": None}
    history = [
        {"role": "tool", "tool_call_id": "lost", "content": "orphan"},
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": [{"type": "text", "text": "hi"}]},
        {**turn, "tool_calls": [call("echo", '{"q": "ab', id=i) for i in "abc"]},
        {"role": "tool", "tool_call_id": "b", "content": "B"},
        {"role": "user", "content": "hurry"},
        {"role": "tool", "tool_call_id": "a", "content": "A"},
        {"role": "assistant", "content": None},
    ]
    system, _, made, a, b, c, hurry, _ = sent(server, history)
    assert (system["content"], a["content"], b["content"], hurry["content"]) == (
        "Be brief.",
        "A",
        "B",
        "hurry",
    )
    assert "interrupted" in c["content"]
    assert made["content"] is None and "citations" not in made


def test_any_slice_of_a_history_can_be_sent(server):
    model = Scripted([calls("echo"), calls("echo")], calls("echo"), "done")
    messages = Agent(model, tools=[echo]).run("go").messages
    for cut in range(len(messages)):
        sent(server, messages[cut:])
        sent(server, messages[:cut])


@pytest.mark.parametrize("ids", [["", ""], ["call_0", "call_0"], ["functions.echo:0", "x" * 90]])
def test_every_call_runs_whatever_its_id(server, reply, ids):
    turns = [[call("echo", {"n": n + i}, id=key) for i, key in enumerate(ids)] for n in (0, 2)]
    server.says(reply(*turns[0]), reply(*turns[1]), reply("done"))
    result = Agent(server.model(), tools=[echo]).run("go")
    assert [made.value for made in result.calls] == [f"echo {n}" for n in range(4)]
    assert_sendable(server.requests[-1].body["messages"])
    for spec, fits in (
        ("mistral:m", lambda i: len(i) == 9 and i.isalnum()),
        ("openai-chat:m", lambda i: len(i) <= 40),
    ):
        assert all(
            fits(m["tool_call_id"])
            for m in sent(server, result.messages, spec)
            if m["role"] == "tool"
        )


def test_a_conversation_survives_a_failure_and_a_save():
    model = Scripted(calls("echo"), ProviderError("down"), "ok")
    agent = Agent(model, tools=[echo])
    chat = agent.conversation()
    with pytest.raises(ProviderError):
        chat.run(["look", Media(b"\x00\xff", "image/png")])
    loaded = agent.conversation(saved=b"\xef\xbb\xbf" + chat.to_json().encode())
    assert loaded.messages == chat.messages
    assert len(loaded.run("again").messages) == 5


def test_a_stored_conversation_goes_on_in_another_agent(tmp_path):
    def chat(*script):
        return Agent(Scripted(*script), store=tmp_path / "runs.db").conversation("chat-7")

    first = chat("one", "three")
    first.run("1")
    chat("two").run("2")
    assert [m.text for m in first.run("3").messages] == ["1", "one", "2", "two", "3", "three"]
    assert len(chat().messages) == 6


@pytest.mark.parametrize(
    "text",
    ["", "[]", "{}", '{"format": 3, "id": "a"}', '{"format": 1, "id": "a", "messages": [1]}'],
)
def test_a_bad_save_is_refused(text):
    with pytest.raises(UsageError, match="saved conversation"):
        Agent(Scripted()).conversation(saved=text)


@pytest.mark.parametrize("history", [[{"content": "x"}], [{"role": "robot"}], ["hi"], "hi"])
def test_a_bad_history_is_refused(history):
    with pytest.raises(UsageError, match="history"):
        Agent(Scripted()).run("go", history=history)


async def read(fail: bool = False):
    await asyncio.sleep(0)
    if fail:
        raise TimeoutError


TOOLS = [
    tool(read, name=name, **options)
    for name, options in {
        "read": {"effect": "read", "retries": 0},
        "plain": {},
        "write": {"effect": "write"},
        "gated": {"approval": True},
        "outside": {"external": True},
    }.items()
]
a_call = st.builds(
    ToolCall,
    st.sampled_from(["", "a", "b"]),
    st.sampled_from([*(t.name for t in TOOLS), "nope", ""]),
    st.sampled_from(["{}", '{"fail": true}', '{"fail": ', "", "[1]"]),
)
a_line = st.lists(a_call | st.sampled_from(["", " ", "hi"]), max_size=4) | st.builds(
    ProviderError, st.just("down")
)
an_action = st.tuples(st.sampled_from(["prompt", "approve", "reload"]), st.integers(0, 12))


@pytest.fixture(scope="module")
def checker():
    with Server() as started:
        yield started


@settings(max_examples=80)
@given(st.lists(a_line, max_size=6), st.lists(an_action, min_size=1, max_size=4))
def test_any_failures_and_cancels_leave_a_history_that_can_be_sent(checker, script, actions):
    agent = Agent(Scripted(*script), tools=TOOLS)
    chat = agent.conversation()
    for action, patience in [("prompt", 6), *actions]:
        if action == "reload":
            chat = agent.conversation(saved=chat.to_json())
            continue
        waiting = [p.id for p in chat.pending if p.reason == "approval"]
        stream = chat.stream("go") if action == "prompt" else chat.stream_resume(approve=waiting)
        try:
            for _ in zip(range(patience), stream, strict=False):
                pass
        except ToolturnError:
            pass
        stream.close()
    answers = [r.call_id for m in chat.messages for r in getattr(m, "results", ())]
    assert answers == [c.id for m in chat.messages for c in getattr(m, "calls", ())]
    assert json.dumps(sent(checker, chat.messages))


async def test_a_blocking_prompt_follows_a_stream_left_on_the_loop_that_it_blocks():
    chat = Agent(Scripted("one two", "next")).conversation()
    async for event in chat.astream("go"):
        if isinstance(event, events.TextDelta):
            break
    assert chat.run("again").text == "next"
