"""How talking to an MCP server fails."""

from toolturn.errors import ToolturnError


class ServerError(ToolturnError):
    """An MCP server cannot be started, or failed a request."""


class NotRun(ServerError):
    """The request never reached the server, or the server rejected it."""

    def __init__(self, message: str, kind: str = "failed") -> None:
        super().__init__(message)
        self.kind = kind


class SessionExpired(NotRun):
    """The server does not know the session, so it has not looked at the request."""


class ErrorReply(ServerError):
    """The server answered with a JSON-RPC error, perhaps after the request took effect."""

    def __init__(self, message: str, words: str = "", kind: str = "failed") -> None:
        super().__init__(message)
        self.words, self.kind = words, kind


class ConnectionLost(ServerError, ConnectionError):
    """The connection ended before the answer came, so the request may have taken effect."""
