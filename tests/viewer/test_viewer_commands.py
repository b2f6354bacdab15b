"""The commands that the page offers are pasted into a shell in another folder."""

import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from toolturn import Agent, tool
from toolturn.cli.suggestions import Suggestions
from toolturn.testing import Scripted, calls
from toolturn.viewer.source import Source

APP = """
import sys
from toolturn import Agent, tool
from toolturn.testing import Scripted, calls

@tool(approval=True)
def refund(order: str):
    with open("paid.txt", "a") as file:
        file.write(order)

reply = calls("refund", order="A7") if __name__ == "__main__" else "Done."
agent = Agent(Scripted(reply), tools=[refund], store="runs.db")
if __name__ == "__main__":
    agent.run("Refund", run_id=sys.argv[1])
"""


@tool(approval=True)
def refund(order: str):
    return "refunded"


@pytest.mark.slow
@pytest.mark.parametrize(("label", "run_id"), [("Approve", "-it's; $(x)"), ("Deny", "r")])
def test_the_commands_work_from_another_folder(store, tmp_path, monkeypatch, label, run_id):
    monkeypatch.chdir(tmp_path)
    Path("app.py").write_text(APP)
    Path("other").mkdir()
    subprocess.run([sys.executable, "app.py", run_id], check=True)
    [pending] = Source(store, suggest=Suggestions(store, None, "app.py:agent")).index()["pending"]
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    for command in pending["commands"][label], pending["commands"]["Then resume"]:
        subprocess.run(
            command, shell=True, check=True, cwd="other", env=os.environ | {"PATH": path}
        )
    assert store.summary(run_id).status == "completed"
    assert Path("paid.txt").exists() == (label == "Approve")
    assert list(Path("other").iterdir()) == []


def test_an_expired_request_cannot_be_approved(store, monkeypatch):
    script = Scripted(calls("refund", order="A7"))
    paused = Agent(script, tools=[refund], store=store, approval_ttl=60).run("Go")
    source = Source(store, suggest=Suggestions(store, None, None))
    assert "Approve" in source.index()["pending"][0]["commands"]
    monkeypatch.setattr(time, "time", lambda: paused.pending[0].expires + 1)
    assert list(source.index()["pending"][0]["commands"]) == ["Deny", "Then resume"]


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("postgresql://me@db/runs", "postgresql://me@db/runs"),
        ("postgresql://me:secret@db/runs", "URL"),
        ("postgresql://db/runs?password=secret", "URL"),
    ],
)
def test_no_command_has_a_password(store, url, shown):
    Agent(Scripted(calls("refund", order="A7")), tools=[refund], store=store).run("Go")
    [pending] = Source(store, suggest=Suggestions(None, url, None)).index()["pending"]
    assert all(f"--store {shown} " in command for command in pending["commands"].values())
