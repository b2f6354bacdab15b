import json
from decimal import Decimal

import pydantic
import pytest
from support import told
from support.server import SSE, Response, sse

from toolturn import (
    Agent,
    Media,
    ProviderError,
    Summary,
    Tool,
    Toolbox,
    ToolChoice,
    ToolError,
    Usage,
    UsageError,
    events,
    tool,
)
from toolturn.core.messages import CallReady
from toolturn.providers.config import dialect_codec

PNG = Media(b"\x89PNG\r\n\x1a\n", "image/png")
PDF = Media(b"%PDF-1", "application/pdf", "a.pdf")
USAGE = {
    "input_tokens": 100,
    "output_tokens": 30,
    "input_tokens_details": {"cached_tokens": 60, "cache_write_tokens": 10},
    "output_tokens_details": {"reasoning_tokens": 20},
}
SEARCH = {
    "type": "web_search_call",
    "id": "ws_1",
    "status": "completed",
    "action": {"type": "search", "query": "tides"},
}
CHECK = {"id": "sc_1", "code": "malicious_instructions", "message": "Careful."}
CLICK = {
    "type": "computer_call",
    "id": "cu_1",
    "call_id": "click_1",
    "status": "completed",
    "actions": [{"type": "click", "button": "left", "x": 1, "y": 2}],
    "pending_safety_checks": [CHECK],
}


def get_tide(port: str = "Hull"):
    return f"high at {port}"


def get_chart():
    return [PNG, PDF]


def computer(handler, name="computer"):
    native = {"openai-responses": {"declare": {"type": "computer"}}}
    return Tool.from_schema(name, "Use the screen.", {"type": "object"}, handler, native=native)


def thought(encrypted="sealed", id="rs_1"):
    item = {"type": "reasoning", "id": id, "summary": [{"type": "summary_text", "text": "Hmm."}]}
    return item | ({"encrypted_content": encrypted} if encrypted else {})


def says(text, **more):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    head = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed"}
    return {**head, "content": content, **more}


def calls(name="get_tide", arguments='{"port": "Ayr"}', n=1, **more):
    ids = {"id": f"fc_{n}", "call_id": f"call_{n}"}
    return {"type": "function_call", **ids, "name": name, "arguments": arguments, **more}


def whole(*output, status="completed", reason=None, **more):
    details = {"reason": reason} if reason else None
    body = {"status": status, "output": output, "incomplete_details": details, "error": None}
    return {**body, "usage": USAGE, **more}


def item_events(index, item):
    place = {"output_index": index, "item_id": item.get("id")}
    kind, text, start = None, "", item
    if item["type"] == "function_call":
        kind, text, start = "function_call_arguments", item["arguments"], item | {"arguments": ""}
    elif item["type"] == "message":
        kind, text = "output_text", item["content"][0].get("text", "")
        start = item | {"content": []}
    elif item["type"] == "reasoning":
        kind, text = "reasoning_summary_text", item["summary"][0]["text"]
        start = item | {"summary": [], "encrypted_content": "partial"}
    yield {"type": "response.output_item.added", "output_index": index, "item": start}
    for i in range(0, len(text), 3):
        yield {"type": f"response.{kind}.delta", **place, "delta": text[i : i + 3]}
    yield {"type": "response.output_item.done", "output_index": index, "item": item}


def stream_events(*output, **fields):
    response = whole(*output, **fields)
    items = [event for pair in enumerate(output) for event in item_events(*pair)]
    return [*items, {"type": f"response.{response['status']}", "response": response}]


def streamed(*output, **fields):
    return sse(*stream_events(*output, **fields))


@pytest.fixture(params=[whole, streamed])
def reply(request):
    return request.param


def run(server, *script, model="gpt-5.6", settings=(), prompt="Tide?", **options):
    options.setdefault("tools", [get_tide, get_chart])
    model = server.says(*script).model(f"openai:{model}", **dict(settings))
    return Agent(model, **options).run(prompt)


