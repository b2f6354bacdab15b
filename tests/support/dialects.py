"""Replies in every dialect, and the official SDKs' request types as the judge of what we send."""

import base64
import collections.abc
import dataclasses
import functools
import json
import struct
import types
import typing
import zlib

import pytest
import typing_extensions

from support import server as chat
from support.server import Response, respond, sse

SPECS = {
    "openai-chat": "openai-chat:gpt-5.5",
    "openai-responses": "openai:gpt-6.1-sol",
    "anthropic": "anthropic:claude-sonnet-5",
    "gemini": "gemini:gemini-3.8-flash",
    "gemini-interactions": "gemini-interactions:gemini-3.8-flash",
    "bedrock": "bedrock:us.anthropic.claude-sonnet-4-6",
}
PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)


@dataclasses.dataclass
class Use:
    """A call in a scripted reply."""

    name: str
    arguments: dict = dataclasses.field(default_factory=dict)
    id: str = "c1"


@dataclasses.dataclass
class Thought:
    text: str
    signature: str


def answer(dialect, *items, stream=True):
    """A reply of texts, `Use`s and `Thought`s. Each counts 100 tokens in, 40 of them cached."""
    whole, events = _BUILDERS[dialect]
    body = whole(items)
    return events(body) if stream else respond(body)


def _calls(items):
    return any(isinstance(item, Use) for item in items)


def _pieces(text):
    return [text[i : i + 7] for i in range(0, len(text), 7)]


def _chat(items):
    calls = [chat.call(i.name, i.arguments, i.id) for i in items if isinstance(i, Use)]
    body = chat.completion(*(i for i in items if isinstance(i, str)), *calls)
    cached = {"prompt_tokens_details": {"cached_tokens": 40}}
    return {**body, "usage": {"prompt_tokens": 100, "completion_tokens": 5, **cached}}


def _chat_events(body):
    message = body["choices"][0]["message"]
    stream = chat.streamed(message["content"] or "", *message.get("tool_calls", ()))
    return sse(*stream.pieces[:-2], {"choices": [], "usage": body["usage"]}, chat.DONE)


def _responses(items):
    output = []
    for item in items:
        if isinstance(item, Use):
            call = {"call_id": item.id, "name": item.name, "arguments": json.dumps(item.arguments)}
            output.append({"type": "function_call", "id": f"fc_{item.id}", **call})
        elif isinstance(item, Thought):
            summary = [{"type": "summary_text", "text": item.text}]
            thought = {"summary": summary, "encrypted_content": item.signature}
            output.append({"type": "reasoning", "id": f"rs_{item.signature[-8:]}", **thought})
        else:
            content = [{"type": "output_text", "text": item, "annotations": []}]
            message = {"role": "assistant", "status": "completed", "content": content}
            output.append({"type": "message", "id": f"msg_{zlib.crc32(item.encode())}", **message})
    usage = {"input_tokens": 100, "output_tokens": 5, "input_tokens_details": {"cached_tokens": 40}}
    return {"object": "response", "status": "completed", "output": output, "usage": usage}


def _responses_events(body):
    events = []
    for index, item in enumerate(body["output"]):
        empty = {
            key: type(item[key])() for key in ("content", "summary", "arguments") if key in item
        }
        at = {"output_index": index, "item_id": item["id"]}
        events.append({"type": "response.output_item.added", **at, "item": {**item, **empty}})
        for key, kind in ("content", "output_text"), ("summary", "reasoning_summary_text"):
            for part in item.get(key, ()):
                place = {**at, f"{key}_index": 0}
                events.append({"type": f"response.{kind}.delta", **place, "delta": part["text"]})
        events.append({"type": "response.output_item.done", **at, "item": item})
    return sse(*events, {"type": "response.completed", "response": body})


def message(*content, stop=None, **fields):
    """An unstreamed Messages reply."""
    blocks = [{"type": "text", "text": c} if isinstance(c, str) else c for c in content]
    stop = stop or ("tool_use" if any(b["type"] == "tool_use" for b in blocks) else "end_turn")
    usage = {"input_tokens": 60, "cache_read_input_tokens": 40, "output_tokens": 5}
    head = {"id": "msg_1", "type": "message", "role": "assistant", "model": "claude"}
    return {**head, "content": blocks, "stop_reason": stop, "usage": usage, **fields}


