"""One life of a connection, from start to end, owned by one task on the background loop."""

import asyncio
import contextlib
import contextvars
import functools
import importlib.metadata
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import anyio
import httpx2
from mcp import Client, types
from mcp.client import NotificationFilter
from mcp.client.oauth import OAuthError
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from pydantic import ValidationError

from toolturn.core.jsontext import clip, encode
from toolturn.mcp import background, errand
from toolturn.mcp.errand import Errand
from toolturn.mcp.errors import ConnectionLost, NotRun, ServerError
from toolturn.mcp.repairs import repair
from toolturn.mcp.target import Elicitation
from toolturn.mcp.transports import Child, http_transport, log
from toolturn.runtime.faults import describe
from toolturn.runtime.invoke import invoke
from toolturn.runtime.threads import unwrap
from toolturn.tools.callbacks import is_async

T = TypeVar("T")

_TURNED_AWAY = {
    types.INVALID_PARAMS: "validation",
    types.METHOD_NOT_FOUND: "failed",
    types.URL_ELICITATION_REQUIRED: "permission",
    **dict.fromkeys((-32020, -32021, -32022), "failed"),  # headers, capabilities, version
}
_STATUS_KINDS = {401: "permission", 403: "permission", 429: "transient"}
_NEVER_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError)
_CLOSING_SECONDS = 3


class SessionExpired(NotRun):
    """The server does not know the session, so it has not looked at the request."""


