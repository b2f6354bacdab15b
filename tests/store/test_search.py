"""A search rules most runs out by their bytes, and must still find all that `mentions` does."""

import json
import random

import pytest

from toolturn import Agent, Reply, tool
from toolturn.messages import Assistant, Reasoning, Text, ToolCall
from toolturn.store import journals, mentions, open_store
from toolturn.testing import Scripted, calls

PIECES = [*'aB ß/"\\\n%éÉΣς台😀', "SS", "ﬁ", "\u212a", "u0041", "\\u00e9", "\\ud83d", "\\n"]


@pytest.fixture
def store(location):
    opened = open_store(location)
    yield opened
    opened.close()


@tool(effect="read")
def echo(text: str) -> str:
    """Say it again, like a parrot."""
    return json.dumps(text)


def found(store, text):
    return {run.id for run in store.runs(text=text)}


def test_it_finds_just_what_mentions_does(store):
    chance = random.Random(1)

    def words(most=4):
        return "".join(chance.choices(PIECES, k=chance.randint(1, most)))

    for number in range(30):
        call = ToolCall("c", "echo", json.dumps({"text": words()}, ensure_ascii=number % 2 == 0))
        answer = Text(f"x{words()}"), Reasoning("Hm."), Text(words())
        replies = Reply(Assistant((call,))), Reply(Assistant(answer[: 1 + number % 3]))
        agent = Agent(Scripted(*replies), tools=[echo], store=store)
        (agent.conversation(f"chat {number % 4}") if number % 5 else agent).run(f"y{words()}")
    own = {run.id: store.read(run.id) for run in store.runs()}
    for text in [*PIECES, "k", "fi", "\ud83d", *(words(3) for _ in range(150))]:
        expected = {run_id for run_id, entries in own.items() if mentions(entries, text)}
        assert found(store, text) == expected, text


def test_it_finds_text_across_the_parts_of_a_reply(store):
    cited = Reply(Assistant((Text("The sky "), Reasoning("Hm."), Text("is blue."))))
    result = Agent(Scripted(cited), store=store).run("Colour?")
    assert found(store, "sky is") == {result.id}


def test_it_finds_a_prompt_that_was_stored_only_with_the_turn_before(store):
    chat = Agent(Scripted("One.", "Two."), store=store).conversation("chat")
    ids = {chat.run("Go on").id for _ in range(2)}
    assert found(store, "go on") == ids


def test_it_decodes_no_run_that_lacks_the_text(store, monkeypatch):
    for prompt in "Zither", "Harp", "Lute":
        script = [calls("echo", text=prompt), "Done."] * 2
        agent = Agent(Scripted(*script), tools=[echo], instructions="Be a parrot.", store=store)
        agent.run(prompt)
        agent.conversation("chat").run(prompt)
    decoded, read_own = [], journals.read_own

    def counting(execute, run_ids):
        decoded.extend(run_ids)
        return read_own(execute, run_ids)

    monkeypatch.setattr(journals, "read_own", counting)
    assert found(store, "parrot") == set(decoded) == set()
    assert found(store, "lute") == set(decoded)
    assert len(decoded) == 2
