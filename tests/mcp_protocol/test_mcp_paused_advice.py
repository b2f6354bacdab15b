"""What the command line and the viewer say about a served call that waits."""

import json
import shlex
import subprocess
import sys

import pytest
from mcp import Client, StdioServerParameters

from toolturn.cli.suggestions import Suggestions
from toolturn.store import open_store
from toolturn.viewer.source import Source

pytestmark = pytest.mark.slow

SHOP = """
from toolturn import Agent, tool
from toolturn.testing import Scripted

@tool(approval=True)
def pay(cents: int) -> str:
    return "paid"

agent = Agent(Scripted("Hello."), tools=[pay])
"""


async def test_only_its_client_resumes_a_served_call(tmp_path):
    def command(*words):
        words = [sys.executable, "-m", "toolturn", *words, "--store", "runs.db"]
        done = subprocess.run(words, capture_output=True, text=True, cwd=tmp_path)
        return done.stdout + done.stderr

    (tmp_path / "shop.py").write_text(SHOP)
    serve = ["-m", "toolturn", "mcp", "serve", "shop.py", "--store", "runs.db"]
    server = StdioServerParameters(command=sys.executable, args=serve, cwd=tmp_path)
    async with Client(server) as client:
        assert json.loads((await client.call_tool("pay", {"cents": 5})).content[0].text)["error"]
        store = open_store(str(tmp_path / "runs.db"))
        (run,) = store.runs()
        shown = command("runs", "show", run.id)
        assert f"toolturn approve {run.id}" in shown and "toolturn resume" not in shown

        (question,) = Source(store, suggest=Suggestions(store, None, None)).index()["pending"]
        assert list(question["commands"]) == ["Approve", "Deny"]
        assert "Approved" in command(*shlex.split(question["commands"]["Approve"])[1:])

        for agent in [], ["--agent", "shop.py:agent"]:
            assert "send the same call again" in command("resume", run.id, *agent)
        assert (await client.call_tool("pay", {"cents": 5})).content[0].text == "paid"
    assert "not paused" in command("resume", run.id)
