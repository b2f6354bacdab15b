import asyncio
import datetime
import itertools
import time
import urllib.error
from decimal import Decimal
from typing import Annotated

import aiohttp
import pytest
from msgspec.structs import replace
from pydantic import AfterValidator, Field, SecretStr
from support import call_once, told

from toolturn import (
    Agent,
    Context,
    Hooks,
    OutcomeUnknown,
    Refused,
    RunBusy,
    Toolbox,
    ToolDefinitionError,
    ToolError,
    UsageError,
    events,
    tool,
)
from toolturn.testing import Scripted, calls


@pytest.fixture(params=["memory", "sqlite"])
def store(request, tmp_path):
    return tmp_path / "runs.db" if request.param == "sqlite" else None


class Shop:
    def __init__(self, error=None, **options):
        self.done = []

        def log():
            self.done.append("log")

        def pay(cents: int, force: bool = True):
            self.done.append(cents)
            if error:
                raise error
            return "paid"

        self.tools = [log, tool(pay, **(options or {"approval": True}))]

    def agent(self, *script, **options):
        return Agent(Scripted(*script), tools=self.tools, **options)


def pay(cents):
    return calls("pay", cents=cents)


def test_earlier_calls_run_later_ones_wait_and_all_are_listed(store):
    shop = Shop(approval=True, preview=lambda cents: f"Pays {cents}.")
    agent = shop.agent([calls("log"), pay("5"), pay(9), calls("log")], "done", store=store)
    paused = agent.run("go")
    five, nine = paused.pending
    assert (paused.status, shop.done) == ("paused", ["log"])
    assert (five.arguments, five.reason, nine.preview) == (
        {"cents": 5, "force": True},
        "approval",
        "Pays 9.",
    )
    assert agent.resume(paused, approve=[five.id]).pending == [nine]
    done = agent.resume(paused, deny={nine.id: "too much"})
    assert (done.text, shop.done) == ("done", ["log", 5, "log"])
    assert "too much" in told(done.calls[2])["details"]


def test_a_saved_conversation_is_decided_elsewhere():
    shop = Shop()
    chat = shop.agent([calls("log"), pay(5), pay(9)]).conversation()
    chat.run("go")
    loaded = shop.agent("done").conversation(saved=chat.to_json())
    five, nine = loaded.pending
    assert loaded.resume(approve=[five.id], deny=[nine.id]).text == "done"
    assert shop.done == ["log", 5]


def test_copies_of_a_saved_conversation_run_its_open_calls_once():
    shop = Shop()
    chat = shop.agent([pay(5), calls("log")], "done").conversation()
    paused, saved = chat.run("go"), chat.to_json()
    copies = [shop.agent("done").conversation(saved=saved) for _ in range(2)]
    first, *later = (copy.resume(approve=paused.pending) for copy in (*copies, chat))
    assert shop.done == [5, "log"]
    assert all(result.messages == first.messages for result in later)


def test_a_copy_is_told_when_the_first_attempt_has_no_known_outcome():
    shop = Shop(TimeoutError())
    chat = shop.agent(pay(5)).conversation()
    paused, saved = chat.run("go"), chat.to_json()
    for _ in range(2):
        done = shop.agent("done").conversation(saved=saved).resume(approve=paused.pending)
        assert (len(done.unsettled), shop.done) == (1, [5])


def test_an_approval_is_used_once(store):
    shop = Shop()
    agent = shop.agent(pay(5), pay(5), "done", store=store)
    paused = agent.run("go")
    again = agent.resume(paused, approve=paused.pending)
    assert agent.resume(paused, approve=paused.pending).pending == again.pending != paused.pending
    assert shop.done == [5]
    assert agent.resume(paused, deny=again.pending).text == agent.resume(paused).text == "done"


async def test_two_resumes_at_once_run_the_tool_once(store):
    shop = Shop()
    agent = shop.agent(pay(5), "done", store=store)
    paused = await agent.arun("go")
    racing = (agent.aresume(paused, approve=paused.pending) for _ in range(4))
    outcomes = await asyncio.gather(*racing, return_exceptions=True)
    assert all(isinstance(o, RunBusy) or o.text == "done" for o in outcomes)
    assert shop.done == [5]


