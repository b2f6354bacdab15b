"""What an error reply is taken for, and so whether it is retried."""

import json

import pytest
from support.dialects import SPECS
from support.server import SSE, Response, respond, sse

from toolturn import ProviderError

PLAN = "You exceeded your current quota, please check your plan and billing details."


def failure(server, status, **fields):
    """With no status, the error comes inside a stream."""
    body = {"error": fields}
    with pytest.raises(ProviderError) as raised:
        server.says(respond(body, status) if status else sse(body)).model().reply("go")
    return raised.value


@pytest.mark.parametrize("status", [429, None])
@pytest.mark.parametrize(
    "fields",
    [
        {"message": PLAN},
        {"message": "Your account is not active.", "code": "billing_not_active"},
        {"message": "No.", "type": "usage_limit_reached"},
        {"message": "Monthly quota used up."},
        {"message": "Rate limit: this key has 1000 calls / month."},
        {"message": "余额不足或无可用资源包", "code": "1113"},
    ],
)
def test_a_spent_quota_is_known_without_its_usual_code(server, status, fields):
    error = failure(server, status, **fields)
    assert (error.kind, error.retryable) == ("quota", False)


@pytest.mark.parametrize(
    "message",
    [
        "Rate limit reached on requests per min. Add a payment method under billing.",
        "You exceeded your current quota of concurrent requests.",
        "This model is temporarily limited. Add credits to raise your limits.",
        "Quota exceeded.",
    ],
)
def test_a_passing_limit_that_speaks_of_money_or_quota_is_retried(server, message):
    assert failure(server, 429, message=message).kind == "rate_limit"


def test_googles_wording_alone_does_not_mean_a_spent_quota(server):
    with pytest.raises(ProviderError) as raised:
        body = {"error": {"message": PLAN, "status": "RESOURCE_EXHAUSTED"}}
        server.says(respond(body, 429)).model().reply("go")
    assert raised.value.retryable


@pytest.mark.parametrize(("words", "seconds"), [("1.5s", 1.5), ("20ms", 0.02), ("7m12s", 432)])
def test_a_wait_that_is_given_only_in_words(server, words, seconds):
    message = f"Please try again in {words}. See your billing page."
    error = failure(server, None, code="rate_limit_exceeded", message=message)
    assert (error.kind, error.retry_after) == ("rate_limit", seconds)


@pytest.mark.parametrize(
    ("status", "code", "kind"),
    [
        (None, "data_residency_mismatch", "request"),
        (None, "image_too_small", "request"),
        (None, "failed_to_download_image", "request"),
        (None, "misalignment_policy_violation", "refused"),
        (None, "bio_policy", "refused"),
        (None, "content_filter", "refused"),
        (400, "content_filter", "refused"),
        (None, "vector_store_timeout", "server"),
    ],
)
def test_only_a_code_that_can_pass_is_retried(server, status, code, kind):
    error = failure(server, status, code=code, message="No.")
    assert (error.kind, error.retryable) == (kind, kind == "server")


@pytest.mark.parametrize(
    "fields",
    [
        {"message": "Invalid schema: 'pricePerDay' and 'spend_limit' have no type."},
        {"detail": [{"loc": ["body"], "msg": "Wrong.", "input": "My prompt is too long?"}]},
    ],
)
def test_words_quoted_from_the_request_decide_nothing(server, fields):
    assert failure(server, 400, **fields).kind == "request"


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        ("context_overflow", "The prompt length of 9001 is larger than the limit of 8192."),
        ("context_overflow", "Your conversation is too long for this model."),
        ("context_overflow", "The request does not fit in the context window."),
        ("context_overflow", "The decoder prompt (length 9000) is longer than the maximum of 8."),
        ("context_overflow", "The input (9000 tokens) is longer than the model allows."),
        ("auth", "Authentication error"),
        ("context_overflow", "too many total text bytes: 10 > 9"),
        ("context_overflow", "输入长度超过模型上限"),
        ("quota", "Your team has used all available credits."),
        ("quota", "You have reached your workspace API usage limits."),
        ("auth", "API key expired. Please renew the API key."),
        ("auth", "The provided access token is invalid."),
        ("malformed_call", "error parsing tool call: raw='{'"),
        ("request", "context deadline exceeded"),
        ("request", "Invalid 'input[5].call_id': string too long. Expected at most 64."),
        ("request", "max_tokens is too large: this model supports at most 4096 completion tokens."),
        ("request", "messages.0.content.1.image: image exceeds 5 MB maximum"),
        ("request", "The thinking budget exceeded max_tokens."),
        ("request", "Invalid schema for function 'login': 'api_key' is missing a type."),
    ],
)
def test_a_400_is_known_by_its_meaning(server, kind, message):
    assert failure(server, 400, message=message, type="invalid_request_error").kind == kind


def test_groqs_unparsed_output_is_the_models_mistake(server):
    assert failure(server, 400, message="No.", code="output_parse_failed").kind == "malformed_call"


@pytest.mark.parametrize(
    ("spec", "message", "kind"),
    [
        ("qwen:qwen-plus", PLAN, "rate_limit"),
        ("qwen:qwen-plus", "Free allocated quota exceeded.", "quota"),
        ("compatible:qwen-plus", "Allocated quota exceeded.", "rate_limit"),
        ("openai:gpt-6.1-sol", PLAN, "quota"),
    ],
)
def test_qwens_quota_is_by_the_minute(server, spec, message, kind):
    server.says(respond({"error": {"message": message, "code": "insufficient_quota"}}, 429))
    with pytest.raises(ProviderError) as raised:
        server.model(spec).reply("go")
    assert raised.value.kind == kind


@pytest.mark.parametrize("dialect", [dialect for dialect in SPECS if dialect != "bedrock"])
@pytest.mark.parametrize(
    "send", [respond, sse, lambda body: Response([json.dumps(body).encode()], SSE)]
)
@pytest.mark.parametrize(
    ("body", "kind"),
    [
        ({"code": 401, "msg": "Their words.", "success": False}, "auth"),
        ({"base_resp": {"status_code": 1008, "status_msg": "Their words. 余额不足"}}, "quota"),
        ({"errors": [{"code": 10000, "message": "Their words. Authentication failed"}]}, "auth"),
        ({"detail": "Their words."}, "server"),
    ],
)
def test_an_error_inside_a_200_keeps_its_words(server, dialect, send, body, kind):
    with pytest.raises(ProviderError, match="Their words") as raised:
        server.says(send(body)).model(SPECS[dialect]).reply("go")
    assert raised.value.kind == kind