def test_a_turn_goes_back_whole_and_in_order(server, reply):
    turn = [thought(), SEARCH, says("Looking.", phase="commentary"), calls(namespace="sea")]
    result = run(server, reply(*turn), reply(says("High.")), instructions="Be brief.")
    sent = server.requests[1]
    output = {"type": "function_call_output", "call_id": "call_1", "output": "high at Ayr"}
    assert sent.body["input"] == [{"role": "user", "content": "Tide?"}, *turn, output]
    assert (sent.path, sent.body["store"], result.text) == ("/responses", False, "High.")
    assert sent.body["instructions"] == "Be brief."
    assert all("strict" in declared for declared in sent.body["tools"])
    assert result.usage == Usage(200, 60, 120, 20, 40, result.usage.cost)


def test_reasoning_that_cannot_be_sent_takes_the_ids_with_it(server, reply):
    turn = [thought(encrypted=None), says("Looking.", phase="commentary"), calls()]
    run(server, reply(*turn), reply(says("High.")))
    _, message, call, _ = server.requests[1].body["input"]
    assert message == {"role": "assistant", "content": "Looking.", "phase": "commentary"}
    assert "id" not in call


def test_reasoning_with_nothing_after_it_is_left_out(server, reply):
    server.says(reply(thought(), says(" ")), reply(says("Yes.")))
    chat = Agent(server.model("openai:gpt-5.6")).conversation()
    chat.run("One")
    assert [item.get("role") for item in server.requests[1].body["input"]] == ["user", "user"]


def test_commentary_alone_is_not_the_answer(server, reply):
    aside = says("I will look.", phase="commentary")
    result = run(server, reply(aside), reply(calls()), reply(says("High.", phase="final_answer")))
    assert (result.text, server.requests[1].body["input"][-1]) == ("High.", aside)


def test_reasoning_is_streamed_apart_from_the_text(server, reply):
    server.says(reply(thought(), says("High.")))
    seen = list(Agent(server.model("openai:gpt-5.6")).stream("Tide?"))
    for kind, text in (events.ReasoningDelta, "Hmm."), (events.TextDelta, "High."):
        assert "".join(event.text for event in seen if isinstance(event, kind)) == text


@pytest.mark.parametrize(
    ("model", "asked"),
    [("gpt-4o", False), ("gpt-5-chat-latest", False), ("o4-mini", True), ("gpt-6-luna", True)],
)
def test_encrypted_reasoning_is_asked_only_of_models_that_reason(server, model, asked):
    run(server, whole(says("Hi.")), model=model)
    assert ("include" in server.requests[0].body) == asked


def test_settings_go_where_the_api_wants_them(server):
    settings = {
        "max_tokens": 50,
        "reasoning_effort": "low",
        "reasoning": {"summary": "auto"},
        "include": ["web_search_call.action.sources"],
        "provider_tools": [{"type": "web_search"}],
    }
    run(server, whole(says("Hi.")), model="gpt-6.3-astra", settings=settings, instructions="Be.")
    body = server.requests[0].body
    assert body["max_output_tokens"] == 50
    assert body["reasoning"] == {"summary": "auto", "effort": "low"}
    assert body["include"] == ["web_search_call.action.sources", "reasoning.encrypted_content"]
    assert body["tools"][0] == {"type": "web_search"}
    assert body["input"][0] == {"role": "developer", "content": "Be."}
    assert not {"max_tokens", "reasoning_effort", "provider_tools", "instructions"} & body.keys()
    with pytest.raises(UsageError, match="background"):
        server.model("openai:gpt-5.6", background=True)


TIDE = {"type": "function", "name": "get_tide"}


