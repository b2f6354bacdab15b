"""One life of a connection, owned by one task on the background loop, and what its errors mean."""

import asyncio
import contextlib
import contextvars
import importlib.metadata
import math
import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import anyio
import httpx2
from mcp import Client, types
from mcp.client import NotificationFilter
from mcp.client.oauth import OAuthError
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from pydantic import ValidationError

from toolturn._toolsets.headers import call_callback
from toolturn._util.loops import run_on
from toolturn._util.text import describe, encode, truncate
from toolturn._util.threads import unwrap
from toolturn.mcp.base import log
from toolturn.mcp.client.target import Elicitation, RequestContext, current_request
from toolturn.mcp.client.transports import Child, http_transport, repair
from toolturn.mcp.client.watchdog import Watchdog
from toolturn.mcp.errors import ConnectionLost, ErrorReply, NotRun, ServerError, SessionExpired

T = TypeVar("T")

_CLOSING_SECONDS = 3
_REJECTION_KINDS = {
    types.METHOD_NOT_FOUND: "failed",
    types.URL_ELICITATION_REQUIRED: "permission",
    **dict.fromkeys((-32020, -32021, -32022), "failed"),  # headers, capabilities, version
}
_STATUS_KINDS = {401: "permission", 403: "permission", 429: "transient"}
_NEVER_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError)


