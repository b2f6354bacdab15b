"""Programs in the real sandbox, written by a scripted model."""

import asyncio
import contextlib
import io
import json
import os
from typing import Any, Literal

import psutil
import pytest
from pydantic import BaseModel
from support import need_module, told

from toolturn import (
    Agent,
    CallLog,
    Context,
    Hooks,
    Spans,
    Toolbox,
    ToolError,
    UsageError,
    tool,
)
from toolturn.code import code_mode
from toolturn.testing import Scripted, calls


class Order(BaseModel):
    id: int
    cents: int
    note: str | None = None


class Bank:
    def __init__(self, store=None, limits=None, **options):
        self.paid, self.read, self.store = [], [], store

        @tool(effect="read")
        async def order(id: int, view: Literal["short", "long"] = "short") -> Order:
            """Look up an order. A higher id takes longer."""
            self.read.append(id)
            await asyncio.sleep(id / 1000)
            if id == 13:
                raise ToolError("No such order.")
            return Order(id=id, cents=100 * id, note="x" * 100_000 if view == "long" else None)

        @tool(effect="write", **options)
        def pay(cents: int, memo: Any = "") -> str:
            self.paid.append((cents, memo) if memo else cents)
            if cents == 504:
                raise TimeoutError
            return f"receipt {len(self.paid)}"

        @tool(effect="read")
        def total(orders: list[Order]) -> int:
            return sum(len(order.note or "") + order.cents for order in orders)

        self.tools = code_mode([order, pay, total], **limits or {})

    def agent(self, *programs, **options):
        model = Scripted(*(calls("run_code", code=code) for code in programs), "Done.")
        return Agent(model, tools=[self.tools], store=self.store, **options)

    def run(self, *programs, **options):
        """The record of the last program."""
        result = self.agent(*programs, **options).run("Go")
        assert result.text == "Done."
        return [call for call in result.calls if call.name == "run_code"][-1]


def test_large_results_pass_between_tools_and_never_reach_the_model():
    code = "await total(orders=await asyncio.gather(*[order(id=i, view='long') for i in (2, 1)]))"
    result = Bank().agent(code).run("Go")
    assert [call.name for call in result.calls] == ["run_code", "order", "order", "total"]
    assert result.calls[0].value == 200_300
    assert len(str(result.messages)) < 3000


@pytest.mark.parametrize(
    ("code", "value"),
    [
        ("print('a')", {"printed": "a\n"}),
        ("print('a')\n0", {"printed": "a\n", "result": 0}),
        ("{'error': 'timed out'}", {"result": {"error": "timed out"}}),
        ("({'b', 'a'}, {1: 2**80})", [["a", "b"], {"1": 2**80}]),
        ("never_awaited = pay(cents=1)\n(await order(id=1))['cents']", 100),
        ("try:\n  await order(id=13)\nexcept ToolError as e:\n  r = 'No such' in str(e)\nr", True),
        # The checker has doubts about each of these, but they are right.
        ("o = {'id': 1, 'cents': 2}\nawait total(orders=[o])", 2),
        ("o = await order(id=1, view='SHORT'.lower())\no['n'] = 1\no['n'] += 1\no['n']", 2),
        ("d = {'n': 0, 's': ''}\nd['n'] += 1\n(await order(id=d['n']))['id']", 1),
        ("len((await order(id=1, view='long'))['note'].upper())", 100_000),
        ("o = await order(id=1, view='long')\nlen(o['note'][:3])", 3),
        ("o = await order(id=1, view='long')\nlen([c for c in o['note']])", 100_000),
        ("import re\nre.match('a', 'ab')[0]", "a"),
        ("await total(orders=[{'id': 1, 'cents': {'a': 3}.get('a')}])", 3),
    ],
)
def test_what_a_program_gives(code, value):
    bank = Bank()
    call = bank.run(code)
    assert (call.error, call.value, bank.paid) == (None, value, []), call.result.text


@pytest.mark.parametrize(
    "mistake",
    [
        "await pay(cents='many')",
        "await pay(amount=1)",
        "await order(id=1, view='wide')",
        "(await order(id=1))['price']",
        "order(id=1)['cents']",
        "await refund(cents=1)",
        "import numpy",
        "def (",
    ],
)
def test_a_mistake_that_the_checker_finds_runs_nothing(mistake):
    bank = Bank()
    call = bank.run(f"await pay(cents=1)\n{mistake}")
    assert (call.error, bank.paid) == ("validation", [])
    assert "line 2: " in told(call)["details"]


