import asyncio
import email.utils
import gzip
import logging
import time
import traceback

import pytest
from support.server import (
    DONE,
    DROP,
    HANG,
    SSE,
    Response,
    Server,
    call,
    chunk,
    completion,
    respond,
    sse,
    streamed,
)

from toolturn import Agent, ContextOverflow, LimitExceeded, Model, ProviderError, UsageError, events

KEY = "sk-test-0123456789abcdef"


def error(status, message="no", **headers):
    return respond({"error": {"message": message}}, status, **headers)


@pytest.mark.parametrize("status", [408, 409, 429, 500, 503, 529])
def test_passing_failures_are_retried_three_times(server, status):
    server.fallback = error(status, retry_after="0")
    with pytest.raises(ProviderError) as raised:
        Model("compatible:m", base_url=server.url).reply("go")
    assert (len(server.requests), raised.value.status) == (4, status)


@pytest.mark.parametrize(
    ("response", "kind"),
    [
        (error(400), "request"),
        (error(401), "auth"),
        (error(429, "insufficient_quota"), "quota"),
        (error(429, "GenerateRequestsPerDay"), "quota"),
        (error(500, x_should_retry="false"), "server"),
        (error(500, "no user query found in messages"), "context_overflow"),
        (sse({"error": {"code": 400, "message": "bad"}}), "request"),
    ],
)
def test_lasting_failures_are_not_retried(server, response, kind):
    with pytest.raises(ProviderError) as raised:
        server.says(response).model(retries=3).reply("go")
    assert (len(server.requests), raised.value.kind) == (1, kind)
    assert isinstance(raised.value, ContextOverflow) == (kind == "context_overflow")


@pytest.mark.parametrize(
    "response",
    [
        error(429, retry_after="3600"),
        error(429, retry_after_ms="3600000"),
        lambda _: error(429, retry_after=email.utils.formatdate(time.time() + 3600, usegmt=True)),
        respond([{"error": {"code": 429, "details": [{"retryDelay": "3600.0s"}]}}], 429),
    ],
)
def test_a_wait_past_the_cap_raises_with_the_delay(server, response):
    with pytest.raises(ProviderError) as raised:
        server.says(response).model(retries=3).reply("go")
    assert raised.value.retry_after == pytest.approx(3600, abs=60)


def keep_alive(_):
    return sse(*[b": ping\n\n", lambda: time.sleep(0.02)] * 500)


HALF = [chunk(content="Hel"), chunk(tool_calls=[{"index": 0, **call("pay")}])]


@pytest.mark.parametrize(
    ("response", "kind"),
    [
        (sse(*HALF, {"error": {"code": 502, "message": "upstream"}}), "server"),
        (sse(*HALF, b'event: error\ndata: {"detail": "boom"}\n\n', DONE), "server"),
        (sse(*HALF, b'error: {"code": 500, "message": "boom"}\n\n', DONE), "server"),
        (sse(*HALF), "cut_short"),
        (sse(*HALF, DROP), "connection"),
        (sse(*HALF, HANG), "timeout"),
        (keep_alive, "timeout"),
    ],
)
def test_a_failure_after_200_is_typed_and_runs_nothing(server, response, kind):
    def pay():
        raise AssertionError

    model = server.says(response).model(timeout=0.1 if kind == "timeout" else 30)
    with pytest.raises(ProviderError) as raised:
        Agent(model, tools=[pay]).run("go")
    assert (raised.value.kind, raised.value.retryable, raised.value.result.calls) == (
        kind,
        True,
        [],
    )


def test_a_retry_is_announced_and_reruns_no_tool(server):
    paid = []

    def pay():
        paid.append(True)

    server.says(completion(call("pay")), sse(chunk(content="Hel")), completion("Hello"))
    shown = ""
    for event in Agent(server.model(retries=1), tools=[pay]).stream("go"):
        shown = "" if isinstance(event, events.ReplyRestarted) else shown
        shown += event.text if isinstance(event, events.TextDelta) else ""
    assert (shown, paid) == ("Hello", [True])


def test_a_server_that_stays_open_after_done_does_not_hang(server):
    assert (
        server.says(sse(chunk("stop", content="hi"), DONE, HANG)).model().reply("go").text == "hi"
    )


