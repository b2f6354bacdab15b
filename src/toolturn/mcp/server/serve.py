"""`serve`: tools as an MCP server."""

import asyncio
import contextlib
import re
import signal
from collections.abc import Iterable
from typing import Any

from toolturn import Toolbox, Tools
from toolturn._util.hosts import is_loopback
from toolturn.errors import UsageError
from toolturn.mcp.base import need_sdk
from toolturn.mcp.server.stdio import claim_stdio

LOOPBACK = "127.0.0.1"


def serve(tools: Tools | Toolbox, **options: Any) -> None:
    """Serve until the input ends, Ctrl-C or SIGTERM. It takes the options of `aserve`."""

    async def main() -> None:
        serving = asyncio.ensure_future(aserve(tools, **options))

        def stop() -> None:
            if not serving.cancelling():
                serving.cancel()

        # Clients send it soon after they close the input, and it must not cut a write short.
        with contextlib.suppress(RuntimeError):  # on Windows, or off the main thread
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop)
        await serving

    with contextlib.suppress(KeyboardInterrupt, asyncio.CancelledError):
        asyncio.run(main())


async def aserve(
    tools: Tools | Toolbox,
    *,
    http: bool = False,
    host: str = LOOPBACK,
    port: int = 8000,
    token: str | None = None,
    origins: Iterable[str] = (),
    **options: Any,
) -> None:
    """Serve over stdio, or with `http` over Streamable HTTP. See docs/guides/mcp-server.md.

    `options` are `name`, `instructions`, `deps`, `search`, `server_id`, `approval_ttl`,
    `pause_ttl`, `unknown_ttl`, and those of `Toolbox`, such as `scopes` and `store`.
    """
    need_sdk()
    if not isinstance(http, bool):
        raise UsageError("http is True or False. The address goes in host= and port=.")
    token = _checked_token(token, host) if http else None
    stdio = None if http else claim_stdio()
    from toolturn.mcp.server.handlers import ToolServer

    server = ToolServer(tools, **options)
    await server.refresh()  # a fault in the tools is raised here, and not inside a transport
    if stdio:
        return await stdio.serve(server)
    from toolturn.mcp.server.http import guarded_app, serve_http

    await serve_http(server, guarded_app(server, host, token, origins), host, port)


def http_app(
    tools: Tools | Toolbox, *, token: str | None = None, origins: Iterable[str] = (), **options: Any
) -> Any:
    """An ASGI app that answers at `/mcp`. Without a token, it answers only to loopback names."""
    need_sdk()
    from toolturn.mcp.server.handlers import ToolServer
    from toolturn.mcp.server.http import guarded_app

    token = _checked_token(token, LOOPBACK)
    return guarded_app(ToolServer(tools, **options), LOOPBACK, token, origins)


def _checked_token(token: str | None, host: str) -> str | None:
    if token is None and not is_loopback(host):
        raise UsageError(
            f"Other machines can reach {host or 'every address'}, so a token is required. "
            "Pass token=, or on the command line set TOOLTURN_MCP_TOKEN."
        )
    if token is not None and not re.fullmatch("[!-~]+", token.strip()):
        raise UsageError("The token must be ASCII text without spaces, and not empty.")
    return token and token.strip()