def test_a_wrong_decision_changes_nothing(store):
    shop = Shop()
    agent = shop.agent(pay(5), "done", store=store)
    paused = agent.run("go")
    key = paused.pending[0].id
    wrong = [
        {"approve": ["call00000"]},
        {"approve": [key], "deny": [key]},
        {"approve": {key: False}},
        {"edit": {key: {"cents": "many"}}},
        {"rerun": [key]},
        {"results": {key: "paid"}},
        {"aprove": [key]},
    ]
    for decision in wrong:
        with pytest.raises(UsageError):
            agent.resume(paused, **decision)
    done = agent.resume(paused, edit={key: {"cents": "3"}})
    assert shop.done == [3]
    assert "changed the arguments" in done.calls[0].result.text


def test_an_approval_expires(store):
    shop = Shop()
    agent = shop.agent(pay(5), "done", store=store, approval_ttl=0.01)
    paused = agent.run("go")
    time.sleep(0.02)
    assert "expired" in agent.resume(paused, approve=paused.pending).calls[0].result.text
    assert shop.done == []


def test_a_new_prompt_denies_what_is_pending(store):
    shop = Shop()
    agent = shop.agent(pay(5), "fine", store=store)
    chat = agent.conversation()
    paused = chat.run("go", run_id="first")
    assert chat.run("go", run_id="first").pending == paused.pending
    assert "denied" in chat.run("never mind").messages[2].results[0].text
    with pytest.raises(UsageError, match="later prompt"):
        agent.resume(paused, approve=paused.pending)
    assert shop.done == []


def test_predicate_approver_and_function_see_the_same_values():
    seen, numbers = [], itertools.count()

    @tool(approval=lambda arguments: seen.append(arguments) or True)
    def wipe(
        amount: Decimal,
        day: datetime.date,
        force: bool = True,
        ref: int = Field(default_factory=numbers.__next__),
    ):
        seen.append({"amount": amount, "day": day, "force": force, "ref": ref})

    approver = lambda pending: seen.append(pending.arguments) or True  # noqa: E731
    call_once(wipe, '{"amount": 1.10, "day": "2027-01-02"}', approver=approver)
    assert (
        seen
        == [{"amount": Decimal("1.10"), "day": datetime.date(2027, 1, 2), "force": True, "ref": 0}]
        * 3
    )


def test_a_validator_is_not_applied_twice():
    @tool(approval=True)
    def charge(cents: Annotated[int, AfterValidator(lambda dollars: dollars * 100)]):
        return cents

    assert (
        call_once(charge, {"cents": 5}, approver=lambda p: p.arguments == {"cents": 500}).value
        == 500
    )


def test_a_changed_default_never_runs_under_the_old_approval(tmp_path):
    def agent(default, *script):
        def wipe(force: bool = default):
            return force

        return Agent(Scripted(*script), tools=[tool(wipe, approval=True)], store=tmp_path / "s")

    paused = agent(False, calls("wipe")).run("go")
    assert agent(True, "done").resume(paused.id, approve=paused.pending).calls[0].value is False


@pytest.mark.parametrize(
    ("answer", "done"),
    [
        (True, [5]),
        (False, []),
        (None, []),
        ("no", []),
        (1, []),
        ({"cents": 2}, [2]),
        ({"cents": "x"}, []),
    ],
)
def test_only_true_or_an_edit_approves(answer, done):
    shop = Shop()
    assert shop.agent(pay(5), "done", approver=lambda pending: answer).run("go").text == "done"
    assert shop.done == done


def broken(ctx, **keywords):
    raise RuntimeError("no rules")


@pytest.mark.parametrize(
    ("options", "agent_options"),
    [
        ({"approval": broken}, {}),
        ({"approval": True, "preview": broken}, {}),
        ({"approval": True}, {"approver": broken}),
        ({"effect": "write"}, {"hooks": Hooks(before_call=broken)}),
        ({"effect": "write"}, {"hooks": Hooks(before_call=lambda call: False)}),
    ],
)
def test_a_check_that_raises_refuses(options, agent_options):
    shop = Shop(**options)
    assert shop.agent(pay(5), "done", **agent_options).run("go").calls[0].error == "permission"
    assert shop.done == []