class Session:
    """One open connection. A retired session is replaced, never reopened."""

    def __init__(self, own_context: RequestContext, on_change: Callable[[], None]) -> None:
        """`own_context` is for the messages that no caller asked for, such as the handshake."""
        self._own_context, self._on_change = own_context, on_change
        self._target = own_context.target
        self.watching = False
        """Whether the server has promised to announce changes to its tools."""
        self.retired = False
        """It takes no new requests, and ends with the last of those that it has."""
        self._closing = False
        self._client: Client | None = None
        self._child: Child | None = None
        self._start_failure: NotRun | None = None
        self._requests: list[RequestContext] = []
        self._sent_at: dict[asyncio.Future[Any], float] = {}
        """When each request that waits for an answer was sent."""
        self._ping_wanted = asyncio.Event()
        self._watchdog = Watchdog(self._ping_wanted.set)
        self._start_finished, self._ending = asyncio.Event(), asyncio.Event()
        context = contextvars.Context()  # not the first caller's, which later ones would share
        context.run(current_request.set, own_context)
        self.task = asyncio.create_task(self._run(), context=context)

    def end(self) -> None:
        self.retired = True
        self._ending.set()

    def end_after_writes(self) -> None:
        self.retired = self._closing = True
        if not any(caller.must_finish for caller in self._requests):
            self.end()

    async def request(self, send: Callable[[Client], Awaitable[T]], caller: RequestContext) -> T:
        self._requests.append(caller)
        try:
            await self._start_finished.wait()
            if self._start_failure:  # a copy, since several callers may be waiting
                raise NotRun(str(self._start_failure), self._start_failure.kind)
            if self._client is None or self._ending.is_set():
                raise NotRun(f"{self._target} was closed.")
            try:
                answer = send(self._client)
                return await (self._watched(answer) if self._child else answer)
            except Exception as error:
                failure = await self._failed(error, caller)
            raise failure  # outside the handler, so that the unmasked error is not attached
        finally:
            self._requests.remove(caller)
            if self._closing or (self.retired and not self._requests):
                self.end_after_writes()

    async def _watched(self, answer: Awaitable[T]) -> T:
        """Wait for a child's answer, and tell the watchdog if the wait is abandoned."""
        # In a task of its own: the SDK is slow to cancel, and the next call must not get in first.
        sending = asyncio.ensure_future(answer)
        self._sent_at[sending] = time.monotonic()
        try:
            return await asyncio.shield(sending)
        except (asyncio.CancelledError, TimeoutError):
            self._retire_if_stuck(self._sent_at.pop(sending))
            sending.cancel()
            await asyncio.wait([sending])
            raise
        finally:
            self._sent_at.pop(sending, None)

    def _retire_if_stuck(self, abandoned: float) -> None:
        """It is not ended, so that the calls that it already has may finish."""
        if not self.retired and self._watchdog.is_stuck(abandoned, self._sent_at.values()):
            log.warning("%s has stopped answering, and will be restarted.", self._target)
            self.retired = True

    async def _send_pings(self, client: Client) -> None:
        while await self._ping_wanted.wait():
            self._ping_wanted.clear()
            # An error is a sign of life too, and the watchdog hears it from the transport.
            with contextlib.suppress(Exception), anyio.move_on_after(self._target.start_timeout):
                if client.session.discover_result is None:
                    await client.session.send_ping()
                else:  # the stateless revision has no ping
                    await client.session.send_discover(client.protocol_version)

    async def _failed(self, error: Exception, caller: RequestContext) -> ServerError:
        """Explain the error, and retire this session if no later request could work either."""
        stderr = ""
        if self._child and isinstance(error, ConnectionClosedError):
            self.retired = True
            stderr = await self._child.explain_end()
        failure = request_failure(error, caller, stderr)
        stream_lost = isinstance(failure, ConnectionLost) and self._target.protocol == "sse"
        # After a restart, many servers answer an old session with 400 instead of 404.
        forgotten = caller.status == 400 and self.watching
        if stream_lost or forgotten or isinstance(failure, SessionExpired):
            self.retired = True
        return failure

    async def _run(self) -> None:
        probing = self._target.protocol == "auto"
        try:
            error = await self._attempt("auto" if probing else "legacy")
            # Some handshake-era servers exit on a first message that is not `initialize`.
            if probing and self._child and isinstance(error, ConnectionClosedError):
                error = await self._attempt("legacy")
            if error:
                self.retired = True
                stderr = await self._child.explain_end() if self._child else ""
                self._start_failure = start_failure(error, self._own_context, stderr)
        finally:
            self.end()
            self._start_finished.set()

    async def _attempt(self, mode: str) -> Exception | None:
        """Connect and stay connected. Returns what kept the connection from opening."""
        target = self._target
        self._child = (
            Child(target, self._watchdog.heard, self._child_exited) if target.command else None
        )
        client = Client(
            self._child.transport() if self._child else http_transport(target),
            mode=mode,
            cache=None,
            client_info=types.Implementation(
                name="toolturn", version=importlib.metadata.version("toolturn")
            ),
            elicitation_callback=self._elicit if target.elicit else None,
            middleware=[NotificationFilter(self._notice), repair],
            validate_tool_results=False,  # the call has run, so what it returned must be passed on
        )

        async def limit_closing() -> None:
            await self._ending.wait()
            scope.deadline = anyio.current_time() + (_CLOSING_SECONDS if self._client else 0)

        scope = anyio.CancelScope(deadline=anyio.current_time() + target.start_timeout)
        limiter = asyncio.create_task(limit_closing())
        failure: Exception = TimeoutError()
        try:
            with scope:
                async with client, anyio.create_task_group() as tasks:
                    await tasks.start(self._subscribe, client)
                    tasks.start_soon(self._send_pings, client)
                    if not self._ending.is_set():
                        scope.deadline = math.inf
                        self._client = client
                        self._start_finished.set()
                        self._on_change()
                    await self._ending.wait()
                    tasks.cancel_scope.cancel()
        except Exception as error:
            failure = error
        finally:
            limiter.cancel()
        while isinstance(failure, ExceptionGroup):
            failure = failure.exceptions[0]
        return None if self._client or self._ending.is_set() else failure

    def _child_exited(self) -> None:
        if self._client:  # before that, it may be a wrapper that has left the server running
            self.retired = True
            asyncio.get_running_loop().call_later(0.2, self.end)  # time to read its last replies

    def _notice(self, message: Any) -> Any:
        if message.method == "notifications/tools/list_changed":
            self._on_change()
        return message

    async def _subscribe(self, client: Client, *, task_status: Any) -> None:
        """In the stateless era, changes are announced only to those who ask."""
        tools = client.server_capabilities.tools
        self.watching = client.session.discover_result is None
        subscribed = False
        if not self.watching and tools and tools.list_changed:
            with contextlib.suppress(Exception), anyio.move_on_after(2) as scope:
                async with client.listen(tools_list_changed=True) as changes:
                    scope.deadline = math.inf
                    subscribed = True
                    self.watching = bool(changes.honored.tools_list_changed)
                    task_status.started()
                    async for _ in changes:
                        pass
            self.watching = False
        if not subscribed:
            task_status.started()

    async def _elicit(self, context: Any, params: Any) -> types.ElicitResult:
        target = self._target
        schema = getattr(params, "requested_schema", None)
        assert target.elicit
        question = Elicitation(target.name, params.message, schema, getattr(params, "url", None))
        caller = current_request.get()
        if caller not in self._requests:  # over stdio, a question does not name its call
            caller = self._requests[-1] if self._requests else self._own_context
        ask = call_callback(target.elicit, question)
        try:
            answer = unwrap(await run_on(caller.loop, ask))
            return _elicit_result(answer, schema)
        except Exception as error:
            log.warning("%s: elicit= failed: %s", target, caller.mask(describe(error)))
            return types.ElicitResult(action="cancel")


