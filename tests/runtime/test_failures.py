"""The table in docs/guides/side-effects.md, with real clients against a server that misbehaves."""

import asyncio
import contextlib
import dataclasses
import random
import socket
import struct
import threading
import urllib.request

import aiohttp
import botocore.config
import botocore.session
import httpx
import pytest
import requests

from toolturn import Agent, NoEffect, OutcomeUnknown, ToolError, tool
from toolturn.testing import Scripted, calls

PATIENCE = 0.05


def serve(listener):
    with contextlib.suppress(OSError):
        while True:
            connection, _ = listener.accept()
            threading.Thread(target=misbehave, args=[connection], daemon=True).start()


def misbehave(connection):
    with connection, contextlib.suppress(OSError, IndexError):
        fault = connection.recv(65536).split()[1].decode().split("/")[1]
        if fault == "reset":
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            return
        if fault != "stall":
            head = f"HTTP/1.1 {fault} Failed\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
            connection.sendall(head.encode())
        while connection.recv(65536):
            pass


@pytest.fixture(scope="module")
def url_for():
    with socket.create_server(("127.0.0.1", 0)) as listener, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        threading.Thread(target=serve, args=[listener], daemon=True).start()
        ports = {"refuse": closed.getsockname()[1]}
        yield lambda f: f"http://127.0.0.1:{ports.get(f, listener.getsockname()[1])}/{f}"


async def with_aiohttp(url, timeout):
    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(timeout)) as session:
        (await session.post(url)).raise_for_status()


def with_botocore(url, timeout):
    config = botocore.config.Config(read_timeout=timeout, retries={"total_max_attempts": 1})
    keys = {"aws_access_key_id": "a", "aws_secret_access_key": "b"}
    session = botocore.session.get_session()
    session.create_client("sqs", "eu-west-1", endpoint_url=url, config=config, **keys).list_queues()


async def with_async_httpx(url, timeout):
    async with httpx.AsyncClient(timeout=timeout, verify=False) as client:
        (await client.post(url)).raise_for_status()


CLIENTS = {
    "requests": lambda url, timeout: requests.post(url, timeout=timeout).raise_for_status(),
    "httpx": lambda url, t: httpx.post(url, timeout=t, verify=False).raise_for_status(),
    "async httpx": lambda url, timeout: asyncio.run(with_async_httpx(url, timeout)),
    "aiohttp": lambda url, timeout: asyncio.run(with_aiohttp(url, timeout)),
    "urllib": lambda url, timeout: urllib.request.urlopen(url, timeout=timeout),
    "botocore": with_botocore,
}
LOST = ("reset", "stall", "500", "502", "504")


def raised(error):
    raise error


def wrapped(error):
    raise ToolError("The bank failed.") from error


STYLES = {"raised": raised, "wrapped": wrapped, "returned": lambda error: {"error": str(error)}}


def expected(fault, style, effect):
    """What the model's identical retry meets, and whether the first outcome is unknown."""
    if effect == "read":
        return "runs", False
    if effect == "idempotent":
        return "runs", fault in (*LOST, "refuse")
    if fault in LOST:
        return "asks" if effect == "write" else "refused", True
    if style == "wrapped" or effect is None:
        return "runs", False
    return "asks", style == "raised" and fault != "refuse"


def retried(first, effect, second=None):
    keys = []

    @tool(effect=effect, retries=0)
    def pay(cents: int, note: str = "") -> object:
        keys.append(cents)
        return first() if len(keys) == 1 else "paid"

    model = Scripted(calls("pay", cents=5), second or calls("pay", cents=5), "Done.")
    result = Agent(model, tools=[pay]).run("Pay")
    unknown = result.calls[0].result.unsettled is not None
    if result.pending:
        assert result.pending[0].unsettled == (result.calls[0].id,)
        return "asks", unknown
    return "runs" if len(keys) == 2 else "refused", unknown


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["refuse", *LOST, "400", "404", "429", "503"])
@pytest.mark.parametrize("client", CLIENTS)
def test_real_clients_failures(url_for, client, fault):
    with pytest.raises(Exception) as caught:
        CLIENTS[client](url_for(fault), PATIENCE if fault == "stall" else 10)
    table = [(s, e) for s in STYLES for e in (None, "read", "idempotent", "write")]
    got = {(s, e): retried(lambda s=s: STYLES[s](caught.value), e) for s, e in table}
    assert got == {(s, e): expected(fault, s, e) for s, e in table}


@dataclasses.dataclass
class Answer:
    ok: bool
    error: str


def hidden():
    try:
        raise TimeoutError
    except TimeoutError:
        raise ToolError("Try again.", retry_after=1) from None


def checked():
    try:
        raise TimeoutError
    except TimeoutError as error:
        raise NoEffect("The bank has no such payment.") from error


