import asyncio
import json
import threading

import pytest
from support import need_module
from support.server import call, completion, respond, streamed

from toolturn import Agent, Model, events, tool
from toolturn.errors import ProviderError, UsageError
from toolturn.testing import (
    Recorded,
    RequestChanged,
    Scripted,
    allow_real_models,
    block_real_models,
    calls,
)

KEY = "sk-test-0123456789abcdef"
SPEC = "openai-chat:gpt-4o"


@tool(effect="read")
def look_up(order: str):
    """Find an order."""
    return f"{order} has shipped"


@pytest.fixture
def recorded(server, tmp_path, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)

    def make(key=None, settings=None, **options):
        real = server.model(SPEC, api_key=key, **(settings or {}))
        return Recorded(tmp_path / "tapes" / "a.json", real, **options)

    return make


def test_a_replay_has_the_deltas_usage_and_cost_and_needs_no_key(server, recorded):
    need_module("genai_prices")
    server.says(streamed(call("look_up", {"order": "A7"})), streamed("It has shipped."))

    def stream(model):
        *shown, last = Agent(model, tools=[look_up]).stream("Where is A7?")
        deltas = [e.text for e in shown if isinstance(e, events.TextDelta | events.ArgumentsDelta)]
        return deltas, last.result.usage, last.result.messages

    live = stream(first := recorded(KEY))
    with block_real_models():
        assert stream(recorded()) == live
        assert Agent(recorded(), tools=[look_up]).run("Where is A7?").text == "It has shipped."
    assert len(live[0]) > 5 and live[1].cost > 0 and len(server.requests) == 2
    assert json.loads(first.path.read_text())[0]["reply"]["usage"]["cost"] == live[1].cost / 2


def test_the_file_is_private_and_has_no_secret_even_in_pieces(server, recorded):
    server.says(streamed(f"Your key is {KEY}"))
    model = recorded(KEY, {"extra_body": {"auth": {"token": "inner"}}}, secrets=["hunter2"])
    Agent(model).run("My password is hunter2")
    (exchange,) = json.loads(text := model.path.read_text())
    text += "".join(delta["text"] for delta in exchange["deltas"])
    assert not [secret for secret in (KEY, "hunter2", "inner") if secret in text]
    assert model.path.stat().st_mode & 0o077 == 0


def test_concurrent_runs_replay_in_any_order(server, recorded):
    server.fallback = lambda sent: completion(sent.body["messages"][-1]["content"].upper())
    prompts = [f"order {n}" for n in range(20)]

    async def answers(model, prompts):
        async with Agent(model) as agent:
            return [result.text for result in await asyncio.gather(*map(agent.arun, prompts))]

    for model, order in (lambda: recorded(KEY), prompts), (recorded, prompts[::-1]):
        assert asyncio.run(answers(model(), order)) == [prompt.upper() for prompt in order]
    assert len(server.requests) == 20


def test_equal_requests_get_their_replies_in_order(server, recorded):
    server.says(completion("One"), completion("Two"))
    for key in KEY, None:
        agent = Agent(recorded(key))
        assert [agent.run("Again").text for _ in range(2)] == ["One", "Two"]


@pytest.mark.parametrize(
    ("change", "removed", "added"),
    [
        ({"instructions": "Be kind.\nBe long."}, '"Be brief."', '"Be long."'),
        ({"result": "lost"}, '"shipped"', '"lost"'),
        ({"description": "Get it."}, '[find].description: "Find it."', '"Get it."'),
        ({"temperature": 1}, "temperature: 0", "temperature: 1"),
    ],
)
def test_a_changed_request_fails_with_only_its_change(server, recorded, change, removed, added):
    def run(
        instructions="Be kind.\nBe brief.", result="shipped", description="Find it.", temperature=0
    ):
        find = tool(lambda: result, name="find", description=description)
        model = recorded(KEY, {"temperature": temperature})
        return Agent(model, tools=[find], instructions=instructions).run("Go")

    server.says(completion(call("find")), completion("Done."))
    run()
    with pytest.raises(RequestChanged, match="delete the file") as caught:
        run(**change)
    lines = str(caught.value).splitlines()[3:]
    (minus,), (plus,) = ([line for line in lines if line[0] == mark] for mark in "-+")
    assert minus.endswith(removed) and plus.endswith(added) and len(server.requests) == 2


def test_text_that_changes_by_itself_can_be_ignored(server, recorded):
    server.says(completion("Hi."))
    for day in 1, 2:
        model = recorded(KEY, ignore=r"\d{4}-\d\d-\d\d")
        assert Agent(model, instructions=f"It is 2027-01-0{day}.").run("Hi").text == "Hi."


def test_only_a_failure_that_is_the_requests_own_is_recorded(server, recorded):
    server.says(respond({}, 401), respond({}, 503), respond({}, 400))
    for status in 401, 503, 400, 400:
        with pytest.raises(ProviderError, match=str(status)):
            Agent(model := recorded(KEY)).run("Hi")
        assert model.path.exists() == (status == 400)
    assert len(server.requests) == 3


def test_another_file_is_refused_and_left_alone(tmp_path):
    (path := tmp_path / "a.json").write_text('[{"request": {}}]')
    with pytest.raises(UsageError, match="not a recording"):
        Recorded(path, Scripted())


def test_the_block_holds_in_any_thread_and_stops_no_stand_in(server, recorded, monkeypatch):
    monkeypatch.setenv("TOOLTURN_BLOCK_REAL_MODELS", "1")
    real = server.says(completion("Real."), completion("Real.")).model()
    refused = []

    def ask(model: Model):
        with pytest.raises(UsageError, match="blocked"):
            Agent([model, Scripted("No fallback hides it.")]).run("Hi")
        refused.append(model)

    ask(recorded(KEY))
    assert Agent(Scripted("Hi.")).run("Hi").text == "Hi."
    with allow_real_models():
        with block_real_models():
            (thread := threading.Thread(target=ask, args=[real])).start()
            thread.join()
        assert real.reply("Hi").text == "Real."
    ask(real)
    assert len(refused) == 3 and len(server.requests) == 1


@pytest.mark.parametrize("reply", [{"cents": 5}, 5, None, ["Hi", [calls("pay")]], lambda _: None])
def test_a_script_refuses_what_is_no_reply(reply):
    with pytest.raises(UsageError, match="A scripted reply is text"):
        Agent(Scripted(reply)).run("Hi")


def test_a_scripted_call_takes_a_name_and_not_a_function():
    with pytest.raises(UsageError, match="name as a string"):
        calls(print)