def test_a_predicate_lets_small_calls_through():
    shop = Shop(approval=lambda cents, ctx: cents > ctx.deps)
    assert shop.agent([pay(5), pay(500)]).run("go", deps=100).pending[0].arguments["cents"] == 500
    assert shop.done == [5]


def test_the_model_cannot_approve():
    shop = Shop()
    assert (
        shop.agent(calls("pay", cents=5, approved=True), "done").run("go").calls[0].error
        == "validation"
    )
    assert shop.done == []


def test_an_external_tool_waits_for_its_result(store):
    shop = Shop(external=True)
    agent = shop.agent(pay(5), "done", store=store, approver=lambda pending: True)
    (pending,) = (paused := agent.run("go")).pending
    done = agent.resume(paused, results={pending.id: {"receipt": 7}})
    assert (pending.reason, told(done.calls[0]), shop.done) == ("external", {"receipt": 7}, [])


def test_scopes_hide_and_stop_a_tool(store):
    shop = Shop(approval=True, scopes=["pay"])
    model = Scripted(pay(1), "no", pay(2), "narrowed")
    agent = Agent(model, tools=shop.tools, store=store)
    assert agent.run("go").calls[0].error == "permission"
    paused = agent.run("go", scopes=["pay"])
    agent.resume(paused, approve=paused.pending, scopes=[])
    assert [len(request.tools) for request in model.requests] == [1, 1, 2, 1]
    assert shop.done == []


def test_hooks_rewrite_and_mask():
    shop = Shop(effect="write")
    hooks = Hooks(
        before_request=lambda request: replace(request, instructions="hooked"),
        before_call=lambda call: {"cents": min(call.arguments["cents"], 10)},
        after_call=lambda call, value: value.upper(),
    )
    model = Scripted(pay(99), "done")
    assert Agent(model, tools=shop.tools, hooks=hooks).run("go").calls[0].result.text == "PAID"
    assert (shop.done, model.requests[0].instructions) == ([10], "hooked")
    withheld = shop.agent(pay(1), "done", hooks=Hooks(after_call=broken)).run("go").calls[0]
    assert "paid" not in withheld.result.text and "The call ran" in withheld.result.text


def test_a_refused_reply_is_never_streamed():
    seen = []
    with pytest.raises(Refused, match="no rules"):
        seen.extend(Agent(Scripted("a secret"), hooks=Hooks(after_reply=broken)).stream("go"))
    assert not any(isinstance(event, events.TextDelta) for event in seen)


@pytest.mark.parametrize("error", [TimeoutError("read"), ValueError("bad JSON in the reply")])
def test_a_write_that_paid_and_raised_is_not_paid_again(store, error):
    shop = Shop(error, effect="write")
    agent = shop.agent(pay(5), pay(6), "gave up", pay(7), store=store)
    chat = agent.conversation()
    paused = chat.run("go")
    assert "unknown" in told(paused.calls[0])["hint"]
    assert paused.pending[0].unsettled == (paused.calls[0].id,)
    chat.resume(deny=paused.pending)
    later = agent.conversation(saved=chat.to_json())
    assert (later.run("try again").status, shop.done) == ("paused", [5])


def test_settling_an_unknown_outcome_lets_writes_go_on(store):
    errors = [TimeoutError()]

    @tool(effect="write")
    def send(n: int):
        if errors:
            raise errors.pop()

    agent = Agent(
        Scripted(*(calls("send", n=n) for n in range(3)), "done"), tools=[send], store=store
    )
    paused = agent.run("go")
    done = agent.resume(paused, deny=paused.pending, results={paused.unsettled[0].id: "sent"})
    assert (done.status, done.unsettled, done.calls[2].error) == ("completed", [], None)


def test_a_tool_error_settles_a_write():
    shop = Shop(ToolError("card declined"), effect="write")
    assert shop.agent(pay(5), pay(5), "done").run("go").status == "completed"


