import base64
import json
import re
import signal
import urllib.request
import zlib

import pytest
from support import need_module, need_program
from support.dialects import Use, answer
from support.server import call, completion, respond, streamed
from support.servers import _Server
from typer.testing import CliRunner

from toolturn import ProviderError, Tool
from toolturn.cli.probe import app
from toolturn.quality import probe

CHOICES = {"function": "tool_choice_named", "allowed_tools": "tool_choice_subset"}


def asked_for(body):
    """The features that a Chat request uses."""
    choice, tools = body.get("tool_choice"), body.get("tools")
    form = body.get("response_format", {}).get("type")
    used = {
        "tools": tools,
        "streaming": body.get("stream"),
        "stream_options": "stream_options" in body,
        "streamed_calls": tools and body.get("stream"),
        CHOICES[choice["type"]] if isinstance(choice, dict) else f"tool_choice_{choice}": choice,
        "parallel_switch": body.get("parallel_tool_calls") is False,
        "strict": tools and tools[0]["function"].get("strict"),
        "output_with_tools" if tools else "output_alone": form == "json_schema",
        "json_mode": form == "json_object",
        "result_images": "image_url" in json.dumps(body),
    }
    return {feature for feature, present in used.items() if present}


def endpoint(ignores=(), refuses=(), *, weak=False, counts=True):
    """A Chat server. Its model does as the prompt says or, if weak, only what it is forced to."""

    def serve(received):
        body = received.body
        if refused := asked_for(body) & set(refuses):
            return respond({"error": {"message": f"{min(refused)} is not supported"}}, 400)
        on = asked_for(body) - set(ignores)
        images = re.findall(r"base64,([^\"]+)", json.dumps(body)) if "result_images" in on else []
        prompt = body["messages"][0]["content"]
        names = _calls(body, on, prompt, weak)
        arguments = {"level": "low" if "strict" in on else "purple"}
        items = [call(n, arguments if n == "set_level" else {"city": "Oslo"}) for n in names]
        items = items or [_text(on, [] if weak else images)]
        if "streaming" in on:
            return streamed(*items)
        tokens = len(prompt) + 100 * ("tools" in on) + 50 * len(images) if counts else 0
        return {**completion(*items), "usage": {"prompt_tokens": tokens, "completion_tokens": 1}}

    return serve


def _calls(body, on, prompt, weak):
    lost = body.get("stream") and "streamed_calls" not in on
    if "tools" not in on or "tool_choice_none" in on or lost or len(body["messages"]) > 1:
        return []
    if on & set(CHOICES.values()):
        return re.findall(r'"name": "(\w+)"', json.dumps(body["tool_choice"]))[:1]
    first = body["tools"][0]["function"]["name"]
    if first in prompt and not weak:
        return [first] * (2 if "both" in prompt and "parallel_switch" not in on else 1)
    return [first] if "tool_choice_required" in on else []


def _text(on, images):
    if on & {"output_with_tools", "output_alone"}:
        return '{"verdict_q7": "fine"}'
    if images:
        red = zlib.decompressobj().decompress(base64.b64decode(images[0])[41:])[1]
        return "Yellow." if red else "Green."
    return "{}" if "json_mode" in on else "hello"


def probed(server, *faults, **more):
    server.fallback = endpoint(*faults, **more)
    return probe("compatible:mock", base_url=server.url, retries=0)


def departures(found):
    return {feature: str(check) for feature, check in found.checks.items() if str(check) != "works"}


FULL = {
    "tool_protocol": "native",
    "stream": True,
    "subsets": True,
    "parallel_switch": True,
    "strict": True,
    "result_images": True,
    "forcing": "named",
    "output": "with_tools",
}


def test_everything_works(server):
    found = probed(server)
    assert (departures(found), found.profile, found.requests) == ({}, FULL, len(server.requests))
    assert found.requests <= 20


@pytest.mark.parametrize("verdict", ["ignored", "refused"])
@pytest.mark.parametrize(
    ("feature", "quirks"),
    [
        ("streaming", {"stream": False}),
        ("streamed_calls", {"stream": False}),
        ("tool_choice_required", {"forcing": "none", "subsets": False}),
        ("tool_choice_named", {"forcing": "required"}),
        ("tool_choice_none", {}),
        ("tool_choice_subset", {"subsets": False}),
        ("parallel_switch", {"parallel_switch": False}),
        ("strict", {"strict": False}),
        ("output_with_tools", {"output": "alone"}),
        ("result_images", {"result_images": False}),
    ],
)
def test_one_feature_ignored_or_refused(server, feature, quirks, verdict):
    found = probed(server, **{verdict.replace("ed", "es"): [feature]})
    expected = {feature: verdict}
    if (feature, verdict) == ("streaming", "refused"):
        expected["streamed_calls"] = "refused"
    if (feature, verdict) == ("streamed_calls", "ignored"):
        expected[feature] = "ignored?"
    assert (departures(found), found.profile) == (expected, FULL | quirks)


