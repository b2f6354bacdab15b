"""What a server's error means for the outcome of a call."""

import sys

import pytest
from support import told

from toolturn import Agent
from toolturn.mcp import connect
from toolturn.testing import Scripted, calls

pytestmark = pytest.mark.slow

LOST = [
    "timeout of 30000ms exceeded",
    "Request failed with status code 504",
    "Request failed with status code 502",
    "Request failed with status code 500",
    "Request timeout",
    "MCP error -32001: Request timed out",
    "ReadTimeout",
    "Server disconnected without sending a response.",
    "TypeError: fetch failed",
    "unexpected EOF",
    "socket hang up",
    "read ECONNRESET",
    "write EPIPE",
    "This operation was aborted",
    "context deadline exceeded",
    "rpc error: code = Canceled desc = context canceled",
    'Post "https://bank.example/pay": EOF',
    "read tcp 10.0.0.2:51234->10.0.0.9:443: i/o timeout",
    "upstream connect error or disconnect/reset before headers",
    "Server error '502 Bad Gateway' for url 'https://bank.example/pay'",
    "('Connection aborted.', RemoteDisconnected('Remote end closed connection without response'))",
    "[Errno 32] Broken pipe",
    "server closed the connection unexpectedly",
    "Lost connection to MySQL server during query",
    "java.net.SocketTimeoutException: Read timed out",
    "A task was canceled.",
    '{"status": 504, "message": "Endpoint request failed"}',
]
REFUSED = [
    "Insufficient funds",
    "No such order: 504",
    "The amount must be at most 500",
    "Request failed with status code 404",
    "Request failed with status code 429",
    "connect ECONNREFUSED 127.0.0.1:5432",
    "getaddrinfo ENOTFOUND bank.example",
    "Permission denied",
]


@pytest.fixture(scope="module")
def bank(kit):
    with connect([sys.executable, kit.programs / "failing_server.py"], approval=False) as server:
        yield server


def twice(bank, name, **arguments):
    model = Scripted(calls(name, **arguments), calls(name, **arguments), "Done.")
    return Agent(model, tools=[bank]).run("Go")


@pytest.mark.parametrize("form", ["result", "json-rpc"])
@pytest.mark.parametrize("words", LOST + REFUSED)
def test_a_failed_write_is_not_repeated_unasked(bank, words, form):
    result = twice(bank, "pay", words=words, form=form)
    assert bool(result.unsettled) == (words in LOST)
    [again] = result.pending
    assert again.unsettled


def test_a_crash_that_the_sdk_does_not_describe_is_an_unknown_outcome(bank):
    assert twice(bank, "pay", words="account", form="crash").unsettled


@pytest.mark.parametrize("form", ["result", "json-rpc", "crash"])
def test_the_failure_of_a_tool_hinted_read_only_stops_nothing(bank, form):
    result = twice(bank, "balance", words=LOST[0], form=form)
    first, second = result.calls
    assert (result.status, bool(result.unsettled)) == ("completed", False)
    assert told(second)["details"] == told(first)["details"]