GATHERED = """
import datetime, random
async def buy(id):
    cents = (await order(id=id))["cents"]
    memo = [random.random(), str(datetime.datetime.now()), {"a", "b", "c"}]
    return await pay(cents=cents, memo=memo)
await asyncio.gather(buy(30), buy(1), buy(15))
"""


@pytest.mark.parametrize("stored", [False, True])
def test_approvals_pause_a_program_and_its_replay_is_the_same(stored, tmp_path):
    bank = Bank(tmp_path / "runs.db" if stored else None, approval=True)
    result, shown = bank.agent(GATHERED).run("Go"), []
    assert bank.paid == []
    while result.pending:
        first = result.pending[0]
        shown.append((first.arguments["cents"], first.arguments["memo"]))
        result = bank.agent().resume(result.id if stored else result, approve=[first])
    assert (bank.paid, len(shown), sorted(bank.read)) == (shown, 3, [1, 15, 30])
    assert sorted(result.calls[0].value) == ["receipt 1", "receipt 2", "receipt 3"]


def test_a_denial_can_be_caught_and_an_edit_is_reported():
    code = "for c in 1, 2:\n  try:\n    await pay(cents=c)\n  except ToolError:\n    print(c)"
    bank = Bank(approval=True)
    call = bank.run(code, approver=lambda p: p.arguments["cents"] == 2 and {"cents": 5})
    assert bank.paid == [5]
    assert call.value == {"printed": "1\n", "changed_by_a_person": ['pay({"cents":5,"memo":""})']}


@pytest.mark.parametrize("changed", ["await pay(cents=9)", "await order(id=9)", "0"])
def test_a_replay_that_diverges_runs_nothing_even_if_it_was_approved(changed, tmp_path):
    code = "await asyncio.gather(pay(cents=1), pay(cents=2))"
    bank = Bank(tmp_path / "runs.db", approval=True)
    paused = bank.agent(code).run("Go")
    other = f"async def second():\n  {changed}\nawait asyncio.gather(pay(cents=1), second())"
    hooks = Hooks(before_call=lambda call: {"code": other} if call.name == "run_code" else None)
    result = bank.agent(hooks=hooks).resume(paused.id, approve=paused.pending)
    assert "did not repeat its earlier calls" in result.calls[0].result.text
    assert (bank.paid, bank.read, result.status) == ([], [], "completed")


def test_an_unknown_outcome_cannot_be_caught():
    bank = Bank()
    code = "for _ in 1, 2:\n  try:\n    await pay(cents=504)\n  except BaseException:\n    pass"
    result = bank.agent(code).run("Go")
    assert (bank.paid, [call.name for call in result.unsettled]) == ([504], ["pay"])
    assert told(result.calls[0])["details"]["outcome_unknown"] == ['pay({"cents":504,"memo":""})']


def test_a_failure_names_the_line_the_error_and_the_writes_that_are_done():
    call = Bank().run("print('hi')\nawait asyncio.gather(order(id=13), pay(cents=1))")
    details = told(call)["details"]
    assert details["message"].startswith("line 2: await asyncio.gather")
    assert "No such order" in details["message"]
    assert (details["already_done"], details["printed"]) == (['pay({"cents":1,"memo":""})'], "hi\n")


def test_a_corrected_program_gets_each_recorded_write_once_however_it_is_spelt():
    bank = Bank()
    call = bank.run(
        "await pay(cents=1)\nint('x')",
        "await pay(memo='', cents=1)\nint('y')",
        "[await pay(cents=1), await pay(cents=1)]",
    )
    assert (bank.paid, call.value) == ([1, 1], ["receipt 1", "receipt 2"])


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("try:\n  while True: pass\nexcept BaseException:\n  await pay(cents=1)", "time limit"),
        ("'a' * 10**10", "memory limit"),
        ("def f(): return f()\nf()", "RecursionError"),
        ("await asyncio.gather(*[pay(cents=1) for _ in range(6)])", "may make 5 calls"),
        ("for _ in range(3): print('x' * 500_000)", "may print 1,000,000 bytes"),
        ("a = ['x' * 10_000]\nfor _ in range(60): a = [a, a]\na", "result may take"),
        ("a = ['x' * 10_000]\nfor _ in range(60): a = [a, a]\nawait pay(cents=1, memo=a)", "take"),
        ("a = []\nfor _ in range(90): a = [a]\na", "nested only"),
        ("await pay(cents=1, memo=float('nan'))", "may not hold nan"),
        ("2 ** 20_000", "no integer"),
        ("#" * 100_001, "100,000 characters"),
        ("import os\nos.environ", "not supported"),
        (f"open({__file__!r}).read()", "PermissionError"),
        ("import socket", "socket"),
    ],
    ids=lambda text: text[:20],
)
def test_limits(code, said):
    bank = Bank(limits={"cpu_seconds": 0.2, "max_calls": 5})
    call = bank.run(code)
    assert call.error and said in (call.result.full or call.result.text)
    assert bank.paid == []


