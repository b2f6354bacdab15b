"""Amazon Bedrock Converse, over the loopback server."""

import json
import os
import threading

import pytest
from pydantic import BaseModel
from support import need_module, told
from support.dialects import PNG, converse, converse_frames, event_stream, frame, judged, walk  # noqa: F401
from support.server import respond

from toolturn import Agent, ContextOverflow, Media, Model, ProviderError, Toolbox, UsageError, tool

need_module("botocore")
pytestmark = pytest.mark.usefixtures("judged")

CLAUDE = "us.anthropic.claude-sonnet-4-5-20250929-v1:0"
NOVA = "us.amazon.nova-pro-v1:0"
LLAMA = "us.meta.llama4-maverick-17b-instruct-v1:0"
CACHE_POINT = {"cachePoint": {"type": "default"}}
PDF = Media(b"%PDF-1.7", "application/pdf", "Q3 report_v2.pdf")


@tool(effect="read")
def tide(port: str) -> str:
    return f"high at {port}"


def use(name="tide", id="tooluse_1", **fields):
    return {"toolUse": {"toolUseId": id, "name": name, "input": {"port": "Hull"}, **fields}}


def streamed(*content, **fields):
    return event_stream(*converse_frames(converse(*content, **fields)))


@pytest.fixture(params=[converse, streamed])
def reply(request):
    return request.param


@pytest.fixture
def bedrock(server):
    return lambda name=CLAUDE, **options: server.model(f"bedrock:{name}", **options)


def test_the_whole_content_goes_back_in_order(server, bedrock, reply):
    content = [
        {"reasoningContent": {"reasoningText": {"text": "Let me look.", "signature": "c2ln"}}},
        use(),
        {"reasoningContent": {"redactedContent": "b3BhcXVl"}},
        use(id="tooluse_2"),
    ]
    unsigned = {"reasoningContent": {"reasoningText": {"text": "Cut"}}}
    server.says(
        reply(unsigned, *content[:3], "\n", use(id="tooluse_2", type="tool_use")), reply("High.")
    )
    result = Agent(bedrock(), tools=[tide]).run("Tide?")
    usage = result.usage
    assert (result.text, usage.input_tokens, usage.cache_read_tokens) == ("High.", 200, 80)
    sent = server.requests[1]
    assert sent.body["messages"][1] == {"role": "assistant", "content": content}
    assert sent.path == "/model/us.anthropic.claude-sonnet-4-5-20250929-v1%3A0/converse-stream"
    assert sent.headers["Authorization"] == "Bearer test"


def test_a_stream_is_the_same_wherever_it_is_cut_and_whichever_end_comes_first(server, bedrock):
    *frames, stop, metadata = converse_frames(converse("Höhe.", use()))
    data = b"".join([*frames, metadata, stop])
    server.says(event_stream(*(data[i : i + 11] for i in range(0, len(data), 11))))
    server.says(converse("Höhe.", use()))
    assert bedrock().reply("Hi") == bedrock(stream=False).reply("Hi")
    assert server.requests[1].path.endswith("/converse")


@pytest.mark.parametrize("given", ['{"port": "Hu', {"port": "Hull"}])
def test_a_truncated_call_never_runs(server, bedrock, given):
    server.says(streamed(use(), use(id="t2", input=given), stop="max_tokens"), converse("Ok."))
    first, second = Agent(bedrock(), tools=[tide]).run("Tide?").calls
    assert first.result.text == "high at Hull"
    assert "cut off" in json.dumps(told(second))
    results = server.requests[1].body["messages"][2]["content"][:2]
    assert [block["toolResult"]["status"] for block in results] == ["success", "error"]


def test_a_read_starts_when_the_next_block_begins(server, bedrock):
    ran, in_time = threading.Event(), []

    @tool(effect="read")
    def tide(port: str) -> None:
        ran.set()

    frames = converse_frames(converse(use(), use(id="second")))
    second = next(i for i, data in enumerate(frames) if b"second" in data)
    frames.insert(second + 1, lambda: in_time.append(ran.wait(10)))
    server.says(event_stream(*frames), converse("Ok."))
    Agent(bedrock(), tools=[tide]).run("Tide?")
    assert in_time == [True]


