"""The Model Context Protocol in both directions. The SDK is imported only on first use."""

from toolturn._toolsets.pins import ToolChange, accept_changes, tool_changes
from toolturn.mcp.client.config import load
from toolturn.mcp.client.connection import Connection, connect
from toolturn.mcp.client.target import Elicitation
from toolturn.mcp.errors import ConnectionLost, ServerError
from toolturn.mcp.server.serve import aserve, http_app, serve

__all__ = [
    "Connection",
    "ConnectionLost",
    "Elicitation",
    "ServerError",
    "ToolChange",
    "accept_changes",
    "aserve",
    "connect",
    "http_app",
    "load",
    "serve",
    "tool_changes",
]
