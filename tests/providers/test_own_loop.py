"""`Toolbox` with the official clients, which talk to the loopback server."""

import base64
import json
import os
import runpy

import pytest
from support import ROOT, need_module
from support.dialects import (
    PNG,
    Thought,
    Use,
    answer,
    assert_valid,
    converse,
    history_in,
    message,
    message_events,
    results_in,
)
from support.server import SSE, Response

from toolturn import Media, Toolbox

pytestmark = pytest.mark.slow  # the clients take seconds to import


@pytest.fixture(autouse=True)
def only_the_loopback_server(server, monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.startswith(("OPENAI_", "ANTHROPIC_", "GOOGLE_", "GEMINI_", "AWS_")):
            monkeypatch.delenv(name)
    for vendor in "OPENAI", "ANTHROPIC", "GEMINI":
        monkeypatch.setenv(f"{vendor}_API_KEY", "test")
    for vendor in "OPENAI", "ANTHROPIC", "GOOGLE_GEMINI":
        monkeypatch.setenv(f"{vendor}_BASE_URL", server.url)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE":
        monkeypatch.setenv(name, str(tmp_path / name))


def photo() -> Media:
    return Media(PNG, "image/png")


@pytest.mark.parametrize(
    "example, dialect",
    [("openai", "openai-responses"), ("anthropic", "anthropic"), ("gemini", "gemini")],
)
def test_an_example(server, capsys, example, dialect):
    calls = Use("get_weather", {"city": "Taipei"}, "a"), Use("get_weather", {"town": 1}, "b")
    server.says(answer(dialect, Thought("Hm.", "c2lnbmVk"), *calls, stream=False))
    server.says(answer(dialect, "Clear.", stream=False))
    runpy.run_path(str(ROOT / "examples" / f"own_loop_{example}.py"))
    assert capsys.readouterr().out == "Clear.\n"
    sent = server.requests[1]
    (_, good), (_, bad) = results_in(history_in(sent.body))
    assert "celsius" in good and "validation" in bad
    assert b"c2lnbmVk" in sent.raw and b"read_result" in sent.raw
    assert_valid(sent.path, sent.body)


def test_a_chat_completion_or_its_message(server):
    from openai import OpenAI

    server.says(answer("openai-chat", Use("photo"), stream=False))
    reply = OpenAI().chat.completions.create(model="any", messages=[])
    toolbox = Toolbox([photo])
    appended = toolbox.execute(reply, "openai-chat")
    assert appended == toolbox.execute(reply.choices[0].message, "openai-chat")
    assert [item["role"] for item in appended] == ["assistant", "tool", "user"]


def test_the_final_message_of_an_anthropic_stream(server):
    from anthropic import Anthropic

    content = [
        {"type": "thinking", "thinking": "Hm.", "signature": "c2lnbmVk"},
        {"type": "text", "text": "One moment."},
        {"type": "tool_use", "id": "a", "name": "photo", "input": {}},
    ]
    events = message_events(message(*content))
    pieces = [f"event: {e['type']}\ndata: {json.dumps(e)}\n\n".encode() for e in events]
    server.says(Response(pieces, SSE))
    with Anthropic().messages.stream(model="any", max_tokens=9, messages=[]) as stream:
        turn, results = Toolbox([photo]).execute(stream.get_final_message(), "anthropic")
    assert turn == {"role": "assistant", "content": content}
    assert results["content"][0]["content"][1]["type"] == "image"


def test_an_interaction(server):
    from google import genai

    dialect, toolbox, client = "gemini-interactions", Toolbox([photo]), genai.Client()
    server.says(answer(dialect, Thought("", "c2lnbmVk"), Use("photo"), stream=False))
    server.says(answer(dialect, "Seen.", stream=False))
    steps = [{"type": "user_input", "content": [{"type": "text", "text": "Look"}]}]
    for _ in range(2):
        reply = client.interactions.create(model="any", input=steps, tools=toolbox.declare(dialect))
        steps += toolbox.execute(reply, dialect)
    kinds = [step["type"] for step in server.requests[1].body["input"]]
    assert kinds == ["user_input", "thought", "function_call", "function_result"]
    assert b"c2lnbmVk" in server.requests[1].raw


def test_boto_gets_bytes_and_so_encodes_them_once(server):
    need_module("botocore")
    import botocore.session

    keys = {"aws_access_key_id": "AKIDEXAMPLE", "aws_secret_access_key": "secret"}
    session = botocore.session.get_session()
    client = session.create_client("bedrock-runtime", "us-east-1", endpoint_url=server.url, **keys)
    content = [
        {"reasoningContent": {"redactedContent": "/+8Ab3BhcXVl"}},
        {"toolUse": {"toolUseId": "a", "name": "photo", "input": {}}},
    ]
    server.says(converse(*content), converse("Seen."))
    toolbox, messages = Toolbox([photo]), [{"role": "user", "content": [{"text": "Look"}]}]
    for _ in range(2):
        tools = {"tools": toolbox.declare("bedrock")}
        reply = client.converse(modelId="any", messages=messages, toolConfig=tools)
        messages += toolbox.execute(reply, "bedrock")
    assert server.requests[1].body["messages"][1]["content"] == content
    assert base64.b64encode(PNG) in server.requests[1].raw
