"""What a Toolbox remembers, with no store and across toolboxes that share one."""

import asyncio
import itertools
import subprocess
import sys
import time

import pytest

from toolturn import ApprovalRequired, Toolbox, tool

numbers = itertools.count()


def reply(*made, id=None):
    content = [
        {"type": "tool_use", "id": f"t{i}", "name": name, "input": arguments}
        for i, (name, arguments) in enumerate(made)
    ]
    return {"id": id or f"m{next(numbers)}", "stop_reason": "tool_use", "content": content}


class Bank:
    def __init__(self, store):
        self.ran, self.errors, self.store = [], [], store
        self.tools = [
            tool(self.act, name="pay", effect="write"),
            tool(self.act, name="send"),
            tool(self.act, name="look", effect="read", retries=0),
        ]
        self._box = Toolbox(self.tools)

    @property
    def box(self):
        return Toolbox(self.tools, store=self.store) if self.store else self._box

    async def act(self, cents: int, note: str = "") -> int:
        self.ran.append(cents)
        await asyncio.sleep(0.01)
        if self.errors:
            raise self.errors.pop()
        return len(self.ran)

    def runs(self, name, cents, **options):
        before = len(self.ran)
        try:
            self.box.execute(reply((name, {"cents": cents})), "anthropic", **options)
        except ApprovalRequired:
            return "asks"
        return "runs" if len(self.ran) > before else "refused"


@pytest.fixture(params=["memory", "store"])
def bank(request, tmp_path):
    return Bank(tmp_path / "runs.db" if request.param == "store" else None)


def test_the_same_reply_returns_its_writes_and_runs_its_reads_again(bank):
    same = reply(("pay", {"cents": 1, "note": ""}), ("look", {"cents": 2}), id="same")
    first = bank.box.execute(same, "anthropic", conversation="c")
    reordered = reply(("pay", {"note": "", "cents": 1}), ("look", {"cents": 2}), id="same")
    for _ in range(2):
        again = bank.box.execute(reordered, "anthropic", conversation="c")
        assert again[1]["content"][0] == first[1]["content"][0]
    assert bank.ran == [1, 2, 2, 2]
    bank.box.execute(same, "anthropic", conversation="other")
    for _ in range(2):
        bank.box.execute(same | {"id": None}, "anthropic", conversation="c")
    assert bank.ran.count(1) == 4


async def test_deliveries_at_the_same_time_pay_once(bank):
    same = reply(("pay", {"cents": 1}))
    answers = await asyncio.gather(*(bank.box.aexecute(same, "anthropic") for _ in range(4)))
    assert (bank.ran, answers[1:]) == ([1], answers[:-1])


async def test_a_redelivery_settles_a_write_whose_caller_was_cancelled(bank):
    same = reply(("pay", {"cents": 1}))
    first = asyncio.create_task(bank.box.aexecute(same, "anthropic", conversation="c"))
    while not bank.ran:
        await asyncio.sleep(0.001)
    first.cancel()
    await asyncio.wait([first])
    assert len(await bank.box.aunsettled()) == 1
    answer = await bank.box.aexecute(same, "anthropic", conversation="c")
    assert (answer[1]["content"][0]["content"], await bank.box.aunsettled()) == ("1", [])


def test_an_unknown_write_stops_its_conversation_until_it_is_settled(bank):
    bank.errors.append(TimeoutError())
    bank.runs("pay", 1, conversation="c", prompt="Pay")
    assert bank.runs("pay", 2, conversation="c", prompt="Again") == "asks"
    assert bank.runs("pay", 1, conversation="other") == "runs"
    bank.box.settle(bank.box.unsettled[0].id)
    assert bank.runs("pay", 2, conversation="c") == "runs"


def test_with_no_conversation_only_the_same_write_is_stopped(bank):
    bank.errors.append(ValueError())
    bank.runs("pay", 1)
    assert (bank.runs("pay", 2), bank.runs("pay", 1)) == ("runs", "asks")


@pytest.mark.parametrize("conversation", ["", "c"])
@pytest.mark.parametrize(
    ("name", "error", "stop"),
    [("send", TimeoutError(), "refused"), ("pay", ConnectionRefusedError(), "asks")],
)
def test_a_stop_for_a_prompt_ends_with_the_next(bank, conversation, name, error, stop):
    bank.errors.append(error)
    bank.runs(name, 1, conversation=conversation, prompt="Go")
    assert bank.runs(name, 1, conversation=conversation, prompt="Go") == stop
    assert bank.runs(name, 1, conversation=conversation) == stop
    assert bank.runs(name, 1, conversation=conversation, prompt="Try again") == "runs"


def test_with_no_prompt_it_ends_after_ten_minutes(bank, monkeypatch):
    bank.errors.append(TimeoutError())
    bank.runs("send", 1)
    now = time.time()
    for seconds, outcome in (590, "refused"), (610, "runs"):
        monkeypatch.setattr(time, "time", lambda later=now + seconds: later)
        assert bank.runs("send", 1) == outcome


CRASH = """
import os, sys
from toolturn import Toolbox, tool
def pay(cents: int, note: str = ""): os._exit(0)
Toolbox([tool(pay, effect="write")], store=sys.argv[1]).execute({!r}, "anthropic", conversation="c")
"""


@pytest.mark.slow
def test_a_write_that_was_running_in_a_crash_is_unknown_afterwards(tmp_path):
    bank, same = Bank(tmp_path / "runs.db"), reply(("pay", {"cents": 1}))
    subprocess.run([sys.executable, "-c", CRASH.format(same), bank.store], check=True)
    assert bank.runs("pay", 2, conversation="c") == "asks"
    for _ in range(2):
        answer = bank.box.execute(same, "anthropic", conversation="c")
        assert "unknown" in answer[1]["content"][0]["content"]
    assert (bank.ran, len(bank.box.unsettled)) == ([], 1)
