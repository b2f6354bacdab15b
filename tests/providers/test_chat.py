import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import told
from support.server import DONE, SSE, Response, call, chunk, completion, sse, streamed

from toolturn import Agent, Media, ProviderError, Request, Toolbox, events
from toolturn.providers.config import dialect_codec


def get_tide(n: int = 0):
    return n


def get_time():
    return "noon"


def piece(index=..., id=..., name=..., arguments=...):
    function = {k: v for k, v in {"name": name, "arguments": arguments}.items() if v is not ...}
    fragment = {k: v for k, v in {"index": index, "id": id}.items() if v is not ...}
    return chunk(tool_calls=[{**fragment, "type": "function", "function": function}])


T, N1, N2 = "get_tide", '{"n":1}', '{"n":2}'
ONE, TWO = [(T, N1)], [(T, N1), (T, N2)]
FRAGMENTS = {
    "one index, two ids": ([piece(0, "a", T, N1), piece(0, "b", T, N2)], TWO),
    "no index": (
        [piece(id="a", name=T), piece(arguments=N1), piece(id="b", name=T), piece(arguments=N2)],
        TWO,
    ),
    "no index or id": ([piece(name=T, arguments=N1), piece(name=T, arguments=N2)], TWO),
    "equal calls with no ids": ([piece(name=T, arguments=N1)] * 2, ONE * 2),
    "equal calls with their own ids": ([piece(0, "a", T, N1), piece(0, "b", T, N1)], ONE * 2),
    "one id, two indexes": ([piece(0, "a", T, N1), piece(1, "a", T, N2)], TWO),
    "one id and index, two calls": ([piece(0, "a", T, N1), piece(0, "a", T, N2)], TWO),
    "empty id goes on": ([piece(0, "a", T, '{"n"'), piece(0, "", "", ":1}")], ONE),
    "same id goes on": ([piece(0, "a", T, '{"n"'), piece(0, "a", T, ":1}")], ONE),
    "fresh id goes on": ([piece(0, "a", T, '{"n"'), piece(0, "b", arguments=":1}")], ONE),
    "fresh index goes on": ([piece(0, "a", T, '{"n"'), piece(1, arguments=":1}")], ONE),
    "interleaved": (
        [
            piece(0, "a", T, '{"n"'),
            piece(1, "b", T, '{"n"'),
            piece(0, arguments=":1}"),
            piece(1, arguments=":2}"),
        ],
        TWO,
    ),
    "interleaved by id": (
        [
            piece(0, "a", T, '{"n"'),
            piece(0, "b", T, '{"n"'),
            piece(0, "a", arguments=":1}"),
            piece(0, "b", arguments=":2}"),
        ],
        TWO,
    ),
    "name repeated": (
        [piece(0, "a", T), piece(0, name=T, arguments=N1), piece(0, name=T, arguments="")],
        ONE,
    ),
    "name split": ([piece(0, "a", "get_"), piece(0, name="tide"), piece(0, arguments=N1)], ONE),
    "name growing": ([piece(0, "a", "get_"), piece(0, "a", T, N1)], ONE),
    "name late": ([piece(0, "a", "", N1), piece(0, name=T)], ONE),
    "id late": ([piece(0, name=T), piece(0, "a", arguments=N1)], ONE),
    "no arguments, then another": (
        [piece(name="get_time"), piece(name=T, arguments=N1)],
        [("get_time", ""), *ONE],
    ),
    "snapshots": (
        [piece(0, "a", T, "{"), piece(0, arguments='{"n":'), piece(0, arguments=N1)],
        ONE,
    ),
    "restated": (
        [piece(0, "a", T, '{"n":'), piece(0, arguments="1}"), piece(0, arguments='{"n": 1}')],
        ONE,
    ),
    "restated whole": ([piece(0, "a", T, N1), piece(0, "a", T, '{"n": 1}')], ONE),
    "concatenation wins": (
        [piece(0, "a", T, '{"n":'), piece(0, arguments=N1), piece(0, arguments="}")],
        [(T, '{"n":{"n":1}}')],
    ),
    "an object, not text": ([piece(0, "a", T, {"n": 1})], ONE),
    "all restated in one chunk": (
        [
            piece(0, "a", T, N1),
            piece(1, "b", T, N2),
            chunk(tool_calls=[{"index": 0, **call(T, N1, "a")}, {"index": 1, **call(T, N2, "b")}]),
        ],
        TWO,
    ),
    "name repeated with no id": (
        [piece(0, name=T, arguments=N1), piece(0, name=T, arguments="")],
        ONE,
    ),
    "a blank tail": ([piece(0, "a", T, N1), piece(0, "a", T, "\n")], ONE),
    "a placeholder first": ([piece(0, "a", T, "{}"), piece(0, "a", T, N1)], ONE),
    "snapshots, then a space": (
        [piece(0, "a", T, '{"n":'), piece(0, arguments=N1), piece(0, arguments=" ")],
        ONE,
    ),
    "two objects stay two": ([piece(0, "a", T, N1), piece(0, arguments=N2)], [(T, N1 + N2)]),
}


