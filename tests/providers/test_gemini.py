import base64
import json
from decimal import Decimal

import pydantic
import pytest
from support import told
from support.server import SSE, Response, sse

from toolturn import Agent, Media, ProviderError, Tool, Toolbox, ToolError, Usage, events, tool
from toolturn.core.messages import CallReady
from toolturn.providers.config import dialect_codec

PNG = Media(b"\x89PNG\r\n\x1a\n", "image/png")
INLINE_PNG = {"inlineData": {"mimeType": "image/png", "data": "iVBORw0KGgo="}}
SIGNED = {"thoughtSignature": "+/+/c2ln"}
SKIP = base64.b64encode(b"skip_thought_signature_validator").decode()
USAGE = {
    "promptTokenCount": 100,
    "cachedContentTokenCount": 60,
    "candidatesTokenCount": 10,
    "thoughtsTokenCount": 20,
}
CODE = {"executableCode": {"language": "PYTHON", "code": "1"}, **SIGNED}
HI = {"text": "Hi."}


def get_tide(port: str = "Hull"):
    return f"high at {port}"


def get_chart():
    return PNG


def calls(name="get_tide", id=None, **arguments):
    return {"functionCall": {**({"id": id} if id else {}), "name": name, "args": arguments}}


def chunk(*parts, **fields):
    return {"candidates": [{"content": {"role": "model", "parts": parts}, **fields}]}


def whole(*parts, finish="STOP", **fields):
    return chunk(*parts, finishReason=finish, **fields) | {"usageMetadata": USAGE}


def streamed(*parts, **fields):
    pieces = []
    for part in parts:
        split = "text" in part and "thoughtSignature" not in part
        pieces += [part | {"text": letter} for letter in part["text"]] if split else [part]
    return sse(*map(chunk, pieces), whole({"text": ""}, **fields))


@pytest.fixture(params=[whole, streamed])
def reply(request):
    return request.param


def agent(server, *script, model="gemini-3.8-flash", settings=(), **options):
    options.setdefault("tools", [get_tide, get_chart])
    return Agent(server.says(*script).model(f"gemini:{model}", **dict(settings)), **options)


def run(server, *script, prompt="Tide?", **options):
    return agent(server, *script, **options).run(prompt)


def responses(request):
    return [part["functionResponse"] for part in request.body["contents"][2]["parts"]]


def test_signatures_go_back_where_they_came_also_after_saving(server, reply):
    turn = [
        {"text": "Hmm.", "thought": True},
        CODE,
        {"text": "Looking."},
        calls(port="Ayr", id="a") | SIGNED,
        calls(port="Rye", id="b"),
    ]
    last = [{"text": "High."}, {"text": "", **SIGNED}]
    talker = agent(server, reply(*turn), reply(*last), reply(HI))
    chat = talker.conversation()
    result = chat.run("Tide?")
    talker.conversation(saved=chat.to_json()).run("Thanks")
    sent = server.requests[2]
    assert [content["parts"] for content in sent.body["contents"][1::2]] == [turn, last]
    assert responses(sent) == [
        {"id": "a", "name": "get_tide", "response": {"output": "high at Ayr"}},
        {"id": "b", "name": "get_tide", "response": {"output": "high at Rye"}},
    ]
    assert result.usage == Usage(200, 60, 120, 0, 40, result.usage.cost)
    assert sent.headers["x-goog-api-key"] == "test"


def test_ids_that_gemini_never_sent_are_not_sent_to_it(server, reply):
    turn = [calls(port="Ayr"), calls(port="Ayr")]
    result = run(server, reply(*turn), reply(HI))
    assert len({call.request.id for call in result.calls}) == 2
    assert server.requests[1].body["contents"][1]["parts"] == turn
    assert not any("id" in response for response in responses(server.requests[1]))


def test_a_foreign_turn_skips_validation_and_never_opens_the_history(server):
    call = {"id": "functions.x:0", "function": {"name": "get_tide", "arguments": '{"port": "A'}}
    history = [
        {"role": "assistant", "content": " ", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "functions.x:0", "content": ""},
    ]
    agent(server, whole(HI)).run("Go on", history=history)
    contents = server.requests[0].body["contents"]
    assert [content["role"] for content in contents] == ["user", "model", "user", "user"]
    assert contents[1]["parts"] == [calls() | {"thoughtSignature": SKIP}]


