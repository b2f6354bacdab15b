"""What a service or a model would refuse, or get wrong, if it were sent the usual request."""

import dataclasses
import json
import re

import pytest
from support import need_module
from support.dialects import PNG, SPECS, Use, answer, calls_in, converse, history_in, message, walk
from support.server import chunk, respond, sse

from toolturn import (
    Agent,
    LimitExceeded,
    Media,
    Model,
    ProviderError,
    Tool,
    Toolbox,
    UsageError,
    tool,
)
from toolturn.events import ReasoningDelta, TextDelta

need_module("botocore")
each_dialect = pytest.mark.parametrize("dialect", SPECS)


@dataclasses.dataclass
class Berth:
    port: str


def moor(at: Berth) -> str:
    """Moor the boat."""
    return "moored"


def refusal(words, status=400):
    return respond({"error": {"message": words}}, status)


def first_request(server, spec, *, tools=(moor,), output=str, **settings):
    with pytest.raises(ProviderError, match="script is empty"):
        Agent(server.model(spec, **settings), tools=list(tools), output=output).run("Go")
    return server.requests[-1]


def test_claude_on_vertex_is_not_strict_unless_asked(server):
    spec, options = "vertex:claude-sonnet-4-6", {"project": "p", "output": Berth}
    assert not re.search(rb'"strict"|"format"', first_request(server, spec, **options).raw)
    allowed = first_request(
        server, spec, quirks={"strict": True, "output": "with_tools"}, **options
    )
    assert allowed.body["tools"][0]["strict"] and allowed.body["output_config"]["format"]


@pytest.mark.parametrize("tools", [[], [moor]])
def test_a_grammar_that_does_not_compile_is_done_without(server, tools):
    def claude(request):
        if re.search(rb'"strict"|"format"', request.raw):
            return refusal("Grammar compilation timed out.")
        return answer("anthropic", '{"port": "Rye"}')

    server.fallback = claude
    agent = Agent(server.model("anthropic:claude-sonnet-4-6"), tools=tools, output=Berth)
    assert agent.run("Where?").output == Berth("Rye")
    assert "port" in server.requests[-1].body["system"][-1]["text"]


def test_bedrock_streams_tools_only_where_it_can(server):
    llama = "bedrock:us.meta.llama3-3-70b-instruct-v1:0"
    assert first_request(server, llama).path.endswith("/converse")
    assert first_request(server, llama, tools=()).path.endswith("/converse-stream")
    server.says(refusal("This model doesn't support tool use in streaming mode."))
    assert first_request(server, "bedrock:acme.new-v1").path.endswith("/converse")


@pytest.mark.parametrize(
    "model, settings, limit",
    [
        ("us.anthropic.claude-sonnet-4-6", {}, 32_000),
        ("anthropic.claude-3-haiku-20240307-v1:0", {}, 4096),
        ("us.anthropic.claude-sonnet-4-6", {"inferenceConfig": {"maxTokens": 9}}, 9),
        ("us.amazon.nova-pro-v1:0", {}, None),
    ],
)
def test_claude_on_bedrock_is_sent_a_limit(server, model, settings, limit):
    body = first_request(server, f"bedrock:{model}", **settings).body
    assert body.get("inferenceConfig", {}).get("maxTokens") == limit


@pytest.mark.parametrize(
    "service, settings, version",
    [
        ("gemini", {"provider_tools": [{"googleSearch": {}}]}, "v1"),
        ("gemini", {"provider_tools": [{"mcpServers": []}]}, "v1beta"),
        ("gemini", {"cachedContent": "cachedContents/a"}, "v1beta"),
        ("gemini", {"service_tier": "flex", "quirks": {"api_version": "v1"}}, "v1"),
        ("gemini-interactions", {"provider_tools": [{"type": "mcp_server"}]}, "v1beta"),
    ],
)
def test_geminis_version_follows_the_features(server, service, settings, version):
    path = first_request(server, f"{service}:gemini-3.8-flash", **settings).path
    assert path.startswith(f"/{version}/")


@pytest.mark.parametrize(
    "spec",
    [
        *("compatible:any", "deepseek:deepseek-chat", "openrouter:openai/gpt-oss-20b"),
        *("azure:gpt-oss-120b", "openai-chat:zai-org/GLM-5", "anthropic:MiniMax-M2"),
        "bedrock:us.amazon.nova-lite-v1:0",
    ],
)
def test_open_models_are_sent_no_references(server, spec):
    raw = first_request(server, spec).raw
    assert b'"port"' in raw and b"$ref" not in raw


