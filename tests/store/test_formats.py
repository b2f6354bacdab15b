"""What a release stored must open in every later one. Never regenerate these files."""

import contextlib
import sqlite3
from pathlib import Path

import pytest

from toolturn import Agent, tool
from toolturn.testing import Scripted


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("form", ["store", "json"])
def test_a_paused_conversation_opens_whole_and_goes_on(form, version, tmp_path):
    stored = Path(__file__).with_name(f"format_{version}")
    paid = []

    @tool(approval=True)
    def pay(cents: int):
        paid.append(cents)

    agent = Agent(Scripted("Refunded."), tools=[pay])
    if form == "store":
        with contextlib.closing(sqlite3.connect(tmp_path / "runs.db")) as database:
            database.executescript((stored / "store.sql").read_text("utf-8"))
        agent.store = tmp_path / "runs.db"
        chat = agent.conversation("chat")
        first = agent.get("first")
        assert (first.text, first.metadata) == ("I am not sure.", {"ticket": 7})
        assert (first.calls[1].arguments, first.usage.total_tokens) == ({"cents": 1}, 15)
    else:
        chat = agent.conversation(saved=(stored / "conversation.json").read_bytes())

    prompt, turn, answers, *_ = chat.messages
    (receipt,) = answers.results
    assert (prompt.text, turn.parts[0].opaque) == ("Refund 台北", {"signature": "c2ln"})
    assert (receipt.full, receipt.media[0].data) == ("0123456789" * 40, b"\x89PNG\r\n\x1a\n")
    (pending,) = chat.pending
    assert (pending.preview, len(pending.unsettled)) == ("Pays 500.", 1)
    assert (chat.resume(approve=[pending.id]).text, paid) == ("Refunded.", [500])
    transcript = chat.transcript()
    statuses = [item["status"] for item in transcript if item["role"] == "tool"]
    assert (transcript[0]["text"], statuses) == (
        "Refund 台北",
        ["succeeded", "unknown", "succeeded"],
    )
