"""Real traffic, recorded by other projects, against what the official SDKs made of it."""

import base64
import json
import re
from urllib.parse import unquote

import pytest
from support import need_shared
from support.dialects import assert_valid, calls_in, history_in, results_in, walk
from support.server import Response

from toolturn import ContextOverflow, ProviderError, Request
from toolturn.core.messages import Results, Text, ToolResult, User
from toolturn.providers.config import ModelConfig, make_codec
from toolturn.providers.failures import provider_error
from toolturn.providers.services import find_service

FOLDER = need_shared("recordings")
FILES = sorted(path for path in FOLDER.glob("*/*--*.json"))
SERVICES = {
    "anthropic": "anthropic",
    "bedrock-converse": "bedrock",
    "gemini": "gemini",
    "openai-responses": "openai",
}
CHAT_SERVICES = {"openai": "openai-chat", "azure": "openai-chat", "zai": "zhipu"}
OPAQUE = ("signature", "thoughtSignature", "thought_signature", "encrypted_content", "data")
OPAQUE += ("redactedContent", "reasoning_content", "tool_use_id", "toolUseId")
KEPT_BY_THE_SERVER = ("previous_response_id", "conversation")
KINDS = {400: "request", 404: "request", 429: "rate_limit"}

each_recording = pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem[-60:])


def spec_of(recording, exchange):
    request = exchange["request"]
    service = SERVICES.get(recording["dialect"]) or CHAT_SERVICES.get(recording["service"])
    service = service or (recording["service"] if find_service(recording["service"]) else None)
    in_path = re.search(r"/models?/([^/:]+)", request["path"])
    return service or "compatible", request["body"].get("model") or unquote(in_path[1])


def body_of(exchange):
    response = exchange["response"]
    return (base64.b64decode if response.get("body_encoding") else str.encode)(response["body"])


def assert_expected(reply, expected, dialect):
    assert not (reply.calls and reply.ending in ("refusal", "malformed")), "its calls are void"
    # The SDK leaves Nova's reasoning in the text.
    assert reply.text == re.sub(r"(?s)^\s*<thinking>.*?</thinking>\s*", "", expected["text"])
    assert (reply.stop or None) == (expected["stop"] or None)
    assert [call.name for call in reply.calls] == [call["name"] for call in expected["calls"]]
    for call, wanted in zip(reply.calls, expected["calls"], strict=True):
        assert call.id == wanted["id"] or not wanted["id"]
        if wanted.get("arguments_raw"):
            assert call.arguments == wanted["arguments_raw"]
        else:
            assert (json.loads(call.arguments or "{}") or {}) == (wanted["arguments"] or {})
    usage = reply.usage
    sent, written = usage.input_tokens, usage.output_tokens
    if dialect in ("anthropic", "bedrock-converse"):
        sent -= usage.cache_read_tokens + usage.cache_write_tokens
    if dialect == "gemini":
        written -= usage.reasoning_tokens
    assert (sent, written) == (expected["input_tokens"] or 0, expected["output_tokens"] or 0)


def assert_typed(error, exchange):
    assert not isinstance(error, ContextOverflow)
    status = exchange["response"]["status"]
    if "tool_use_failed" in exchange["response"]["body"]:
        assert error.kind == "malformed_call"
    else:
        assert error.kind == KINDS[error.status]
        assert status in (200, error.status)
    assert error.retryable == (status == 429)


def opaque_in(history):
    """Google's SDK echoes signatures in URL-safe base64, so the two alphabets count as one."""
    values = (item.get(key) for item in walk(history) for key in OPAQUE)
    return {v.replace("-", "+").replace("_", "/") for v in values if v and isinstance(v, str)}


def assert_echoed(ours, reply, exchange, following):
    """What their follow-up took from this reply, ours takes too."""
    before, theirs = (history_in(e["request"]["body"]) for e in (exchange, following))
    if reply.calls:
        assert len(results_in(ours)) >= len(reply.calls)
    echoed = calls_in(theirs)[len(calls_in(before)) :][: len(reply.calls)]
    for mine, other, call in zip(calls_in(ours), echoed, reply.calls, strict=True):
        assert mine[1:] == other[1:]
        assert mine[0] == other[0] or call.id != other[0]  # some clients invent ids
    received = body_of(exchange).replace(b"-", b"+").replace(b"_", b"/")
    received = received.replace(b"\\u003d", b"=").replace(b"\\/", b"/")
    new = opaque_in(theirs) - opaque_in(before)
    assert {value for value in new if value.encode() in received} <= opaque_in(ours)


def decode(codec, exchange, size):
    response, body = exchange["response"], body_of(exchange)
    if response["status"] != 200:
        raise provider_error(body, response["status"])
    decoder = codec.decoder(codec.start(()), response["content_type"])
    for start in range(0, len(body), size):
        decoder.feed(body[start : start + size])
    return decoder.finish()[-1]


def follow_up(reply):
    results = tuple(ToolResult(call.id, call.name, "done") for call in reply.calls)
    return [
        User((Text("Go."),)),
        reply.message,
        Results(results) if results else User((Text("More."),)),
    ]


def test_all_the_recordings_are_there():
    assert len(FILES) >= 345


@each_recording
def test_a_recording_decodes_and_is_echoed(path):
    recording = json.loads(path.read_bytes())
    exchanges = recording["exchanges"]
    for exchange, following in zip(exchanges, [*exchanges[1:], None], strict=True):
        codec = make_codec(ModelConfig(*spec_of(recording, exchange)))
        if "expected" not in exchange:
            with pytest.raises(ProviderError) as caught:
                decode(codec, exchange, 1000)
            assert_typed(caught.value, exchange)
            continue
        reply = decode(codec, exchange, 1000)
        assert_expected(reply, exchange["expected"], recording["dialect"])
        if following and not any(map(following["request"]["body"].get, KEPT_BY_THE_SERVER)):
            request = Request(follow_up(reply))
            ours = json.loads(codec.assemble(request, codec.wire(request)).body)
            assert_echoed(history_in(ours), reply, exchange, following)


@pytest.mark.slow
@each_recording
def test_a_recording_through_a_model_and_back_within_the_sdk_types(path, server):
    recording = json.loads(path.read_bytes())
    for exchange in recording["exchanges"]:
        service, name = spec_of(recording, exchange)
        response, body = exchange["response"], body_of(exchange)
        pieces = [body[start : start + 997] for start in range(0, len(body), 997)]
        server.says(Response(pieces, response["content_type"], response["status"]))
        with server.model(f"{service}:{name}") as model:
            if "expected" not in exchange:
                with pytest.raises(ProviderError) as caught:
                    model.reply("Go.")
                assert_typed(caught.value, exchange)
                continue
            reply = model.reply("Go.")
            assert_expected(reply, exchange["expected"], recording["dialect"])
            with pytest.raises(ProviderError, match="the script is empty"):
                model.reply(history=follow_up(reply))
        # OpenAI's types lack other servers' fields, and the search source "api" that OpenAI sends.
        typed = not recording["dialect"].startswith("openai") or recording["service"] == "openai"
        if typed and b'"type":"api"' not in server.requests[-1].raw:
            assert_valid(server.requests[-1].path, server.requests[-1].body)
