"""The service table, fallback, credentials and cost."""

import contextlib
import itertools
import socket
import subprocess
import time
from http.client import HTTPConnection
from typing import Literal

import pytest
from support import need_module, need_program
from support.dialects import SPECS, Thought, Use, answer, calls_in, history_in
from support.server import call, completion, respond

from toolturn import (
    SERVICES,
    Agent,
    LimitExceeded,
    Media,
    Model,
    ProviderError,
    Service,
    UsageError,
    tool,
)


@tool(effect="read")
def tide(port: str) -> str:
    """Look up the tide."""
    return f"high at {port}"


@pytest.mark.parametrize("name", [name for name in SERVICES if not SERVICES[name].backend])
def test_every_service_makes_a_round_trip(server, name):
    dialect = SERVICES[name].dialect
    if dialect == "bedrock":
        need_module("botocore")
    server.says(answer(dialect, Use("tide", {"port": "Hull"})), answer(dialect, "High."))
    assert Agent(server.model(f"{name}:any"), tools=[tide]).run("Tide?").text == "High."
    assert b"high at Hull" in server.requests[1].raw


@pytest.mark.parametrize(
    "name, echoed",
    [("deepseek", True), ("moonshot", True), ("zhipu", True), ("groq", False), ("mistral", False)],
)
def test_reasoning_goes_back_only_where_it_is_taken(server, name, echoed):
    server.says(
        completion(call("tide", {"port": "Hull"}), reasoning_content="Hm."), completion("Ok")
    )
    Agent(server.model(f"{name}:any"), tools=[tide]).run("Tide?")
    assert ("reasoning_content" in server.requests[1].body["messages"][1]) == echoed


def test_mistral_gets_its_ids_and_a_bridge_before_an_image(server):
    def photo() -> Media:
        return Media(b"\x89PNG", "image/png")

    server.says(completion(call("photo")), completion("Seen."))
    Agent(server.model("mistral:any"), tools=[photo]).run("Look")
    messages = server.requests[1].body["messages"]
    assert [item["role"] for item in messages[2:]] == ["tool", "assistant", "user"]
    assert len(messages[2]["tool_call_id"]) == 9 and messages[2]["tool_call_id"].isalnum()


def test_a_user_adds_a_service(server, monkeypatch):
    acme = Service(server.url, ["ACME_KEY"], families=[("^old-", {"stream": False})])
    monkeypatch.setitem(SERVICES, "acme", acme)
    monkeypatch.setenv("ACME_KEY", "key")
    server.fallback = completion("Hi.")
    for name in "new-1", "old-1":
        Model(f"acme:{name}").reply("Hi")
    assert [request.body.get("stream") for request in server.requests] == [True, None]
    assert server.requests[0].headers["Authorization"] == "Bearer key"


def test_a_chain_falls_back_in_mid_run_and_starts_from_the_top_again(server):
    server.says(
        answer("anthropic", Thought("Hm.", "c2lnbmVk"), Use("tide", {"port": "Hull"})),
        respond({"error": {"type": "overloaded_error", "message": "Busy"}}, 529),
        answer("openai-responses", Use("tide", {"port": "Cork"}, "c2")),
        answer("anthropic", "Both high."),
    )
    chain = [server.model(SPECS["anthropic"]), server.model(SPECS["openai-responses"])]
    result = Agent(chain, tools=[tide]).run("Tides?")
    assert (result.text, len(result.calls)) == ("Both high.", 2)
    assert [b"c2lnbmVk" in request.raw for request in server.requests] == [False, True, False, True]
    assert len(calls_in(history_in(server.requests[3].body))) == 2

    server.fallback = respond({"error": {"message": "Down"}}, 503)
    with pytest.raises(ProviderError, match="gpt-6"):
        Agent(chain).run("Tides?")


@pytest.mark.parametrize("dialect", SPECS)
def test_a_credential_function_is_asked_for_each_request(server, dialect):
    tokens = (f"token-{number}" for number in itertools.count())
    server.fallback = answer(dialect, "Hi.", stream=False)
    model = server.model(SPECS[dialect], api_key=lambda: next(tokens), stream=False)
    for number in range(2):
        model.reply("Hi")
        headers = server.requests[-1].headers
        assert (headers["x-goog-api-key"] or headers["Authorization"]).endswith(f"token-{number}")


@pytest.mark.slow
def test_cost_counts_cache_reads_at_their_own_price_and_a_budget_holds(server):
    need_module("genai_prices")
    model = server.model("anthropic:claude-haiku-4-5")
    server.fallback = answer("anthropic", Use("tide", {"port": "Hull"}))
    each = (60 * 1 + 40 * 0.1 + 5 * 5) / 1e6  # dollars for a million: 1 in, 0.10 cached, 5 out
    with pytest.raises(LimitExceeded, match="cost budget") as caught:
        Agent(model, tools=[tide], cost_budget=2.5 * each).run("Tide?")
    assert caught.value.result.usage.cost == pytest.approx(3 * each)
    with pytest.raises(UsageError, match="No price"):
        Agent([model, server.model("compatible:mine")], cost_budget=1)


@pytest.mark.slow
def test_every_price_list_that_the_table_names_exists():
    need_module("genai_prices")
    from genai_prices.data_snapshot import get_snapshot

    known = {provider.id for provider in get_snapshot().providers}
    assert {service.prices for service in SERVICES.values()} - known == {None}


# The small model's own chat template has no place for tools.
TEMPLATE = """\
{%- if tools %}<|im_start|>system
Tools: {{ tools | tojson }}<|im_end|>
{% endif %}
{%- for message in messages %}<|im_start|>{{ message.role }}
{{ message.content or '' }}
{%- for call in message.tool_calls or [] %}<tool_call>
{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}
</tool_call>
{%- endfor %}<|im_end|>
{% endfor %}
{%- if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""


def healthy(port):
    connection = HTTPConnection("127.0.0.1", port, timeout=5)
    with contextlib.suppress(OSError), contextlib.closing(connection):
        connection.request("GET", "/health")
        return connection.getresponse().status == 200


@pytest.fixture
def llama_server():
    program = need_program("llama-server")
    need_module("gguf")
    from toolturn.local.weights import gguf_file

    weights = gguf_file("HuggingFaceTB/SmolLM2-135M-Instruct")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = f"--host 127.0.0.1 --port {port} --ctx-size 1024 --parallel 1 --threads 1 --jinja"
    command = [program, "--model", weights, *options.split(), "--chat-template", TEMPLATE]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, **quiet) as process:
        try:
            while process.poll() is None and not healthy(port):
                time.sleep(0.1)
            assert process.poll() is None, "llama-server did not start"
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            process.kill()


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_a_real_llama_server(llama_server):
    def tide(port: Literal["Hull", "Cork"]) -> str:
        """Look up the tide."""
        return f"high at {port}"

    model = Model("compatible:smol", base_url=llama_server, temperature=0, max_tokens=60)
    # A model this small can copy a call, though it would not think of one.
    prompt = 'Repeat this exactly: <tool_call>\n{"name": "tide", "arguments": {"port": "Hull"}}'
    agent = Agent(model, tools=[tide], tool_choice=["required", "none"], parallel=False)
    result = agent.run(f"{prompt}\n</tool_call>")
    assert result.calls[0].result.text == "high at Hull"
    assert result.status == "completed" and result.usage.cache_read_tokens > 0