def _elicit_result(answer: Any, schema: dict[str, Any] | None) -> types.ElicitResult:
    if answer is not True and not isinstance(answer, dict):
        return types.ElicitResult(action="cancel" if answer is None else "decline")
    if schema is None:
        return types.ElicitResult(action="accept")
    fields = schema.get("properties", {}).items()
    defaults = {name: field["default"] for name, field in fields if "default" in field}
    content = defaults if answer is True else defaults | answer
    return types.ElicitResult(action="accept", content=content)


def start_failure(error: Exception, caller: RequestContext, stderr: str) -> NotRun:
    """The error for a connection that did not open."""
    target = caller.target
    why = _reason(error, caller) + stderr
    if isinstance(error.__cause__ or error, _NEVER_SENT):
        return NotRun(f"{target} cannot be reached: {why}", "transient")
    return NotRun(f"{target} did not start: {why}", _STATUS_KINDS.get(caller.status, "failed"))


def request_failure(error: Exception, caller: RequestContext, stderr: str) -> ServerError:
    """Our error for one of the SDK's. Its type says whether the request may have taken effect."""
    if isinstance(error.__cause__ or error, _NEVER_SENT):
        return start_failure(error, caller, stderr)
    target, status = caller.target, caller.status
    why = _reason(error, caller) + stderr
    if isinstance(error, ConnectionClosedError) or status >= 500 or status == 408:
        return ConnectionLost(f"{target} gave no answer: {why}")
    refused = f"{target} refused the request: {why}"
    if isinstance(error, SessionNotFoundError):
        return SessionExpired(refused)
    if isinstance(error, OAuthError):
        return NotRun(refused, "permission")
    if isinstance(error, MCPError) and error.code in _REJECTION_KINDS:
        return NotRun(refused, _STATUS_KINDS.get(status, _REJECTION_KINDS[error.code]))
    # Servers also use this code for a result that breaks its schema, after the tool has run.
    invalid = isinstance(error, MCPError) and error.code == types.INVALID_PARAMS
    kind = "validation" if invalid else "failed"
    if status >= 400:
        return NotRun(refused, _STATUS_KINDS.get(status, kind))
    if isinstance(error, MCPError) and not _is_unreadable_reply(error):
        return ErrorReply(f"{target} failed: {why}", why, kind)
    return ServerError(f"{target} failed: {why}")


def _is_unreadable_reply(error: MCPError) -> bool:
    """Whether the SDK or our transport made the error, in place of a reply that it cannot read."""
    return error.code in (types.PARSE_ERROR, types.INVALID_REQUEST)


def _reason(error: Exception, caller: RequestContext) -> str:
    if isinstance(error, ConnectionClosedError):
        why = describe(error.__cause__) if error.__cause__ else "the connection closed"
    elif isinstance(error, MCPError):
        data = "" if error.data in (None, "") else f" {encode(error.data).decode()}"
        code = f"HTTP {caller.status}" if caller.status >= 300 else error.code
        why = f"{error.message}{data} ({code})"
    elif isinstance(error, ValidationError):  # its text quotes parts of the reply
        why = "its reply is not valid MCP"
    elif isinstance(error, TimeoutError):
        why = f"no answer within {caller.target.start_timeout:g} s (start_timeout)"
    else:
        why = describe(error)
    return truncate(caller.mask(why), 100_000).rstrip(".") + "."
