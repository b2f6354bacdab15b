import base64
import json
from decimal import Decimal

import pydantic
import pytest
from support import need_shared, told
from support.server import DONE, SSE, Response, sse

from toolturn import Agent, Media, ProviderError, Tool, Toolbox, Usage, events, tool
from toolturn.core.messages import CallReady
from toolturn.providers.config import dialect_codec

PNG = Media(b"\x89PNG\r\n\x1a\n", "image/png")
USAGE = {
    "total_input_tokens": 100,
    "total_cached_tokens": 60,
    "total_output_tokens": 10,
    "total_thought_tokens": 20,
}
THOUGHT = {
    "type": "thought",
    "summary": [{"type": "text", "text": "Hmm."}],
    "signature": "c2lnbg==",
}
SEARCH = {
    "type": "google_search_call",
    "id": "s1",
    "arguments": {"queries": ["tides"]},
    "signature": "c2ln",
}


def get_tide(port: str = "Hull"):
    return f"high at {port}"


def get_chart():
    return PNG


@tool(max_result_bytes=600)
def get_log():
    return "line\n" * 5000


def says(text):
    return {"type": "model_output", "content": [{"type": "text", "text": text}]}


def calls(name="get_tide", id="a", **arguments):
    return {"type": "function_call", "id": id, "name": name, "arguments": arguments}


def whole(*steps, status=None, **fields):
    acts = any(step["type"] == "function_call" for step in steps)
    status = status or ("requires_action" if acts else "completed")
    return {"status": status, "steps": steps, "usage": USAGE, **fields}


def step_events(index, step):
    start, deltas = {"type": step["type"]}, [step]
    if step["type"] == "function_call":
        start, text = {"signature": ""} | step | {"arguments": {}}, json.dumps(step["arguments"])
        deltas = [{"type": "arguments_delta", "arguments": letter} for letter in text]
    elif step["type"] == "model_output":
        deltas = [{"type": "text", "text": letter} for letter in step["content"][0]["text"]]
    elif step["type"] == "thought":
        contents = [{"type": "text", "text": letter} for letter in step["summary"][0]["text"]]
        deltas = [{"type": "thought_summary", "content": content} for content in contents]
        deltas.append({"type": "thought_signature", "signature": step["signature"]})
    yield {"event_type": "step.start", "index": index, "step": start}
    yield from ({"event_type": "step.delta", "index": index, "delta": delta} for delta in deltas)
    yield {"event_type": "step.stop", "index": index}


def stream_events(*steps, restated=False, **fields):
    interaction = whole(*steps, **fields) | ({} if restated else {"steps": []})
    parts = [event for pair in enumerate(steps) for event in step_events(*pair)]
    return [*parts, {"event_type": "interaction.completed", "interaction": interaction}]


def streamed(*steps, **fields):
    return sse(*stream_events(*steps, **fields), DONE)


def restated(*steps, **fields):
    return streamed(*steps, restated=True, **fields)


@pytest.fixture(params=[whole, streamed, restated])
def reply(request):
    return request.param


def agent(server, *script, model="gemini-3.8-flash", settings=(), **options):
    options.setdefault("tools", [get_tide, get_chart])
    spec = f"gemini-interactions:{model}"
    return Agent(server.says(*script).model(spec, **dict(settings)), **options)


def run(server, *script, prompt="Tide?", **options):
    return agent(server, *script, **options).run(prompt)


HI = says("Hi.")


def test_every_step_goes_back_unchanged_also_after_saving(server, reply):
    turn = [THOUGHT, SEARCH, says("So."), calls(port="Ayr") | {"signature": "eA=="}, calls(id="b")]
    talker = agent(server, reply(*turn), reply(says("High.")), reply(HI), instructions="Be.")
    chat = talker.conversation()
    result = chat.run("Tide?")
    talker.conversation(saved=chat.to_json()).run("Thanks")
    sent = server.requests[2]
    answer = {"type": "function_result", "call_id": "a", "name": "get_tide"}
    assert sent.body["input"][1:7] == [*turn, answer | {"result": "high at Ayr"}]
    assert (sent.path, sent.body["store"]) == ("/v1/interactions", False)
    assert sent.body["system_instruction"] == "Be."
    assert result.usage == Usage(200, 60, 120, 0, 40, result.usage.cost)


