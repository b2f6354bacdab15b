"""Serving over Streamable HTTP, to those who may call."""

import asyncio
import hmac
import signal
import socket
import sys
from collections.abc import Iterable
from typing import Any

import uvicorn
from mcp.server.transport_security import TransportSecuritySettings
from starlette.datastructures import Headers
from starlette.responses import JSONResponse

from toolturn._util.hosts import is_loopback
from toolturn._util.options import as_list
from toolturn.errors import UsageError
from toolturn.mcp.base import LAST_ANSWERS_SECONDS
from toolturn.mcp.server.handlers import ToolServer

PATH = "/mcp"


def _in_url(host: str) -> str:
    return f"[{host}]" if ":" in host else host


def guarded_app(server: ToolServer, host: str, token: str | None, origins: Iterable[str]) -> Any:
    names = ("127.0.0.1", "localhost", "::1", host) if is_loopback(host) else ()
    local = [_in_url(name) + port for name in names for port in ("", ":*")]
    security = TransportSecuritySettings(
        # A page that rebinds its name to this address does not have the token. Without a token,
        # only the Host header gives it away.
        validate_host=not token,
        allowed_hosts=local,
        allowed_origins=[
            *(f"http://{name}" for name in local),
            *(origin.rstrip("/") for origin in as_list(origins)),
        ],
    )
    app = server.sdk.streamable_http_app(streamable_http_path=PATH, transport_security=security)
    if token:
        server.toolbox.config.masker.add_credential(token)
        app.add_middleware(_RequireToken, token)
    return app


class _RequireToken:
    def __init__(self, app: Any, token: str) -> None:
        self._app, self._token = app, token.encode()

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        app = self._app
        if scope["type"] != "lifespan":
            scheme, _, given = Headers(scope=scope).get("authorization", "").partition(" ")
            right = hmac.compare_digest(given.strip().encode(), self._token)
            if not (right and scheme.lower() == "bearer"):
                why = {"error": "invalid_token", "error_description": "Send the server's token."}
                app = JSONResponse(why, 401, {"WWW-Authenticate": "Bearer"})
        await app(scope, receive, send)


class _WebServer(uvicorn.Server):
    """The tools stop first, since uvicorn's exit cuts the streams that their answers need."""

    def __init__(self, tools: ToolServer, app: Any) -> None:
        config = uvicorn.Config(app, lifespan="on", log_config=None, access_log=False)
        config.timeout_graceful_shutdown = LAST_ANSWERS_SECONDS
        super().__init__(config)
        self._tools, self._loop = tools, asyncio.get_running_loop()

    def handle_exit(self, sig: int, frame: Any) -> None:
        leave = super().handle_exit
        if self._tools.stopping and sig == signal.SIGINT:  # a second Ctrl-C
            return leave(sig, frame)
        stopped = asyncio.run_coroutine_threadsafe(self._tools.stop(), self._loop)
        stopped.add_done_callback(lambda _: leave(sig, frame))


async def serve_http(server: ToolServer, app: Any, host: str, port: int) -> None:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except (OSError, OverflowError) as error:
        why = getattr(error, "strerror", None) or error
        raise UsageError(f"Cannot listen on {_in_url(host)}:{port}: {why}.") from None
    with listener:
        # asyncio sets this only on sockets that it made. Without it, an event waits 40 ms.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        url = f"http://{_in_url(host)}:{listener.getsockname()[1]}{PATH}"
        print(f"Serving MCP at {url}", file=sys.stderr, flush=True)
        web = _WebServer(server, app)
        serving = asyncio.create_task(web.serve([listener]))
        try:
            await asyncio.wait([serving])
        finally:
            await server.stop()
            web.should_exit = True
            await serving