@pytest.mark.parametrize("dialect", ["anthropic", "bedrock"])
def test_odd_parameter_names_are_mapped_both_ways(server, dialect):
    odd = ["城市", "日期", "$top", "top", "filter[status]", "x" * 70]
    inner = {"type": "object", "properties": dict.fromkeys(odd, {"type": "string"})}  # noqa: RUF024
    schema = {"type": "object", "properties": {"$where": inner}, "required": ["$where"]}

    def call(request):
        outer, nested = (n["properties"] for n in walk(request.body) if "properties" in n)
        assert all(re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", key) for key in [*outer, *nested])
        assert all(name.encode() in request.raw for name in odd)
        sent.update({next(iter(outer)): {key: f'"{key}":' for key in nested}})
        return answer(dialect, Use("find", sent))

    sent = {}
    server.says(call, answer(dialect, "Found."))
    find = Tool.from_schema("find", "Find.", schema, lambda **given: given)
    result = Agent(server.model(SPECS[dialect]), tools=[find]).run("Go")
    (values,) = sent.values()
    expected = {"$where": dict(zip(odd, values.values(), strict=True))}
    assert result.calls[0].value == json.loads(result.messages[1].calls[0].arguments) == expected
    assert calls_in(history_in(server.requests[1].body))[0][2] == sent


@each_dialect
def test_a_name_that_cannot_be_sent_is_in_the_description(dialect):
    tools = [tool(moor, name=name) for name in ("冻结账户", "amarrer_là", "boat.moor")]
    found = [node.get("description") for node in walk(Toolbox(tools).declare(dialect))]
    assert {"冻结账户: Moor the boat.", "amarrer_là: Moor the boat.", "Moor the boat."} <= set(
        found
    )


def shown(server, pieces, finish="stop"):
    server.says(sse(*(chunk(content=piece) for piece in pieces), chunk(finish)))
    chat = Agent(server.model()).conversation()
    events = list(chat.stream("Go"))
    thought, text = (
        "".join(event.text for event in events if isinstance(event, kind))
        for kind in (ReasoningDelta, TextDelta)
    )
    assert text == chat.messages[-1].text
    return thought, text


def test_a_leading_think_block_is_reasoning_wherever_the_stream_is_cut(server):
    whole = "\n<think>1 < 2 </th</think>\n\nUse <think>."
    for pieces in [whole, *([whole[:cut], whole[cut:]] for cut in range(len(whole)))]:
        assert shown(server, pieces) == ("1 < 2 </th", "Use <think>.")


@pytest.mark.parametrize("text", ["<thi", " <thing>", "A <think>b</think>", "<think> It is 9."])
def test_other_text_stays_the_answer(server, text):
    assert shown(server, text)[1] == text


def test_thinking_that_is_cut_off_is_no_answer(server):
    with pytest.raises(ProviderError, match="before it wrote anything"):
        shown(server, "<think>So", "length")


@each_dialect
@pytest.mark.parametrize("stream", [True, False])
def test_think_tags_go_back_only_beside_calls(server, dialect, stream):
    use = Use("moor", {"at": {"port": "Rye"}})
    server.says(answer(dialect, "<think>First.</think>", use, stream=stream))
    server.fallback = answer(dialect, "<think>Second.</think>Done.", stream=stream)
    chat = Agent(server.model(SPECS[dialect], stream=stream), tools=[moor]).conversation()
    assert [chat.run("Go").text, chat.run("Again").text] == ["Done.", "Done."]
    assert b"<think>First.</think>" in server.requests[-1].raw
    assert b"Second." not in server.requests[-1].raw


@pytest.mark.parametrize("model, refusals", [("gemma-3-12b-it", 0), ("fine-tune", 1)])
def test_roles_alternate_for_a_template_that_needs_it(server, model, refusals):
    def template(request):
        roles = [item["role"] for item in request.body["messages"]]
        if set(roles[::2]) != {"user"} or "user" in roles[1::2]:
            return refusal("Jinja Exception: Conversation roles must alternate", 500)
        return answer("openai-chat", "Here.")

    server.says(refusal("Loading.", 503)).fallback = template
    chat = Agent(server.model(f"llama-cpp:{model}")).conversation()
    with pytest.raises(ProviderError):
        chat.run("One")
    assert [chat.run("Two").text, chat.run("Three").text] == ["Here.", "Here."]
    assert server.requests[-1].body["messages"][0]["content"] == "One\n\nTwo"
    assert len(server.requests) == 3 + refusals


@pytest.mark.parametrize(
    "dialect, place, names",
    [
        ("openai-chat", None, ("top_p", "stop")),
        ("anthropic", None, ("top_p", "stop_sequences")),
        ("bedrock", "inferenceConfig", ("topP", "stopSequences")),
        ("gemini", "generationConfig", ("topP", "stopSequences")),
        ("gemini-interactions", "generation_config", ("top_p", "stop_sequences")),
    ],
)
def test_sampling_settings_are_portable(server, dialect, place, names):
    body = first_request(server, SPECS[dialect], temperature=0, top_p=0.5, stop="END").body
    fields = body[place] if place else body
    assert [fields[name] for name in ("temperature", *names)] == [0, 0.5, ["END"]]


@pytest.mark.parametrize("name", ["temprature", "temp", "maxTokens", "topp", "stpo", "apikey"])
def test_a_near_miss_is_refused_unless_it_is_in_extra_body(server, name):
    with pytest.raises(UsageError, match="Did you mean"):
        server.model(**{name: 1})
    assert first_request(server, "compatible:m", extra_body={name: 1}).body[name] == 1


def test_real_fields_that_look_alike_are_sent(server):
    names = ["top_k", "min_p", "min_tokens", "store", "reasoning_format", "stop_token_ids"]
    assert set(names) <= first_request(server, "vllm:m", **dict.fromkeys(names, 1)).body.keys()


def test_responses_has_no_stop():
    with pytest.raises(UsageError, match="openai-chat"):
        Model("openai:gpt-6.1-sol", stop="END")


@each_dialect
def test_an_empty_reply_to_a_prompt_is_no_answer(server, dialect, caplog):
    agent = Agent(server.model(SPECS[dialect]))
    server.says(answer(dialect, " "), answer(dialect, "Here.")).fallback = answer(dialect, " ")
    assert agent.run("Go").text == "Here."
    assert "empty reply" in caplog.text
    with pytest.raises(LimitExceeded, match="empty"):
        agent.run("Go")


@pytest.mark.parametrize(
    "spec, words, kept",
    [
        ("compatible:vision", "Upstream error, try again.", True),
        ("compatible:vision", "Bad request. See the documentation.", True),
        ("compatible:vision", "Bad request. See https://help.example/document_detail/1.", True),
        ("compatible:vision", "The document is corrupt.", False),
        ("compatible:vision", "Could not fetch the image.", False),
        ("compatible:text-only", "Invalid.", False),
    ],
)
def test_an_accepted_image_outlasts_an_unrelated_refusal(server, spec, words, kept):
    server.says(answer("openai-chat", "Seen."), refusal(words), answer("openai-chat", "Yes."))
    seen = Agent(server.model("compatible:vision")).run(["Look", Media(PNG, "image/png")])
    try:
        result = Agent(server.model(spec)).run("Sure?", history=seen.messages)
    except ProviderError as error:
        result = error.result
    assert any(isinstance(part, Media) for part in result.messages[0].parts) == kept


def test_cache_writes_for_an_hour_cost_twice_the_input_price(server):
    need_module("genai_prices")
    hourly = {"ephemeral_1h_input_tokens": 1000, "ephemeral_5m_input_tokens": 1000}
    usage = {"cache_creation_input_tokens": 2000, "cache_creation": hourly}
    server.says({**message("Hi."), "usage": usage})
    result = Agent(server.model("anthropic:claude-sonnet-4-6")).run("Go")
    assert result.usage.cost == pytest.approx(1000 * 3e-6 * (2 + 1.25))

    usage = {"cacheWriteInputTokens": 9, "cacheDetails": [{"ttl": "1h", "inputTokens": 7}]}
    server.says({**converse({"text": "Hi."}), "usage": usage})
    assert Agent(server.model(SPECS["bedrock"])).run("Go").usage.cache_write_1h_tokens == 7