@pytest.mark.parametrize("case", FRAGMENTS)
def test_fragments_are_never_merged_split_or_dropped(server, case):
    pieces, expected = FRAGMENTS[case]
    server.says(sse(*pieces, chunk("tool_calls"), DONE))
    reply = server.model().reply("go", tools=[get_tide, get_time])
    assert [(c.name, c.arguments.replace(" ", "")) for c in reply.calls] == expected


def decode(pieces):
    codec = dialect_codec("openai-chat")
    decoder = codec.decoder(codec.wire(Request([])), SSE)
    *deltas, reply = [*(d for p in pieces for d in decoder.feed(p)), *decoder.finish()]
    return "".join(d.text for d in deltas if isinstance(d, events.TextDelta)), reply


def stream_bytes(text, newline):
    body = b"".join(streamed(text, call("f", {"q": text})).pieces)
    events_ = (
        json.dumps(json.loads(e[6:]), ensure_ascii=False, indent=0)
        for e in body.split(b"\n\n")[:-2]
    )
    framed = "".join(
        ": keep-alive\nid: 1\ndata:" + e.replace("\n", "\ndata: ") + "\n\n" for e in events_
    )
    return ("\ufeff" + framed + "data: [DONE]\n\n").replace("\n", newline).encode()


@given(st.text(max_size=12), st.sampled_from(["\n", "\r\n", "\r"]), st.data())
def test_a_stream_cut_anywhere_gives_the_same_reply(text, newline, data):
    body = stream_bytes(text, newline)
    cuts = sorted(data.draw(st.sets(st.integers(0, len(body)), max_size=20)))
    shown, reply = decode([body[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)])
    assert (shown, reply.text, json.loads(reply.calls[0].arguments)) == (text, text, {"q": text})
    assert reply.usage.input_tokens == 10


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_stream_cut_at_each_byte_gives_the_same_reply(newline):
    body = stream_bytes("é東\u2028😀", newline)
    whole = decode([body])
    assert decode([bytes([byte]) for byte in body]) == whole
    assert all(decode([body[:cut], body[cut:]]) == whole for cut in range(len(body)))


def test_a_stream_that_ends_early_is_never_a_reply():
    body = b"".join(streamed("hi", call("f")).pieces)
    for end in range(body.index(b'"finish_reason": "tool_calls"')):
        with pytest.raises(ProviderError, match="ended before"):
            decode([body[:end]])


def test_a_surrogate_pair_split_between_chunks_is_joined():
    shown, reply = decode(sse(chunk(content="a\ud83d"), chunk(content="\ude00\udc00"), DONE).pieces)
    assert shown == reply.text == "a😀\ufffd"


def test_calls_run_whatever_the_finish_reason_says(server, reply):
    server.says(reply(call(T), finish="stop"), reply(call(T), finish="eos"), reply(finish="novel"))
    result = Agent(server.model(), tools=[get_tide]).run("go")
    assert (len(result.calls), result.text, result.stop) == (2, "", "novel")


def test_a_promised_call_that_never_comes_is_an_error(server, reply):
    server.fallback = reply("Calling.", finish="tool_calls")
    with pytest.raises(ProviderError, match="4 unusable"):
        Agent(server.model(), tools=[get_tide]).run("go")


@pytest.mark.parametrize(
    "fields", [{"finish": "content_filter"}, {"refusal": "I cannot."}, {"finish": "error"}]
)
def test_a_refused_or_failed_reply_runs_nothing(server, reply, fields):
    with pytest.raises(ProviderError) as raised:
        Agent(server.says(reply(call(T), **fields)).model(), tools=[get_tide]).run("go")
    assert raised.value.result.calls == []


@pytest.mark.parametrize("finish", ["error", "ERROR", "CONTENT_FILTER", "content_filter: OTHER"])
def test_a_later_stop_does_not_undo_a_failure(server, finish):
    server.says(sse(piece(0, "a", T, N1), chunk(finish), chunk("stop"), DONE))
    with pytest.raises(ProviderError) as raised:
        Agent(server.model(), tools=[get_tide]).run("go")
    assert raised.value.result.calls == []


def test_the_call_at_the_token_limit_never_runs(server, reply):
    server.fallback = reply(call(T, N1, id="a"), call(T, N2, id="b"), finish="length")
    server.says(server.fallback, reply("done"))
    first, last = Agent(server.model(), tools=[get_tide]).run("go").calls
    assert (first.value, last.value) == (1, None)
    assert "cut off" in told(last)["details"]


