"""Real processes that run programs, and are killed or exit."""

import itertools
import runpy
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from toolturn.store import open_store

PAYER = Path(__file__).with_name("payer.py")
ITEMS = ["a", "bb", "ccc", "dddd"]
pytestmark = [pytest.mark.long, pytest.mark.timeout(1800)]


def payer(*arguments):
    command = [sys.executable, PAYER, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


def paid(ledger):
    return [line.split()[0] for line in ledger.read_text().splitlines()]


def test_a_kill_at_every_write_of_the_journal_pays_nothing_twice(location, tmp_path):
    make_agent, store, unknown = runpy.run_path(str(PAYER))["agent"], open_store(location), 0
    for point in itertools.count():
        run_id, ledger = f"run-{point}", tmp_path / f"ledger-{point}"
        ledger.touch()
        process = payer("kill", location, ledger, run_id, point)
        if process.returncode != -signal.SIGKILL:
            break
        agent = make_agent(store, ledger, seed=-point - 1)  # its reads finish in another order
        result = agent.resume(run_id)
        while result.pending:
            first = result.pending[0]
            item = first.arguments["item"]
            if first.is_approval:
                decision = {"approve": [first]}
            else:
                unknown += 1
                was_paid = item in paid(ledger)
                decision = {"results": {first.id: item}} if was_paid else {"rerun": [first]}
            result = agent.resume(run_id, **decision)
        assert (result.text, sorted(paid(ledger))) == ("Done.", ITEMS), point
        assert result.calls[0].result.text == '["a","bb","ccc","dddd"]', point
    store.close()
    assert process.returncode == 0, process.stderr
    assert point > 20 and unknown >= len(ITEMS)
    print(f"{point} kills, {unknown} unknown outcomes")


@pytest.mark.parametrize("way", ["blocking", "async", "paused", "busy"])
def test_fifty_exits_with_no_abort(way):
    for _ in range(50):
        process = payer(way)
        assert process.returncode == 0 and "panic" not in process.stderr, process.stderr