def test_recorded_replies_decode_and_keep_their_signatures(server):
    files = sorted(need_shared("recordings/gemini-interactions").iterdir())
    assert files
    model = server.model("gemini-interactions:gemini-2.5-flash")
    for file in files:
        text = file.read_text()
        if file.suffix == ".json":
            response, pieces = json.loads(text), json.loads(text)["steps"]
        else:
            recorded = [json.loads(line) for line in text.splitlines() if line]
            response, pieces = sse(*recorded), [e.get("delta", {}) for e in recorded]
        server.says(response, whole(HI))
        got = model.reply("Hi")
        model.reply("And?", history=[{"role": "user", "content": "Hi"}, got.message])
        texts = [c for p in pieces for c in p.get("content", [p]) if c.get("type") == "text"]
        assert got.text == "".join(content["text"] for content in texts)
        asked = [(call.name, json.loads(call.arguments)) for call in got.calls]
        assert asked == [("getWeather", {"location": "San Francisco"})] * ("step1" in file.name)
        [signature] = (piece["signature"] for piece in pieces if piece.get("signature"))
        assert server.requests[-1].body["input"][1] == {"type": "thought", "signature": signature}


def test_thoughts_are_streamed_apart_from_the_text(server, reply):
    seen = list(agent(server, reply(THOUGHT, HI)).stream("Tide?"))
    for kind, text in (events.ReasoningDelta, "Hmm."), (events.TextDelta, "Hi."):
        assert "".join(event.text for event in seen if isinstance(event, kind)) == text


def test_unsigned_thoughts_and_blank_text_are_left_out(server, reply):
    run(server, reply(THOUGHT | {"signature": ""}, says(" "), calls()), reply(HI))
    assert server.requests[1].body["input"][1:-1] == [calls()]


def test_a_foreign_call_skips_validation(server):
    call = {"id": "functions.x:0", "function": {"name": "get_tide", "arguments": ""}}
    history = [{"role": "user", "content": "Hi"}, {"role": "assistant", "tool_calls": [call]}]
    agent(server, whole(HI)).run("Go on", history=history)
    _, step, result, _ = server.requests[0].body["input"]
    assert base64.b64decode(step["signature"]) == b"skip_thought_signature_validator"
    assert (result["call_id"], result["is_error"]) == (step["id"], True)


def test_a_call_that_the_provider_answered_is_not_run(server, reply):
    answer = {"type": "function_result", "call_id": "a", "result": "low"}
    result = run(server, reply(calls(), answer, HI, status="completed"))
    assert (result.calls, result.text) == ([], "Hi.")


def test_arguments_keep_their_digits_and_repeated_keys(server):
    def pay(amount: Decimal):
        return str(amount)

    body = json.dumps(whole(calls("pay", here=1))).encode()
    texts = b'"amount": 0.10000000000000000001', b'"amount": 1, "amount": 900'
    script = [Response([body.replace(b'"here": 1', text)]) for text in texts]
    exact, twice = run(server, *script, whole(HI), tools=[pay]).calls
    assert exact.value == "0.10000000000000000001"
    assert "more than once" in json.dumps(told(twice))


@pytest.mark.parametrize("kept", [1, 5], ids=["no arguments", "some"])
def test_a_call_that_never_finished_does_not_run(server, kept):
    stream = stream_events(calls(port="Ayr"))
    assert run(server, sse(*stream[:kept], stream[-1]), whole(HI)).calls[0].arguments is None


def test_the_last_call_before_the_token_limit_never_runs(server, reply):
    cut = reply(calls(port="Ayr"), calls(id="b"), status="incomplete")
    assert [call.value for call in run(server, cut, reply(HI)).calls] == ["high at Ayr", None]


