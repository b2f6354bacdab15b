"""The official client against `toolturn mcp serve`, in both eras."""

import asyncio
import contextlib
import json
import re
import signal
import sqlite3
import subprocess

import httpx2
import pytest
from mcp import Client, StdioServerParameters, types
from mcp.client.oauth import BearerAuth
from pydantic import BaseModel, computed_field
from starlette.testclient import TestClient

from toolturn import Media, Summary, Toolbox, UsageError, tool
from toolturn.mcp import ServerError, aserve, connect, http_app

slow = pytest.mark.slow
CARD = 'visa-"1111"-1111'
TOKEN = "served-0123456789"
YES = types.ElicitResult(action="accept", content={})
eras = pytest.mark.parametrize("mode", ["legacy", "2026-07-28"])


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return tmp_path_factory.mktemp("served") / "audit.db"


@pytest.fixture(scope="module")
def url(kit, store):
    options = "--mask", "CARD", "--store", str(store), "--origin", "https://app.example"
    with kit.served("shop.py", *options, CARD=CARD, TOOLTURN_MCP_TOKEN=TOKEN) as address:
        yield address


@pytest.fixture
def client(url, request):
    def make(mode, answer=None, asked=None):
        async def elicit(context, params):
            (asked if asked is not None else []).append(params.message)
            return answer

        return Client(
            url,
            mode=mode,
            auth=BearerAuth(TOKEN),
            elicitation_callback=elicit if answer else None,
            client_info=types.Implementation(name=request.node.name, version="1"),
        )

    return make


async def refunded(client):
    return (await client.call_tool("refunded")).structured_content["result"]


def test_output_schemas_describe_what_is_sent():
    class Node(BaseModel):
        children: list["Node"]

        @computed_field
        def size(self) -> int:
            return 1

    def schema_for(annotation):
        def function(): ...

        function.__annotations__["return"] = annotation
        return Toolbox([tool(function)]).declare("mcp")[0].get("outputSchema")

    assert schema_for(Node)["required"] == ["children", "size"]
    assert schema_for(int)["properties"] == {"result": {"type": "integer"}}
    assert "Node" in schema_for(list[Node])["$defs"]
    assert not any(map(schema_for, (str, None, bytes, Media, list[Media], Summary, Toolbox)))


@pytest.mark.parametrize("options", [{"host": "0.0.0.0"}, {"host": ""}, {"token": " "}])
async def test_another_address_needs_a_token(options):
    with pytest.raises(UsageError, match="token"):
        await aserve([], http=True, port=-1, **options)  # a port that could never be opened


@slow
@eras
async def test_declarations_validation_and_scopes(client, mode):
    async with client(mode) as shop:
        tools = {tool.name: tool for tool in (await shop.list_tools()).tools}
        assert tools["order"].annotations.read_only_hint
        assert not tools["refund"].annotations.read_only_hint
        assert tools["order"].output_schema["required"] == ["id", "note"]
        assert "wipe" not in tools and "ctx" not in tools["count"].input_schema["properties"]
        for name, arguments, kind in (
            ("wipe", {}, "permission"),
            ("lines", {"count": "many"}, "validation"),
            ("ordr", {}, "unknown_tool"),
            ("mistyped", {}, "invalid_result"),
        ):
            result = await shop.call_tool(name, arguments)
            assert (result.is_error, json.loads(result.content[0].text)["error"]) == (True, kind)


@slow
@eras
async def test_results_are_whole_structured_and_masked(client, mode):
    async with client(mode) as shop:
        order = await shop.call_tool("order", {"id": "A7"})
        assert order.structured_content == {"id": "A7", "note": "paid with [masked by toolturn]"}
        assert json.loads(order.content[0].text) == order.structured_content
        many = await shop.call_tool("lines", {"count": 5000})
        assert (
            len(json.loads(many.content[0].text)) == len(many.structured_content["result"]) == 5000
        )
        assert [b.text for b in (await shop.call_tool("lines", {"count": 0})).content] == ["[]"]
        for text, value in ("null", "null"), ("", None):
            labelled = await shop.call_tool("label", {"text": text})
            assert labelled.structured_content == {"result": value}
        words, image, file = (await shop.call_tool("receipt")).content
        assert (words.text, image.type, file.resource.text) == (
            "here",
            "image",
            "[masked by toolturn]",
        )


