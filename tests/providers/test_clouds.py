"""Addresses and credentials of the three clouds. Every request goes to the loopback server."""

import os

import pytest
from support import need_module
from support.dialects import answer, assert_valid
from support.server import respond

from toolturn import Model, ProviderError, UsageError

SECRET = "a-secret-key-that-is-not-real"


@pytest.fixture(autouse=True)
def no_cloud_setup(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.startswith(("AWS_", "AZURE_", "GOOGLE_", "ANTHROPIC_", "CLOUD_ML_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG":
        monkeypatch.setenv(name, str(tmp_path / name))


def ask(server, dialect, spec, **options):
    server.says(answer(dialect, "Hi."))
    assert server.model(spec, **options).reply("Hi").text == "Hi."
    return server.requests[-1]


def test_bedrock_takes_a_bearer_key_from_the_environment(server, monkeypatch):
    need_module("botocore")
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", "key")
    sent = ask(server, "bedrock", "bedrock:amazon.nova-pro-v1:0", api_key=None)
    assert sent.headers["Authorization"] == "Bearer key"


@pytest.mark.slow
def test_bedrock_signs_as_botocore_does_and_masks_the_secret(server, monkeypatch):
    need_module("botocore")
    from botocore.auth import SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.credentials import Credentials

    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "AKIDEXAMPLE")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
    monkeypatch.setenv("AWS_SESSION_TOKEN", "token")
    spec = "bedrock:arn:aws:bedrock:eu-west-3:123456789012:application-inference-profile/a1"
    sent = ask(server, "bedrock", spec, api_key=None)

    signed = {name: sent.headers[name] for name in ("X-Amz-Date", "X-Amz-Security-Token")}
    again = AWSRequest("POST", f"http://{sent.headers['Host']}{sent.path}", signed, sent.raw)
    again.context["timestamp"] = signed["X-Amz-Date"]
    auth = SigV4Auth(Credentials("AKIDEXAMPLE", SECRET, "token"), "bedrock", "eu-west-3")
    signature = auth.signature(auth.string_to_sign(again, auth.canonical_request(again)), again)
    assert sent.headers["Authorization"].endswith(f"Signature={signature}")
    assert "%2Fa1/converse-stream" in sent.path

    server.says(respond({"message": f"Bad signature for {SECRET}"}, 403))
    with pytest.raises(ProviderError) as caught:
        server.model(spec, api_key=None).reply("Hi")
    assert caught.value.kind == "auth" and SECRET not in str(caught.value)


@pytest.mark.slow
def test_bedrock_reads_a_profile(server):
    need_module("botocore")
    with open(os.environ["AWS_CONFIG_FILE"], "w") as file:
        file.write("[profile work]\nregion=ap-south-1\n")
        file.write(f"aws_access_key_id=AKIDWORK\naws_secret_access_key={SECRET}\n")
    sent = ask(server, "bedrock", "bedrock:amazon.nova-pro-v1:0", api_key=None, profile="work")
    assert "AKIDWORK" in sent.headers["Authorization"]
    assert "/ap-south-1/bedrock/" in sent.headers["Authorization"]
    with pytest.raises(UsageError, match="nobody"):
        server.model("bedrock:amazon.nova-pro-v1:0", api_key=None, profile="nobody")


def test_azure_completes_its_endpoint_and_takes_a_key_or_a_token(server, monkeypatch):
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", f"{server.url}/")
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", "key")
    sent = ask(server, "openai-responses", "azure:mine", base_url=None, api_key=None)
    assert (sent.path, sent.body["model"]) == ("/openai/v1/responses", "mine")
    assert sent.headers["api-key"] == "key"

    sent = ask(server, "openai-chat", "azure-chat:mine", base_url=None, api_key=lambda: "entra")
    assert sent.path == "/openai/v1/chat/completions"
    assert (sent.headers["Authorization"], sent.headers["api-key"]) == ("Bearer entra", None)


def test_gemini_on_vertex_with_a_token_or_a_key(server, monkeypatch):
    sent = ask(server, "gemini", "vertex:gemini-3.8-flash", api_key="key")
    method = "publishers/google/models/gemini-3.8-flash:streamGenerateContent?alt=sse"
    assert (sent.path, sent.headers["x-goog-api-key"]) == (f"/v1beta1/{method}", "key")

    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "mine")
    sent = ask(server, "gemini", "vertex:gemini-3.8-flash", api_key=lambda: "token", location="eu")
    assert sent.path == f"/v1beta1/projects/mine/locations/eu/{method}"
    assert (sent.headers["Authorization"], sent.headers["x-goog-api-key"]) == ("Bearer token", None)


def test_claude_on_vertex(server):
    options = {"project": "mine", "location": "us-east5", "base_url": f"{server.url}/v1"}
    sent = ask(server, "anthropic", "vertex:claude-haiku-4-5@20251001", **options)
    model = "publishers/anthropic/models/claude-haiku-4-5@20251001"
    assert sent.path == f"/v1/projects/mine/locations/us-east5/{model}:streamRawPredict"
    assert sent.headers["Authorization"] == "Bearer test"
    assert sent.body.keys() == {
        "anthropic_version",
        "max_tokens",
        "stream",
        "cache_control",
        "messages",
    }


@pytest.mark.slow
def test_vertex_refreshes_google_credentials_once(server):
    need_module("google.auth")
    from google.oauth2.credentials import Credentials

    client = {"client_id": "id", "client_secret": "secret", "refresh_token": "refresh"}
    credentials = Credentials(None, token_uri=f"{server.url}/token", **client)
    server.says({"access_token": "fresh", "expires_in": 3600})
    server.fallback = answer("anthropic", "Hi.")
    model = server.model("vertex:claude-opus-5", api_key=None, project="p", credentials=credentials)
    model.reply("Hi")
    model.reply("Hi")
    refresh, *asked = server.requests
    assert refresh.path == "/token"
    assert [sent.headers["Authorization"] for sent in asked] == ["Bearer fresh"] * 2
    assert_valid(asked[0].path, asked[0].body)


@pytest.mark.parametrize(
    "spec, options, words",
    [
        ("azure:mine", {}, "AZURE_OPENAI_ENDPOINT"),
        ("vertex:claude-opus-5", {}, "GOOGLE_CLOUD_PROJECT"),
        ("vertex:gemini-3.8-flash", {"location": "US East"}, "not a Google Cloud location"),
        ("bedrock:amazon.nova-pro-v1:0", {"region": "Ohio", "stream": False}, "not an AWS region"),
    ],
)
def test_a_missing_or_wrong_setting_is_named(spec, options, words):
    with pytest.raises(UsageError, match=words):
        Model(spec, api_key="key", **options)
