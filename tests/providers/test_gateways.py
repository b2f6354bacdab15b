"""What lies between toolturn and a model: proxies, certificates and gateways."""

import asyncio
import os
import socket
import time
import tracemalloc

import pytest
from support import need_module
from support.dialects import SPECS, answer
from support.server import DONE, Server, chunk, respond, sse, streamed
from yarl import URL

from toolturn import Agent, ProviderError
from toolturn.events import ReasoningDelta
from toolturn.providers import transport

need_module("botocore")


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    for name in list(os.environ):
        if name.upper().endswith(("_PROXY", "_CA_BUNDLE")):
            monkeypatch.delenv(name)


def test_a_local_server_is_not_reached_through_the_proxy(server, monkeypatch):
    with Server() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        assert server.says(streamed("direct")).model().reply("go").text == "direct"
    assert not proxy.requests


@pytest.mark.parametrize(
    ("no_proxy", "host", "direct"),
    [
        ("", "localhost", True),
        ("", "[::1]", True),
        ("", "model.invalid", False),
        ("a.invalid, 192.0.2.0/24", "192.0.2.7", True),
        ("192.0.2.0/30", "192.0.2.7", False),
        ("192.0.2.0/24,2001:db8::/32", "[2001:db8::1]", True),
        ("192.0.2.0/24,.invalid", "model.invalid", True),
    ],
)
def test_which_hosts_are_exempt_from_the_proxy(monkeypatch, no_proxy, host, direct):
    monkeypatch.setenv("http_proxy", "proxy.invalid:3128")
    monkeypatch.setenv("no_proxy", no_proxy)
    assert (transport.proxy_for(URL(f"http://{host}:8000")) is None) == direct  # nothing is sent


def test_a_socks_proxy_is_named_as_the_cause(server, monkeypatch):
    def hang_up(_):
        raise ConnectionError

    with Server() as proxy:
        proxy.fallback = hang_up
        monkeypatch.setenv("all_proxy", proxy.url.replace("http://", "socks5h://ann:hunter2@"))
        monkeypatch.setenv("no_proxy", "other.invalid")
        with pytest.raises(ProviderError, match="SOCKS is not supported") as raised:
            server.model().reply("go")
    assert not raised.value.retryable
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("variable", ["REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"])
def test_a_private_authority_is_trusted_only_when_named(server, monkeypatch, tmp_path, variable):
    url = server.says(streamed("hi")).use_tls(tmp_path)
    monkeypatch.setenv(variable, str(tmp_path / "missing"))
    with pytest.raises(ProviderError, match="CERTIFICATE_VERIFY_FAILED"):
        server.model(base_url=url).reply("go")
    monkeypatch.setenv(variable, str(tmp_path / "cert"))
    assert server.model(base_url=url).reply("go").text == "hi"


async def test_connections_have_tcp_keep_alive(server):
    server.says(sse(b": wait\n\n", server.closing.wait))
    async with (await transport.pool()).session.get(server.url) as response:
        connection = response.connection.transport.get_extra_info("socket")
        assert connection.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
        if hasattr(socket, "TCP_KEEPIDLE"):
            assert connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE) == 60
    await transport.release()


def test_a_large_body_arrives_whole_with_its_length(server):
    prompt = " ".join(map(str, range(400_000)))
    server.says(streamed("ok")).model().reply(prompt)
    (sent,) = server.requests
    assert sent.body["messages"][0]["content"] == prompt
    assert sent.headers["Content-Length"] == str(len(sent.raw))
    assert sent.headers["Content-Type"] == "application/json"


async def test_a_large_body_is_not_copied():
    body = bytes(16 << 20)

    async def discard(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        for _ in range(len(body) >> 16):
            await reader.readexactly(1 << 16)
        writer.write(b"HTTP/1.1 204 No Content\r\n\r\n")
        writer.close()

    session = (await transport.pool()).session
    async with await asyncio.start_server(discard, "127.0.0.1") as sink:
        url = f"http://127.0.0.1:{sink.sockets[0].getsockname()[1]}"
        tracemalloc.start()
        try:
            async with session.post(url, data=transport.payload(body)) as response:
                peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    await transport.release()
    assert (response.status, peak < len(body) / 4) == (204, True)


@pytest.mark.parametrize(
    ("dialect", "base", "path"),
    [
        ("anthropic", "/api/v1/", "/api/v1/messages"),
        ("anthropic", "/v1/messages", "/v1/messages"),
        ("anthropic", "/v1/team", "/v1/team/v1/messages"),
        ("anthropic", "/env1", "/env1/v1/messages"),
        ("openai-chat", "/v1/chat/completions?v=2", "/v1/chat/completions?v=2"),
        ("openai-responses", "/v1/responses", "/v1/responses"),
    ],
)
def test_a_path_in_the_base_url_is_not_repeated(server, dialect, base, path):
    server.says(answer(dialect, "hi")).model(SPECS[dialect], base_url=server.url + base).reply("go")
    assert server.requests[0].path == path


@pytest.mark.parametrize("dialect", [name for name in SPECS if name != "bedrock"])
def test_keep_alives_sent_as_data_are_skipped(server, dialect):
    stream = answer(dialect, "High tide.")
    noise = b"data: null\n\ndata: : keepalive\n\ndata: ping\n\ndata:  \n\n"
    stream.pieces = [part for piece in stream.pieces for part in (noise, piece)]
    assert server.says(stream).model(SPECS[dialect]).reply("go").text == "High tide."


def test_keep_alives_sent_as_data_do_not_put_off_the_timeout(server):
    server.says(sse(*[b"data: null\n\n", lambda: time.sleep(0.02)] * 500))
    with pytest.raises(ProviderError, match="sent nothing"):
        server.model(timeout=0.1).reply("go")


def test_reasoning_in_a_list_of_content_is_kept(server):
    thought = {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm."}]}
    server.says(sse(chunk(content=[thought]), chunk("stop", content="Yes."), DONE))
    assert ReasoningDelta("Hm.") in list(Agent(server.model()).stream("go"))


@pytest.mark.parametrize(
    "words",
    [
        "Unrecognized request argument supplied: stream_options",
        "Validation error at #/stream_options: Extra inputs are not permitted",
        {"detail": [{"type": "extra_forbidden", "loc": ["body", "stream_options"]}]},
    ],
)
def test_refused_stream_options_are_left_out_from_then_on(server, caplog, words):
    model = server.says(respond({"message": words}, 422), streamed("a"), streamed("b")).model()
    assert [model.reply("go").text, model.reply("go").text] == ["a", "b"]
    assert ["stream_options" in sent.body for sent in server.requests] == [True, False, False]
    assert "uncounted" in caplog.text


def test_an_error_that_only_echoes_stream_options_is_raised(server):
    server.fallback = lambda sent: respond({"message": f"Unknown model in {sent.body}"}, 400)
    with pytest.raises(ProviderError, match="Unknown model"):
        server.model().reply("go")
    assert len(server.requests) == 1
