"""How talking to an MCP server fails."""

import importlib.util

from toolturn.core.errors import ToolturnError, missing_extra


class ServerError(ToolturnError):
    """An MCP server cannot be started, or failed a request."""


class NotRun(ServerError):
    """The request never reached the server, or the server turned it away."""

    def __init__(self, message: str, kind: str = "failed") -> None:
        super().__init__(message)
        self.kind = kind


class ConnectionLost(ServerError, ConnectionError):
    """The connection ended before the answer came, so the request may have taken effect."""


def need_sdk() -> None:
    if importlib.util.find_spec("mcp") is None:
        raise missing_extra("mcp", "MCP")
