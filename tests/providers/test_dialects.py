"""One set of tools and one conversation, in every dialect."""

import base64
import itertools
import json
import os
import re
import subprocess
import sys

import pytest
from pydantic import BaseModel
from support import need_module
from support.dialects import (
    PNG,
    SPECS,
    Thought,
    Use,
    answer,
    calls_in,
    history_in,
    judged,  # noqa: F401
    mismatch,
    results_in,
    walk,
)

from toolturn import Agent, LimitExceeded, Media, tool

need_module("botocore")
pytestmark = pytest.mark.usefixtures("judged")
each_dialect = pytest.mark.parametrize("dialect", SPECS)


@tool(effect="read")
def tide(port: str, days: int = 1) -> str:
    """Look up the tide."""
    return f"high at {port}"


def signature(dialect):
    return base64.b64encode(f"signed by {dialect}.".encode()).decode()


def turn(dialect, *ports, stream=True):
    """Reasoning and parallel calls, with ids that not every provider would take."""
    prefix = "functions.tide:" + "x" * 70 if dialect == "openai-chat" else "call_"
    calls = [Use("tide", {"port": port}, f"{prefix}{port}") for port in ports]
    return answer(dialect, Thought("Secret plan.", signature(dialect)), *calls, stream=stream)


def ports_in(request):
    history = history_in(request.body)
    calls, results = calls_in(history), results_in(history)
    assert [call[0] for call in calls] == [result[0] for result in results]
    for (_, _, arguments), (_, result) in zip(calls, results, strict=True):
        assert f"high at {arguments['port']}" in result
    return [arguments["port"] for _, _, arguments in calls]


@pytest.mark.parametrize("first, second", list(itertools.permutations(SPECS, 2)))
def test_a_conversation_begun_on_one_continues_on_another_and_back(server, first, second):
    one, other = (Agent(server.model(SPECS[d]), tools=[tide]) for d in (first, second))
    server.says(turn(first, "Hull", "Cork"), answer(first, "Both high."))
    server.says(turn(second, "Oban", "Rye"), answer(second, "Those too."), answer(first, "Yes."))
    begun = one.run("Tides?")
    continued = other.run("And these?", history=begun.messages)
    one.run("Sure?", history=continued.messages)

    *_, there, back = server.requests
    assert ports_in(there) == ports_in(back) == ["Hull", "Cork", "Oban", "Rye"]
    for request, own, foreign in (there, second, first), (back, first, second):
        assert signature(foreign).encode() not in request.raw
        assert (signature(own).encode() in request.raw) == (own != "openai-chat")
    assert b"Secret plan" not in server.requests[2].raw
    ids = [call[0] for call in calls_in(history_in(server.requests[2].body))]
    assert all(i is None or re.fullmatch(r"[\w-]{1,40}", i) for i in ids)
    if second == "gemini":
        assert base64.b64encode(b"skip_thought_signature_validator") in there.raw


@each_dialect
def test_streamed_and_unstreamed_leave_the_same_history(server, dialect):
    results = []
    for stream in True, False:
        server.says(
            turn(dialect, "Hull", "Cork", stream=stream), answer(dialect, "Hi.", stream=stream)
        )
        results.append(
            Agent(server.model(SPECS[dialect], stream=stream), tools=[tide]).run("Tides?")
        )
    assert results[0].messages == results[1].messages
    assert results[0].usage == results[1].usage
    assert (results[0].usage.input_tokens, results[0].usage.cache_read_tokens) == (200, 80)


def prefix(request):
    """The request's bytes up to the end of its history, without the marker that moves."""
    raw = request.raw.replace(b',{"cachePoint":{"type":"default"}}', b"")
    start = re.search(rb'"(messages|input|contents)":\[', raw).end() - 1
    _, length = json.JSONDecoder().raw_decode(raw[start:].decode())
    return raw[: start + length - 1]


@each_dialect
def test_each_request_begins_with_the_bytes_of_the_last_across_save_and_load(server, dialect):
    def agent():
        return Agent(server.model(SPECS[dialect]), tools=[tide], instructions="Be brief.")

    server.says(turn(dialect, "Hull", "Cork"), answer(dialect, "Both high."))
    server.says(turn(dialect, "Oban"), answer(dialect, "That too."))
    chat = agent().conversation()
    chat.run(["Tides?", Media(PNG, "image/png")])
    agent().conversation(saved=chat.to_json()).run("And Oban?")
    assert len(server.requests) == 4
    for earlier, later in itertools.pairwise(map(prefix, server.requests)):
        assert later.startswith(earlier) and b"Look up the tide" in earlier


SEEDED = """
import enum, sys, typing
from toolturn import Agent, Model

class Unit(enum.Enum):
    FEET, METRES = "feet", "metres"

def tide(port: str, unit: Unit = Unit.FEET, on: set[typing.Literal["a", "b", "c"]] | None = None):
    return {"tags": {"spring", "neap", "king", "slack"}}

def wind(at: dict[str, int] | list[str] | None = None): ...
def moon(): ...

for spec in sys.argv[2:]:
    model = Model(spec, base_url=sys.argv[1], api_key="test", retries=0)
    Agent(model, tools=[tide, wind, moon], tool_choice={"tide", "wind"}).run("Tides?")
"""


