"""A stream that stops after a call's name, or says the name again, must not run it on defaults."""

import pytest
from support import need_module
from support.dialects import SPECS, answer
from support.server import DONE, call, chunk, sse

from toolturn import Agent, tool


@pytest.fixture
def run(server):
    def run(dialect, *events):
        ran = []

        @tool(effect="write")
        def purge(days: int = 0, only: dict | None = None):
            ran.append(days)

        @tool(effect="write")
        def ping():
            ran.append("ping")

        need_module("botocore")
        server.says(sse(*events), answer(dialect, "Done."))
        Agent(server.model(SPECS[dialect], retries=1), tools=[purge, ping]).run("go")
        return ran

    return run


def piece(id, text, name="purge", index=0):
    return chunk(tool_calls=[call(name, text, id=id, index=index)])


END = chunk("tool_calls")
WHOLE = '{"days": 90}'


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        ([piece("a", "")], []),
        ([piece("a", WHOLE), piece("b", "", index=1)], []),
        ([piece("a", ""), piece("b", "", "ping", 1), chunk("length")], []),
        ([piece("a", ""), piece("b", WHOLE), END], [90]),
        ([piece("a", WHOLE), piece("b", ""), END], [90]),
        ([piece("a", ""), piece("b", '{"days"'), piece("c", ": 90}"), END], [90]),
        ([piece("a", '{"only":'), piece("b", "{}"), piece("c", ',"days":90}'), END], [90]),
        ([piece("a", "", "ping"), piece("b", "", "ping"), END], ["ping"]),
        # Real calls with no arguments:
        ([piece("a", ""), END], [0]),
        ([piece("a", "{}")], [0]),
        ([piece("a", "", "ping")], ["ping"]),
        ([piece("a", ""), piece("b", WHOLE, index=1), END], [0, 90]),
    ],
)
def test_chat(run, events, expected):
    assert run("openai-chat", *events, DONE) == expected


def start(id, name="purge"):
    block = {"type": "tool_use", "id": id, "name": name, "input": {}}
    return {"type": "content_block_start", "index": 0, "content_block": block}


def stop(reason):
    return {"type": "message_delta", "delta": {"stop_reason": reason}}


INPUT = {
    "type": "content_block_delta",
    "delta": {"type": "input_json_delta", "partial_json": WHOLE},
}
CLOSE = {"type": "content_block_stop"}


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        ([start("a"), CLOSE], []),
        ([start("a"), stop("end_turn")], []),
        ([start("a"), start("b"), INPUT, CLOSE, stop("tool_use")], [90]),
        ([start("a"), INPUT, start("b"), CLOSE, stop("tool_use")], [90]),
        ([start("a"), CLOSE, stop("tool_use")], [0]),
        ([start("a", "ping"), CLOSE], ["ping"]),
    ],
)
def test_messages(run, events, expected):
    assert run("anthropic", *events, {"type": "message_stop"}) == expected


def item(event, id, arguments=""):
    fields = {"type": "function_call", "id": id, "call_id": id, "name": "purge"}
    whole = {**fields, "arguments": arguments}
    return {"type": f"response.output_item.{event}", "output_index": 0, "item": whole}


DELTA = {"type": "response.function_call_arguments.delta", "output_index": 0, "delta": WHOLE}


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        ([item("added", "a")], []),
        ([item("added", "a", "{}")], []),
        ([item("added", "a", "{}"), DELTA], [90]),
        ([item("added", "a", "{}"), DELTA, item("done", "a")], [90]),
        ([item("added", "a"), DELTA, item("done", "b")], [90]),
        ([item("added", "a"), item("done", "a", "{}")], [0]),
    ],
)
def test_responses(run, events, expected):
    assert run("openai-responses", *events, {"type": "response.completed"}) == expected


def test_gemini(run):
    def part(**fields):
        return {"candidates": [{"content": {"parts": [{"functionCall": fields}]}}]}

    days = [{"jsonPath": "$.days", "numberValue": 90}]
    begun = part(id="a", name="purge", partialArgs=days, willContinue=True)
    end = {"candidates": [{"finishReason": "STOP"}]}
    assert run("gemini", begun, part(id="b", name="purge"), end) == [90]


def test_interactions(run):
    def step(id):
        fields = {"type": "function_call", "id": id, "name": "purge"}
        return {"event_type": "step.start", "step": fields}

    delta = {"event_type": "step.delta", "delta": {"type": "arguments_delta", "arguments": WHOLE}}
    end = [{"event_type": "step.stop"}, {"event_type": "interaction.completed"}]
    assert run("gemini-interactions", step("a"), delta, step("b"), *end) == [90]