class ReadTimeout(Exception):
    pass


def wrapped():
    error = RuntimeError("payment failed")
    error.__cause__ = ConnectionResetError()
    return error


@pytest.mark.parametrize(
    "error",
    [
        ReadTimeout(),
        aiohttp.ServerDisconnectedError(),
        urllib.error.URLError(TimeoutError()),
        wrapped(),
    ],
)
def test_an_undeclared_tool_does_not_repeat_an_unknown_call(error, caplog):
    shop = Shop(error, effect=None)
    shop.agent(pay(5), calls("pay", force=True, cents="5"), pay(6), "done").run("go")
    assert shop.done == [5, 6]
    assert "effect" in caplog.text


@pytest.mark.parametrize(
    ("found", "status", "done"),
    [({"id": 1}, "completed", 2), (False, "completed", 2), (None, "paused", 1), ([], "paused", 1)],
)
def test_reconcile_is_asked_with_the_key(found, status, done):
    keys = []

    @tool(effect="write", reconcile=lambda key, cents: keys.append(key) or found)
    def charge(ctx: Context, cents: int):
        keys.append(ctx.idempotency_key)
        raise ValueError

    result = Agent(Scripted(*[calls("charge", cents=5)] * 2, "done"), tools=[charge]).run("go")
    assert (result.status, len(keys), keys[0]) == (status, 2 * done, keys[1])
    assert (result.calls[0].error is None) == bool(found)


def test_a_used_run_id_never_runs_again(store):
    shop = Shop(effect="write")
    agent = shop.agent(pay(5), "done", store=store)
    first = agent.run("go", run_id="order-7")
    assert agent.run("go", run_id="order-7").text == first.text == "done"
    with pytest.raises(UsageError, match="another prompt"):
        agent.run("other", run_id="order-7")
    assert shop.done == [5]


def test_an_inner_agents_approvals_surface_in_the_outer_run(store):
    shop = Shop()
    inner = shop.agent([calls("log"), pay(5)], pay(6), "inner done").as_tool("billing")
    outer = Agent(Scripted(calls("billing", task="refund"), "done"), tools=[inner], store=store)
    paused = outer.run("go")
    assert paused.pending[0].name == "pay"
    paused = outer.resume(paused, approve=paused.pending)
    done = outer.resume(paused, deny=paused.pending)
    assert (done.calls[0].result.text, shop.done) == ("inner done", ["log", 5])


def test_the_outer_approver_decides_for_an_inner_agent():
    shop = Shop()
    inner = shop.agent(pay(5), pay(500), "inner done")
    made = call_once(inner.as_tool(), {"task": "x"}, approver=lambda p: p.arguments["cents"] < 10)
    assert (made.value, shop.done) == ("inner done", [5])


def test_a_predicate_cannot_change_the_call():
    def send(items: list[int]):
        return items

    assert call_once(
        tool(send, approval=lambda items: items.pop() > 9), {"items": [1, 2]}
    ).value == [1, 2]


def test_an_unknown_outcome_is_settled_after_its_run_completed(store):
    shop = Shop(TimeoutError(), effect="write")
    agent = shop.agent(pay(5), "I am not sure.", pay(6), "done", store=store)
    chat = agent.conversation()
    first = chat.run("go")
    assert agent.resume(first, results={first.unsettled[0].id: "It was paid."}).unsettled == []
    assert (chat.run("another").status, shop.done) == ("completed", [5, 6])


def test_a_no_from_reconcile_is_not_trusted_while_the_request_may_yet_land():
    shop = Shop(TimeoutError(), effect="write", reconcile=lambda key: False)
    assert (shop.agent(pay(5), pay(5)).run("go").status, shop.done) == ("paused", [5])