@pytest.mark.slow
def test_the_bytes_do_not_depend_on_the_hash_seed(server):
    for seed in "1", "2":
        for dialect in SPECS:
            server.says(turn(dialect, "Hull", "Cork"), answer(dialect, "High."))
        command = [sys.executable, "-c", SEEDED, server.url, *SPECS.values()]
        subprocess.run(command, env={**os.environ, "PYTHONHASHSEED": seed}, check=True)
    sent = [request.raw for request in server.requests]
    assert sent[:12] == sent[12:]


@each_dialect
def test_images_from_parallel_calls_are_images_and_never_text(server, dialect):
    def photo() -> Media:
        return Media(PNG, "image/png")

    server.says(
        answer(dialect, Use("photo", id="a"), Use("photo", id="b")), answer(dialect, "Seen.")
    )
    Agent(server.model(SPECS[dialect]), tools=[photo]).run("Look")
    history, data = history_in(server.requests[1].body), base64.b64encode(PNG).decode()
    places = [
        k for item in walk(history) for k, v in item.items() if isinstance(v, str) and data in v
    ]
    assert len(places) == 2 and set(places) <= {"url", "image_url", "data", "bytes"}
    if dialect == "openai-chat":
        assert [item["role"] for item in history[2:]] == ["tool", "tool", "user"]
    else:
        assert all(data in result for _, result in results_in(history))


def forces(request):
    return bool(
        re.search(rb'(?i)"(tool_?choice|mode)":(\{"type":|\{)?"(required|any)"', request.raw)
    )


@each_dialect
def test_only_the_first_step_is_forced(server, dialect):
    server.says(turn(dialect, "Hull"), answer(dialect, "High."))
    Agent(server.model(SPECS[dialect]), tools=[tide], tool_choice="required").run("Tides?")
    assert list(map(forces, server.requests)) == [True, False]


@each_dialect
def test_every_kind_of_choice_holds_in_a_pipeline(server, dialect):
    def wind() -> str:
        return "calm"

    server.says(answer(dialect, Use("wind")), turn(dialect, "Hull", "Cork"), answer(dialect, "Ok."))
    choice = ["wind", {"tide"}, "none"]
    agent = Agent(
        server.model(SPECS[dialect]), tools=[tide, wind], tool_choice=choice, parallel=False
    )
    result = agent.run("Sail?")
    assert [(call.name, call.error) for call in result.calls][:2] == [
        ("wind", None),
        ("tide", None),
    ]
    assert result.text == "Ok."


@pytest.mark.parametrize(
    "dialect, spec",
    [
        ("anthropic", "anthropic:claude-opus-5-6"),
        ("bedrock", "bedrock:us.meta.llama4-maverick-17b-instruct-v1:0"),
        ("openai-chat", "qwen:qwen-max"),
    ],
)
def test_forcing_that_a_model_refuses_is_enforced_here(server, dialect, spec):
    agent = Agent(server.model(spec), tools=[tide], tool_choice="required")
    server.says(answer(dialect, "No."), turn(dialect, "Hull"), answer(dialect, "High."))
    assert agent.run("Tides?").text == "High."
    server.fallback = answer(dialect, "No.")
    with pytest.raises(LimitExceeded, match="must call"):
        agent.run("Tides?")
    assert not any(map(forces, server.requests))


class Forecast(BaseModel):
    metres: float


@each_dialect
def test_a_typed_answer_together_with_tools(server, dialect):
    server.says(turn(dialect, "Hull"), answer(dialect, '{"metres": "high"}'))
    server.says(answer(dialect, '```json\n{"metres": 4.5}\n```'))
    result = Agent(server.model(SPECS[dialect]), tools=[tide], output=Forecast).run("Tides?")
    assert result.output == Forecast(metres=4.5)
    assert b"metres" in server.requests[0].raw and b"final_answer" not in server.requests[0].raw


@pytest.mark.parametrize(
    "dialect, spec",
    [
        ("anthropic", "anthropic:claude-sonnet-4-0"),
        ("bedrock", "bedrock:us.amazon.nova-pro-v1:0"),
        ("gemini", "gemini:gemini-2.5-flash"),
        ("openai-chat", "vllm:any"),
    ],
)
def test_where_the_two_do_not_combine_the_answer_is_a_call(server, dialect, spec):
    calls = Use("final_answer", {"metres": 4.5}, "a"), Use("tide", {"port": "Hull"}, "b")
    server.says(answer(dialect, *calls))
    result = Agent(server.model(spec), tools=[tide], output=Forecast).run("Tides?")
    assert (result.output, result.calls[1].result.text) == (Forecast(metres=4.5), "high at Hull")
    assert not re.search(
        rb"response_format|output_config|outputConfig|responseJson", server.requests[0].raw
    )


@pytest.mark.slow
def test_the_judge_refuses_what_the_sdk_types_lack():
    from anthropic.types.beta import BetaMessageParam

    def problem(**block):
        return mismatch({"role": "user", "content": [{"type": "text", **block}]}, BetaMessageParam)

    assert not problem(text="Hi")
    assert problem() and problem(text=1) and problem(text="Hi", parsed_output=None)