def test_the_key_appears_only_in_its_header(server, caplog):
    server.fallback = error(500, f"Incorrect key {KEY}", retry_after="0")
    model = server.model(api_key=f" {KEY}\n", retries=1)
    chat = Agent(model).conversation()
    with caplog.at_level(logging.DEBUG), pytest.raises(ProviderError) as raised:
        chat.run("go")
    assert server.requests[0].headers["Authorization"] == f"Bearer {KEY}"
    everything = [caplog.text, chat.to_json(), *traceback.format_exception(raised.value)]
    assert KEY not in "".join([*everything, repr(raised.value), repr(model), repr(vars(model))])


def test_a_key_with_a_line_break_is_refused_unquoted(server):
    with pytest.raises(UsageError) as raised:
        server.model(api_key=f"{KEY}\r\nX-Other: 1").reply("go")
    assert KEY not in str(raised.value)


def test_keys_go_only_where_they_belong(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.delenv("GROQ_API_KEY", raising=False)
    server.says(completion("ok")).model(api_key=None).reply("go")
    assert "Authorization" not in server.requests[0].headers
    with pytest.raises(UsageError, match="GROQ_API_KEY"):
        server.model("groq:m", api_key=None).reply("go")
    with Server() as other, pytest.raises(ProviderError, match="redirect"):
        server.says(Response([], status=307, headers={"Location": other.url})).model().reply("go")
    assert not other.requests


def test_the_proxy_variables_are_honoured(server, monkeypatch):
    with Server() as proxy:
        monkeypatch.setenv("http_proxy", proxy.says(completion("by proxy")).url)
        monkeypatch.setenv("no_proxy", "other.invalid")
        assert server.model().reply("go").text == "by proxy"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        assert server.says(completion("direct")).model().reply("go").text == "direct"


def test_a_silently_truncated_prompt_is_warned_of(server, caplog):
    server.says(completion("ok")).model().reply("word " * 15_000)
    assert "truncated" in caplog.text


def test_a_large_request_gives_no_warning(server, recwarn):
    server.says(completion("ok")).model().reply("x" * 3_000_000)
    assert (len(server.requests[0].raw) > 3_000_000, recwarn.list) == (True, [])


@pytest.mark.parametrize("spec", ["gpt-6", "opnai:gpt-6", "openai:", "compatible:m"])
def test_a_bad_spec_says_what_to_write(spec):
    with pytest.raises(UsageError, match=r"service:model|base_url"):
        Model(spec)


def test_a_reply_that_finished_stands_though_the_connection_breaks(server):
    server.says(sse(chunk("stop", content="hi"), lambda: time.sleep(0.05), DROP))
    assert server.model().reply("go").text == "hi"


@pytest.mark.parametrize("content_type", ["text/plain", "application/json"])
def test_a_stream_under_another_content_type_is_read(server, content_type):
    server.says(Response(streamed("Hello there.").pieces, content_type))
    *seen, last = Agent(server.model()).stream("go")
    said = "".join(event.text for event in seen if isinstance(event, events.TextDelta))
    assert said == last.result.text == "Hello there."


def test_tokens_that_are_only_in_the_total_count_against_the_budget(server):
    body = completion(call("f"))
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 115}
    server.says(respond({**body, "usage": usage}))
    with pytest.raises(LimitExceeded, match="115 tokens used") as raised:
        Agent(server.model(), token_budget=100).run("go")
    assert raised.value.result.usage.other_output_tokens == 100


def test_a_call_that_the_server_cannot_read_is_asked_for_again(server):
    said = {"message": "Model produced invalid sequence as part of ToolUse."}
    server.says(respond(said, 424), completion("done"))
    assert Agent(server.model()).run("go").text == "done"


@pytest.mark.parametrize("encoding", ["identity", "gzip"])
def test_a_stream_that_outruns_its_reader_arrives_whole(server, encoding):
    words = [f"{number:060} " for number in range(20_000)]
    pieces = sse(*(chunk(content=word) for word in words), chunk("stop"), DONE).pieces
    if encoding == "gzip":
        pieces = [gzip.compress(b"".join(pieces))]
    server.says(Response(pieces, SSE, headers={"Content-Encoding": encoding}))

    async def read():
        texts = []
        async for event in Agent(server.model(timeout=10)).astream("Count."):
            if isinstance(event, events.TextDelta):
                if not texts:
                    await asyncio.sleep(0.2)  # so that the buffer fills, and reading pauses
                texts.append(event.text)
        return texts

    assert asyncio.run(read()) == words