@pytest.mark.parametrize(
    ("choice", "sent"),
    [
        ("required", "required"),
        ("none", "none"),
        ("get_tide", TIDE),
        ({"get_tide"}, {"type": "allowed_tools", "mode": "auto", "tools": [TIDE]}),
        ("computer", {"type": "computer"}),
    ],
)
def test_tool_choice(server, choice, sent):
    model = server.says(whole(says("Hi."))).model("openai:gpt-5.6")
    model.reply("Hi", tools=[get_tide, computer(dict)], tool_choice=choice, parallel=False)
    body = server.requests[0].body
    assert (body["tool_choice"], body["parallel_tool_calls"]) == (sent, False)


def without(stream, *kinds):
    return [event for event in stream if not event["type"].endswith(kinds)]


def ending_with(stream, output):
    return [*stream[:-1], {"type": "response.completed", "response": whole(*output)}]


TWO = [thought(), calls(), calls(arguments='{"port": "Rye"}', n=2)]
STREAM = stream_events(*TWO)
ODD_STREAMS = {
    "an empty final list": ending_with(STREAM, []),
    "a shorter final list": ending_with(STREAM, TWO[2:]),
    "other ids in the final list": ending_with(STREAM, [i | {"id": "x" + i["id"]} for i in TWO]),
    "sealed again in the final list": ending_with(STREAM, [thought("other"), *TWO[1:]]),
    "only the final list": STREAM[-1:],
    "only finished items": ending_with(without(STREAM, ".added", ".delta"), []),
    "no finished items": without(STREAM, ".done"),
    "wrong deltas": [e | {"delta": "?"} if "delta" in e else e for e in STREAM],
    "one index": [e | {"output_index": 0} for e in STREAM],
    "no index": [{k: v for k, v in e.items() if k != "output_index"} for e in STREAM],
    "unknown events": [{"type": "response.novel", "delta": {"a": 1}}, *STREAM],
}


@pytest.mark.parametrize("case", ODD_STREAMS)
def test_odd_streams_give_the_same_turn(server, case):
    run(server, sse(*ODD_STREAMS[case]), whole(says("High.")))
    assert server.requests[1].body["input"][1:-2] == TWO


def test_a_call_is_announced_once_it_is_finished_and_the_next_has_begun():
    codec = dialect_codec("openai-responses")
    for status, expected in ("completed", [0]), ("incomplete", []):
        decoder = codec.decoder(codec.start(()), SSE)
        first, second = item_events(0, calls(status=status)), item_events(1, calls(n=2))
        assert decoder.feed(b"".join(sse(*first).pieces)) == []
        ready = decoder.feed(b"".join(sse(*second).pieces))
        assert [item.index for item in ready if isinstance(item, CallReady)] == expected


@pytest.mark.parametrize("arguments", ['{"port": "Ry', '{"port": "Rye"}', ""])
def test_a_truncated_call_never_runs(server, reply, arguments):
    turn = calls(), calls(arguments=arguments, n=2)
    cut = reply(*turn, status="incomplete", reason="max_output_tokens")
    first, second = run(server, cut, reply(says("High."))).calls
    assert (first.value, second.arguments) == ("high at Ayr", None)
    assert "cut off" in json.dumps(told(second))
    assert isinstance(json.loads(server.requests[1].body["input"][2]["arguments"]), dict)


def test_a_call_that_never_finished_does_not_run_on_empty_arguments(server):
    stream = ending_with(without(stream_events(calls()), ".delta", ".done"), [])
    assert run(server, sse(*stream), whole(says("Oh."))).calls[0].arguments is None


def test_digits_survive(server, reply):
    def pay(amount: Decimal):
        return str(amount)

    asked = calls("pay", '{"amount": 0.10000000000000000001}')
    result = run(server, reply(asked), reply(says("Paid.")), tools=[pay])
    assert result.calls[0].value == "0.10000000000000000001"