class Session:
    def __init__(self, standing: Errand, on_change: Callable[[], None]) -> None:
        """`standing` serves the messages that no caller asked for, such as the handshake."""
        self._standing, self._target, self._on_change = standing, standing.target, on_change
        self.watching = False
        """Whether the server has promised to announce changes to its tools."""
        self.retired = False
        self._client: Client | None = None
        self._child: Child | None = None
        self._failure: ServerError | None = None
        self._errands: list[Errand] = []
        self._settled, self._ending = asyncio.Event(), asyncio.Event()
        context = contextvars.Context()  # not the first caller's, which later ones would share
        context.run(errand.current.set, standing)
        self.task = asyncio.create_task(self._live(), context=context)
        background.owners[self.task] = self._ending
        self.task.add_done_callback(background.owners.pop)

    def end(self) -> None:
        self.retired = True
        self._ending.set()

    async def request(self, work: Callable[[Client], Awaitable[T]], asking: Errand) -> T:
        self._errands.append(asking)
        try:
            await self._settled.wait()
            if self._failure:
                raise NotRun(str(self._failure), getattr(self._failure, "kind", "failed"))
            if self._client is None or self._ending.is_set():
                raise NotRun(f"{self._target} was closed.")
            try:
                return await work(self._client)
            except Exception as error:
                failure = await self._explained(error, asking)
            raise failure  # outside the handler, so that the unmasked error is not attached
        finally:
            self._errands.remove(asking)
            if self.retired and not self._errands:
                self.end()

    async def _live(self) -> None:
        probing = self._target.protocol == "auto"
        try:
            error = await self._attempt("auto" if probing else "legacy")
            # Some handshake-era servers exit on a first message that is not `initialize`.
            if probing and self._child and isinstance(error, ConnectionClosedError):
                error = await self._attempt("legacy")
            if error:
                self._failure = await self._explained(error, self._standing, starting=True)
        finally:
            self.end()
            self._settled.set()

    async def _attempt(self, mode: str) -> Exception | None:
        """Connect and stay connected. Returns what kept the connection from opening."""
        target = self._target
        self._child = Child(target, self._child_exited) if target.command else None
        client = Client(
            self._child.transport() if self._child else http_transport(target),
            mode=mode,
            cache=None,
            client_info=types.Implementation(
                name="toolturn", version=importlib.metadata.version("toolturn")
            ),
            elicitation_callback=self._elicit if target.elicit else None,
            middleware=[NotificationFilter(self._notice), repair],
            validate_tool_results=False,  # the call has run, so what it said must be passed on
        )

        async def limit_closing() -> None:
            await self._ending.wait()
            scope.deadline = anyio.current_time() + (_CLOSING_SECONDS if self._client else 0)

        scope = anyio.CancelScope(deadline=anyio.current_time() + target.start_timeout)
        limiter = asyncio.create_task(limit_closing())
        try:
            with scope:
                async with client, anyio.create_task_group() as tasks:
                    await tasks.start(self._subscribe, client)
                    if not self._ending.is_set():
                        scope.deadline, self._client = float("inf"), client
                        self._settled.set()
                        self._on_change()
                    await self._ending.wait()
                    tasks.cancel_scope.cancel()
        except Exception as error:
            while isinstance(error, ExceptionGroup):
                error = error.exceptions[0]
            return None if self._client or self._ending.is_set() else error
        finally:
            limiter.cancel()
        return None if self._client or self._ending.is_set() else TimeoutError()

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
                    scope.deadline, subscribed = float("inf"), True
                    self.watching = bool(changes.honored.tools_list_changed)
                    task_status.started()
                    async for _ in changes:
                        pass
            self.watching = False
        if not subscribed:
            task_status.started()

    async def _elicit(self, context: Any, params: Any) -> types.ElicitResult:
        target, schema = self._target, getattr(params, "requested_schema", None)
        assert target.elicit
        question = Elicitation(target.name, params.message, schema, getattr(params, "url", None))
        asking = errand.current.get()
        if asking not in self._errands:  # over stdio, a question does not name its call
            asking = self._errands[-1] if self._errands else self._standing
        ask = invoke(functools.partial(target.elicit, question), is_async=is_async(target.elicit))
        try:
            answer = unwrap(await background.run_on(asking.loop, ask))
            if answer is not True and not isinstance(answer, dict):
                return types.ElicitResult(action="cancel" if answer is None else "decline")
            if schema is None:
                return types.ElicitResult(action="accept")
            fields = schema.get("properties", {}).items()
            defaults = {name: field["default"] for name, field in fields if "default" in field}
            content = defaults if answer is True else defaults | answer
            return types.ElicitResult(action="accept", content=content)
        except Exception as error:
            log.warning("%s: elicit= failed: %s", target, asking.mask(describe(error)))
            return types.ElicitResult(action="cancel")

    async def _explained(
        self, error: Exception, asking: Errand, *, starting: bool = False
    ) -> ServerError:
        """Above all, says whether the request may have taken effect."""
        status, cause = asking.status, error.__cause__ or error
        why = describe(error)
        if isinstance(error, MCPError):
            data = "" if error.data in (None, "") else f" {encode(error.data).decode()}"
            why = f"{error.message}{data} ({f'HTTP {status}' if status >= 300 else error.code})"
        elif isinstance(error, ValidationError):  # its text quotes parts of the reply
            why = "its reply is not valid MCP"
        elif isinstance(error, TimeoutError):
            why = f"no answer within {self._target.start_timeout:g} s (start_timeout)"
        closed = isinstance(error, ConnectionClosedError)
        if closed:
            why = describe(cause) if cause is not error else "the connection closed"
        why = clip(asking.mask(why), 100_000).rstrip(".") + "."
        if self._child and (closed or starting):
            self.retired = True
            why += await self._child.last_words()
        if isinstance(cause, _NEVER_SENT):
            return NotRun(f"{self._target} cannot be reached: {why}", "transient")
        if starting:
            kind = _STATUS_KINDS.get(status, "failed")
            return NotRun(f"{self._target} did not start: {why}", kind)
        if closed or status >= 500 or status == 408:
            self.retired |= self._target.protocol == "sse"
            return ConnectionLost(f"{self._target} gave no answer: {why}")
        # After a restart, many servers answer an old session with 400 instead of 404.
        self.retired |= isinstance(error, SessionNotFoundError) or (status == 400 and self.watching)
        refused = f"{self._target} refused the request: {why}"
        if isinstance(error, SessionNotFoundError):
            return SessionExpired(refused)
        if isinstance(error, OAuthError):
            return NotRun(refused, "permission")
        if isinstance(error, MCPError) and error.code in _TURNED_AWAY:
            return NotRun(refused, _STATUS_KINDS.get(status, _TURNED_AWAY[error.code]))
        if status >= 400:
            return NotRun(refused, _STATUS_KINDS.get(status, "failed"))
        return ServerError(f"{self._target} failed: {why}")
