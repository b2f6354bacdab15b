import inspect
import threading

import pytest

import toolturn
from toolturn import Agent, Hooks, RequireApproval, Toolbox, tool
from toolturn.testing import Scripted, calls

LARGE = Hooks(
    before_call=lambda call: RequireApproval("Large.") if call.arguments["n"] > 9 else None
)


@pytest.mark.parametrize("effect", [None, "read", "idempotent", "write"])
def test_a_hook_can_ask_for_approval_of_any_call(effect, tmp_path):
    ran = []

    @tool(effect=effect, preview=lambda n: f"Take {n}")
    def take(n: int) -> None:
        ran.append(n)

    def agent(*script):
        return Agent(Scripted(*script), tools=[take], hooks=LARGE, store=tmp_path / "runs.db")

    paused = agent([calls("take", n=1), calls("take", n=10), calls("take", n=2)]).run("Go")
    assert ([p.preview for p in paused.pending], ran) == (["Large.\nTake 10"], [1])
    assert agent("Done.").resume(paused.id, approve=paused.pending).text == "Done."
    assert ran == [1, 10, 2]


def test_a_call_that_a_hook_had_approved_runs_alone():
    running = threading.Lock()

    def take(n: int) -> bool:
        alone = running.acquire(blocking=False)
        threading.Event().wait(0.02)
        if alone:
            running.release()
        return alone

    model = Scripted([calls("take", n=1), calls("take", n=10), calls("take", n=2)], "Done.")
    result = Agent(model, tools=[take], hooks=LARGE, approver=lambda pending: True).run("Go")
    assert [call.value for call in result.calls] == [True] * 3


async def test_a_toolbox_with_no_approver_refuses_what_a_hook_wants_approved():
    def take(n: int) -> int:
        return n

    call = await Toolbox([take], hooks=LARGE).acall("take", '{"n": 10}')
    assert (call.error, call.attempts) == ("permission", 0)


@pytest.mark.parametrize("module", ["", "events", "messages", "testing", "store", "providers"])
def test_every_public_class_function_and_method_has_a_docstring(module):
    home = getattr(toolturn, module) if module else toolturn
    named = {name: getattr(home, name) for name in home.__all__}
    public = {n: v for n, v in named.items() if inspect.isclass(v) or inspect.isfunction(v)}
    missing = [name for name, value in public.items() if not value.__doc__]
    for name in {"Agent", "Conversation", "Model", "Toolbox", "Tool", "Result"} & public.keys():
        methods = inspect.getmembers(public[name], inspect.isfunction)
        missing += [f"{name}.{n}" for n, f in methods if n[0] != "_" and not f.__doc__]
    assert missing == []
