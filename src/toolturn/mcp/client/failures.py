"""From the SDK's exceptions to ours, which say whether a request may have taken effect."""

import httpx2
from mcp import types
from mcp.client.oauth import OAuthError
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from pydantic import ValidationError

from toolturn._util.text import describe, encode, truncate
from toolturn.mcp.client.requester import Requester
from toolturn.mcp.errors import ConnectionLost, NotRun, ServerError, SessionExpired

_TURNED_AWAY = {
    types.INVALID_PARAMS: "validation",
    types.METHOD_NOT_FOUND: "failed",
    types.URL_ELICITATION_REQUIRED: "permission",
    **dict.fromkeys((-32020, -32021, -32022), "failed"),  # headers, capabilities, version
}
_STATUS_KINDS = {401: "permission", 403: "permission", 429: "transient"}
_NEVER_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError)


def start_failure(error: Exception, requester: Requester, stderr: str) -> NotRun:
    target, why = requester.target, _why(error, requester) + stderr
    if isinstance(error.__cause__ or error, _NEVER_SENT):
        return NotRun(f"{target} cannot be reached: {why}", "transient")
    return NotRun(f"{target} did not start: {why}", _STATUS_KINDS.get(requester.status, "failed"))


def request_failure(error: Exception, requester: Requester, stderr: str) -> ServerError:
    if isinstance(error.__cause__ or error, _NEVER_SENT):
        return start_failure(error, requester, stderr)
    target, status = requester.target, requester.status
    why = _why(error, requester) + stderr
    if isinstance(error, ConnectionClosedError) or status >= 500 or status == 408:
        return ConnectionLost(f"{target} gave no answer: {why}")
    refused = f"{target} refused the request: {why}"
    if isinstance(error, SessionNotFoundError):
        return SessionExpired(refused)
    if isinstance(error, OAuthError):
        return NotRun(refused, "permission")
    if isinstance(error, MCPError) and error.code in _TURNED_AWAY:
        return NotRun(refused, _STATUS_KINDS.get(status, _TURNED_AWAY[error.code]))
    if status >= 400:
        return NotRun(refused, _STATUS_KINDS.get(status, "failed"))
    return ServerError(f"{target} failed: {why}")


def _why(error: Exception, requester: Requester) -> str:
    if isinstance(error, ConnectionClosedError):
        why = describe(error.__cause__) if error.__cause__ else "the connection closed"
    elif isinstance(error, MCPError):
        data = "" if error.data in (None, "") else f" {encode(error.data).decode()}"
        code = f"HTTP {requester.status}" if requester.status >= 300 else error.code
        why = f"{error.message}{data} ({code})"
    elif isinstance(error, ValidationError):  # its text quotes parts of the reply
        why = "its reply is not valid MCP"
    elif isinstance(error, TimeoutError):
        why = f"no answer within {requester.target.start_timeout:g} s (start_timeout)"
    else:
        why = describe(error)
    return truncate(requester.mask(why), 100_000).rstrip(".") + "."
