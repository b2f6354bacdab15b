"""Per-run options, guards at the edges, final tools, partial answers and inner agents' spending."""

import asyncio
import json
import threading

import pytest
from pydantic import BaseModel
from support import need_module

from toolturn import (
    Agent,
    Context,
    Hooks,
    LimitExceeded,
    Refused,
    Reply,
    ToolError,
    Usage,
    UsageError,
    events,
    tool,
)
from toolturn.messages import Assistant, Note, Text, User, without_calls
from toolturn.testing import Scripted, calls


class Total(BaseModel):
    cents: int


@tool(approval=True)
def refund(cents: int) -> str:
    return "refunded"


@pytest.fixture(params=["memory", "store"])
def store(request, tmp_path):
    return tmp_path / "runs.db" if request.param == "store" else None


def test_instructions_are_evaluated_once_for_each_prompt_and_kept_on_resuming(store):
    seen = []

    async def tenant(ctx):
        seen.append(ctx.deps)
        return f"Serve {ctx.deps}."

    model = Scripted(calls("refund", cents=1), "Done.")
    agent = Agent(
        model, tools=[refund], instructions=["Be brief.", tenant, lambda: None], store=store
    )
    paused = agent.run("Go", deps="Ada", instructions="In French.")
    agent.resume(paused, approve=paused.pending, deps="Bob")
    assert {r.instructions for r in model.requests} == {"Be brief.\n\nServe Ada.\n\nIn French."}
    assert seen == ["Ada"]


@pytest.mark.parametrize("options", [{"instructions": lambda user: ""}, {"validate": lambda: 1}])
def test_a_function_that_cannot_be_called_is_refused_at_once(options):
    with pytest.raises(UsageError, match="may take `ctx`"):
        Agent(Scripted(), **options)


def test_a_runs_own_model_and_output_are_kept_or_asked_for(tmp_path):
    agent = Agent(Scripted(), tools=[refund], store=tmp_path / "runs.db")
    own = Scripted(*[calls("refund", cents=1)] * 2, *['{"cents": 1}'] * 2)
    first, second = (agent.run("Go", model=own, output=Total) for _ in range(2))
    assert agent.resume(first, approve=first.pending).output == Total(cents=1)
    for given, missing in ({}, "model="), ({"model": own}, "output="):
        with pytest.raises(UsageError, match=missing):
            agent.resume(second.id, approve=second.pending, **given)
    done = agent.resume(second.id, approve=second.pending, model=own, output=Total)
    assert (done.output, agent.get(done.id).output) == (Total(cents=1), {"cents": 1})


async def test_an_override_holds_only_in_its_own_task_and_thread():
    def who(ctx: Context) -> str:
        return ctx.deps

    agent = Agent(Scripted(*["real"] * 3))
    elsewhere = asyncio.create_task(agent.arun("Hi"))
    with agent.override(model=Scripted(calls("who"), "fake"), tools=[who], deps="tester"):
        result = await agent.conversation().arun("Hi", model=Scripted("no"), deps="user")
        seen = []
        thread = threading.Thread(target=lambda: seen.append(agent.run("Hi").text))
        thread.start()
        thread.join()
    assert (result.text, result.calls[0].value) == ("fake", "tester")
    assert [(await elsewhere).text, *seen, (await agent.arun("Hi")).text] == ["real"] * 3


def test_assigning_to_an_agent_works_or_raises():
    agent = Agent(Scripted())
    agent.model = Scripted("new")
    assert agent.run("Hi").text == "new"
    for name in "tools", "instructions", "max_rounds":
        with pytest.raises(AttributeError, match="fixed"):
            setattr(agent, name, None)


def test_every_hook_gets_the_context_where_it_names_it():
    seen = []
    hooks = Hooks(
        before_prompt=lambda ctx, prompt: seen.append(ctx.deps) or prompt.upper(),
        before_request=lambda request, ctx: seen.append(ctx.deps),
        after_reply=lambda reply, *, ctx: seen.append(ctx.deps),
        before_call=lambda ctx, call: seen.append(ctx.deps),
        after_call=lambda call, ctx, value: seen.append(ctx.deps),
    )
    model = Scripted(calls("refund", cents=1), "Done.")
    agent = Agent(model, tools=[refund.replace(approval=False)], hooks=hooks)
    assert agent.conversation().run("go", deps=7).messages[0].text == "GO"
    assert seen == [7] * 7