def test_thoughts_are_streamed_apart_from_the_text(server, reply):
    seen = list(agent(server, reply({"text": "Hmm.", "thought": True}, HI)).stream("Tide?"))
    for kind, text in (events.ReasoningDelta, "Hmm."), (events.TextDelta, "Hi."):
        assert "".join(event.text for event in seen if isinstance(event, kind)) == text


def test_an_empty_reply_is_not_sent_back(server, reply):
    chat = agent(server, reply(), reply(HI)).conversation()
    assert chat.run("One").text
    assert [c["role"] for c in server.requests[1].body["contents"]] == ["user", "user"]


def with_arguments(text):
    body = json.dumps(whole(calls("pay", here=1)), indent=2).encode()
    return Response([body.replace(b'"here": 1', text)])


def test_arguments_keep_their_digits_and_repeated_keys(server):
    def pay(amount: Decimal, note: str = ""):
        return f"{amount}{note}"

    exact, twice = b'"amount": 0.10000000000000000001', b'"amount": 1, "amount": 900'
    rough = rb'"amount": 1, "note": "\ud800 \\ud800 \ud83d\ude00"'
    result = run(server, *map(with_arguments, (exact, twice, rough)), whole(HI), tools=[pay])
    assert result.calls[0].value == "0.10000000000000000001"
    assert b'"args":{"amount":0.10000000000000000001}' in server.requests[1].raw
    assert "more than once" in json.dumps(told(result.calls[1]))
    assert result.calls[2].value == "1\ufffd \\ud800 \U0001f600"


def test_results_stay_text_so_that_ref_keys_are_not_followed(server):
    def get_schema():
        return {"$ref": "#/x"}

    run(server, whole(calls("get_schema"), calls("nothing")), whole(HI), tools=[get_schema])
    found, failed = (response["response"] for response in responses(server.requests[1]))
    assert (json.loads(found["output"]), list(failed)) == ({"$ref": "#/x"}, ["error"])


@pytest.mark.parametrize("model", ["gemini-3.8-flash", "gemini-2.5-flash"])
def test_images_go_inside_results_or_after_them_all(server, model):
    run(server, whole(calls("get_chart"), calls("get_chart")), whole(HI), model=model)
    sent = server.requests[1]
    inside = [part for response in responses(sent) for part in response.get("parts", ())]
    after = [p for c in sent.body["contents"][3:] for p in c["parts"] if "text" not in p]
    both = [INLINE_PNG] * 2
    assert (inside, after) == ((both, []) if "3.8" in model else ([], both))


@pytest.mark.parametrize(
    ("model", "settings", "path"),
    [
        ("gemini-4-neon", {}, "/v1/models/gemini-4-neon:streamGenerateContent?alt=sse"),
        (
            "gemini-pro-latest",
            {"stream": False},
            "/v1beta/models/gemini-pro-latest:generateContent",
        ),
        ("tunedModels/a?b", {"stream": False}, "/v1/tunedModels/a%3Fb:generateContent"),
        (
            "m",
            {"stream": False, "quirks": {"api_version": "v2", "path_prefix": "/projects/p"}},
            "/v2/projects/p/models/m:generateContent",
        ),
    ],
)
def test_paths(server, model, settings, path):
    run(server, whole(HI), model=model, settings=settings)
    assert server.requests[0].path == path


@pytest.mark.parametrize(
    ("model", "effort", "thinking"),
    [
        ("gemini-4-neon", "none", {"thinkingLevel": "LOW"}),
        ("gemini-3.5-flash-lite", "minimal", {"thinkingLevel": "MINIMAL"}),
        ("gemini-4-neon", "xhigh", {"thinkingLevel": "XHIGH"}),
        ("gemini-4-argon", "max", {"thinkingLevel": "HIGH"}),
        ("gemma-4-31b-it", "medium", {"thinkingLevel": "HIGH"}),
        ("gemini-2.5-flash", "medium", {"thinkingBudget": 8192}),
        ("gemini-2.5-pro", "none", {"thinkingBudget": 128}),
    ],
)
def test_settings_go_where_the_api_wants_them(server, model, effort, thinking):
    settings = {
        "max_tokens": 50,
        "top_p": 0.5,
        "reasoning_effort": effort,
        "thinking_config": {"include_thoughts": True},
        "labels": {"cost_centre": "a"},
    }
    run(server, whole(HI), model=model, settings=settings)
    body = server.requests[0].body
    config = {"thinkingConfig": thinking | {"includeThoughts": True}}
    assert body["generationConfig"] == {"maxOutputTokens": 50, "topP": 0.5, **config}
    assert body["labels"] == {"cost_centre": "a"}


