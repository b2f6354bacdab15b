import json
import subprocess
import sys

import pytest
from support import ROOT

from toolturn import Agent
from toolturn.testing import Scripted

APP = """
import sys
sys.path.append({tests!r})
from pathlib import Path
from store.shop import Shop
agent = Shop({location!r}, Path({ledger!r})).agent()
"""


@pytest.mark.slow
def test_the_command_line_works_on_either_store(shop, tmp_path):
    def toolturn(*arguments):
        command = [sys.executable, "-m", "toolturn", *arguments]
        done = subprocess.run(
            [*command, "--store", shop.location], capture_output=True, text=True, cwd=tmp_path
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    app = APP.format(tests=str(ROOT / "tests"), location=shop.location, ledger=str(shop.ledger))
    (tmp_path / "app.py").write_text(app)
    agent = shop.agent()
    for run_id in "yes", "no":
        agent.run("Settle order A7.", run_id=run_id)
    toolturn("approve", "yes")
    toolturn("deny", "no", "--reason", "Too much.")
    assert "Done." in toolturn("resume", "yes", "--agent", "app.py:agent")
    assert "Too much." in agent.resume("no").calls[-1].result.text
    assert [len(shop.keys(run_id, "refund")) for run_id in ("yes", "no")] == [1, 0]
    toolturn("runs", "delete", "no")
    listed = json.loads(toolturn("runs", "list", "--json"))
    assert [(run["id"], run["status"]) for run in listed] == [("yes", "completed")]


@pytest.mark.slow
def test_conversations_are_filtered_pruned_and_deleted(tmp_path):
    def toolturn(*arguments):
        command = [sys.executable, "-m", "toolturn", "runs", *arguments, "--store", path]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    path = tmp_path / "runs.db"
    agent = Agent(Scripted("Hi.", "台北", "Hi."), store=path)
    for run_id, chat in ("a1", "a"), ("a2", "a"), ("b1", "b"):
        agent.conversation(chat).run("Hello.", run_id=run_id)
    listed = json.loads(toolturn("--conversation", "a", "list", "--before", "a2", "--json"))
    assert [(run["id"], run["tokens"]) for run in listed] == [("a1", 0)]
    assert toolturn("--search", "台北").split()[0] == "a2"
    toolturn("delete", "--conversation", "a")
    assert toolturn("prune", "--days", "0", "--conversations") == "Deleted 1 run.\n"
    assert agent.store.runs() == []