@pytest.mark.parametrize("inline", [False, True])
def test_values_that_differ_each_time_run_as_they_were_approved(inline):
    numbers, shown = itertools.count(), []

    @tool(approval=True)
    def log_in(
        password: SecretStr, nonce: int = 0, ref: int = Field(default_factory=numbers.__next__)
    ):
        return password.get_secret_value(), nonce, ref

    def stamp(call):
        return {**call.arguments, "nonce": next(numbers)}

    approver = (lambda pending: shown.append(pending) or True) if inline else None
    model = Scripted(calls("log_in", password="pw"), "done")
    agent = Agent(model, tools=[log_in], hooks=Hooks(before_call=stamp), approver=approver)
    result = agent.run("go")
    (pending,) = shown or result.pending
    value = agent.resume(result, approve=[pending]).calls[0].value
    assert value == ("pw", pending.arguments["nonce"], pending.arguments["ref"])


def test_a_masking_hook_sees_errors_too():
    shop = Shop(ValueError("card 4242"), effect="write")
    hooks = Hooks(after_call=lambda call, text: text.replace("4242", call.error))
    result = shop.agent(pay(5), "done", hooks=hooks).run("go")
    assert "card failed" in result.calls[0].result.text and result.unsettled


def test_an_agent_without_the_tool_cannot_use_up_an_approval(tmp_path):
    shop, store = Shop(), tmp_path / "runs.db"
    agent = Agent(Scripted(pay(5), "done"), store=store)
    paused = agent.run("go", tools=shop.tools)
    with pytest.raises(UsageError, match="'pay'"):
        agent.resume(paused.id, approve=paused.pending)
    agent.resume(paused.id, approve=paused.pending, tools=shop.tools)
    assert shop.done == [5]


async def test_a_resume_can_be_streamed_async(store):
    shop = Shop()
    agent = shop.agent(pay(5), "done", store=store)
    paused = await agent.arun("go")
    seen = [event async for event in agent.astream_resume(paused, approve=paused.pending)]
    assert events.TextDelta("done") in seen
    assert (seen[-1].result.status, shop.done) == ("completed", [5])


@pytest.mark.parametrize(
    "predicate",
    [lambda amounts: len(amounts) > 9, lambda amount=0: amount > 9, lambda cents, forces=0: forces],
)
def test_a_predicate_that_misnames_a_parameter_is_refused(predicate):
    with pytest.raises(ToolDefinitionError, match="which the tool does not"):
        Shop(approval=predicate)


@pytest.mark.parametrize("option", ["approval", "preview", "reconcile"])
@pytest.mark.parametrize(
    "function",
    [lambda n: n > 5, lambda data: 1, lambda cent=0: 1, lambda cents, limit=5: 1, lambda *rest: 1],
)
def test_a_callback_with_a_name_outside_the_rule_is_refused(option, function):
    with pytest.raises(ToolDefinitionError, match="which the tool does not"):
        Shop(**{option: function})


def test_a_toolboxs_guards_are_not_dropped_silently():
    guarded = Toolbox(Shop().tools, secrets=["hunter2"])
    for use in (
        lambda: Agent(Scripted(), tools=[guarded]),
        lambda: Agent(Scripted()).run("go", tools=guarded),
        lambda: Toolbox(guarded),
    ):
        with pytest.raises(UsageError, match="hooks and secrets"):
            use()


def test_an_edit_that_a_hook_changes_is_asked_about_again(store):
    shop = Shop()
    cap = Hooks(
        before_call=lambda call: {**call.arguments, "cents": min(call.arguments["cents"], 50)}
    )
    agent = shop.agent(pay(5), "done", hooks=cap, store=store)
    paused = agent.run("go")
    again = agent.resume(paused, edit={paused.pending[0].id: {"cents": 999}})
    assert (again.pending[0].arguments["cents"], shop.done) == (50, [])
    done = agent.resume(again, approve=again.pending)
    assert shop.done == [50] and "999" not in done.calls[0].result.text
    stubborn = shop.agent(pay(5), "done", hooks=cap, approver=lambda _: {"cents": 999})
    assert (stubborn.run("go").calls[0].error, shop.done) == ("permission", [50])


@pytest.mark.parametrize("supplied", [OutcomeUnknown("no answer"), TimeoutError("no answer")])
def test_a_supplied_result_can_be_an_unknown_outcome(store, supplied):
    shop = Shop(external=True, effect="write")
    agent = shop.agent(pay(5), pay(5), store=store)
    paused = agent.run("go")
    with pytest.raises(UsageError, match="takes a dict"):
        agent.resume(paused, results=[paused.pending[0].id])
    again = agent.resume(paused, results={paused.pending[0].id: supplied})
    assert (again.pending[0].reason, len(again.unsettled)) == ("approval", 1)


