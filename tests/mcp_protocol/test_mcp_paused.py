"""A client that cannot ask its user, and a person who decides on the command line."""

import asyncio
import json
import os
import re
import subprocess
import sys

import pytest
from mcp import Client, StdioServerParameters
from mcp.shared.exceptions import MCPError

from toolturn.store import open_store

pytestmark = pytest.mark.slow


class Bank:
    def __init__(self, kit, folder):
        self.kit, self.store, self.ledger = kit, str(folder / "runs.db"), folder / "ledger"
        self.program = kit.programs / "bank.py"
        self.ledger.touch()

    def client(self, mode="auto", args=None):
        args = args or [*self.kit.toolturn[1:], "mcp", "serve", str(self.program)]
        env = os.environ | {"LEDGER": str(self.ledger)}
        args = [*args, "--store", self.store]
        return Client(StdioServerParameters(command=sys.executable, args=args, env=env), mode=mode)

    def command(self, *words):
        words = [*self.kit.toolturn, *words, "--store", self.store]
        done = subprocess.run(words, capture_output=True, text=True)
        return done.stdout + done.stderr

    def paid(self):
        return self.ledger.read_text().splitlines()

    def statuses(self):
        return sorted(run.status for run in open_store(self.store).runs())


@pytest.fixture
def bank(kit, tmp_path):
    return Bank(kit, tmp_path)


async def pay(client, **arguments):
    return (await client.call_tool("pay", arguments)).content[0].text


def run_of(answer):
    assert json.loads(answer)["error"] == "pending"
    return re.search(r"toolturn approve (\S+) --store", answer)[1]


@pytest.mark.parametrize("mode", ["legacy", "2026-07-28"])
async def test_an_approved_call_runs_once_after_a_restart(bank, mode):
    async with bank.client(mode) as client:
        answers = await asyncio.gather(*(pay(client, to="Ann", cents=5) for _ in range(4)))
        [run] = {*map(run_of, answers), run_of(await pay(client, cents=5, to="Ann"))}
    assert (bank.statuses(), bank.paid()) == (["paused"], [])
    assert run in bank.command("runs", "--status", "paused")
    assert "needs approval" in bank.command("runs", "show", run)
    assert "send the same call again" in bank.command("approve", run)

    async with bank.client(mode) as one, bank.client(mode) as other:
        assert run_of(await pay(one, to="Ann", cents=6)) != run
        answers = await asyncio.gather(*(pay(c, to="Ann", cents=5) for c in (one, one, other)))
        assert (answers, bank.paid()) == (["Paid 5."] * 3, ["Ann 5"])
        assert run_of(await pay(one, to="Ann", cents=5)) != run
    assert bank.statuses() == ["completed", "paused", "paused"]


async def test_an_edit_a_denial_and_a_deletion(bank):
    async with bank.client() as client:
        run = run_of(await pay(client, to="Ann"))
        assert "not valid" in bank.command("approve", run, "--edit", '{"to": []}')
        bank.command("approve", run, "--edit", '{"to": "Bo", "cents": 7}')
        told = await pay(client, to="Ann")
        assert "Paid 7." in told and "Bo" in told

        bank.command("deny", run_of(await pay(client, to="Ann")), "--reason", "Too much")
        assert "Too much" in await pay(client, to="Ann")
        run = run_of(await pay(client, to="Ann"))

        open_store(bank.store).delete(run)
        assert run_of(await pay(client, to="Ann")) != run
    assert bank.paid() == ["Bo 7"]


async def test_calls_that_need_no_approval_each_run(bank):
    async with bank.client() as client:
        await asyncio.gather(*(client.call_tool("note", {"text": "hi"}) for _ in range(4)))
    assert (bank.paid(), bank.statuses()) == (["hi"] * 4, ["completed"] * 4)


async def test_a_crash_spends_the_approval(bank):
    async with bank.client() as client:
        bank.command("approve", run_of(await pay(client, to="crash")))
        with pytest.raises(MCPError):
            await pay(client, to="crash")
    async with bank.client() as client:
        again = await pay(client, to="crash")
        assert run_of(again) and "outcome is unknown" in again

        async def note(text):
            return (await client.call_tool("note", {"text": text})).content[0].text

        bank.command("approve", run_of(await note("warned")))
        assert [await note("warned"), await note("unasked")] == ["Noted."] * 2
    assert bank.paid() == ["crash 100", "warned", "unasked"]


async def test_an_approval_is_for_one_server(bank, tmp_path):
    async with bank.client() as client:
        run = run_of(await pay(client, to="Ann"))
    bank.command("approve", run)
    text, bank.program = bank.program.read_text(), tmp_path / "bank.py"
    bank.program.write_text(text)
    async with bank.client() as client:
        assert run_of(await pay(client, to="Ann")) != run


async def test_a_pause_expires(bank):
    script = (
        "import runpy, sys, toolturn.mcp as mcp;"
        "mcp.serve([runpy.run_path(sys.argv[1])['pay']], store=sys.argv[-1], pause_ttl=0)"
    )
    async with bank.client(args=["-c", script, str(bank.program)]) as client:
        run = run_of(await pay(client, to="Ann"))
        assert "expired" in await pay(client, to="Ann")
        assert run_of(await pay(client, to="Ann")) != run