@pytest.mark.parametrize("point", ["before_prompt", "before_request"])
def test_a_refused_prompt_is_not_kept(point, store):
    def guard(given):
        if "homework" in str(given if isinstance(given, str) else given.messages[-1]):
            raise ValueError("no")

    model = Scripted("One.", "Two.", "Three.")
    agent = Agent(model, hooks=Hooks(**{point: guard}), store=store)
    chat = agent.conversation("c")
    for prompt in "homework", "first", "homework", "second", "homework":
        chat = agent.conversation("c") if store else agent.conversation(saved=chat.to_json())
        try:
            chat.run(prompt)
        except Refused:
            assert prompt == "homework"
    chat.run("third")
    expected = ["first", "One.", "second", "Two.", "third"]
    assert [m.text for m in model.requests[-1].messages] == expected
    assert [item["text"] for item in chat.transcript()] == [*expected, "Three."]


def test_a_prompt_that_is_refused_denies_nothing():
    hooks = Hooks(before_prompt=lambda prompt: 1 / len(prompt.strip("x")) and None)
    chat = Agent(Scripted(calls("refund", cents=1)), tools=[refund], hooks=hooks).conversation()
    chat.run("Go")
    with pytest.raises(Refused):
        chat.run("x")
    assert chat.pending


@pytest.mark.parametrize("by_tool", [False, True])
def test_validate_sends_an_answer_back_within_max_corrections(by_tool):
    def check(total, ctx):
        if total.cents > ctx.deps:
            raise ToolError("That is more than was paid.", hint="Look it up.")

    def agent(*cents):
        lines = [calls("final_answer", cents=c) if by_tool else f'{{"cents": {c}}}' for c in cents]
        model = Scripted(*lines, output="none" if by_tool else "with_tools")
        return Agent(model, output=Total, validate=check, max_corrections=2)

    result = agent(9, 8, 5).run("Go", deps=5)
    notes = [m.text for m in result.messages if isinstance(m, Note)]
    assert (result.output.cents, len(notes)) == (5, 2)
    assert "more than was paid.\nLook it up." in notes[0]
    with pytest.raises(LimitExceeded, match="3 unusable"):
        agent(9, 8, 7, 5).run("Go", deps=5)


def test_validate_that_returns_false_refuses_a_text_answer():
    assert (
        Agent(Scripted("No.", "Yes."), validate=lambda text: text == "Yes.").run("?").text == "Yes."
    )


def test_a_final_tool_ends_the_run_only_when_it_succeeds(tmp_path):
    @tool(final=True)
    def close(cents: int) -> Total:
        if cents < 0:
            raise ToolError("Negative.")
        return Total(cents=cents)

    model = Scripted(calls("close", cents=-1), calls("close", cents=5), "Hello.")
    agent = Agent(model, tools=[close], store=tmp_path / "runs.db")
    chat = agent.conversation("c")
    result = chat.run("Go")
    assert (result.status, result.output, len(model.requests)) == ("completed", Total(cents=5), 2)
    assert agent.get(result.id).output == {"cents": 5}
    assert chat.run("Hi").text == "Hello."


def test_a_hand_over_is_clean_and_keeps_what_is_unknown():
    @tool(final=True)
    def transfer() -> str:
        return "billing"

    @tool(effect="write")
    def pay() -> None:
        raise TimeoutError

    clean = Agent(Scripted(["One moment.", calls("transfer")]), tools=[transfer]).run("Refund me")
    assert without_calls(clean.messages) == [User((Text("Refund me"),))]
    first = Agent(Scripted(calls("pay"), calls("transfer")), tools=[pay, transfer]).run("Refund me")
    second = Agent(Scripted(calls("pay")), tools=[pay]).run(history=without_calls(first.messages))
    assert second.pending[0].unsettled == (first.calls[0].id,)


def test_who_decided_is_in_the_journal(tmp_path):
    agent = Agent(Scripted(calls("refund", cents=1), "Done."), tools=[refund], store=tmp_path / "r")
    paused = agent.run("Go")
    agent.resume(paused.id, approve=paused.pending, by="ada")
    assert [e.by for e in agent.store.read(paused.id) if isinstance(e, events.CallDecided)] == [
        "ada"
    ]