@pytest.mark.parametrize(
    ("choice", "sent"),
    [
        ("auto", {"mode": "VALIDATED"}),
        ("none", {"mode": "NONE"}),
        ("required", {"mode": "ANY"}),
        ("get_tide", {"mode": "ANY", "allowedFunctionNames": ["get_tide"]}),
        ({"get_tide"}, {"mode": "VALIDATED", "allowedFunctionNames": ["get_tide"]}),
    ],
)
def test_tool_choice(server, choice, sent):
    model = server.says(whole(HI)).model("gemini:gemini-4-neon")
    model.reply("Hi", tools=[get_tide, get_chart], tool_choice=choice)
    assert server.requests[0].body["toolConfig"] == {"functionCallingConfig": sent}


def test_one_tool_that_is_not_strict_turns_validation_off(server):
    run(server, whole(HI), tools=[get_chart, tool(get_tide, strict=False)])
    assert "toolConfig" not in server.requests[0].body


class Answer(pydantic.BaseModel):
    tide: str


def test_a_typed_answer_is_native_only_where_it_combines_with_tools(server):
    new = run(server, whole({"text": '{"tide": "high"}'}), output=Answer)
    old = run(
        server, whole(calls("final_answer", tide="high")), output=Answer, model="gemini-2.5-pro"
    )
    assert new.output == old.output == Answer(tide="high")
    assert [b"responseJsonSchema" in request.raw for request in server.requests] == [True, False]


def test_the_last_call_before_the_token_limit_never_runs(server, reply):
    cut = reply(calls(port="Ayr"), calls(port="Ry"), finish="MAX_TOKENS")
    assert [call.value for call in run(server, cut, reply(HI)).calls] == ["high at Ayr", None]


def test_a_call_is_announced_when_the_next_has_begun():
    codec = dialect_codec("gemini")
    decoder = codec.decoder(codec.start(()), SSE)
    first, second = sse(chunk(calls(port="Ayr")), chunk(calls())).pieces
    assert decoder.feed(first) == []
    [ready] = decoder.feed(second)
    assert isinstance(ready, CallReady)
    assert (ready.index, ready.call.arguments) == (0, '{"port":"Ayr"}')


def test_arguments_that_come_by_path_are_put_together(server):
    def piece(path, more=True, **value):
        partial = [{"jsonPath": path, **value}]
        return chunk({"functionCall": {"partialArgs": partial, "willContinue": more}})

    head = chunk({"functionCall": {"name": "plan", "willContinue": True}, **SIGNED})
    pieces = (
        piece("$.stops[0].port", stringValue="Hu"),
        piece("$.stops[0].port", stringValue="ll"),
        piece("$.stops[1].depth", numberValue=0),
        piece("$['a.b']", boolValue=False),
        piece("$.note", more=False, nullValue=None),
    )
    server.says(sse(head, *pieces, whole()), sse(head, pieces[0], whole()))
    model = server.model("gemini:gemini-3.8-flash")
    [call], [unfinished] = model.reply("Plan").calls, model.reply("Plan").calls
    stops = [{"port": "Hull"}, {"depth": 0}]
    assert json.loads(call.arguments) == {"stops": stops, "a.b": False, "note": None}
    assert (call.opaque, call.cut_off, unfinished.cut_off) == (SIGNED, False, True)


def in_parts(server, *functions):
    """The calls of a reply that streams these `functionCall` values."""
    server.says(sse(*(chunk({"functionCall": function}) for function in functions), whole()))
    found = server.model("gemini:gemini-3.8-flash").reply("Plan").calls
    return [json.loads(call.arguments) for call in found]


def by_path(path, **value):
    return {"partialArgs": [{"jsonPath": path, **value}], "willContinue": True}


PLAN = {"name": "plan", "willContinue": True}
HULL = by_path("$.port", stringValue="Hull", willContinue=True)


@pytest.mark.parametrize(
    "functions",
    [
        [PLAN, HULL, by_path("$.port"), by_path("$.now", boolValue=True)],
        [PLAN, HULL, by_path("$.now", boolValue=True, numberValue=None, stringValue=None)],
        [PLAN | HULL, PLAN | by_path("$.now", boolValue=True)],
        [PLAN | {"args": {"now": True}}, HULL],
    ],
    ids=["a string's end has no value", "explicit nulls", "the name again", "some came whole"],
)
def test_no_streamed_argument_is_lost(server, functions):
    assert in_parts(server, *functions, {}) == [{"port": "Hull", "now": True}]