@slow
@eras
async def test_progress(client, mode):
    steps = []

    async def note(progress, total, message):
        steps.append((progress, message))

    async with client(mode) as shop:
        await shop.call_tool("count", progress_callback=note)
    assert steps == [(0, "a"), (1, "b")]


@slow
@eras
async def test_an_approved_call_runs_once_with_the_values_shown(client, mode, store):
    asked = []
    async with client(mode, YES, asked) as shop:
        before = await refunded(shop)
        reference = (await shop.call_tool("refund", {"cents": 5})).content[0].text
        assert await refunded(shop) == [*before, 5]
        await shop.call_tool("refund", {"cents": 6, "reference": "a\u202eb\x1b"})
    assert reference in asked[0] and "Pays out 5 cents." in asked[0]
    assert r"a\u202eb\u001b" in asked[1] and len(asked) == 2
    with contextlib.closing(sqlite3.connect(store)) as database:
        rows = "".join(
            repr(database.execute(f"select * from {table}").fetchall())
            for (table,) in database.execute(
                "select name from sqlite_master where type = 'table'"
            ).fetchall()
        )
    assert reference in rows and "call_decided" in rows and "visa" not in rows


@slow
@eras
@pytest.mark.parametrize(
    "answer",
    [
        None,
        types.ElicitResult(action="decline"),
        types.ElicitResult(action="cancel"),
        types.ElicitResult(action="accept", content={"approve": False}),
    ],
    ids=["cannot ask", "decline", "cancel", "unticked"],
)
async def test_a_call_is_refused_without_a_yes(client, mode, answer):
    async with client(mode, answer) as shop:
        result = await shop.call_tool("refund", {"cents": 404})
        assert result.is_error and ("denied" if answer else "pending") in result.content[0].text
        assert 404 not in await refunded(shop)


@slow
async def test_an_approval_serves_only_its_own_call_and_only_once(client):
    async with client("2026-07-28", YES) as shop:

        def send(cents, state=None, answered=True):
            responses = {"approval": YES} if answered else None
            return shop.session.call_tool(
                "refund",
                {"cents": cents},
                request_state=state,
                input_responses=responses,
                allow_input_required=True,
            )

        before = await refunded(shop)
        unasked = await send(1)  # an answer to a question that was never put
        assert (await send(999, unasked.request_state)).is_error
        assert (await send(1, unasked.request_state)).is_error
        assert (await send(1, "made up")).is_error
        assert (await send(1, (await send(1)).request_state, answered=False)).is_error
        state = (await send(2)).request_state
        results = await asyncio.gather(*(send(2, state) for _ in range(3)))
        assert sorted(result.is_error for result in results) == [False, True, True]
        assert await refunded(shop) == [*before, 2]


@slow
@eras
async def test_an_unknown_outcome_makes_only_that_clients_next_write_ask(client, url, mode):
    asked = []
    async with client(mode, YES, asked) as shop, Client(url, auth=BearerAuth(TOKEN)) as other:
        assert "unknown" in (await shop.call_tool("ship", {"fail": True})).content[0].text
        for caller in other, shop, shop:
            assert not (await caller.call_tool("ship")).is_error
    [question] = asked
    assert "ship may have taken effect" in question


@slow
@eras
async def test_a_write_that_was_cancelled_is_not_repeated_unasked(client, mode, kit, tmp_path):
    path = tmp_path / "saved"
    async with client(mode) as shop:
        first = asyncio.create_task(shop.call_tool("save", {"path": str(path), "seconds": 1}))
        await asyncio.to_thread(kit.eventually, path.exists)
        first.cancel()
        await asyncio.wait([first])
        await refunded(shop)  # reads go on
        during = await shop.call_tool("save", {"path": str(path), "seconds": 0})
        await asyncio.to_thread(kit.eventually, path.read_text)
        after = await shop.call_tool("save", {"path": str(path), "seconds": 1})
    assert all("outcome is unknown" in result.content[0].text for result in (during, after))
    assert path.read_text() == "whole"


@slow
def test_a_write_whose_connection_dropped_is_not_repeated_unasked(url, kit, tmp_path):
    path = tmp_path / "saved"
    params = {"name": "save", "arguments": {"path": str(path)}}
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    with httpx2.Client(headers={"Authorization": f"Bearer {TOKEN}"}, trust_env=False) as http:
        http.headers["mcp-session-id"] = http.post(url, json=HELLO).headers["mcp-session-id"]
        with http.stream("POST", url, json=call):
            kit.eventually(path.exists)
        kit.eventually(path.read_text)
        assert "outcome is unknown" in http.post(url, json=call | {"id": 2}).text