@pytest.mark.parametrize(("fault", "verdict"), [("ignores", "ignored"), ("refuses", "refused")])
def test_without_tools_the_profile_turns_to_text(server, fault, verdict):
    found = probed(server, **{fault: ["tools", "output_alone"]})
    assert str(found.checks["tools"]) == str(found.checks["output_alone"]) == verdict
    assert found.profile == {"tool_protocol": "text", "stream": True, "output": "json_mode"}


@pytest.mark.parametrize("counts", [True, False])
@pytest.mark.parametrize("ignores", [[], ["tool_choice_required", "tool_choice_named"]])
def test_a_weak_model_is_no_certain_fault_of_the_server(server, ignores, counts):
    found = probed(server, ignores, weak=True, counts=counts)
    blamed = {feature for feature, check in found.checks.items() if check.fails and check.certain}
    assert blamed == set(ignores if counts else ())
    assert found.checks["parallel_calls"].verdict == "unknown"
    assert "result_images" not in found.profile


def test_a_transient_failure_is_not_a_refusal(server):
    usual, busy = endpoint(), respond({"error": {"message": "slow down"}}, 429)
    server.fallback = lambda received: busy if "strict" in asked_for(received.body) else usual
    found = probe("compatible:mock", base_url=server.url, retries=0)
    assert departures(found) == {"strict": "unknown"} and "strict" not in found.profile


@pytest.mark.parametrize("feature", ["tool_choice_none", "parallel_switch"])
def test_a_reply_that_is_cut_off_shows_nothing(server, feature):
    usual = endpoint()
    cut = completion(call("get_weather", {"city": "Oslo"}) if "switch" in feature else "")
    cut["choices"][0]["finish_reason"] = "length"
    server.fallback = lambda received: cut if feature in asked_for(received.body) else usual
    assert departures(probe("compatible:mock", base_url=server.url)) == {feature: "unknown"}


def test_naming_every_colour_is_not_seeing_a_picture(server):
    usual, guess = endpoint(), completion("Green, or perhaps yellow.")
    server.fallback = lambda got: guess if "result_images" in asked_for(got.body) else usual
    assert not probe("compatible:mock", base_url=server.url).checks["result_images"].works


def test_an_endpoint_that_answers_nothing_is_an_error(server):
    server.fallback = respond({"error": {"message": "no such model"}}, 404)
    with pytest.raises(ProviderError, match="no such model"):
        probe("compatible:mock", base_url=server.url)


def test_the_profile_lets_a_model_use_a_fussy_server(server, tmp_path):
    server.fallback, path = endpoint(refuses=["stream_options"]), tmp_path / "profile.json"
    server.model().reply("Hi")
    assert len(server.requests) == 2  # without a profile, the first is refused
    command = ["-m", "compatible:mock", "--base-url", server.url, "--json", "-o", str(path)]
    printed = json.loads(CliRunner().invoke(app, command).stdout)
    assert printed["profile"] == json.loads(path.read_text()) == FULL | {"stream_usage": False}
    server.requests.clear()
    assert server.model(quirks=path).reply("Hi").text == "hello"
    assert len(server.requests) == 1


def test_calls_left_as_text_are_recovered(server):
    written = '<tool_call>{"name": "get_weather", "arguments": {"city": "Oslo"}}</tool_call>'
    server.fallback = completion(written)
    found = probe("compatible:mock", base_url=server.url)
    assert str(found.checks["tools"]) == "ignored"
    model = server.model(quirks=found.profile)
    assert model.reply("Hi", tools=[Tool.from_schema("get_weather", "", None, print)]).calls


def test_parallel_calls_that_must_be_asked_for(server):
    usual = endpoint()

    def off_unless_sent(received):
        received.raw = json.dumps({"parallel_tool_calls": False} | received.body).encode()
        return usual

    server.fallback = off_unless_sent
    found = probe("compatible:mock", base_url=server.url)
    assert (departures(found), found.profile) == ({}, FULL | {"states_parallel": True})


