"""What the model is told, and what a failure stops."""

import gzip
import logging

import pytest
from support import call_once, told
from support.dialects import PNG
from support.openapi import INTEGER, Api, one, parameter
from support.server import DROP, Response, respond
from support.servers import free_port

from toolturn import Agent
from toolturn.openapi import connect
from toolturn.testing import Scripted, calls

KEY = "sk/0123456789abcdef"


@pytest.mark.parametrize(
    ("response", "text"),
    [
        (respond({"a": [1]}), '{"a":[1]}'),
        (Response([b"caf\xe9"], "text/plain; charset=latin-1"), "café"),
        (Response([b"{oops"]), "{oops"),
        (
            Response([], status=201, headers={"Location": "/x/1"}),
            '{"status":201,"location":"/x/1"}',
        ),
    ],
)
def test_values(api, response, text):
    assert api.says(response).call(one()).result.text == text


def test_an_image_is_media(api):
    (image,) = api.says(Response([PNG], "image/png")).call(one()).result.media
    assert (image.data, image.media_type) == (PNG, "image/png")


def test_the_next_page(api):
    link = f'</x?page=1>; rel="prev", <{api.url}/x?page=3&key={KEY}>; rel="next"'
    call = api.says(respond([1], Link=link)).call(
        one(parameter("page", "query", INTEGER)), auth=KEY
    )
    assert told(call)["body"] == [1] and told(call)["next_page"]["arguments"] == {"page": "3"}
    assert "0123456789" not in call.result.text


def test_the_size_limit_holds_after_decompression(api):
    api.fallback = Response([gzip.compress(b"0" * 10**6)], headers={"Content-Encoding": "gzip"})
    read = api.call(one(), max_response_bytes=1000)
    assert read.result.error and "over the limit" in read.result.text
    write = api.call(one(method="post"), max_response_bytes=1000)
    assert not write.result.error and "succeeded" in write.result.text


def repeated(base_url, method="post"):
    """A run in which the model makes the same write twice."""
    shop = connect(one(method=method), base_url=base_url, approval=False)
    return Agent(Scripted(calls("op"), calls("op"), "done"), tools=[shop]).run("go")


@pytest.mark.parametrize("status", [400, 404, 409, 422, 429])
def test_a_4xx_has_no_effect_whatever_its_words(api, status):
    body = {"message": "timeout must be positive"}
    result = repeated(api.says(respond(body, status)).url)
    assert told(result.calls[0])["details"] == {"status": status, "body": body}
    assert result.text == "done" and len(api.requests) == 2


@pytest.mark.parametrize(
    ("response", "unknown"),
    [
        *((respond({}, status), True) for status in (500, 502, 504, 303)),
        *((respond({}, status), False) for status in (503, 501, 307)),
        (Response([b"{", DROP]), True),
    ],
)
def test_other_failures_of_a_write_stop_its_repeat(api, response, unknown):
    result = repeated(api.says(response).url)
    assert bool(result.unsettled) == unknown
    assert result.pending and len(api.requests) == 1


def test_a_refused_connection_probably_had_no_effect():
    result = repeated(f"http://127.0.0.1:{free_port()}")
    assert not result.unsettled and result.pending


def hang_up(received):
    raise ConnectionAbortedError


@pytest.mark.parametrize("method", ["put", "delete", "post"])
def test_a_write_is_not_sent_again_when_a_kept_connection_breaks(api, method):
    result = repeated(api.says({}, hang_up).url, method)
    assert result.unsettled and len(api.requests) == 2


def test_a_read_is_retried(api):
    api.says(respond({}, 429, Retry_After="0"), hang_up, {"a": 1})
    assert told(api.call(one())) == {"a": 1}


def test_redirects_are_not_followed(api):
    with Api() as other:
        call = api.says(respond({}, 307, Location=other.url)).call(one(), auth=KEY)
    assert "not followed" in call.result.text and not other.requests


def test_credentials_are_masked_and_other_headers_are_not(api, caplog):
    caplog.set_level(logging.DEBUG)
    spec = one() | {
        "components": {"securitySchemes": {"k": {"type": "apiKey", "in": "query", "name": "k"}}}
    }
    options = {
        "auth": KEY,
        "headers": {"X-Version": "2022-11-28"},
        "call_headers": lambda ctx: {"Authorization": "Bearer user-0123456789"},
    }
    echo = rb'{"key": "sk\/0123456789abcdef", "user": "user-0123456789", "day": "2022-11-28"}'
    api.says(Response([echo]), Response([echo], status=401))
    results = [api.call(spec, **options).result.text for _ in range(2)]
    down = connect(spec, base_url=f"http://127.0.0.1:{free_port()}", retries=0, **options)
    results.append(call_once(down.tools()[0]).result.text)
    assert "0123456789" not in "".join(results) + caplog.text
    assert "2022-11-28" in results[0]
