"""Fuzz targets: `python -m fuzz.targets TARGET [libFuzzer options]`, with PYTHONPATH=tests.

A target takes JSON data and asserts what must hold of it. Inputs are mutated mostly as trees.
"""

import contextlib
import copy
import functools
import json
import random
import re
import sys
import tempfile
from decimal import Decimal
from pathlib import Path

if __name__ == "__main__":
    import atheris

    atheris.instrument_imports(include=["toolturn"]).__enter__()

import msgspec
from fuzz.rare import RARE, RARE_SCHEMAS
from support import dialects, schemas, server
from support.dialects import SPECS, Thought, Use

from toolturn import Agent, Model, ProviderError, Tool, ToolDefinitionError, ToolError, UsageError
from toolturn._util.text import encode, fix_surrogates, parse, parse_arguments, sendable_arguments
from toolturn.core.history import instructions_with, load_history, user_turn
from toolturn.core.messages import CallReady, Message, Reply, Request
from toolturn.providers.adapt import adapt, strict_cost, strict_obstacles
from toolturn.providers.adapt.refs import gathered, inlined
from toolturn.providers.adapt.targets import TARGETS
from toolturn.providers.sse import EventStream
from toolturn.providers.text.backend import Withheld
from toolturn.providers.text.calls import read_calls
from toolturn.testing import Scripted, calls
from toolturn.tools.signature import Signature
from toolturn.tools.truncation import capped, exceeds, handle_for

AWS = "application/vnd.amazon.eventstream"
FIELDS = {
    "text": {"type": "string"},
    "n": {"type": "integer", "minimum": 0},
    "x": {"type": ["number", "null"]},
    "day": {"type": "string", "format": "date"},
    "kind": {"enum": ["a", 1, 2.5, None, [1]]},
    "tags": {"type": "array", "items": {"anyOf": [{"type": "boolean"}, {"$ref": "#"}]}},
    "free": {},
}
LOOKUP = Tool.from_schema("look.up", "", {"properties": FIELDS}, dict)
ARGUMENTS = {"text": 'é, ] } \\" ```', "n": 3, "x": 0.1, "tags": [True, {"day": "2026-01-31"}]}


def typed(text: str = "", n: int = 0, x: float | Decimal | None = None, tags: list[dict] = ()):
    pass


VALIDATORS = LOOKUP.validator, Signature(typed, "typed")


@functools.cache
def codecs():
    options = {"base_url": "http://127.0.0.1:9", "api_key": "test"}  # nothing is sent
    return {name: Model(spec, **options).backend.codec for name, spec in SPECS.items()}


def utf8(value):
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text.encode(errors="backslashreplace")


def text_of(value):
    return utf8(value).decode()


def cut(data, size):
    return [data[i : i + size] for i in range(0, len(data), size)]


def assert_sendable(messages, *, may_refuse=()):
    assert msgspec.json.decode(encode(messages), type=list[Message]) == messages
    request = Request(messages, instructions_with("", messages), (LOOKUP.declaration,))
    for codec in codecs().values():
        with contextlib.suppress(*may_refuse):
            body = codec.assemble(request, codec.wire(request)).body
            assert isinstance(json.loads(body, parse_int=str), dict)


def framing(value):
    """However the bytes are cut, the events are those of the standard's own algorithm."""
    data = utf8(value)
    expected, lines = [], []
    for line in [*re.split(rb"\r\n|\r|\n", data.removeprefix(b"\xef\xbb\xbf")), b""]:
        name, _, rest = line.partition(b":")
        if name == b"data":
            lines.append(rest.removeprefix(b" "))
        elif line.startswith(b"error:"):  # our one addition, for llama.cpp
            lines.append(rest)
        elif lines and not line:
            expected, lines = [*expected, b"\n".join(lines)], []
    for size in 1, 2, 7, 23, len(data) + 1:
        stream = EventStream()
        events = [event for chunk in cut(data, size) for event in stream.feed(chunk)]
        assert events + stream.rest() == expected


def decode(dialect, value):
    """A list is a stream of events, and anything else a whole reply."""
    codec = codecs()[dialect]
    kind, chunks = "application/json", [utf8(value)]
    if isinstance(value, list) and dialect == "bedrock":
        events = [item for event in value if isinstance(event, dict) for item in event.items()]
        kind, chunks = AWS, [dialects.frame(ascii(k)[1:-1][:99], v) for k, v in events]
    elif isinstance(value, list):
        kind, chunks = server.SSE, [b"data: %s\n\n" % utf8(event) for event in value]
    decoder = codec.decoder(codec.start((LOOKUP.declaration,)), kind)
    for chunk in chunks:
        yield from decoder.feed(chunk)
    yield from decoder.finish()


