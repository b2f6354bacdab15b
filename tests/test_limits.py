"""Past a limit comes a clear refusal. Within it, inputs are sized so that quadratic work hangs."""

import itertools
import json
import re
import tracemalloc
import zlib
from pathlib import Path
from typing import Annotated, Literal

import pytest
from annotated_types import MinLen
from pydantic import BaseModel, Discriminator
from support import ROOT, call_once, dialects, told
from support.dialects import SPECS, Use
from support.server import SSE, Response, call, chunk, completion, sse

from toolturn import Agent, ProviderError, Tool, ToolDefinitionError, UsageError
from toolturn._util import limits
from toolturn._util.masking import Masker
from toolturn.core.messages import ToolCall
from toolturn.providers.adapt import adapt
from toolturn.providers.adapt.targets import TARGETS
from toolturn.testing import Scripted, calls

JSON = "application/json"
MB = 1 << 20
slow = pytest.mark.slow


def taking(**properties):
    return Tool.from_schema("t", "", {"properties": properties}, lambda **_: "ran")


def brackets(depth):
    return "[" * depth + "]" * depth


def nested(depth, wrap, value):
    for _ in range(depth):
        value = wrap(value)
    return value


def raw(text, content_type=JSON, status=200):
    return Response([text.encode()], content_type, status)


def refusal(server, response, spec="compatible:mock"):
    with pytest.raises(ProviderError) as caught:
        server.says(response).model(spec).reply("go")
    assert len(str(caught.value)) < 3000
    return caught.value


