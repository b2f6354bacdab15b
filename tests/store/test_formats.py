"""What a release stored must open in every later one. Never regenerate these files."""

import contextlib
import sqlite3
from dataclasses import dataclass
from pathlib import Path

import pytest

from toolturn import Agent, tool
from toolturn.testing import Scripted


def restored(dump, folder):
    with contextlib.closing(sqlite3.connect(folder / "runs.db")) as database:
        database.executescript(dump.read_text("utf-8"))
    return folder / "runs.db"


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
        agent.store = restored(stored / "store.sql", tmp_path)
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


def test_a_run_that_was_asked_for_an_untagged_union_keeps_that_form(tmp_path):
    @dataclass
    class Approved:
        reason: str

    @dataclass
    class Rejected:
        reason: str

    @tool(approval=True)
    def pay(cents: int): ...

    store = restored(Path(__file__).with_name("format_1") / "answers.sql", tmp_path)
    model = Scripted('{"value": {"reason": "paid"}}')
    agent = Agent(model, tools=[pay], output=Approved | Rejected, store=store)
    assert agent.get("done").output == agent.resume("done").output == Approved("fair")
    assert agent.conversation("chat").transcript()[-1]["output"] == {"reason": "fair"}
    (pending,) = agent.get("paused").pending
    assert agent.resume("paused", approve=[pending.id]).output == Approved("paid")
    assert agent.get("paused").output == Approved("paid")