@pytest.mark.parametrize(
    ("dialect", "spec"),
    [
        ("openai-responses", "openai:any"),
        ("anthropic", "anthropic:any"),
        ("gemini", "gemini:any"),
        ("gemini-interactions", "gemini-interactions:any"),
        ("bedrock", "bedrock:any"),
    ],
)
def test_other_dialects_give_a_profile_that_loads(server, dialect, spec):
    def always_the_weather(received):
        said = Use("get_weather", {"city": "Oslo"}) if b"get_weather" in received.raw else "hello"
        return answer(dialect, said, stream=received.body.get("stream") or "tream" in received.path)

    server.fallback = always_the_weather
    found = probe(spec, base_url=server.url, api_key="test")
    verdicts = [str(found.checks[name]) for name in ("streaming", "tools", "tool_choice_named")]
    assert verdicts == ["works", "works", "ignored"]
    assert server.model(spec, quirks=found.profile).backend.quirks.forcing == "required"


# The examples teach a very small model to make calls.
TEMPLATE = """\
{%- if tools %}<|im_start|>system
Tools: {% for tool in tools %}{{ tool.function | tojson }} {% endfor %}<|im_end|>
{% for city in ["Rome", "Lima", "Cairo"] %}<|im_start|>user
What is the weather in {{ city }}? Call get_weather to find out.<|im_end|>
<|im_start|>assistant
<tool_call>{"name": "get_weather", "arguments": {"city": "{{ city }}"}}</tool_call><|im_end|>
{% endfor %}
{%- endif %}
{%- for message in messages %}<|im_start|>{{ message.role }}
{{ message.content or "" }}
{%- for call in message.tool_calls or [] %}<tool_call>{"name": "{{ call.function.name }}", \
"arguments": {{ call.function.arguments | tojson }}}</tool_call>{% endfor %}<|im_end|>
{% endfor %}
{%- if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""


class LlamaServer(_Server):
    crash_signal = signal.SIGKILL

    def __init__(self, *options):
        self._options = options

    def prepare(self):
        need_module("gguf")
        self.url = f"http://127.0.0.1:{self.port}"

    def start(self):
        from toolturn.local.weights import gguf_file

        program, weights = (
            need_program("llama-server"),
            gguf_file("HuggingFaceTB/SmolLM2-135M-Instruct"),
        )
        options = f"--host 127.0.0.1 --port {self.port} -c 2048 -np 1 -t 1 --temp 0 --jinja"
        self.launch([program, "-m", weights, *options.split(), *self._options])

    def answers(self):
        try:
            return self.post("/apply-template") is not None
        except OSError:
            return False

    def post(self, path, **fields):
        body = {"messages": [{"role": "user", "content": "Say hello."}], **fields}
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(self.url + path, json.dumps(body).encode()) as response:
            return json.load(response)


TOOL = {"type": "function", "function": {"name": "get_rain", "parameters": {"type": "object"}}}


@pytest.mark.slow
def test_llama_server_with_a_template_that_drops_tools():
    with LlamaServer() as llama:
        found = probe("llama-cpp:any", base_url=f"{llama.url}/v1", max_tokens=32)
        assert "get_rain" not in llama.post("/apply-template", tools=[TOOL])["prompt"]
    told = {name: str(check) for name, check in found.checks.items() if check.certain}
    assert told == {"streaming": "works", "tools": "ignored", "output_alone": "works"}
    assert found.profile["tool_protocol"] == "text"


@pytest.mark.slow
def test_llama_server_with_a_template_that_has_tools():
    with LlamaServer("--chat-template", TEMPLATE) as llama:
        found = probe("llama-cpp:any", base_url=f"{llama.url}/v1", max_tokens=48)
        # Asked directly, it accepts a tool that does not exist, so it does not heed the name.
        choice = {"type": "function", "function": {"name": "no_such_tool"}}
        assert llama.post("/v1/chat/completions", tools=[TOOL], tool_choice=choice, max_tokens=1)
    told = {name: str(check) for name, check in found.checks.items() if check.certain}
    assert (
        told.items()
        >= {
            "streaming": "works",
            "tools": "works",
            "tool_choice_named": "ignored",
            "tool_choice_none": "works",
            "tool_choice_subset": "ignored",
            "streamed_calls": "works",
            "result_images": "refused",
            "output_alone": "works",
        }.items()
    )
    assert not any(found.checks[name].fails for name in ("tool_choice_required", "parallel_calls"))
    assert (found.profile["forcing"], found.profile["output"]) == ("required", "alone")


def test_a_rejection_is_not_recovered_from_and_does_not_show_the_key(server):
    key = "acme0123456789abcdef"
    server.fallback = respond({"error": {"message": f"cache_control is not for {key}"}}, 400)
    with pytest.raises(ProviderError, match="cache_control") as caught:
        probe("anthropic:any", base_url=server.url, api_key=key)
    assert key not in str(caught.value)
    assert len(server.requests) == 1