def assembly(dialect, value):
    """Only a `ProviderError` comes out, or a reply that can be stored and sent anywhere."""
    try:
        for item in decode(dialect, value):
            stored = encode(item)
            assert msgspec.json.decode(stored, type=type(item)) == item
            assert not isinstance(item, CallReady) or not item.call.cut_off
    except ProviderError as error:
        assert len(str(error).encode()) < 10_000
        return
    assert isinstance(item, Reply) and 0 <= item.usage.total_tokens < 2**62
    if item.ending not in ("refusal", "malformed"):
        turns = [user_turn("go"), item.message, user_turn("more")]
        assert_sendable(load_history(turns))


def fragments(value):
    """Arguments survive any cutting, whatever the server repeats or makes up on each fragment."""
    text = json.dumps({"value": value})
    rng = random.Random(text)
    ends = sorted({len(text), *rng.choices(range(1, len(text)), k=len(text) // rng.randint(1, 9))})
    pieces = [text[start:end] for start, end in zip([0, *ends], ends, strict=False)]
    snapshots = [text[:end] for end in ends]
    for sent, fields in (
        (pieces, lambda i: {"name": "look_up"}),
        (pieces, lambda i: {"id": f"fresh{i}"}),
        (pieces, lambda i: {"index": i}),
        (snapshots, lambda i: {"name": "look_up"}),
        ([*pieces[:-1], text], lambda i: {"name": "look_up"}),
    ):
        events = []
        for i, piece in enumerate(sent):
            more = {"index": 0, **fields(i), **({} if i else {"id": "a", "name": "look_up"})}
            function = {"name": more.pop("name", None), "arguments": piece}
            events.append(server.chunk(tool_calls=[{**more, "function": function}]))
        another = server.call("look_up", '{"other":1}', id="a", index=0)
        events.append(server.chunk(tool_calls=[another]))
        *_, reply = decode("openai-chat", [*events, server.chunk("tool_calls")])
        with contextlib.suppress(ValueError):  # NaN is not JSON
            msgspec.json.decode(text)
            assert [call.arguments for call in reply.calls] == [text, '{"other":1}']


def strings_in(value):
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list):
        return [text for item in value for text in strings_in(item)]
    return [value] if isinstance(value, str) else []


def arguments(value):
    """Repair keeps every string as it is, and validation fails only with a `validation` error."""
    text = text_of(value)
    assert isinstance(json.loads(sendable_arguments(text), parse_int=str), dict)
    for validator in VALIDATORS:
        try:
            given = validator.validate(text)
        except ToolError as error:
            assert error.kind == "validation" and len(utf8(str(error))) < 100_000
        else:
            original = parse_arguments(text).get("text")
            assert given.get("text") == original or original is None
            encode(given)
    try:
        plain = parse(text)
    except ValueError:
        return
    if isinstance(value, dict):
        trailing = re.sub(r"\n( *[\]}])", r",\n\1", json.dumps(value, indent=1))
        for damaged in trailing, f"```json\n{trailing}\n```", json.dumps(trailing):
            assert strings_in(parse_arguments(damaged)) == strings_in(plain)


def text_protocol(value):
    """Calls can be stored and sent, and the text shown while streaming is never part of one."""
    text = fix_surrogates(
        "".join(map(text_of, value)) if isinstance(value, list) else text_of(value)
    )
    for cut_off in False, True:
        reading = read_calls(text, {LOOKUP.name: LOOKUP.declaration}, cut_off=cut_off)
        assert text.startswith(reading.prose) and not (reading.malformed and reading.calls)
        encode(reading.calls)
        for call in reading.calls:
            assert call.name and (cut_off or not call.cut_off)
            json.loads(call.arguments)
        for size in 1, 50:
            shown = "".join(map(Withheld().feed, cut(text, size)))
            assert text.startswith(shown)
            assert not reading.calls or reading.prose.startswith(shown.rstrip())


def adaptation(value):
    """A schema is refused, or else adapted for every target so that valid arguments stay valid."""
    try:
        validator = Tool.from_schema("t", "", value, dict).validator
    except ToolDefinitionError:
        return
    schema, rng = validator.schema, random.Random(0)
    before, valid = copy.deepcopy(schema), []
    acyclic = json.loads(json.dumps(inlined(gathered(schema))).replace('"$ref": "', '"title": "'))
    for _ in range(4):
        sample = {}
        with contextlib.suppress(Exception):  # the generator knows only ordinary schemas
            sample = schemas.some_value(rng, acyclic, acyclic)
        with contextlib.suppress(ToolError):
            valid.append(validator.validate(json.dumps(sample)))
    for target in TARGETS:
        strict_obstacles(schema, target)
        sent, strict = adapt(schema, target, strict=target in ("openai", "anthropic"))
        strict_cost(sent)
        assert schema == before and sent["type"] == "object" and encode(sent)
        # These describe their fields more narrowly on purpose.
        if strict or not sent["properties"] or schema.keys() & {"anyOf", "oneOf"}:
            continue
        with contextlib.suppress(ToolDefinitionError):  # what was wrong but ignored is passed on
            judge = Tool.from_schema("t", "", {"additionalProperties": True, **sent}, dict)
            for given in valid:
                judge.validator.validate(json.dumps(given))


def capping(value):
    """What is shown fits the limit, names the handle, and is JSON if the result was."""
    text = text_of(value)
    for limit in 256, 400, 1000:
        if exceeds(text, limit):
            shown = capped(text, handle := handle_for(text), limit)
            assert len(shown.encode()) <= limit and handle in shown
            if isinstance(value, dict | list) and not re.search(r"NaN|Infinity|\\ud[89a-f]", text):
                assert json.loads(shown)["handle"] == handle


def refusal_for(value):
    """State that is edited by hand can be judged only by the codec that it names."""
    return (UsageError,) if re.search('"producer"|"schema"', text_of(value)) else ()


def history(value):
    """Only a `UsageError` comes out, or messages that can be stored and sent anywhere."""
    try:
        messages = load_history(value)
    except UsageError:
        return
    assert load_history(messages) == messages
    assert_sendable([*messages, user_turn("go")], may_refuse=refusal_for(value))


def saved(value):
    """The same of a saved conversation, which can also be saved again."""
    agent = Agent(Scripted())
    try:
        chat = agent.conversation(saved=text_of(value))
    except UsageError:
        return
    again = agent.conversation(saved=chat.to_json())
    assert (again.messages, again.pending) == (chat.messages, chat.pending)
    messages = load_history([*chat.messages, user_turn("go")])
    assert_sendable(messages, may_refuse=refusal_for(value))


def replies(dialect):
    items = Thought("Hm.", "c2ln"), "Looking.", Use("look_up", ARGUMENTS), Use("other", id="c2")
    whole = json.loads(dialects.answer(dialect, *items, stream=False).pieces[0])
    pieces = dialects.answer(dialect, *items).pieces
    if dialect == "bedrock":
        found = (re.search(rb"event-type...(\w+)(\{.*\})....$", p, re.S) for p in pieces)
        return [whole, [{match[1].decode(): json.loads(match[2])} for match in found]]
    return [whole, [json.loads(p[6:]) if b"{" in p else "[DONE]" for p in pieces]]


def seeds_for(dialect):
    """Ordinary replies, and the rarer events spliced into a stream's start and end."""
    whole, stream = replies(dialect)
    end = {"openai-chat": -3, "openai-responses": -1, "gemini": -1}.get(dialect, -2)
    return [whole, stream, *([*events, *stream[end:]] for events in RARE[dialect])]


def histories():
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    file = {"type": "file", "file": {"file_data": "data:text/plain,AAAA", "filename": "a"}}
    chat = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": [{"type": "text", "text": "Hi"}, image, file]},
        {"role": "assistant", "content": None, "tool_calls": [server.call("f", ARGUMENTS, "c")]},
        {"role": "tool", "tool_call_id": "c", "content": "done"},
        {"role": "tools_added", "tools": [{"name": "g", "description": "", "schema": {}}]},
    ]
    turns = (list(decode(name, replies(name)[0]))[-1].message for name in SPECS)
    return [chat, *(json.loads(encode(load_history([turn]))) for turn in turns)]


def conversations():
    tools = [LOOKUP, Tool.from_schema("pay", "", {}, dict, approval=True)]
    script = Scripted(calls("look.up", n=1), "One.", [calls("look.up"), calls("pay")])
    chat = Agent(script, tools=tools).conversation("chat")
    return [json.loads(chat.to_json()) for prompt in ("a", "b") if chat.run(prompt)]


def _schemas():
    leaves = schemas.LEAVES + schemas.ODD_LEAVES
    fields = ({"properties": {"a": leaf}, "$defs": {"Shared": leaves[0]}} for leaf in leaves)
    union = {"oneOf": [{"properties": FIELDS, "required": ["n"]}, {"allOf": [{"required": ["a"]}]}]}
    return [
        *fields,
        union,
        *RARE_SCHEMAS,
        *(schemas.some_schema(random.Random(seed)) for seed in range(3)),
    ]


_CALL = {"name": "look.up", "arguments": ARGUMENTS}
_MARKUP = [
    ["Looking.\n", "<tool_call>", _CALL, "</tool_call>", "\n", "<tool_call>", [_CALL]],
    ["<function=look.up>", "<parameter=n>", 3, "</parameter>", "</function>"],
    ["```json\n", _CALL, "\n```"],
    [" ", [_CALL, _CALL]],
]
TARGETS_AND_SEEDS = {
    "framing": (framing, lambda: ["\ufeffdata: a\r\ndata\r\r: c\nevent: e\ndata:é\n\ndata: z"]),
    **{
        name: (functools.partial(assembly, name), functools.partial(seeds_for, name))
        for name in SPECS
    },
    "fragments": (fragments, lambda: [ARGUMENTS, [{}, {"a": "}"}, "\\", " "]]),
    "arguments": (arguments, lambda: [ARGUMENTS, {"n": "3", "kind": 2.5}, '```\n{"x":[1e9,],}```']),
    "text": (text_protocol, lambda: _MARKUP),
    "adaptation": (adaptation, _schemas),
    "capping": (capping, lambda: [[ARGUMENTS] * 20, {"a": "é\n" * 500, "b": [[1] * 300]}]),
    "history": (history, histories),
    "saved": (saved, conversations),
}
ODD = [None, True, False, 0, 1, -1, 2.5, 10**30, 1e308, float("inf"), float("nan"), "", " ", "é"]
ODD += ["\ud83d", "\0", "{}", '{"a":', "1e999", "#", [], {}, [None], [{}], {"a": {}}, "x" * 300]


def vocabulary():
    """The short strings in toolturn's source, which hold every key and tag that it looks for."""
    root = Path(sys.modules["toolturn"].__file__).parent
    files = sorted(file for part in ("core", "providers") for file in (root / part).glob("*.py"))
    sources = "".join(file.read_text("utf-8") for file in files)
    return sorted(set(re.findall(r'"([\w$.]{2,40})"', sources)))


def places(node):
    if isinstance(node, dict | list):
        for key in list(node) if isinstance(node, dict) else range(len(node)):
            yield node, key
            yield from places(node[key])


def mutated(value, rng, grafts, words):
    holder = [value]
    for _ in range(rng.randint(1, 3)):
        parent, key = rng.choice(list(places(holder)))
        old, roll = parent[key], rng.random()
        graft_key, graft = copy.deepcopy(rng.choice(grafts))
        new = rng.choice([copy.deepcopy(rng.choice(ODD)), graft, rng.choice(words), [old]])
        if roll < 0.15 and parent is not holder:
            del parent[key]
        elif roll < 0.5 and isinstance(old, dict):
            old |= (
                {str(graft_key): graft} if roll < 0.3 else {rng.choice(words): copy.deepcopy(new)}
            )
        elif roll < 0.5 and isinstance(old, list) and old:
            old.insert(rng.randint(0, len(old)), copy.deepcopy(rng.choice([*old, graft])))
        elif roll < 0.7 and isinstance(old, str):
            parent[key] = atheris.Mutate(utf8(old), len(utf8(old)) + 20).decode(errors="replace")
        else:
            parent[key] = new
    return holder[0]


def fuzz(target, seeds, options):
    grafts, words = [(key, node[key]) for node, key in places(seeds)], vocabulary()

    def mutate(data, most, seed):
        changed = json.dumps(mutated(json.loads(data or "0"), random.Random(seed), grafts, words))
        return changed.encode() if len(changed) <= most else data

    with tempfile.TemporaryDirectory(dir=".") as corpus:
        for number, seed in enumerate(seeds):
            Path(corpus, str(number)).write_text(json.dumps(seed))
        atheris.Setup(
            [sys.argv[0], corpus, "-max_len=12000", "-len_control=0", "-cross_over=0", *options],
            lambda data: target(json.loads(data or "0")),
            custom_mutator=mutate,
        )
        atheris.Fuzz()


if __name__ == "__main__":
    chosen, make_seeds = TARGETS_AND_SEEDS[sys.argv[1]]
    fuzz(chosen, make_seeds(), sys.argv[2:])