def _anthropic(items):
    def block(item):
        if isinstance(item, Use):
            return {"type": "tool_use", "id": item.id, "name": item.name, "input": item.arguments}
        if isinstance(item, Thought):
            return {"type": "thinking", "thinking": item.text, "signature": item.signature}
        return item

    return message(*map(block, items))


def message_events(body):
    """The events of a Messages reply. An `input` that is text is streamed as it is."""
    start = {**body, "content": [], "stop_reason": None}
    events = [{"type": "message_start", "message": start}, {"type": "ping"}]
    for index, block in enumerate(body["content"]):
        head, deltas = dict(block), []
        for key in {"text", "thinking"} & block.keys():
            head[key] = ""
            deltas += [{"type": f"{key}_delta", key: piece} for piece in _pieces(block[key])]
        if block.get("signature"):
            head["signature"] = ""
            deltas.append({"type": "signature_delta", "signature": block["signature"]})
        if block.get("citations"):
            head["citations"] = []
            deltas += [{"type": "citations_delta", "citation": c} for c in block["citations"]]
        if "input" in block:
            head["input"], text = {}, _as_text(block["input"])
            deltas += [
                {"type": "input_json_delta", "partial_json": p} for p in ("", *_pieces(text))
            ]
        events.append({"type": "content_block_start", "index": index, "content_block": head})
        events += [{"type": "content_block_delta", "index": index, "delta": d} for d in deltas]
        events.append({"type": "content_block_stop", "index": index})
    outcome = {key: body.get(key) for key in ("stop_reason", "stop_details", "container")}
    usage = {"output_tokens": body["usage"]["output_tokens"], "input_tokens": None}
    return [
        *events,
        {"type": "message_delta", "delta": outcome, "usage": usage},
        {"type": "message_stop"},
    ]


def _as_text(value):
    return value if isinstance(value, str) else json.dumps(value)


def _gemini(items):
    parts, signature = [], {}
    for item in items:
        if isinstance(item, Thought):
            parts.append({"text": item.text, "thought": True})
            signature = {"thoughtSignature": item.signature}
            continue
        call = isinstance(item, Use) and {"id": item.id, "name": item.name, "args": item.arguments}
        parts.append({**({"functionCall": call} if call else {"text": item}), **signature})
        signature = {}
    usage = {"promptTokenCount": 100, "cachedContentTokenCount": 40, "candidatesTokenCount": 5}
    candidate = {"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}
    return {"candidates": [candidate], "usageMetadata": usage}


def _gemini_events(body):
    *first, last = body["candidates"][0]["content"]["parts"]
    chunks = [{"candidates": [{"content": {"role": "model", "parts": [p]}}]} for p in first]
    end = {"content": {"role": "model", "parts": [last]}, "finishReason": "STOP"}
    return sse(*chunks, {**body, "candidates": [end]})


def _interactions(items):
    def step(item):
        if isinstance(item, Use):
            return {"type": "function_call", **dataclasses.asdict(item)}
        if isinstance(item, Thought):
            return {"type": "thought", "signature": item.signature}
        return {"type": "model_output", "content": [{"type": "text", "text": item}]}

    usage = {"total_input_tokens": 100, "total_cached_tokens": 40, "total_output_tokens": 5}
    status = "requires_action" if _calls(items) else "completed"
    return {"id": "i1", "status": status, "steps": list(map(step, items)), "usage": usage}


def _interactions_events(body):
    events = [{"event_type": "interaction.created", "interaction": {"status": "in_progress"}}]
    for index, step in enumerate(body["steps"]):
        head = {"type": step["type"]}
        if step["type"] == "function_call":
            head = {**step, "arguments": {}}
            text = json.dumps(step["arguments"], separators=(",", ":"))  # as Gemini writes it
            delta = {"type": "arguments_delta", "arguments": text}
        elif step["type"] == "thought":
            delta = {"type": "thought_signature", "signature": step["signature"]}
        else:
            delta = step["content"][0]
        events.append({"event_type": "step.start", "index": index, "step": head})
        events.append({"event_type": "step.delta", "index": index, "delta": delta})
        events.append({"event_type": "step.stop", "index": index})
    end = {key: value for key, value in body.items() if key != "steps"}
    return sse(*events, {"event_type": "interaction.completed", "interaction": end}, chat.DONE)


def converse(*content, stop=None):
    """An unstreamed Converse reply."""
    blocks = [{"text": c} if isinstance(c, str) else c for c in content]
    stop = stop or ("tool_use" if any("toolUse" in block for block in blocks) else "end_turn")
    usage = {"inputTokens": 60, "cacheReadInputTokens": 40, "outputTokens": 5, "totalTokens": 105}
    output = {"message": {"role": "assistant", "content": blocks}}
    return {"output": output, "stopReason": stop, "usage": usage, "metrics": {"latencyMs": 1}}


def _bedrock(items):
    def block(item):
        if isinstance(item, Use):
            return {"toolUse": {"toolUseId": item.id, "name": item.name, "input": item.arguments}}
        if isinstance(item, Thought):
            return {"reasoningContent": {"reasoningText": dataclasses.asdict(item)}}
        return item

    return converse(*map(block, items))


def frame(kind, payload, message_type="event"):
    """One message of AWS's event stream."""
    headers = b""
    for name, value in (":message-type", message_type), (f":{message_type}-type", kind):
        headers += bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value))
        headers += value.encode()
    data = json.dumps(payload).encode()
    prelude = struct.pack(">II", len(headers) + len(data) + 16, len(headers))
    whole = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + data
    return whole + struct.pack(">I", zlib.crc32(whole))