@pytest.mark.parametrize("path", ["$", "stop.port", "$.a[-1]", "$.a[3]", "$['port']", "$.port"])
def test_a_streamed_argument_with_no_place_of_its_own_is_not_guessed(server, path):
    with pytest.raises(ProviderError, match="cannot be read"):
        in_parts(server, PLAN, HULL, by_path(path, numberValue=1), {})


def test_usage_counts_server_tools_and_what_only_an_earlier_chunk_gave(server):
    first = chunk(HI) | {"usageMetadata": USAGE}
    counts = {"candidatesTokenCount": 15, "thoughtsTokenCount": 20, "toolUsePromptTokenCount": 700}
    usage = run(server, sse(first, whole() | {"usageMetadata": counts})).usage
    assert usage == Usage(100, 35, 60, 0, 20, usage.cost, other_input_tokens=700)


def test_a_block_reason_that_is_unspecified_blocks_nothing(server):
    feedback = {"promptFeedback": {"blockReason": "BLOCKED_REASON_UNSPECIFIED"}}
    assert run(server, sse(chunk(HI) | feedback, whole(HI))).text == "Hi.Hi."


@pytest.mark.parametrize(
    ("spec", "read"),
    [
        ("gemini:gemini-3.8-flash", True),
        ("gemini:gemini-2.5-pro", False),
        ("vertex:gemini-3.8-flash", False),
        ("vertex:gemini-4-neon", True),
    ],
)
def test_office_files_go_to_the_models_that_read_them(server, spec, read):
    server.says(whole(HI)).model(spec).reply([Media(b"doc", "application/msword")])
    [part] = server.requests[0].body["contents"][0]["parts"]
    assert list(part) == ["inlineData" if read else "text"]


def test_a_continuation_keeps_an_earlier_token_and_a_hop_of_thought_alone(server):
    thought = {"text": "Hmm.", "thought": True, **SIGNED}
    hop = sse(chunk(thought, continuationToken="t"), whole(finish="CONTINUATION"))
    run(server, hop, whole(calls()), whole(HI))
    assert server.requests[1].body["continuationToken"] == "t"
    assert server.requests[2].body["contents"][1]["parts"] == [thought, calls()]


def test_a_continuation_that_makes_no_progress_is_not_paid_for_again(server):
    server.fallback = whole(HI, finish="CONTINUATION", continuationToken="t")
    with pytest.raises(ProviderError, match="no progress"):
        run(server)
    assert len(server.requests) == 2


def test_a_continuation_repeats_the_request_with_its_token(server, reply):
    hops = [reply({"text": n}, finish="CONTINUATION", continuationToken=n) for n in "ab"]
    chat = agent(server, *hops, reply({"text": "c"}), reply(HI)).conversation()
    assert chat.run("Write").text == "abc"
    chat.run("Thanks")
    first, *later, last = (request.body for request in server.requests)
    assert later == [first | {"continuationToken": token} for token in "ab"]
    assert last["contents"][1]["parts"] == [{"text": letter} for letter in "abc"]
    assert "continuationToken" not in last


EXHAUSTED = {"error": {"code": 429, "status": "RESOURCE_EXHAUSTED", "message": "Slow down."}}
FAILURES = {
    "cut": (sse(chunk(calls())), "cut_short"),
    "cut list": ([chunk(calls())], "cut_short"),
    "error": (sse(chunk(calls()), EXHAUSTED), "rate_limit"),
    "error in a list": ([EXHAUSTED], "rate_limit"),
    "blocked": ({"promptFeedback": {"blockReason": "OTHER"}}, "refused"),
    "blocked stream": (sse({"promptFeedback": {"blockReason": "SAFETY"}}), "refused"),
    "unsafe": (streamed(calls(), finish="SAFETY"), "refused"),
    "malformed": ({"candidates": [{"finishReason": "MALFORMED_FUNCTION_CALL"}]}, "malformed_call"),
    "too many": (streamed(calls(), finish="TOO_MANY_TOOL_CALLS"), "malformed_call"),
    "nothing, for no reason": (whole(finish="OTHER"), "malformed_call"),
    "no candidates": ({"usageMetadata": USAGE}, "server"),
    "not JSON": (Response([b"<html>"]), "invalid_reply"),
}