@pytest.mark.parametrize("by_tool", [False, True])
def test_a_typed_answer_streams_in_linear_space(by_tool):
    names = [f"whale {n}" for n in range(3000)]
    line = calls("final_answer", value=names) if by_tool else json.dumps({"value": names})
    model = Scripted(line, line, output="none" if by_tool else "with_tools")
    agent = Agent(model, output=list[str])
    seen = list(agent.stream("Go"))
    partial = [event.value for event in seen if isinstance(event, events.PartialOutput)]
    assert len(partial) > 1 and partial[-1] == names
    assert sum(map(len, partial)) < 40 * len(names)
    assert not any(isinstance(event, events.ArgumentsDelta) for event in seen)
    agent.run("Go")
    assert [request.stream_arguments for request in model.requests] == [True, False]


def test_streamed_arguments_have_the_calls_id_and_every_event_has_a_json_form():
    inner = Agent(Scripted("Inner answer."))
    model = Scripted(calls("ask", task="Think hard about it"), "Done.")
    seen = [events.to_dict(e) for e in Agent(model, tools=[inner.as_tool("ask")]).stream("Go")]
    seen = json.loads(json.dumps(seen))
    (call_id,) = {e["id"] for e in seen if e["type"] in ("arguments_delta", "call_started")}
    text = "".join(e["text"] for e in seen if e["type"] == "arguments_delta")
    assert json.loads(text) == {"task": "Think hard about it"}
    nested = [e for e in seen if e["type"] == "inner_event"]
    assert {e["parent"] for e in nested} == {call_id}
    assert "".join(e["event"].get("text", "") for e in nested) == "Inner answer."
    assert seen[-1]["result"]["text"] == "Done."


def costly(*parts):
    parts = tuple(Text(part) if isinstance(part, str) else part for part in parts)
    return Reply(Assistant(parts), Usage(60, 40, cost=0.01))


def test_inner_runs_count_and_are_linked(tmp_path):
    deepest = Agent(Scripted(costly("c")), store=tmp_path / "runs.db")
    middle = Agent(Scripted(costly(calls("ask_agent", task="x")), costly("b")), tools=[deepest])
    model = Scripted(costly(calls("ask_agent", task="x")), costly("a"))
    outer = Agent(model, tools=[middle], store=tmp_path / "runs.db")
    result = outer.run("Go")
    for usage in result.usage, outer.get(result.id).usage:
        assert (usage.total_tokens, usage.cost) == (500, pytest.approx(0.05))
    assert outer.store.summary(result.id).tokens == 500
    assert [run.parent is None for run in outer.store.runs()] == [False, True]


def test_a_budget_covers_inner_runs_that_start_together():
    inner = Scripted(*[costly("x")] * 20)
    model = Scripted(costly(*[calls("ask_agent", task="x")] * 20))
    with pytest.raises(LimitExceeded) as caught:
        Agent(model, tools=[Agent(inner)], token_budget=450).run("Go")
    assert (len(inner.requests), caught.value.result.usage.total_tokens) == (4, 500)


def test_a_rejected_answer_is_not_in_the_transcript():
    chat = Agent(Scripted("Secret.", "Fine."), validate=lambda text: text == "Fine.").conversation()
    chat.run("Go")
    assert [item["text"] for item in chat.transcript()] == ["Go", "Fine."]


@pytest.mark.parametrize("verdict", ["approve", "deny"])
def test_a_write_that_paused_at_an_inner_call_is_not_run_again(verdict):
    done = []

    @tool(approval=True)
    def notify() -> None:
        done.append("notified")

    @tool(effect="write")
    async def pay(ctx: Context) -> None:
        done.append("paid")
        await ctx.call("notify")

    agent = Agent(Scripted(calls("pay"), calls("pay")), tools=[pay, notify])
    paused = agent.run("Go")
    again = agent.resume(paused, **{verdict: paused.pending})
    assert done == ["paid", "notified"][: 2 if verdict == "approve" else 1]
    assert "never runs twice" in again.calls[0].result.text
    assert again.pending[0].unsettled == (again.calls[0].id,)


@pytest.mark.parametrize("verdict", ["Not in stock.", ["Not in stock."], "", 0, ToolError("No.")])
def test_validate_cannot_accept_an_answer_by_mistake(verdict):
    with pytest.raises(UsageError, match="validate returned"):
        Agent(Scripted("Caviar."), validate=lambda text: verdict).run("?")


def test_validate_may_return_the_answer_or_a_numpy_boolean():
    need_module("numpy")
    import numpy

    assert Agent(Scripted("Tea."), validate=lambda text: text).run("?").text == "Tea."
    agent = Agent(Scripted("Caviar.", "Tea."), validate=lambda text: numpy.bool_(text == "Tea."))
    assert agent.run("?").text == "Tea."