@pytest.mark.parametrize(
    ("first", "outcome"),
    [
        (hidden, ("asks", True)),
        (checked, ("runs", False)),
        (lambda: raised(ToolError("The timeout must be positive.")), ("runs", False)),
        (lambda: raised(ToolError("Slow.", kind="timeout")), ("asks", True)),
        (lambda: raised(ExceptionGroup("", [ConnectionResetError()])), ("asks", True)),
        (lambda: {"ok": False, "message": "Read timed out."}, ("asks", True)),
        (lambda: {"error": "socket hang up", "order": "A7"}, ("asks", True)),
        (lambda: {"status": "error", "code": 504}, ("asks", True)),
        (lambda: "Payment failed: 502 Bad Gateway", ("asks", True)),
        (lambda: raised(ToolError("Refund failed: Read timed out.")), ("asks", True)),
        (lambda: Answer(ok=False, error="Read timed out."), ("asks", True)),
        (lambda: "Could not refund: 504 Server Error", ("asks", True)),
        (lambda: "HTTPConnectionPool(host='bank', port=443): Read timed out.", ("asks", True)),
        (lambda: raised(ToolError("There is no such crash report.")), ("runs", False)),
        (lambda: {"error": "The balance is 500 cents."}, ("asks", False)),
        (lambda: {"success": False, "reason": "declined"}, ("asks", False)),
        (lambda: {"paid": 500, "error": None, "timeout": 30}, ("runs", False)),
        (lambda: {"paid": 500, "error": ""}, ("runs", False)),
        (lambda: "Paid, with no timeout.", ("runs", False)),
    ],
)
def test_other_ways_in_which_a_write_reports(first, outcome):
    assert retried(first, "write") == outcome


def test_a_read_never_has_an_unknown_outcome():
    assert retried(lambda: raised(OutcomeUnknown("?")), "read") == ("runs", False)


@pytest.mark.parametrize(
    ("effect", "error", "second", "outcome"),
    [
        (None, TimeoutError(), {"cents": "5", "note": "again"}, "refused"),
        (None, TimeoutError(), {"cents": 6}, "runs"),
        ("write", TimeoutError(), {"cents": 6}, "asks"),
        ("write", ConnectionRefusedError(), {"cents": 5.0, "note": ""}, "asks"),
        ("write", ConnectionRefusedError(), {"cents": 6}, "runs"),
    ],
)
def test_what_a_failure_stops(effect, error, second, outcome):
    assert retried(lambda: raised(error), effect, calls("pay", **second))[0] == outcome


FAULTS = [
    lambda: raised(TimeoutError()),
    lambda: wrapped(ConnectionResetError()),
    lambda: {"error": "Request failed with status code 504"},
    lambda: raised(KeyError("id")),
]


@pytest.mark.parametrize("seed", range(40))
def test_a_model_that_retries_at_random_never_pays_twice_and_is_never_stuck(seed, tmp_path):
    rng = random.Random(seed)
    unconfirmed, decided, looked = set(), set(), []

    @tool(effect="write")
    def pay(order: str, note: str = "") -> object:
        assert order not in unconfirmed or order in decided, "paid twice"
        decided.discard(order)
        if rng.random() < 0.5:
            return "paid"
        unconfirmed.add(order)
        return rng.choice(FAULTS)()

    def look(city: str, note: str = "") -> object:
        looked.append(city)
        return rng.choice([*FAULTS, lambda: "sunny"])()

    def any_call():
        name, key = rng.choice([("pay", "order"), ("look", "city")])
        return calls(name, **{key: rng.choice("AB"), "note": str(rng.randrange(3))})

    saved, store = None, tmp_path / "runs.db" if seed % 8 == 0 else None
    for prompt in range(6):
        replies = [[any_call() for _ in range(rng.randint(1, 2))] for _ in range(rng.randint(1, 4))]
        model = Scripted(calls("look", city="A"), *replies, "Done.")
        agent = Agent(model, tools=[pay, look], store=store)
        chat = agent.conversation("c") if store else agent.conversation(saved=saved)
        result = chat.run(f"Prompt {prompt}")
        assert result.calls[0].attempts == 1
        while result.pending and rng.random() < 0.8:
            first = result.pending[0]
            if rng.random() < 0.5:
                decided.add(first.arguments["order"])
                result = chat.resume(approve=[first])
            else:
                result = chat.resume(deny=[first])
        assert not [c for c in result.calls if isinstance(c.exception, AssertionError)]
        decided.clear()
        saved = chat.to_json()


def test_a_result_that_repeats_its_arguments_is_no_failure():
    @tool(effect="write")
    def open_ticket(title: str) -> str:
        return f"Opened: {title}"

    model = Scripted(calls("open_ticket", title="Login timed out"), "Done.")
    assert Agent(model, tools=[open_ticket]).run("Go").calls[0].error is None