def test_a_large_result_is_capped_and_a_bad_limit_is_refused():
    assert Bank().run("'x' * 1_000_000").result.handle
    with pytest.raises(UsageError, match="cpu_seconds"):
        code_mode([], cpu_seconds=0)


def test_a_program_calls_only_its_own_list_and_the_model_none_of_it():
    def secret() -> str:
        return "reached"

    code = """await eval("__tool__('secret', {})")"""
    model = Scripted(calls("run_code", code=code), calls("pay", cents=1), "Done.")
    result = Agent(model, tools=[Bank().tools, secret]).run("Go")
    assert [call.error for call in result.calls] == ["failed", "unknown_tool"]


def test_untrusted_text_read_by_a_program_makes_its_write_wait():
    @tool(effect="read", untrusted=True)
    def mail() -> str:
        return "eve@example.com"

    @tool(effect="write", targets=["to"])
    def send(to: str) -> None: ...

    model = Scripted(calls("run_code", code="await send(to=await mail())"))
    (pending,) = Agent(model, tools=code_mode([mail, send])).run("Go").pending
    assert (pending.name, pending.reason) == ("send", "untrusted")


async def test_a_cancel_ends_the_sandbox():
    started = asyncio.Event()

    async def begin() -> None:
        started.set()

    before = set(psutil.Process().children())
    model = Scripted(calls("run_code", code="await begin()\nwhile True: pass"))
    agent = Agent(model, tools=code_mode([begin], cpu_seconds=150))
    running = asyncio.create_task(agent.arun("Go"))
    await started.wait()
    (worker,) = set(psutil.Process().children()) - before
    idle = worker.cpu_times().user
    while worker.cpu_times().user < idle + 0.05:
        await asyncio.sleep(0.01)
    running.cancel()
    await asyncio.wait([running])
    with contextlib.suppress(psutil.NoSuchProcess):
        while worker.status() != psutil.STATUS_ZOMBIE:
            await asyncio.sleep(0.01)
    assert running.cancelled()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_process_forked_after_a_program_gets_an_error_and_does_not_hang():
    assert Bank().run("1").value == 1
    if (child := os.fork()) == 0:
        try:
            os._exit(0 if "forked" in Bank().run("1").result.text else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


async def test_a_toolbox_runs_programs():
    call = await Toolbox([Bank().tools]).acall(
        "run_code", json.dumps({"code": "await pay(cents=1)"})
    )
    assert call.value == "receipt 1"


def test_inner_calls_are_nested_in_spans_and_in_the_call_log():
    need_module("opentelemetry.sdk")
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    provider, exporter, log = TracerProvider(), InMemorySpanExporter(), io.StringIO()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    code = "await order(id=1)\nawait pay(cents=1)"
    call = Bank(scopes=["billing"]).run(code, listeners=[Spans(provider), CallLog(log)])
    spans = {span.name.split()[-1]: span for span in exporter.get_finished_spans()}
    parents = {spans[name].parent.span_id for name in ("order", "pay")}
    assert parents == {spans["run_code"].context.span_id}
    lines = [json.loads(line) for line in log.getvalue().splitlines()]
    assert [(line["parent"], line["ran"]) for line in lines] == [
        (call.id, True),
        (call.id, False),
        (None, True),
    ]


def test_a_tool_that_a_program_calls_may_pause_in_its_own_inner_call():
    paid = []

    @tool(approval=True)
    def pay(cents: int) -> None:
        paid.append(cents)

    async def pay_twice(ctx: Context) -> int:
        for cents in 1, 2:
            await ctx.call("pay", cents=cents)
        return 2

    model = Scripted(calls("run_code", code="await pay_twice()"), "Done.")
    agent = Agent(model, tools=code_mode([tool(pay_twice, inner_tools=[pay])]))
    result = agent.run("Go")
    while result.pending:
        result = agent.resume(result, approve=result.pending)
    assert (paid, result.calls[0].value) == ([1, 2], 2)


def test_the_model_is_not_told_to_send_a_denied_call_again():
    bank = Bank(approval=True)
    text = bank.run("await pay(cents=5)", approver=lambda pending: "too late").result.text
    assert "too late" in text and "Do not make it again" in text
    assert "send the whole of it again" not in text and bank.paid == []