def test_reasoning_goes_back_only_to_its_server(server, reply):
    details = [{"type": "reasoning.encrypted", "data": "x", "index": 0}]
    signed = call(T, extra_content={"google": {"thought_signature": "sig"}})
    server.says(
        reply(signed, reasoning_content="", reasoning_details=details),
        reply("ok", reasoning_content="hm"),
    )
    chat = Agent(server.model(), tools=[get_tide]).conversation()
    seen = list(chat.stream("go"))
    assert (seen[-1].result.text, events.ReasoningDelta("hm") in seen) == ("ok", True)
    server.fallback = completion("ok")
    for spec, echoed in ("compatible:mock", True), ("groq:m", False), ("compatible:other", False):
        Agent(server.model(spec), tools=[get_tide]).conversation(saved=chat.to_json()).run("more")
        turn = server.requests[-1].body["messages"][1]
        got = (
            turn.get("reasoning_content"),
            turn.get("reasoning_details"),
            turn["tool_calls"][0].get("extra_content"),
        )
        assert got == (("", details, signed["extra_content"]) if echoed else (None, None, None))
    Agent(server.model("deepseek:m"), tools=[get_tide]).run("more", history=chat.messages)
    assert server.requests[-1].body["messages"][1]["reasoning_content"] == ""


def test_reasoning_survives_another_server_behind_openais_client(server):
    signed = call(T, extra_content={"google": {"thought_signature": "sig"}})
    said = completion(signed, reasoning_content="Hm.", reasoning_details=[{"data": "x"}])
    turn = said["choices"][0]["message"]
    assert Toolbox([get_tide]).execute(said, "openai-chat")[0] == turn
    Agent(server.says(said, completion("ok")).model("openai-chat:m"), tools=[get_tide]).run("go")
    assert server.requests[1].body["messages"][1] == turn


@pytest.mark.parametrize(
    ("model", "media_type", "part"),
    [
        ("gpt-5.5", "image/svg+xml", "text"),
        ("gpt-5.5", "audio/wav", "text"),
        ("gpt-audio", "audio/x-wav", "input_audio"),
    ],
)
def test_media_that_the_model_would_refuse_goes_as_text(server, model, media_type, part):
    def record():
        return Media(b"data", media_type)

    server.says(completion(call("record")), completion("ok"))
    Agent(server.model(f"openai-chat:{model}"), tools=[record]).run("go")
    assert server.requests[1].body["messages"][-1]["content"][-1]["type"] == part


def test_xais_own_figure_is_the_cost(server):
    usage = {"prompt_tokens": 818, "completion_tokens": 25, "cost_in_usd_ticks": 1_553_800}
    reply = server.says(completion("ok") | {"usage": usage}).model("xai:m").reply("go")
    assert reply.usage.cost == 0.00015538


def test_streamed_reasoning_details_are_joined():
    part = {"type": "reasoning.text", "index": 0}
    pieces = [{**part, "text": "a"}, {**part, "text": "b"}, {**part, "signature": "s"}]
    _, reply = decode(sse(*(chunk(reasoning_details=[p]) for p in pieces), DONE).pieces)
    assert reply.message.opaque["reasoning_details"] == [{**part, "text": "ab", "signature": "s"}]


def test_content_as_a_list():
    parts = [
        {"type": "thinking", "thinking": [{"type": "text", "text": "hm"}]},
        {"type": "text", "text": "hi"},
    ]
    assert decode(sse(chunk(content=parts), DONE).pieces)[1].text == "hi"


@pytest.mark.parametrize(
    "body",
    [
        b"<html>Bad gateway</html>",
        b"",
        b"{}",
        b"[]",
        b'{"choices": []}',
        b'{"choices": [{"message": 5}]}',
    ],
)
def test_a_200_that_is_no_reply_is_an_error(server, body):
    with pytest.raises(ProviderError):
        server.says(Response([body])).model().reply("go")


def test_too_many_calls_are_refused(server):
    with pytest.raises(ProviderError, match="over 1024 calls"):
        server.says(completion(*[call(T)] * 1025)).model().reply("go")


def test_nothing_is_sent_unasked(server):
    server.says(completion("ok")).model(api_key=None).reply("go")
    assert set(server.requests[0].body) == {"model", "messages", "stream", "stream_options"}


@pytest.mark.slow
def test_a_toolbox_takes_the_final_completion_of_the_clients_stream(server):
    import openai

    head = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m"}
    pieces = [chunk(role="assistant"), piece(0, "a", T, N1), chunk("tool_calls")]
    server.says(sse(*(head | item for item in pieces), DONE))
    client, toolbox = openai.OpenAI(base_url=server.url, api_key="test"), Toolbox([get_tide])
    ask = {"model": "m", "messages": [], "tools": toolbox.declare("openai-chat")}
    with client.chat.completions.stream(**ask) as stream:
        turn, result = toolbox.execute(stream.get_final_completion(), "openai-chat")
    assert (turn["tool_calls"], result["content"]) == ([call(T, N1, "a")], "1")