def test_a_call_is_announced_once_it_has_stopped_and_the_next_has_begun():
    codec = dialect_codec("gemini-interactions")
    decoder = codec.decoder(codec.start((tool(get_tide).declaration,)), SSE)
    assert decoder.feed(b"".join(sse(*step_events(0, calls(port="Ayr"))).pieces)) == []
    [ready] = decoder.feed(b"".join(sse(*step_events(1, calls(id="b"))).pieces))
    assert isinstance(ready, CallReady)
    assert (ready.index, ready.call.id) == (0, "a")


def test_a_continuation_repeats_the_request_with_its_token(server, reply):
    hop = reply(says("a"), status="requires_continuation", continuation_token="t")
    run(server, hop, reply(says("b")))
    assert server.requests[1].body == server.requests[0].body | {"continuation_token": "t"}


def test_a_hop_of_thought_alone_keeps_its_signature(server):
    update = {"event_type": "interaction.status_update", "status": "requires_continuation"}
    hop = sse(*step_events(0, THOUGHT), update | {"continuation_token": "t"})
    run(server, hop, whole(calls()), whole(HI))
    assert server.requests[1].body["continuation_token"] == "t"
    assert server.requests[2].body["input"][1:3] == [THOUGHT, calls()]


@pytest.mark.parametrize("status", ["incomplete", "budget_exceeded"])
def test_a_reply_that_reached_the_users_limit_is_not_continued(server, reply, status):
    result = run(server, reply(HI, status=status, continuation_token="t"))
    assert (result.text, result.stop, len(server.requests)) == ("Hi.", status, 1)


def test_usage_counts_server_tools(server, reply):
    usage = run(server, reply(HI, usage=USAGE | {"total_tool_use_tokens": 700})).usage
    assert usage == Usage(100, 30, 60, 0, 20, usage.cost, other_input_tokens=700)


def test_a_citation_in_mid_stream_does_not_split_the_text_that_it_points_into(server):
    cited = [{"type": "url_citation", "start_index": 1, "end_index": 3}]
    stream = stream_events(HI)
    delta = {"type": "text_annotation_delta", "annotations": cited}
    stream.insert(2, {"event_type": "step.delta", "index": 0, "delta": delta})
    chat = agent(server, sse(*stream), whole(HI)).conversation()
    chat.run("One")
    chat.run("Two")
    [content] = server.requests[1].body["input"][1]["content"]
    assert content == {"type": "text", "text": "Hi.", "annotations": cited}


def test_files_have_the_types_that_the_api_lists(server):
    files = [Media(b"x", kind) for kind in ("audio/x-wav", "video/quicktime", "application/msword")]
    run(server, whole(HI), prompt=files)
    sent = [(c["type"], c.get("mime_type")) for c in server.requests[0].body["input"][0]["content"]]
    assert sent == [
        ("audio", "audio/wav"),
        ("video", "video/mov"),
        ("document", "application/msword"),
    ]


def error(code):
    return {"event_type": "error", "error": {"code": code, "message": "No."}}


BEGUN = stream_events(calls())[:-1]
IDLE = {"event_type": "interaction.status_update", "status": "idle"}
FAILURES = {
    "cut": (sse(*BEGUN, DONE), "cut_short"),
    "cut while idle": (sse(*BEGUN, IDLE), "cut_short"),
    "blocked, by URI": (sse(*BEGUN, error("https://example.com/errors/safety")), "refused"),
    "error": (sse(*BEGUN, error("too_many_requests")), "rate_limit"),
    "blocked": (sse(*BEGUN, error("prohibited_content")), "refused"),
    "malformed": (sse(*BEGUN, error("malformed_function_call")), "malformed_call"),
    "failed": (streamed(calls(), status="failed"), "server"),
    "failed, with a cause": (whole(status="failed", errors=[{"code": "safety"}]), "refused"),
    "a failed step": (whole(HI | {"error": {"code": 13, "message": "Broke."}}), "server"),
    "no call to act on": (whole(status="requires_action"), "malformed_call"),
    "error in a list": ([{"error": {"code": 503}}], "server"),
    "not a reply": ({"hello": 1}, "server"),
}


@pytest.mark.parametrize("case", FAILURES)
def test_a_failure_is_never_a_success(server, case):
    server.fallback, kind = FAILURES[case]
    with pytest.raises(ProviderError) as caught:
        run(server)
    assert (caught.value.kind, caught.value.result.calls) == (kind, [])