LIMITED = {"code": "rate_limit_exceeded", "message": "Slow down."}
REFUSAL = says("") | {"content": [{"type": "refusal", "refusal": "No."}]}
FAILURES = {
    "cut": (sse(*STREAM[:-1]), "cut_short"),
    "cut before [DONE]": (sse(*STREAM[:-1], b"data: [DONE]\n\n"), "cut_short"),
    "error event": (sse(*STREAM[:-1], {"type": "error", **LIMITED}), "rate_limit"),
    "nested error": (sse({"type": "error", "error": LIMITED}), "rate_limit"),
    "failed": (streamed(calls(), status="failed", error=LIMITED), "rate_limit"),
    "failed, by the event alone": (
        sse({"type": "response.failed", "response": whole(calls())}),
        "server",
    ),
    "failed whole": (whole(calls(), status="failed"), "server"),
    "overflow": (sse({"type": "error", "code": "context_length_exceeded"}), "context_overflow"),
    "filtered": (streamed(calls(), status="incomplete", reason="content_filter"), "refused"),
    "refusal": (streamed(calls(), REFUSAL), "refused"),
    "refusal whole": (whole(REFUSAL), "refused"),
    "not a reply": ({"hello": 1}, "server"),
    "not JSON": (Response([b"<html>"]), "invalid_reply"),
}


@pytest.mark.parametrize("case", FAILURES)
def test_a_failure_is_never_a_success(server, case):
    response, kind = FAILURES[case]
    with pytest.raises(ProviderError) as caught:
        run(server, response)
    assert (caught.value.kind, caught.value.result.calls) == (kind, [])


def test_images_and_files_go_inside_results_and_prompts(server):
    table = Media(b"a,b", "text/csv", "t.csv")
    run(server, whole(calls("get_chart", "{}")), whole(says("Seen.")), prompt=["See", PNG, table])
    prompt, _, result = server.requests[1].body["input"]
    assert [p["type"] for p in prompt["content"]] == ["input_text", "input_image", "input_text"]
    assert [p["type"] for p in result["output"]] == ["input_text", "input_image", "input_file"]


def test_audio_goes_under_the_apis_name_for_its_type(server):
    prompt = [Media(b"a", "audio/x-wav"), Media(b"a", "audio/flac")]
    run(server, whole(says("Heard.")), model="gpt-6.3-astra", prompt=prompt)
    wav, flac = server.requests[0].body["input"][0]["content"]
    assert (wav["audio_url"], flac["type"]) == ("data:audio/wav;base64,YQ==", "input_text")


@pytest.mark.parametrize(("model", "native"), [("gpt-5.6", True), ("gpt-4o", False)])
def test_a_tool_that_appears_midway_keeps_the_prefix_where_it_can(server, model, native):
    def get_log():
        return Summary("A long log.", "line\n" * 5000)

    run(server, whole(calls("get_log", "{}")), whole(says("Long.")), model=model, tools=[get_log])
    first, second = (request.body for request in server.requests)
    assert (second["tools"] == first["tools"]) == native
    added = second["input"][-1] if native else second
    assert added["tools"][-1]["name"] == "read_result"


def test_a_computer_call_runs_the_native_tool(server, reply):
    tools = [computer(lambda **_: PNG), computer(dict, "other"), get_tide]
    result = run(server, reply(CLICK), reply(says("Done.")), tools=tools)
    assert result.calls[0].name == "computer"
    assert result.calls[0].arguments == {k: CLICK[k] for k in ("actions", "pending_safety_checks")}
    body = server.requests[1].body
    assert [declared["type"] for declared in body["tools"]] == ["computer", "function"]
    _, call, output = body["input"]
    assert (call, output["acknowledged_safety_checks"]) == (CLICK, [CHECK])
    assert output["output"]["image_url"] == "data:image/png;base64,iVBORw0KGgo="


def test_a_failed_computer_call_acknowledges_nothing(server):
    def refuse(**_):
        raise ToolError("Not on this site.")

    run(server, whole(CLICK, calls()), whole(says("Oh.")), tools=[computer(refuse), get_tide])
    *_, output, other, remark = server.requests[1].body["input"]
    assert "acknowledged_safety_checks" not in output
    assert output["output"]["image_url"].startswith("data:image/png")
    assert other["type"] == "function_call_output"
    assert "Not on this site." in remark["content"]


