"""One life of a connection, from start to end, owned by one task on the background loop."""

import asyncio
import contextlib
import contextvars
import functools
import importlib.metadata
import math
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import anyio
from mcp import Client, types
from mcp.client import NotificationFilter
from mcp.shared.exceptions import ConnectionClosedError

from toolturn._util.concurrency import run_on, unwrap
from toolturn._util.text import describe
from toolturn.mcp.client.failures import request_failure, start_failure
from toolturn.mcp.client.repairs import repair
from toolturn.mcp.client.requester import Requester, current_requester
from toolturn.mcp.client.target import Elicitation
from toolturn.mcp.client.transports import Child, http_transport
from toolturn.mcp.errors import ConnectionLost, NotRun, ServerError, SessionExpired
from toolturn.mcp.shared import log
from toolturn.runtime.invoke import invoke
from toolturn.tools.callbacks import is_async

T = TypeVar("T")

_CLOSING_SECONDS = 3


class Session:
    def __init__(self, nobody: Requester, on_change: Callable[[], None]) -> None:
        """`nobody` is the requester of messages that no caller asked for, such as the handshake."""
        self._nobody, self._on_change = nobody, on_change
        self._target = nobody.target
        self.watching = False
        """Whether the server has promised to announce changes to its tools."""
        self.retired = False
        """It takes no new requests, and ends with the last of those that it has."""
        self._closing = False
        self._client: Client | None = None
        self._child: Child | None = None
        self._start_failure: NotRun | None = None
        self._requesters: list[Requester] = []
        self._settled, self._ending = asyncio.Event(), asyncio.Event()
        context = contextvars.Context()  # not the first caller's, which later ones would share
        context.run(current_requester.set, nobody)
        self.task = asyncio.create_task(self._live(), context=context)

    def end(self) -> None:
        self.retired = True
        self._ending.set()

    def end_after_writes(self) -> None:
        self.retired = self._closing = True
        if not any(requester.must_finish for requester in self._requesters):
            self.end()

    async def request(self, send: Callable[[Client], Awaitable[T]], requester: Requester) -> T:
        self._requesters.append(requester)
        try:
            await self._settled.wait()
            if self._start_failure:  # a copy, since several callers may be waiting
                raise NotRun(str(self._start_failure), self._start_failure.kind)
            if self._client is None or self._ending.is_set():
                raise NotRun(f"{self._target} was closed.")
            try:
                return await send(self._client)
            except Exception as error:
                failure = await self._failed(error, requester)
            raise failure  # outside the handler, so that the unmasked error is not attached
        finally:
            self._requesters.remove(requester)
            if self._closing or (self.retired and not self._requesters):
                self.end_after_writes()

    async def _failed(self, error: Exception, requester: Requester) -> ServerError:
        """Explain the error, and retire this session if no later request could work either."""
        stderr = ""
        if self._child and isinstance(error, ConnectionClosedError):
            self.retired = True
            stderr = await self._child.last_words()
        failure = request_failure(error, requester, stderr)
        stream_lost = isinstance(failure, ConnectionLost) and self._target.protocol == "sse"
        # After a restart, many servers answer an old session with 400 instead of 404.
        forgotten = requester.status == 400 and self.watching
        self.retired |= stream_lost or forgotten or isinstance(failure, SessionExpired)
        return failure

    async def _live(self) -> None:
        probing = self._target.protocol == "auto"
        try:
            error = await self._attempt("auto" if probing else "legacy")
            # Some handshake-era servers exit on a first message that is not `initialize`.
            if probing and self._child and isinstance(error, ConnectionClosedError):
                error = await self._attempt("legacy")
            if error:
                self.retired = True
                stderr = await self._child.last_words() if self._child else ""
                self._start_failure = start_failure(error, self._nobody, stderr)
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
        failure: Exception = TimeoutError()
        try:
            with scope:
                async with client, anyio.create_task_group() as tasks:
                    await tasks.start(self._subscribe, client)
                    if not self._ending.is_set():
                        scope.deadline = math.inf
                        self._client = client
                        self._settled.set()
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
        requester = current_requester.get()
        if requester not in self._requesters:  # over stdio, a question does not name its call
            requester = self._requesters[-1] if self._requesters else self._nobody
        ask = invoke(functools.partial(target.elicit, question), is_async=is_async(target.elicit))
        try:
            return _elicit_result(unwrap(await run_on(requester.loop, ask)), schema)
        except Exception as error:
            log.warning("%s: elicit= failed: %s", target, requester.mask(describe(error)))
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