def converse_frames(body):
    frames = [frame("messageStart", {"role": "assistant"})]
    for index, block in enumerate(body["output"]["message"]["content"]):
        at = {"contentBlockIndex": index}
        if use := block.get("toolUse"):
            start = {"toolUse": {key: value for key, value in use.items() if key != "input"}}
            frames.append(frame("contentBlockStart", {**at, "start": start}))
            deltas = [{"toolUse": {"input": piece}} for piece in _pieces(_as_text(use["input"]))]
        elif thought := block.get("reasoningContent"):
            fields = thought.get("reasoningText", thought)
            deltas = [{"reasoningContent": {key: value}} for key, value in fields.items()]
        else:
            deltas = [{"text": piece} for piece in _pieces(block["text"])]
        frames += [frame("contentBlockDelta", {**at, "delta": delta}) for delta in deltas]
        frames.append(frame("contentBlockStop", at))
    frames.append(frame("messageStop", {"stopReason": body["stopReason"]}))
    return [*frames, frame("metadata", {"usage": body["usage"]})]


def event_stream(*pieces):
    return Response(list(pieces), "application/vnd.amazon.eventstream")


_BUILDERS = {
    "openai-chat": (_chat, _chat_events),
    "openai-responses": (_responses, _responses_events),
    "anthropic": (_anthropic, lambda body: sse(*message_events(body))),
    "gemini": (_gemini, _gemini_events),
    "gemini-interactions": (_interactions, _interactions_events),
    "bedrock": (_bedrock, lambda body: event_stream(*converse_frames(body))),
}


def walk(data):
    """Every object inside some JSON, in order."""
    if isinstance(data, dict):
        yield data
    if isinstance(data, dict | list):
        for value in data.values() if isinstance(data, dict) else data:
            yield from walk(value)


def history_in(body):
    return next(body[key] for key in ("messages", "input", "contents") if key in body)


def calls_in(history):
    """The (id, name, arguments) of each call for the client, in any dialect."""
    found = []
    for item in walk(history):
        if "tool_calls" in item:
            found += [{**call, **call["function"]} for call in item["tool_calls"] or ()]
        elif item.get("type") in ("function_call", "tool_use") and "name" in item:
            found += [] if "toolUseId" in item else [item]
        elif call := item.get("functionCall") or item.get("function_call") or item.get("toolUse"):
            found += [] if call.get("type") == "server_tool_use" else [call]
    calls = []
    for call in found:
        given = call.get("arguments") or call.get("input") or call.get("args") or {}
        arguments = json.loads(given) if isinstance(given, str) else given
        calls.append(
            (
                call.get("call_id") or call.get("toolUseId") or call.get("id"),
                call["name"],
                arguments,
            )
        )
    return calls


def results_in(history):
    """The (call id, JSON text) of each result, in any dialect."""
    found = []
    for item in walk(history):
        if response := item.get("functionResponse"):
            found.append((response.get("id"), json.dumps(response)))
        elif result := item.get("toolResult"):
            found.append((result["toolUseId"], json.dumps(result)))
        elif item.get("role") == "tool" or item.get("type") in _RESULT_TYPES:
            call_id = item.get("tool_call_id") or item.get("tool_use_id") or item.get("call_id")
            found.append((call_id, json.dumps(item)))
    return found


_RESULT_TYPES = ("tool_result", "function_call_output", "function_result")