@pytest.mark.parametrize(
    "ending, kind",
    [
        (frame("throttlingException", {"message": "Too many tokens"}, "exception"), "rate_limit"),
        (frame("modelStreamErrorException", {"message": "Oops"}, "exception"), "server"),
        (frame("validationException", {"message": "No"}, "exception"), "request"),
        (
            frame("validationException", {"message": "Input is too long"}, "exception"),
            "context_overflow",
        ),
        (frame("messageStop", {"stopReason": "tool_use"})[:-1] + b"?", "invalid_reply"),
        (frame("messageStop", {"stopReason": "tool_use"})[:-9], "cut_short"),
        (frame("messageStop", {"stopReason": "guardrail_intervened"}), "refused"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_failure_inside_a_stream_runs_nothing(server, bedrock, ending, kind):
    server.says(event_stream(*converse_frames(converse(use()))[:-2], ending))
    with pytest.raises(ProviderError) as caught:
        Agent(bedrock(), tools=[tide]).run("Tide?")
    assert (caught.value.kind, caught.value.result.calls) == (kind, [])


def test_overflow_is_typed_and_a_malformed_call_is_tried_again(server, bedrock, reply):
    server.says(respond({"message": "Input is too long for requested model."}, 400))
    with pytest.raises(ContextOverflow):
        bedrock().reply("Hi")
    server.says(reply(use(), stop="malformed_tool_use"), reply("Sorry."))
    assert Agent(bedrock(), tools=[tide]).run("Tide?").calls == []


@pytest.mark.parametrize(
    "name, choice, sent",
    [
        (CLAUDE, "required", {"any": {}}),
        (NOVA, "tide", {"tool": {"name": "tide"}}),
        (LLAMA, "required", None),
        ("global.anthropic.claude-opus-5-6", "tide", None),
    ],
)
def test_forcing(server, bedrock, name, choice, sent):
    server.says(converse(use()))
    bedrock(name).reply("Hi", tools=[tide], tool_choice=choice)
    assert server.requests[0].body["toolConfig"].get("toolChoice") == sent
    assert (b"You must call" in server.requests[0].raw) == (sent is None)


@pytest.mark.parametrize("name", [CLAUDE, NOVA, LLAMA])
def test_a_history_with_calls_keeps_a_tool_list_where_none_may_be_called(server, bedrock, name):
    server.says(converse(use()), converse("High."), converse("Yes."))
    earlier = Agent(bedrock(name), tools=[tide], tool_choice=["auto", "none"]).run("Tide?")
    Agent(bedrock(name)).run("Sure?", history=earlier.messages)
    forbidden, toolless = server.requests[1:]
    assert forbidden.body["toolConfig"] == server.requests[0].body["toolConfig"]
    assert toolless.body["toolConfig"]["tools"]
    assert (b'"tool_choice":{"type":"none"}' if name == CLAUDE else b"Do not call") in forbidden.raw


@pytest.mark.parametrize("name, points", [(CLAUDE, [2, 2]), (NOVA, [2, 1]), (LLAMA, [0, 0])])
def test_cache_points_go_where_the_model_takes_them(server, bedrock, name, points):
    server.says(converse(use()), converse("High."))
    Agent(bedrock(name), tools=[tide], instructions="Be brief.").run("Tide?")
    assert [list(walk(request.body)).count(CACHE_POINT) for request in server.requests] == points


@pytest.mark.parametrize(
    "name, inside", [(CLAUDE, ["text", "image", "document"]), (NOVA, ["text", "image"])]
)
def test_images_and_files(server, bedrock, name, inside):
    def scan() -> list:
        return [Media(PNG, "image/png"), PDF]

    server.says(converse(use("scan", input={})), converse("Seen."))
    Agent(bedrock(name), tools=[scan]).run([PDF, PDF])
    messages = server.requests[1].body["messages"]
    assert [next(iter(block)) for block in messages[0]["content"]] == [
        "document",
        "document",
        "text",
    ]
    assert [next(iter(b)) for b in messages[2]["content"][0]["toolResult"]["content"]] == inside
    names = [item["document"]["name"] for item in walk(messages) if "document" in item]
    assert len(set(names)) == 3 and all(name.startswith("Q3 report v2 pdf (") for name in names)


def test_settings_find_their_places(server, bedrock):
    server.fallback = converse("Hi.")
    tier = {"serviceTier": {"type": "flex"}}
    bedrock("us.anthropic.claude-opus-4-6-v1", max_tokens=9, reasoning_effort="low", **tier).reply(
        "Hi"
    )
    bedrock(NOVA, reasoning_effort="low", provider_tools=[{"systemTool": {"name": "x"}}]).reply(
        "Hi"
    )
    claude, nova = (request.body for request in server.requests)
    assert (claude["inferenceConfig"], claude["serviceTier"]) == (
        {"maxTokens": 9},
        {"type": "flex"},
    )
    thinking = {"thinking": {"type": "adaptive"}, "output_config": {"effort": "low"}}
    assert claude["additionalModelRequestFields"] == thinking
    assert nova["outputConfig"] == {"effort": "low"}
    assert nova["toolConfig"] == {"tools": [{"systemTool": {"name": "x"}}]}


def test_a_typed_answer(server, bedrock):
    class Tide(BaseModel):
        port: str

    server.says(converse('{"port": "Hull"}'), converse(use("final_answer")))
    for name in CLAUDE, NOVA:
        assert Agent(bedrock(name), tools=[tide], output=Tide).run("Tide?").output == Tide(
            port="Hull"
        )
    claude, nova = (request.body for request in server.requests)
    schema = claude["outputConfig"]["textFormat"]["structure"]["jsonSchema"]["schema"]
    assert json.loads(schema)["required"] == ["port"] and "outputConfig" not in nova


def test_fields_given_as_boto_takes_them_are_kept(server, bedrock):
    server.fallback = converse(use())
    limit = {"inferenceConfig": {"maxTokens": 4000}}
    bedrock(reasoning_effort="high", **limit).reply("Hi")
    thinking = {"type": "enabled", "budget_tokens": 1024}
    fields = {"thinking": thinking, "anthropic_beta": ["a"]}
    guarded = {"guardContent": {"text": {"text": "Be kind."}}}
    model = bedrock(additionalModelRequestFields=fields, betas="b", system=[guarded])
    model.reply("Hi", tools=[tide], tool_choice="required", instructions="Be brief.")
    limited, native = (request.body for request in server.requests)
    assert limited["inferenceConfig"] == {"maxTokens": 4000}
    assert limited["additionalModelRequestFields"]["thinking"]["budget_tokens"] == 2000
    assert native["additionalModelRequestFields"] == {**fields, "anthropic_beta": ["a", "b"]}
    assert native["system"] == [guarded, {"text": "Be brief."}, CACHE_POINT]
    assert "toolChoice" not in native["toolConfig"]


@pytest.mark.parametrize("effort, sent", [("none", None), ("minimal", {"effort": "low"})])
def test_an_effort_that_converse_lacks(server, bedrock, effort, sent):
    server.says(converse("Hi."))
    bedrock(NOVA, reasoning_effort=effort).reply("Hi")
    assert server.requests[0].body.get("outputConfig") == sent


def test_the_cache_lifetime_is_set_as_on_anthropic(server, bedrock):
    server.says(converse("Hi."))
    bedrock(cache_control={"type": "ephemeral", "ttl": "1h"}).reply("Hi", tools=[tide])
    sent = server.requests[0]
    assert list(walk(sent.body)).count({"type": "default", "ttl": "1h"}) == 2
    assert b"cache_control" not in sent.raw


@pytest.mark.parametrize("name, stored", [(CLAUDE, "text"), (NOVA, "image")])
def test_media_goes_as_what_it_is_or_as_a_note(server, bedrock, name, stored):
    server.says(converse("Seen."))
    bedrock(name).reply([Media(PNG, "image/jpeg"), Media(b"", "image/png", url="s3://b-1/a.png")])
    first, second, *_ = server.requests[0].body["messages"][0]["content"]
    assert (first["image"]["format"], list(second)) == ("png", [stored])


def test_a_turn_that_was_cut_off_can_be_sent_again(server, bedrock, reply):
    thought = {"reasoningContent": {"reasoningText": {"text": "Hm.", "signature": "c2ln"}}}
    unanswered = use("nova_code_interpreter", type="server_tool_use")
    server.says(reply("First,", thought, unanswered, stop="max_tokens"), reply("Yes."))
    chat = Agent(bedrock(NOVA)).conversation()
    chat.run("Tide?")
    chat.run("Go on.")
    assert server.requests[1].body["messages"][1]["content"] == [{"text": "First,"}]


def test_a_message_from_boto_gets_what_boto_takes():
    content = [{"reasoningContent": {"redactedContent": b"\xff"}}, use("photo", input={})]
    unknown = {"SDK_UNKNOWN_MEMBER": {"name": "novelty"}}

    def photo() -> Media:
        return Media(PNG, "image/png")

    given = {"role": "assistant", "content": [unknown, *content]}
    turn, results = Toolbox([photo]).execute(given, "bedrock")
    assert turn["content"] == content
    assert {"bytes": PNG} in walk(results)


@pytest.fixture
def aws_config(monkeypatch, tmp_path):
    """Made-up keys, and the path of the only configuration that botocore can find."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "none"))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "AKIDEXAMPLE")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not-real")
    return tmp_path / "config"


@pytest.mark.usefixtures("aws_config")
def test_an_empty_key_is_not_replaced_by_the_machines_identity(server, bedrock):
    with pytest.raises(UsageError, match="No API key"):
        bedrock(api_key="").reply("Hi")
    assert server.requests == []


@pytest.mark.slow
@pytest.mark.parametrize(
    "variables, config, host",
    [
        ({}, "", "bedrock-runtime.us-east-1.amazonaws.com"),
        ({}, "region=eu-west-3", "bedrock-runtime.eu-west-3.amazonaws.com"),
        ({"AWS_REGION": "eusc-de-east-1"}, "", "bedrock-runtime.eusc-de-east-1.amazonaws.eu"),
        ({"AWS_USE_FIPS_ENDPOINT": "true"}, "", "bedrock-runtime-fips.us-east-1.amazonaws.com"),
        ({"AWS_ENDPOINT_URL": "http://127.0.0.1:1"}, "", "127.0.0.1:1"),
        ({}, "endpoint_url=http://127.0.0.1:2", "127.0.0.1:2"),
    ],
)
@pytest.mark.parametrize("api_key", [None, "key"])
def test_the_endpoint_is_the_one_that_boto_would_use(
    monkeypatch, aws_config, api_key, variables, config, host
):
    aws_config.write_text(f"[default]\n{config}\n")
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    model = Model(f"bedrock:{NOVA}", api_key=api_key)  # it is never asked
    assert model.backend.codec.producer.endswith(f"@{host}")


def test_the_thinking_tag_is_reasoning_on_nova_alone(server, bedrock, reply):
    last = "\n<thinking> It is high.</thinking>\nHigh."
    server.says(reply("<thinking> Look first.</thinking>\n", use()), reply(last), reply(last))
    assert Agent(bedrock(NOVA), tools=[tide]).run("Tide?").text == "High."
    assert b"<thinking> Look first.</thinking>" in server.requests[-1].raw
    assert Agent(bedrock(CLAUDE)).run("Tide?").text == last