@slow
@pytest.mark.parametrize("protocol", ["auto", "handshake"])
def test_our_client_learns_of_an_unknown_outcome_and_keeps_the_hint(kit, protocol):
    command = [*kit.toolturn, "mcp", "serve", kit.programs / "shop.py"]
    with Toolbox([connect(command, protocol=protocol, approval=False)]) as shop:
        mistyped = json.loads(kit.call(shop, "mistyped").result.text)
        assert (mistyped["error"], mistyped["hint"]) == ("invalid_result", "Do not repeat it.")
        assert not shop.unsettled
        told = json.loads(kit.call(shop, "ship", fail=True).result.text)
        assert told["details"] == "ConnectionResetError: the carrier hung up"
        assert "Do not repeat it" in told["hint"]
        assert [doubt.name for doubt in shop.unsettled] == ["ship"]


@slow
async def test_questions_and_doubts_expire(kit, capsys):
    @tool(effect="write")
    def ship(fail: bool = False) -> str:
        """Ship."""
        assert not fail
        return "shipped"

    options = {"approval_ttl": 0, "unknown_ttl": 1}
    serving = asyncio.create_task(aserve([ship], http=True, port=0, **options))
    while not (printed := capsys.readouterr().err):
        await asyncio.sleep(0.01)
    address = printed.split()[-1]
    try:
        async with connect(address, approval=False, elicit=lambda _: True) as shop:
            await kit.acall(shop, "ship", fail=True)
            assert "expired" in (await kit.acall(shop, "ship")).result.text
            while (await kit.acall(shop, "ship")).error:
                await asyncio.sleep(0.1)
        async with httpx2.AsyncClient(trust_env=False) as http:
            rebound = await http.post(address, json={}, headers={"Host": "other.example"})
        assert rebound.status_code == 421
    finally:
        serving.cancel()
        await asyncio.wait([serving])


@slow
@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Authorization": ""}, 401),
        ({"Authorization": "Bearer wrong"}, 401),
        ({"Origin": "https://other.example"}, 403),
        ({"Origin": "http://localhost.other.example"}, 403),
        ({"Origin": "https://app.example"}, 200),
        ({"Origin": "http://localhost:5173"}, 200),
    ],
)
def test_the_token_and_the_origin_are_checked(url, headers, status):
    accept = {"Accept": "application/json, text/event-stream", "Authorization": f"Bearer {TOKEN}"}
    response = httpx2.post(url, json=HELLO, headers=accept | headers, trust_env=False)
    assert response.status_code == status


@slow
@pytest.mark.parametrize("protocol", ["auto", "handshake"])
def test_our_client_against_our_server(url, kit, protocol):
    with pytest.raises(ServerError, match="HTTP 401"):
        connect(url, protocol=protocol).tools()
    headers = {"Authorization": f"Bearer {TOKEN}"}
    with connect(url, headers=headers, protocol=protocol, elicit=lambda _: True) as shop:
        assert kit.call(shop, "refund", cents=1, reference="r").result.text == "r"
        assert kit.json(shop, "lines", count=1) == [{"sku": "sku-0"}]


@slow
@eras
async def test_approval_and_scopes_over_stdio(kit, mode):
    async def elicit(context, params):
        return YES

    command, *args = (*kit.toolturn, "mcp", "serve", "shop", "--scope", "admin")
    server = StdioServerParameters(command=command, args=args, cwd=kit.programs)
    async with Client(server, mode=mode, elicitation_callback=elicit) as shop:
        await shop.call_tool("refund", {"cents": 7})
        assert await refunded(shop) == [7]
        assert not (await shop.call_tool("wipe")).is_error


HELLO = {
    "jsonrpc": "2.0",
    "id": 0,
    "method": "initialize",
    "params": {
        "protocolVersion": "2025-06-18",
        "capabilities": {},
        "clientInfo": {"name": "test", "version": "1"},
    },
}


@slow
def test_the_app_runs_in_another_asgi_server():
    with TestClient(http_app([], token=TOKEN, name="mine")) as http:
        assert http.post("/mcp", json=HELLO).status_code == 401
        accepted = http.post("/mcp", json=HELLO, headers={"Authorization": f"Bearer {TOKEN}"})
    assert '"name":"mine"' in accepted.text


