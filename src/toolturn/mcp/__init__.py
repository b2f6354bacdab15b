"""The Model Context Protocol in both directions. The SDK is imported only on first use."""

from toolturn.mcp.client import Connection, connect
from toolturn.mcp.config import load
from toolturn.mcp.errors import ConnectionLost, ServerError
from toolturn.mcp.serving import aserve, http_app, serve
from toolturn.mcp.target import Elicitation

__all__ = [
    "Connection",
    "ConnectionLost",
    "Elicitation",
    "ServerError",
    "aserve",
    "connect",
    "http_app",
    "load",
    "serve",
]
