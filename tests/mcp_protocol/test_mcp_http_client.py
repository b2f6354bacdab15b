"""The client, against an HTTP server that can misbehave."""

import asyncio
import contextvars
import gzip
import json
import logging
import runpy
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from mcp.client.oauth import BearerAuth
from support import told

from toolturn import Toolbox
from toolturn.mcp import ServerError, connect

pytestmark = pytest.mark.slow

TOKEN = "token-0123456789abcdef"


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        site = self.server
        message = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if message.get("method") == "initialize":
            site.session = f"session-{len(site.fake.seen)}"
        elif self.headers.get("mcp-session-id", site.session) != site.session:
            return self.reply(404)
        reply = site.fake.handle(message)
        if message.get("method") == "tools/call":
            site.calls.append(self.headers)
            if fault := site.faults and site.faults.pop(0):
                if fault == "huge":
                    return self.reply_hugely()
                return None if fault == "drop" else self.reply(fault)
        self.reply(200 if reply else 202, reply)

    def do_GET(self):
        self.reply(405)

    def do_DELETE(self):
        self.server.deleted.append(self.headers["mcp-session-id"])
        self.reply(200)

    def reply(self, status, message=None):
        body = f"data: {json.dumps(message)}\n\n".encode() if message else b""
        self.send_response(status)
        self.send_header("content-type", "text/event-stream")
        self.send_header("content-length", str(len(body)))
        if self.server.session:
            self.send_header("mcp-session-id", self.server.session)
        self.end_headers()
        self.wfile.write(body)

    def reply_hugely(self):
        body = gzip.compress(b" " * (129 << 20), 1)
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-encoding", "gzip")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def site(kit):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler, bind_and_activate=False) as made:
        made.request_queue_size = 64
        made.server_bind()
        made.server_activate()
        made.fake = runpy.run_path(str(kit.programs / "fake_server.py"))["Fake"]({})
        made.session, made.calls, made.faults, made.deleted = None, [], [], []
        made.url = f"http://127.0.0.1:{made.server_port}/mcp"
        threading.Thread(target=made.serve_forever, args=(0.01,), daemon=True).start()
        yield made
        made.shutdown()


async def test_a_lost_session_is_opened_again_and_each_call_is_resent_once(site, kit):
    async with connect(site.url) as connection:
        await connection.list_tools()
        site.session = "restarted"
        made = await asyncio.gather(*(kit.acall(connection, "write", n=n) for n in range(5)))
        assert [told(call) for call in made] == [["write", {"n": n}] for n in range(5)]
        assert len(site.calls) == 5
        assert [m["method"] for m in site.fake.seen].count("initialize") == 2
        site.faults = [404] * 5
        assert not (await kit.acall(connection, "write")).result.unsettled
        assert len(site.calls) == 7
        await kit.acall(connection, "echo")
    assert site.session in site.deleted


@pytest.mark.parametrize("modern", [False, True])
@pytest.mark.parametrize(
    ("fault", "kind", "unknown"),
    [("drop", "failed", True), (502, "failed", True), (401, "permission", False)],
)
def test_a_call_that_may_have_run_is_never_resent(site, kit, modern, fault, kind, unknown):
    site.fake.settings["modern"], site.faults = modern, [fault, fault]
    with connect(site.url) as connection:
        write, read = kit.call(connection, "write"), kit.call(connection, "echo")
        assert (write.error, bool(write.result.unsettled)) == (kind, unknown)
        assert read.error and not read.result.unsettled
        assert len(site.calls) == 2
        assert kit.json(connection, "echo", a=1) == {"a": 1}


def test_a_tool_declared_as_a_read_is_retried(site, kit):
    site.faults = ["drop"]
    with connect(site.url, effect={"echo": "read"}) as connection:
        assert kit.json(connection, "echo", a=1) == {"a": 1}
    assert len(site.calls) == 2


def test_a_server_that_is_down_keeps_its_tools_and_has_had_no_effect(site, kit, caplog):
    site.fake.settings["modern"] = True
    with connect(site.url) as connection:
        tools = connection.tools()
        site.shutdown()
        site.server_close()
        kit.eventually(lambda: connection.tools() is tools and "stays in use" in caplog.text)
        call = kit.call(connection, "write")
    assert (call.error, call.result.unsettled) == ("transient", None)


def test_a_large_event_is_read(site, kit):
    with connect(site.url) as connection:
        assert len(kit.json(connection, "echo", a="x" * 2_000_000)["a"]) == 2_000_000


async def test_headers_are_computed_for_each_call_in_its_callers_context(site):
    tenant = contextvars.ContextVar("tenant", default="none")

    async def for_user(ctx):
        return {"Authorization": f"Bearer {ctx.deps}"}

    connection = connect(
        site.url, headers=lambda: {"X-Tenant": tenant.get()}, call_headers=for_user
    )

    async def call(n):
        tenant.set(f"tenant-{n}")
        await toolbox.acall("echo", "{}", deps=f"user-{n}")

    async with Toolbox([connection]) as toolbox:
        await asyncio.gather(*map(call, range(8)))
    assert sorted((h["x-tenant"], h["authorization"]) for h in site.calls) == [
        (f"tenant-{n}", f"Bearer user-{n}") for n in range(8)
    ]


def test_headers_that_cannot_be_computed_stop_the_call(site, kit):
    with connect(site.url, call_headers=lambda ctx: ctx.deps.headers) as connection:
        call = kit.call(connection, "write")
    assert "AttributeError" in told(call)["details"]
    assert (site.calls, call.result.unsettled) == ([], None)


@pytest.mark.parametrize("way", ["fixed", "computed", "auth", "query"])
def test_a_token_stays_out_of_errors_and_logs(site, kit, caplog, way):
    options = {
        "fixed": {"headers": {"Authorization": f"Bearer {TOKEN}"}},
        "computed": {"call_headers": lambda ctx: {"X-Api-Key": TOKEN}},
        "auth": {"auth": BearerAuth(TOKEN)},
    }.get(way, {})
    caplog.set_level(logging.DEBUG)
    with connect(site.url + f"?k={TOKEN}" * (way == "query"), **options) as connection:
        call = kit.call(connection, "write", error={"code": -32603, "message": f"Bad {TOKEN}"})
    assert way == "query" or TOKEN in str(site.calls[0])
    assert "Bad [masked" in call.result.text
    assert TOKEN not in call.result.text + caplog.text + repr(call.exception)


def test_an_address_where_nothing_listens_is_a_clear_error():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(ServerError, match="cannot be reached"):
            connect(f"http://127.0.0.1:{unused.getsockname()[1]}/mcp").tools()


def test_a_body_that_unpacks_past_the_limit_fails_only_its_call(site, kit):
    site.faults = ["huge"]
    with connect(site.url) as connection:
        failed = kit.call(connection, "write")
        assert failed.result.unsettled and "more than 128 MiB" in failed.result.text
        assert kit.json(connection, "echo", a=1) == {"a": 1}