@slow
def test_only_protocol_reaches_stdout_and_the_server_ends_with_its_input(kit):
    messages = [
        HELLO,
        {"method": "notifications/initialized"},
        {"method": "notifications/unheard_of"},
        {"id": 1, "method": "ping"},
        {"id": 2, "method": "unheard/of"},
        {"id": 3, "method": "tools/call", "params": {"name": "noisy"}},
    ]
    lines = "not json\n" + "".join(json.dumps({"jsonrpc": "2.0", **m}) + "\r\n" for m in messages)
    command = [*kit.toolturn, "mcp", "serve", kit.programs / "shop.py"]
    ended = subprocess.run(command, input=lines, capture_output=True, text=True, check=True)
    replies = sorted(map(json.loads, ended.stdout.splitlines()), key=lambda reply: reply["id"])
    _, pong, unknown, result = replies
    assert (pong["result"], unknown["error"]["code"]) == ({}, -32601)
    assert result["result"]["content"] == [{"type": "text", "text": "done"}]
    for source in "at import", "by a tool", "the descriptor", "by a child", "at exit":
        assert source in ended.stderr


@slow
@pytest.mark.parametrize("terminates", [False, True])
def test_a_write_finishes_even_if_the_client_cancels_it_and_leaves(kit, tmp_path, terminates):
    path = tmp_path / "saved"
    call = {"name": "save", "arguments": {"path": str(path)}}
    command = [*kit.toolturn, "mcp", "serve", kit.programs / "shop.py"]
    with subprocess.Popen(
        command, text=True, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as server:
        for message in HELLO, {"id": 1, "method": "tools/call", "params": call}:
            print(json.dumps({"jsonrpc": "2.0", **message}), file=server.stdin, flush=True)
        kit.eventually(path.exists)
        if terminates:
            server.terminate()
        cancel = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}}
        server.communicate(json.dumps(cancel) + "\n")
    assert (server.returncode, path.read_text()) == (0, "whole")


@contextlib.contextmanager
def started(kit, *options):
    with subprocess.Popen(
        [*kit.toolturn, "mcp", "serve", kit.programs / "shop.py", *options],
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE),
    ) as server:
        try:
            yield server
            assert (server.wait(30), "Traceback" in server.stderr.read()) == (0, False)
        finally:
            server.kill()


@slow
@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT, None])
def test_a_stdio_server_that_stops_answers_its_write(kit, tmp_path, stop):
    path = tmp_path / "saved"
    call = {"name": "save", "arguments": {"path": str(path), "seconds": 0.5 if stop else 3.5}}
    with started(kit) as server:
        for message in HELLO, {"id": 1, "method": "tools/call", "params": call}:
            print(json.dumps({"jsonrpc": "2.0", **message}), file=server.stdin, flush=True)
        kit.eventually(path.exists)
        if stop:
            server.send_signal(stop)
        else:
            server.stdin.close()
        _, answer = map(json.loads, server.stdout)
    assert answer["result"]["content"] == [{"type": "text", "text": "saved"}]


@slow
@eras
@pytest.mark.parametrize(("stop", "seconds"), [(signal.SIGTERM, 3.5), (signal.SIGINT, 1)])
async def test_an_http_server_that_stops_answers_its_write(kit, tmp_path, mode, stop, seconds):
    path = tmp_path / "saved"
    with started(kit, "--http", "--port", "0") as server:
        address = next(m[0] for line in server.stderr if (m := re.search(r"http:\S+", line)))
        async with Client(address, mode=mode) as shop:
            await shop.list_tools()
            arguments = {"path": str(path), "seconds": seconds}
            saving = asyncio.create_task(shop.call_tool("save", arguments))
            await asyncio.to_thread(kit.eventually, path.exists)
            server.send_signal(stop)
            while not (late := await shop.call_tool("refunded")).is_error:
                pass
            assert "stopp" in late.content[0].text
            assert (await saving).content[0].text == "saved"


@slow
def test_ctrl_c_ends_a_stdio_server_quietly(kit):
    with started(kit) as server:
        print(json.dumps(HELLO), file=server.stdin, flush=True)
        server.stdout.readline()
        server.send_signal(signal.SIGINT)