@pytest.fixture(params=[False, pytest.param(True, marks=pytest.mark.slow)], ids=["", "sdk-types"])
def judged(request, server):
    """A slow second pass of the test, with every request held to the official SDK's types."""
    yield
    for received in server.requests if request.param else ():
        assert_valid(received.path, received.body)


def assert_valid(path, body):
    path = path.partition("?")[0]
    if path.endswith("/chat/completions"):
        from openai.types.chat.completion_create_params import CompletionCreateParams as kind
    elif path.endswith("/responses"):
        from openai.types.responses.response_create_params import ResponseCreateParams as kind
    elif path.endswith("awPredict"):
        body = {"model": "in the path", **body}
        assert body.pop("anthropic_version")
        return assert_valid("/messages", body)
    elif path.endswith("/messages"):
        from anthropic.types.beta.message_create_params import MessageCreateParams as kind
    elif path.endswith("/interactions"):
        return _assert_interaction(body)
    elif path.endswith("enerateContent"):
        return _assert_generate_content(body)
    else:
        assert path.endswith(("/converse", "/converse-stream")), path
        return _assert_converse(body)
    assert not (problem := mismatch(body, kind)), problem


def mismatch(value, kind, where="body"):
    """Why a value does not fit a type, or None. Unlike pydantic, it refuses unknown keys."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if kind in (typing.Any, object):
        return None
    if isinstance(kind, typing_extensions.TypeAliasType):
        return mismatch(value, kind.__value__, where)
    if origin in (typing.Union, types.UnionType):
        problems = [mismatch(value, option, where) for option in arguments]
        return all(problems) and max(
            problems, key=lambda p: ("is not one of" not in p, p.count("."))
        )
    if origin is typing.Literal:
        return None if value in arguments else f"{where}: {value!r} is not one of {arguments}"
    if typing_extensions.is_typeddict(kind) and isinstance(value, dict):
        fields, required = _fields(kind)
        known = sorted(value.keys() & fields.keys(), key=lambda key: key not in ("type", "role"))
        problems = (mismatch(value[key], fields[key], f"{where}.{key}") for key in known)
        odd = (required - value.keys()) | (value.keys() - fields.keys())
        return next(filter(None, problems), odd and f"{where}: missing or unknown: {odd}")
    if origin in (dict, collections.abc.Mapping) and isinstance(value, dict):
        problems = (mismatch(item, arguments[1], f"{where}.{k}") for k, item in value.items())
        return next(filter(None, problems), None)
    if len(arguments) == 1 and isinstance(value, list):
        problems = (mismatch(item, arguments[0], f"{where}.{i}") for i, item in enumerate(value))
        return next(filter(None, problems), None)
    fits = type(value) is kind or (kind is float and type(value) is int)
    return None if fits else f"{where}: {value!r:.60} is not one of {kind}"


@functools.cache
def _fields(kind):
    marked = typing_extensions.get_type_hints(kind, include_extras=True)
    required = {key for key, hint in marked.items() if "Required[" in str(hint)[:30]}
    required -= {key for key, hint in marked.items() if "NotRequired[" in str(hint)[:30]}
    return typing_extensions.get_type_hints(kind), required


def _assert_generate_content(body):
    from google.genai import types as google

    kinds = {
        "contents": google.Content,
        "systemInstruction": google.Content,
        "tools": google.Tool,
        "toolConfig": google.ToolConfig,
        "generationConfig": google.GenerationConfig,
    }
    for key, value in body.items():
        for item in value if isinstance(value, list) else [value]:
            kinds[key].model_validate_json(json.dumps(item))  # these models forbid unknown keys


def _assert_interaction(body):
    from google.genai._gaos.types.interactions.createmodelinteraction import CreateModelInteraction

    kept = CreateModelInteraction.model_validate(body).model_dump(mode="json", by_alias=True)
    assert body.keys() <= kept.keys()
    # The SDK takes a step that fits none of its types as an unknown one.
    assert [step["type"] for step in kept["input"]] == [step["type"] for step in body["input"]]
    assert "UNKNOWN" not in json.dumps(kept)


@functools.cache
def _converse_shape():
    import botocore.session

    service = botocore.session.get_session().get_service_model("bedrock-runtime")
    return service.operation_model("Converse").input_shape


def _assert_converse(body):
    from botocore.validate import validate_parameters

    validate_parameters({"modelId": "in the path", **body}, _converse_shape())
    roles = [item["role"] for item in body["messages"]]
    assert roles == (["user", "assistant"] * len(roles))[: len(roles)]
    assert "toolConfig" in body or not calls_in(body["messages"])