def test_an_outcome_is_settled_in_the_latest_run_of_its_conversation(tmp_path):
    shop = Shop(TimeoutError(), effect="write")
    agent = shop.agent(pay(5), "Not sure.", "Hello.", store=tmp_path / "runs.db")
    chat = agent.conversation()
    first, latest = chat.run("go"), chat.run("hi")
    known = {first.unsettled[0].id: "It was paid."}
    with pytest.raises(UsageError, match=latest.id):
        agent.resume(first.id, results=known)
    assert agent.resume(latest.id, results=known).unsettled == []


def test_a_run_id_gives_no_other_conversation_its_result(store):
    agent = Agent(Scripted("Alice lives at no. 7."), store=store)
    kept = agent.conversation("alice").run("My address?", run_id="1")
    with pytest.raises(UsageError, match="conversation"):
        agent.conversation("bob").run("My address?", run_id=kept.id)


@pytest.mark.parametrize("verdict", ["deny", "edit"])
def test_a_copy_that_decides_otherwise_is_told_what_ran(verdict):
    shop = Shop()
    chat = shop.agent(pay(5), pay(6)).conversation()
    key, saved = chat.run("go").pending[0].id, chat.to_json()
    first = chat.resume(approve=[key])
    copy = shop.agent(pay(900)).conversation(saved=saved)
    second = copy.resume(**{verdict: {key: {"cents": 7} if verdict == "edit" else "no"}})
    assert '"cents":5' in told(second.calls[0])["details"] and shop.done == [5]
    assert first.pending[0].id != second.pending[0].id


def test_progress_is_masked():
    def work(ctx: Context):
        ctx.progress("signing in with hunter2")

    seen = Agent(Scripted(calls("work"), "done"), tools=[work], secrets=["hunter2"]).stream("go")
    (progress,) = [event for event in seen if isinstance(event, events.CallProgress)]
    assert progress.message == "signing in with [masked by toolturn]"


@pytest.mark.parametrize(
    "reconcile",
    [
        lambda cents: cents == 5,
        lambda ctx, key: key == ctx.idempotency_key,
        lambda cents, key: (cents, type(key)) == (5, str),
        lambda *, key: type(key) is str,
        lambda key, /, args: args["cents"] == 5,
    ],
)
def test_a_reconciler_gets_what_its_parameters_name(reconcile):
    shop = Shop(ValueError(), effect="write", reconcile=reconcile)
    assert shop.agent(pay(5), "done").run("go").calls[0].result.text == "The call took effect."


def test_a_reconciler_whose_parameter_could_be_either_is_refused():
    def put(key: str): ...

    for function, reconcile in (put, lambda key: False), (put, lambda order_id: False):
        with pytest.raises(ToolDefinitionError, match="reconcile= takes"):
            tool(function, effect="write", reconcile=reconcile)


def test_an_idempotent_call_that_timed_out_is_repeated_with_its_key(store):
    keys = []

    @tool(effect="idempotent", retries=0)
    def pay(ctx: Context, cents: int):
        keys.append(ctx.idempotency_key)
        if len(keys) < 3:
            raise TimeoutError

    five = calls("pay", cents=5)
    script = five, "Not sure.", five, calls("pay", cents=6), five, "Paid.", five, "Paid again."
    chat = Agent(Scripted(*script), tools=[pay], store=store).conversation()
    assert "may have taken effect" in told(chat.run("Pay").calls[0])["hint"]
    assert chat.run("Try again").unsettled == chat.run("Pay once more").unsettled == []
    assert [keys.index(key) for key in keys] == [0, 0, 2, 0, 4]


def test_a_tool_error_can_have_a_message_and_details():
    def fail():
        raise ToolError("No such order.", details={"order": "A7"})

    assert told(call_once(fail, {}))["details"] == {
        "message": "No such order.",
        "details": {"order": "A7"},
    }
