import pytest

from toolturn import Agent, Context, Hooks, UsageError, tool
from toolturn.testing import Scripted, calls

ASK = calls("ask_agent", task="Pay.")


def test_the_outer_runs_hooks_and_secrets_hold_inside():
    paid = []

    def pay():
        paid.append(1)

    def look():
        return "the password is hunter2"

    model = Scripted([calls("pay"), calls("look")], "inner done")
    hooks = Hooks(before_call=lambda call: call.name != "pay")
    inner = Agent(model, tools=[pay, look])
    Agent(Scripted(ASK, "done"), tools=[inner], hooks=hooks, secrets=["hunter2"]).run("go")
    refused, looked = model.requests[1].messages[-1].results
    assert (refused.error, paid) == ("permission", [])
    assert looked.text == "the password is [masked by toolturn]"


def test_a_new_prompt_denies_what_an_inner_run_waits_for(tmp_path):
    @tool(approval=True)
    def pay():
        raise AssertionError("it was denied")

    inner = Agent(Scripted(calls("pay")), tools=[pay], store=tmp_path / "inner.db")
    chat = Agent(Scripted(ASK, "Fine."), tools=[inner]).conversation()
    paused = chat.run("go")
    chat.run("Never mind.")
    (run,) = inner.store.runs()
    with pytest.raises(UsageError, match="denied"):
        inner.resume(run.id, approve=paused.pending)


def test_a_second_attempt_goes_on_with_the_same_inner_run(tmp_path):
    keys = []

    @tool(effect="write")
    def pay(ctx: Context):
        keys.append(ctx.idempotency_key)

    model = Scripted(calls("pay"), ConnectionError(), "inner done")
    inner = Agent(model, tools=[pay], store=tmp_path / "runs.db")
    ask = inner.as_tool(effect="idempotent", retries=1)
    done = Agent(Scripted(ASK, "done"), tools=[ask]).run("go")
    assert (done.calls[0].value, len(keys)) == ("inner done", 1)