def endless(unit, content_type=SSE):
    return Response(itertools.repeat(unit * (MB // len(unit))), content_type)


def event(data):
    return sse(data).pieces[0]


def test_the_page_states_every_limit_of_the_core():
    page = Path(ROOT, "docs/reference/limits.md").read_text("utf-8")
    for name, value in vars(limits).items():
        if name.startswith("MAX_"):
            assert (f"{value >> 20} MB" if "BYTES" in name else f"| {value:,} ") in page, name


@slow
@pytest.mark.parametrize(
    ("unit", "content_type", "why"),
    [
        (event(chunk(content="word " * 200)), SSE, "over 128 MB"),
        (b"one line ", SSE, "over 128 MB"),
        (b" ", JSON, "over 128 MB"),
        (b"data: {}\n\n", SSE, "events"),
        (b"data:\n", SSE, "lines"),
        (b":\r", SSE, "lines"),
        (b"[{},", JSON, "brackets"),
    ],
    ids=["text", "line", "body", "events", "data lines", "comments", "values"],
)
def test_an_endless_reply_is_refused(server, unit, content_type, why):
    error = refusal(server, endless(unit, content_type))
    assert error.kind == "invalid_reply" and why in str(error) and not error.retryable


@slow
@pytest.mark.parametrize("status", [200, 500])
def test_a_gzip_bomb_is_refused_in_bounded_memory(server, status):
    packer = zlib.compressobj(wbits=31)
    head, block = (packer.compress(b"a" * MB) + packer.flush(zlib.Z_FULL_FLUSH) for _ in range(2))
    bomb = Response([head + block * 2048], JSON, status, {"Content-Encoding": "gzip"})
    tracemalloc.start()
    try:
        error = refusal(server, bomb)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert error.kind == ("invalid_reply" if status == 200 else "server")
    assert peak < 2 * limits.MAX_REPLY_BYTES


@slow
@pytest.mark.parametrize(
    ("dialect", "data"),
    [
        ("anthropic", {"type": "content_block_start", "content_block": {"type": "text"}}),
        ("openai-responses", {"type": "response.output_item.added", "item": {"type": "message"}}),
        ("gemini", {"candidates": [{"content": {"parts": [{"executableCode": {}}]}}]}),
        ("gemini-interactions", {"event_type": "step.start", "step": {"type": "thought"}}),
        ("bedrock", {"start": {"toolResult": {"toolUseId": "a"}}}),
    ],
)
def test_endless_blocks_are_refused(server, dialect, data):
    response = endless(event(data))
    if dialect == "bedrock":
        response = endless(dialects.frame("contentBlockStart", data), "vnd.amazon.eventstream")
    assert "over 20,000 parts" in str(refusal(server, response, SPECS[dialect]))


@pytest.mark.parametrize("dialect", SPECS)
@pytest.mark.parametrize("stream", [False, pytest.param(True, marks=slow)])
def test_calls_past_the_limit_are_refused(server, dialect, stream):
    uses = [Use("t", {"n": n}, f"c{n}") for n in range(limits.MAX_CALLS_PER_REPLY + 1)]
    server.says(dialects.answer(dialect, *uses[1:], stream=stream))
    assert len(server.model(SPECS[dialect]).reply("go").calls) == limits.MAX_CALLS_PER_REPLY
    error = refusal(server, dialects.answer(dialect, *uses, stream=stream), SPECS[dialect])
    assert error.kind == "invalid_reply" and "over 1024 calls" in str(error)


def test_arguments_nest_to_the_limit_and_no_further():
    assert call_once(taking(a={}), f'{{"a": {brackets(99)}}}').result.text == "ran"
    assert call_once(taking(a={}), json.dumps({"a": '\\"[' * 500})).result.text == "ran"
    for depth in 100, 100_000:
        record = call_once(taking(a={}), f'{{"a": {brackets(depth)}}}')
        assert record.error == "validation" and "100 levels" in told(record)["details"]


@pytest.mark.parametrize("dialect", SPECS)
def test_deep_arguments_are_answered_and_not_sent_back(server, dialect):
    body = dialects.answer(dialect, Use("t", {"a": 12345}), stream=False).pieces[0].decode()
    server.says(raw(body.replace("12345", brackets(500))), dialects.answer(dialect, "done"))
    result = Agent(server.model(SPECS[dialect]), tools=[taking(a={})]).run("go")
    assert (result.calls[0].error, result.text) == ("validation", "done")
    assert b"[[[" not in server.requests[1].raw


@pytest.mark.parametrize("dialect", SPECS)
def test_a_deep_error_is_still_an_error(server, dialect):
    for depth, status in itertools.product((500, 20_000), (200, 400)):
        body = f'{{"error": {{"message": {brackets(depth)}}}}}'
        assert refusal(server, raw(body, status=status), SPECS[dialect]).status in (None, 400, 500)


@pytest.mark.parametrize("depth", [500, 20_000])
def test_deep_state_in_a_reply_is_refused(server, depth):
    body = json.dumps(completion("Hi", extra_content=12345)).replace("12345", brackets(depth))
    assert refusal(server, raw(body)).kind == "invalid_reply"


def test_a_deep_history_or_saved_conversation_is_refused():
    loop = []
    loop += [loop, loop]
    for opaque in nested(limits.MAX_STORED_NESTING, lambda inner: [inner], []), loop:
        with pytest.raises(UsageError, match="300 levels"):
            Agent(Scripted()).run(
                "go", history=[{"role": "assistant", "parts": [], "opaque": opaque}]
            )
    with pytest.raises(UsageError, match="not a saved conversation"):
        Agent(Scripted()).conversation(saved=brackets(100_000))


def test_a_long_history_of_calls_without_ids_loads():
    history = [{"role": "assistant", "tool_calls": [call("t", id="")] * 20_000}]
    turn = Agent(Scripted("done")).run("go", history=history).messages[0]
    assert len({made.id for made in turn.calls}) == 20_000


@pytest.mark.parametrize(
    "schema",
    [
        nested(101, lambda inner: {"items": inner}, {}),
        nested(5000, lambda inner: {"items": inner}, {}),
        {"default": nested(5000, lambda inner: [inner], 0)},
        nested(40, lambda inner: {"allOf": [inner, inner]}, {}),
    ],
    ids=["deep", "deeper", "deep data", "shared nodes"],
)
def test_a_schema_past_the_limits_is_refused(schema):
    with pytest.raises(ToolDefinitionError, match="its schema cannot be used"):
        taking(a=schema)


@pytest.mark.parametrize("keyword", ["allOf", "anyOf"])
@pytest.mark.parametrize("prefix", ["#/$defs/", "#"])
def test_a_reference_bomb_is_neither_written_out_nor_explained(keyword, prefix):
    levels = {f"d{i}": {keyword: [{"$ref": f"{prefix}d{i + 1}"}] * 2} for i in range(40)}
    levels["d40"] = {"type": "integer", "minimum": 3}
    definitions = {name: {"$anchor": name, **level} for name, level in levels.items()}
    schema = {"properties": {"a": {"$ref": "#/$defs/d0"}}, "$defs": definitions}
    bomb = Tool.from_schema("t", "", schema, lambda a: "ran")
    assert len(json.dumps(adapt(bomb.schema, "inlined", strict=False).schema)) < MB
    assert call_once(bomb, {"a": 5}).result.text == "ran"
    assert "do not match the schema" in told(call_once(bomb, {"a": 1}))["details"]


@slow
@pytest.mark.parametrize(
    "schema",
    [
        {
            "properties": {f"p{i}": {"$ref": "#e"} for i in range(5000)},
            "$defs": {"e": {"$anchor": "e", "enum": list(range(5000))}},
        },
        {"allOf": [{"properties": {f"p{i}": {}}, "required": [f"p{i}"]} for i in range(20_000)]},
    ],
    ids=["one long enum, often used", "many parts"],
)
def test_adaptation_does_not_multiply_a_wide_schema(schema):
    for target in TARGETS:
        assert len(json.dumps(adapt(schema, target, strict=True).schema)) < 2 * MB


def test_a_mistake_deep_in_a_recursive_union_is_reported():
    inner = {"$ref": "#/properties/a"}
    kinds = [{"properties": {"a": inner, "op": {"const": op}}} for op in ("and", "or", "not")]
    arguments = {"a": nested(30, lambda value: {"a": value, "op": "or"}, {"op": "xor"})}
    assert 'got "xor"' in told(call_once(taking(a={"anyOf": kinds}), arguments))["details"]


class Field(BaseModel):
    op: Literal["field"]
    name: Annotated[str, MinLen(1)]


class All(BaseModel):
    op: Literal["all"]
    of: "list[All | Either | Field]"


class Either(BaseModel):
    op: Literal["either"]
    of: "list[All | Either | Field]"


class Tagged(BaseModel):
    op: Literal["all", "either"]
    of: "list[Annotated[Tagged | Field, Discriminator('op')]]"


@pytest.mark.parametrize(
    ("kind", "depth", "name", "said"),
    [
        (All, 8, "x", "ran"),
        (All, 45, "x", "too deeply to be checked"),
        (All, 45, 1, "expected a string, got 1"),
        (All, 3, "", "at least 1 character"),
        pytest.param(All, 14, "", "too deeply to say where", marks=slow),
        (Tagged, 45, "x", "ran"),
    ],
)
def test_a_recursive_union_of_models_takes_bounded_work(kind, depth, name, said):
    def find(where: kind):
        return "ran"

    leaf = {"op": "field", "name": name}
    where = nested(depth, lambda inner: {"op": "all", "of": [inner]}, leaf)
    assert said in call_once(find, {"where": where}).result.text


@pytest.mark.parametrize(("item", "said"), [("x", "and many more"), (1, "a[0]: 1 is less than")])
def test_many_mistakes_get_a_short_answer(item, said):
    numbers = taking(a={"type": "array", "items": {"type": "integer", "minimum": 3}})
    details = told(call_once(numbers, {"a": [item] * 25_000}))["details"]
    assert said in details and len(details) < 2000


@pytest.mark.parametrize(
    "number", ["9" * MB, "1e999999999", "1e" + "9" * 99, "1." + "9" * MB], ids=lambda n: n[:12]
)
def test_a_huge_number_is_refused(number):
    def typed(a: int):
        return a

    for function in typed, taking(a={"type": "integer"}):
        record = call_once(function, f'{{"a": {number}}}')
        assert record.error == "validation" and len(record.result.text) < 1000


@pytest.mark.parametrize("unit", ["[", "]", '"', '"\\', " ", ", ", "`"])
def test_a_long_run_in_the_arguments_is_refused(unit):
    for start in '{"a": 1', '```json\n{"a": "':
        assert call_once(taking(a={}), start + unit * 200_000).error == "validation"


def test_a_long_run_of_digits_is_no_date():
    day = taking(a={"type": "string", "format": "date"})
    assert call_once(day, {"a": "1" * MB + "x"}).error == "validation"


@pytest.mark.parametrize("unit", [" ", "bearer ", "authorization ", "://a:", "://" + "a:" * 300])
def test_masking_reads_long_runs_once(unit):
    text = "bearer authorization " + unit * (200_000 // len(unit))
    assert Masker().error(f"{text} /?key=secret").endswith("key=[masked by toolturn]")


def test_the_pager_searches_a_repetitive_result():
    def search(request):
        handle = re.search(r"r_\w+", request.messages[2].results[0].text)[0]
        return calls("read_result", handle=handle, search="A" * 50_000 + "B")

    long = Tool.from_schema("t", "", {}, lambda: "İ" + "a" * (2 * MB) + "b")
    result = Agent(Scripted(ToolCall("c", "t", "{}"), search, "done"), tools=[long]).run("go")
    assert result.calls[1].result.text.startswith(f"[offset {1 + 2 * MB - 50_000 - 200}]")


@slow
@pytest.mark.parametrize("shape", ["objects", "spaces", "snapshots", "fresh ids"])
def test_a_server_that_names_the_call_on_every_fragment(server, shape):
    pieces = ['{"a": [', *['{"b": 1}', ","] * 50_000, "1]}"]
    if shape == "spaces":
        pieces = ['{"a": "', *" " * 100_000, '"}']
    text = "".join(pieces)
    if shape == "snapshots":
        text = json.dumps({"a": "} " * 4000})
        pieces = [text[: end + 1] for end in range(len(text))]
    made = [call("t", piece, "c", index=0) for piece in pieces]
    for number, fragment in enumerate(made[1:] if shape == "fresh ids" else ()):
        fragment["id"], fragment["function"]["name"] = f"c{number}", None
    body = b"".join(event(chunk(tool_calls=[fragment])) for fragment in made)
    server.says(sse(body, chunk("tool_calls")))
    (received,) = server.model().reply("go", tools=[taking(a={})]).calls
    assert (received.name, received.arguments) == ("t", text)


@slow
def test_a_model_that_streams_blank_lines_under_the_text_protocol(server):
    server.says(sse(event(chunk(content="\n" * 10)) * 200_000, chunk("stop", content="Hi")))
    reply = server.model(tool_protocol="text").reply("go", tools=[taking(a={})])
    assert reply.text == "\n" * 2_000_000 + "Hi"