@pytest.mark.parametrize("case", FAILURES)
def test_a_failure_is_never_a_success(server, case):
    server.fallback, kind = FAILURES[case]
    with pytest.raises(ProviderError) as caught:
        run(server)
    assert (caught.value.kind, caught.value.result.calls) == (kind, [])


def test_an_unknown_reason_is_exposed(server, reply):
    result = run(server, reply(HI, finish="NOVEL"))
    assert (result.text, result.stop) == ("Hi.", "NOVEL")


COMPUTER = {"computerUse": {"environment": "ENVIRONMENT_BROWSER"}}


def action(name, handler):
    native = {"gemini": {"declare": COMPUTER}}
    return Tool.from_schema(name, "Act.", {"type": "object"}, handler, native=native)


def test_native_actions_are_declared_once_and_acknowledge_only_what_ran(server):
    def refuse(**_):
        raise ToolError("No.")

    flag = {"safety_decision": {"decision": "require_confirmation"}}
    turn = calls("click", **flag), calls("type", **flag), calls("click", note="safety_decision")
    tools = [action("click", lambda **_: PNG), action("type", refuse)]
    run(server, whole(*turn), whole(HI), tools=tools)
    assert server.requests[1].body["tools"] == [COMPUTER]
    said = [r["response"].get("safety_acknowledgement") for r in responses(server.requests[1])]
    assert said == [True, False, None]


@pytest.mark.slow
def test_a_request_with_everything_fits_the_sdks_types(server):
    from google.genai import types

    linked = Media(b"", "image/*", url="https://example.com/a.png")
    run(
        server,
        whole(CODE, calls("get_chart", id="a") | SIGNED, calls("click")),
        whole({"text": '{"tide": "high"}'}),
        tools=[get_tide, get_chart, action("click", dict)],
        settings={
            "provider_tools": [{"codeExecution": {}}],
            "max_tokens": 50,
            "reasoning_effort": "high",
            "stop": "END",
        },
        prompt=["See", PNG, linked, Media(b"{}", "application/json")],
        output=Answer,
        instructions="Be brief.",
        tool_choice="required",
    )
    body = server.requests[1].body
    assert body["toolConfig"]["includeServerSideToolInvocations"]
    shapes = {
        "systemInstruction": types.Content,
        "contents": list[types.Content],
        "tools": list[types.Tool],
        "toolConfig": types.ToolConfig,
        "generationConfig": types.GenerationConfig,
    }
    assert body.keys() == shapes.keys()
    for key, shape in shapes.items():  # these types refuse unknown fields
        pydantic.TypeAdapter(shape).validate_json(json.dumps(body[key]))


@pytest.mark.slow
def test_a_toolbox_works_with_the_official_client(server):
    from google import genai

    turn = [CODE, calls(port="Ayr", id="a") | SIGNED, calls("get_chart", id="b")]
    server.says(whole(*turn), whole(HI))
    client = genai.Client(api_key="test", http_options={"base_url": server.url})
    toolbox = Toolbox([get_tide, get_chart])
    ask = {"model": "gemini-3.8-flash", "config": {"tools": toolbox.declare("gemini")}}
    response = client.models.generate_content(contents="Tide?", **ask)
    items = toolbox.execute(response, "gemini")
    assert items[0] == {"role": "model", "parts": turn}
    for form in response.model_dump(), response.candidates[0].content, [response]:
        assert toolbox.execute(form, "gemini") == items
    client.models.generate_content(contents=items, **ask)
    model, user = server.requests[1].body["contents"]
    assert base64.urlsafe_b64decode(model["parts"][1]["thoughtSignature"]) == b"\xfb\xff\xbfsig"
    assert user["parts"][0]["functionResponse"]["response"] == {"output": "high at Ayr"}
    assert "iVBORw0KGgo=" in json.dumps(user["parts"][1]["functionResponse"]["parts"])


@pytest.mark.parametrize("number", [float("nan"), float("inf"), float("-inf")])
def test_a_number_that_json_lacks_goes_back_to_the_model(server, reply, number):
    def bare(*parts):
        body = json.dumps(whole(*parts, avgLogprobs=number))
        if reply is whole:
            return Response([body.encode()])
        return Response([f"data: {body}\n\n".encode()], SSE)

    result = run(server, bare(calls(port=number), calls(port='"NaN')), bare({"text": "NaN"}))
    refused, made = result.calls
    assert "is not a finite number" in refused.result.text
    assert (made.value, result.text) == ('high at "NaN', "NaN")