def test_a_computer_call_stays_one_on_another_model(server):
    tools = [computer(lambda **_: PNG)]
    history = run(server, whole(CLICK), whole(says("Done.")), tools=tools).messages
    model = server.says(whole(says("Yes."))).model("openai:gpt-6-luna")
    model.reply("Sure?", tools=tools, history=history)
    _, call, output, *_ = server.requests[2].body["input"]
    assert (call["actions"], output["type"]) == (CLICK["actions"], "computer_call_output")


def test_an_undeclared_computer_call_is_the_providers(server):
    message = server.says(whole(CLICK)).model("openai:gpt-5.6").reply("Go").message
    assert (message.calls, message.parts[0].opaque) == ([], CLICK)


def assert_valid(body):
    """By the SDK's request types, which check nested lists only as they are read."""
    from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

    def read(value):
        if isinstance(value, dict):
            return {key: read(item) for key, item in value.items()}
        is_list = hasattr(value, "__iter__") and not isinstance(value, str)
        return [read(item) for item in value] if is_list else value

    adapter = pydantic.TypeAdapter(ResponseCreateParamsStreaming)
    assert read(adapter.validate_python(body)) == body  # so it knows every field


@pytest.mark.slow
def test_a_request_with_everything_fits_the_sdks_types(server):
    class Answer(pydantic.BaseModel):
        tide: str

    @tool(max_result_bytes=600)
    def get_log():
        return "line\n" * 5000

    turn = thought(), SEARCH, says("So.", phase="commentary"), CLICK, calls("get_chart", "{}")
    run(
        server,
        whole(*turn, calls("get_log", "{}", 2)),
        whole(says('{"tide": "high"}')),
        tools=[get_chart, get_log, computer(lambda **_: PNG)],
        settings={"max_tokens": 50, "reasoning_effort": "low", "verbosity": "low"},
        prompt=["See", PNG, PDF],
        output=Answer,
        parallel=False,
        instructions="Be brief.",
        tool_choice=[ToolChoice("required", ("get_chart", "computer", "get_log"))],
    )
    assert server.requests[1].body["text"]["format"]["type"] == "json_schema"
    for request in server.requests:
        assert_valid(request.body)


@pytest.mark.slow
def test_a_toolbox_works_with_the_official_client(server):
    import openai

    turn = [thought(), says("Looking.", phase="commentary"), calls()]
    server.says(whole(*turn), whole(says("High.")))
    client, toolbox = openai.OpenAI(base_url=server.url, api_key="test"), Toolbox([get_tide])
    ask = {"model": "gpt-5.6", "tools": toolbox.declare("openai-responses")}
    response = client.responses.create(input="Tide?", **ask)
    items = toolbox.execute(response, "openai-responses")
    assert toolbox.execute(response.model_dump(), "openai-responses") == items
    client.responses.create(input=items, **ask)
    *echoed, output = server.requests[1].body["input"]
    assert (echoed, output["output"]) == (turn, "high at Ayr")


@pytest.mark.slow
def test_a_toolbox_takes_what_the_clients_helpers_give(server):
    import openai

    class Answer(pydantic.BaseModel):
        tide: str

    turn = [thought(), says('{"tide": "high"}'), calls(**{"async": True})]
    created = {"type": "response.created", "response": whole(status="in_progress")}
    server.says(whole(*turn), sse(created, *without(stream_events(*turn), ".delta")))
    client, toolbox = openai.OpenAI(base_url=server.url, api_key="test"), Toolbox([get_tide])
    tools = toolbox.declare("openai-responses")
    ask = {"model": "gpt-5.6", "input": "Tide?", "tools": tools, "text_format": Answer}
    parsed = client.responses.parse(**ask)
    with client.responses.stream(**ask) as stream:
        for response in parsed, stream.get_final_response():
            assert toolbox.execute(response, "openai-responses")[:-1] == turn