@pytest.mark.parametrize(
    ("choice", "sent"),
    [
        ("auto", "validated"),
        ("none", "none"),
        ("required", "any"),
        ("get_tide", {"allowed_tools": {"mode": "any", "tools": ["get_tide"]}}),
        ({"get_tide"}, {"allowed_tools": {"mode": "validated", "tools": ["get_tide"]}}),
    ],
)
def test_tool_choice_and_settings(server, choice, sent):
    settings = {"max_tokens": 50, "reasoning_effort": "max"}
    model = server.says(whole(HI)).model("gemini-interactions:gemini-4-neon", **settings)
    model.reply("Hi", tools=[get_tide, get_chart], tool_choice=choice)
    config = {"max_output_tokens": 50, "thinking_level": "xhigh", "tool_choice": sent}
    assert server.requests[0].body["generation_config"] == config


@pytest.mark.parametrize(("model", "native"), [("gemini-4-neon", True), ("gemini-4-argon", False)])
def test_a_tool_that_appears_midway_keeps_the_prefix_where_it_can(server, model, native):
    run(server, whole(calls("get_log")), whole(HI), model=model, tools=[get_log])
    first, second = (request.body for request in server.requests)
    assert (second["tools"] == first["tools"]) == native
    added = second["input"][-2]["added_tools"] if native else second["tools"]
    assert added[-1]["name"] == "read_result"


COMPUTER = {"type": "computer_use", "environment": "browser"}


def action(name):
    native = {"gemini-interactions": {"declare": COMPUTER}}
    return Tool.from_schema(name, "Act.", {"type": "object"}, lambda **_: PNG, native=native)


def test_native_actions_are_declared_once_and_acknowledged(server):
    flagged = calls("click", safety_decision={"decision": "require_confirmation"})
    run(server, whole(flagged), whole(HI), tools=[action("click"), action("type")])
    body = server.requests[1].body
    text, image = body["input"][-1]["result"]
    assert body["tools"] == [COMPUTER]
    assert json.loads(text["text"])["safety_acknowledgement"] is True
    assert image == {"type": "image", "mime_type": "image/png", "data": "iVBORw0KGgo="}


@pytest.mark.slow
def test_a_request_with_everything_fits_the_sdks_types(server):
    from google.genai.interactions import CreateModelInteraction

    class Answer(pydantic.BaseModel):
        tide: str

    run(
        server,
        whole(THOUGHT, SEARCH, calls("get_chart"), calls("get_log", "b"), calls("none", "c")),
        whole(says('{"tide": "high"}')),
        model="gemini-4-neon",
        tools=[get_chart, get_log, action("click")],
        settings={"provider_tools": [{"type": "google_search"}], "max_tokens": 50, "stop": "END"},
        prompt=["See", PNG, Media(b"%PDF-", "application/pdf"), Media(b"x", "audio/wav")],
        output=Answer,
        instructions="Be brief.",
        tool_choice={"get_chart", "get_log"},
    )
    body = server.requests[1].body
    parsed = CreateModelInteraction.model_validate(body)
    assert "Unknown" not in repr(parsed)  # how the SDK holds a variant that does not fit
    assert parsed.model_dump(mode="json", by_alias=True, exclude_none=True) == body


@pytest.mark.slow
def test_a_toolbox_works_with_the_official_client(server):
    from google import genai

    turn = [THOUGHT, calls(port="Ayr")]
    server.says(whole(*turn), whole(HI))
    client = genai.Client(api_key="test", http_options={"base_url": server.url})
    toolbox = Toolbox([get_tide])
    ask = {"model": "gemini-3.8-flash", "tools": toolbox.declare("gemini-interactions")}
    items = toolbox.execute(client.interactions.create(input="Tide?", **ask), "gemini-interactions")
    client.interactions.create(input=items, **ask)
    *echoed, result = server.requests[1].body["input"]
    assert (echoed, result["result"]) == (turn, "high at Ayr")
    assert server.requests[0].path == "/v1/interactions"
