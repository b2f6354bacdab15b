"""A call's arguments as they arrive."""

import asyncio
import json
import threading

import pytest
from support import need_module
from support.dialects import SPECS, Use, answer
from support.server import chunk, sse

from toolturn import Model
from toolturn.core.events import ArgumentsDelta, ReplyRestarted, TextDelta
from toolturn.core.messages import Assistant, Declaration, Reply, Request, Text, ToolCall, User
from toolturn.providers import Backend
from toolturn.testing import Scripted, calls

need_module("botocore")
TOOLS = (Declaration("tide.table", "", {"type": "object", "properties": {"port": {}}}),)
PORTS = [{"port": "Kingston upon Hull"}, {"port": "Cork"}]


def items_from(model, *, live=True):
    async def read():
        request = Request([User((Text("Tides?"),))], tools=TOOLS, stream_arguments=live)
        async with model:
            return [item async for batch in model.respond(request) for item in batch]

    return asyncio.run(read())


def joined(items):
    found = {}
    for item in items:
        if isinstance(item, ReplyRestarted):
            found = {}
        elif isinstance(item, ArgumentsDelta):
            found[item.index, item.name] = found.get((item.index, item.name), "") + item.text
    return {key: json.loads(text) for key, text in found.items()}


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("dialect", SPECS)
def test_a_calls_deltas_are_its_arguments(server, dialect, stream):
    uses = [Use("tide_table", ports, f"c{i}") for i, ports in enumerate(PORTS)]
    server.fallback = answer(dialect, "Looking.", *uses, stream=stream)
    model = server.model(SPECS[dialect], stream=stream)
    items = items_from(model)
    assert joined(items) == {(0, "tide.table"): PORTS[0], (1, "tide.table"): PORTS[1]}
    assert not any(isinstance(item, ReplyRestarted) for item in items)
    if dialect != "openai-chat":  # which joins the pieces of one read
        pieces = sum(isinstance(item, ArgumentsDelta) for item in items)
        assert (pieces > 2) == (stream and dialect in ("anthropic", "bedrock"))
    assert not joined(items_from(model, live=False))


def fragment(call_id, text):
    function = {"name": call_id and "tide_table", "arguments": text}
    return chunk(tool_calls=[{"index": 0, "id": call_id, "function": function}])


def test_chat_passes_on_what_each_read_brings_before_the_next_is_sent(server):
    seen = threading.Semaphore(0)
    together = b"".join(sse(fragment("a", '{"po'), fragment(None, 'rt":')).pieces)
    rest = fragment(None, '"Rye"}'), seen.acquire, chunk("tool_calls")
    server.says(sse(together, seen.acquire, *rest))

    async def read():
        request = Request([User((Text("Tides?"),))], tools=TOOLS, stream_arguments=True)
        async for batch in server.model(timeout=10).respond(request):
            for item in batch:
                if isinstance(item, ArgumentsDelta):
                    texts.append(item.text)
                    seen.release()

    texts = []
    asyncio.run(read())
    assert texts == ['{"port":', '"Rye"}']


def test_responses_and_interactions_pass_each_piece_on(server):
    pieces = ['{"po', 'rt":"R', 'ye"}']
    call = {"type": "function_call", "name": "tide_table"}
    responses = sse(
        {"type": "response.output_item.added", "item": call},
        *({"type": "response.function_call_arguments.delta", "delta": p} for p in pieces),
        {"type": "response.completed"},
    )
    deltas = ({"type": "arguments_delta", "arguments": piece} for piece in pieces)
    interactions = sse(
        {"event_type": "step.start", "step": call},
        *({"event_type": "step.delta", "delta": delta} for delta in deltas),
        {"event_type": "interaction.completed"},
    )
    for dialect, stream in ("openai-responses", responses), ("gemini-interactions", interactions):
        items = items_from(server.says(stream).model(SPECS[dialect]))
        assert items[:-1] == [ArgumentsDelta(0, "tide.table", piece) for piece in pieces]


def test_a_script_streams_in_pieces():
    items = items_from(Scripted([calls("tide.table", **ports) for ports in PORTS]))
    assert list(joined(items).values()) == PORTS
    assert sum(isinstance(item, ArgumentsDelta) for item in items) > 2


@pytest.mark.parametrize(
    "fragments, revised",
    [
        ([("a", "{"), (None, '{"port"'), (None, '{"port":"Rye"}')], False),
        ([("a", '{"port"'), (None, ':"Rye"}'), (None, '{"port": "Rye"}')], False),
        ([("a", '{"port":"Rye"}'), ("a", '{"port":"Rye"}')], False),
        ([("a", ""), ("b", '{"port":"Rye"}')], False),
        ([("a", "{}"), ("a", '{"port":"Rye"}')], True),
    ],
)
def test_arguments_that_a_server_restates_are_shown_once(server, fragments, revised):
    events = [fragment(*item) for item in fragments]
    server.says(sse(chunk(content="Looking."), *events, chunk("tool_calls")))
    items = items_from(server.model())
    assert joined(items) == {(0, "tide.table"): {"port": "Rye"}}
    assert any(isinstance(item, ReplyRestarted) for item in items) == revised
    assert items.count(TextDelta("Looking.")) == 1 + revised


def test_a_back_ends_own_restart_forgets_what_was_shown():
    class Restarting(Backend):
        async def respond(self, request):
            yield [ArgumentsDelta(0, "tide.table", '{"port": "Co')]
            yield [ReplyRestarted("Another server took over.")]
            yield [Reply(Assistant((ToolCall("c", "tide.table", '{"port": "Cork"}'),)))]

    items = items_from(Model("own:model", backend=Restarting()))
    assert joined(items) == {(0, "tide.table"): PORTS[1]}
