"""Requests to one server from any loop, through as many sessions as it takes."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import TYPE_CHECKING, TypeVar

from toolturn._util.loops import BackgroundLoop, ShieldedTask, run_on
from toolturn.mcp.client.target import RequestContext, Target, current_request
from toolturn.mcp.errors import SessionExpired

if TYPE_CHECKING:
    from mcp import Client

    from toolturn.mcp.client.session import Session

T = TypeVar("T")

_open: set["Session"] = set()
"""A forked child keeps its parent's here, since collecting them would close their connections."""


async def _end(sessions: Iterable["Session"], *, after_writes: bool = False) -> None:
    loop = asyncio.get_running_loop()
    ours = [session for session in sessions if session.task.get_loop() is loop]
    for session in ours:
        if after_writes:
            session.end_after_writes()
        else:
            session.end()
    if ours:
        await asyncio.wait([session.task for session in ours])


# The SDK's connections must be opened and closed by one task, and must outlive any caller's loop.
# The blocking bridge's loop will not do, since a tool may block it.
_background = BackgroundLoop("toolturn-mcp", lambda: _end(_open))


class Reconnector:
    """Keeps a session open to one server, and opens another when it ends."""

    def __init__(
        self, target: Target, on_change: Callable[[], None], on_close: Callable[[], None]
    ) -> None:
        """Both run on the background loop, `on_change` when the tools may have changed."""
        self.target, self._on_change, self._on_close = target, on_change, on_close
        self._sessions: list[Session] = []
        self._own_context: RequestContext | None = None
        """For the messages that no caller asked for, such as the handshake."""

    @property
    def may_change_silently(self) -> bool:
        """Whether a session is open whose server has not promised to announce changes."""
        sessions = self._sessions  # read once, since the background loop may replace it
        if not sessions:
            return False
        latest = sessions[-1]
        return not (latest.watching or latest.retired)

    async def run(
        self, work: Callable[[], Awaitable[T]], headers: dict[str, str], extra: dict[str, str]
    ) -> T:
        """Do work that uses `request`. The headers in `extra` are for this work alone."""
        must_finish = isinstance(asyncio.current_task(), ShieldedTask)
        caller = RequestContext(
            self.target, headers | extra, asyncio.get_running_loop(), must_finish
        )
        loop = _background.loop or _background.start()

        async def in_background() -> T:
            # The first use in this process.
            if self._own_context is None or self._own_context.loop is not loop:
                self._sessions = []
                self._own_context = RequestContext(self.target, headers, loop)
            self._own_context.headers = headers
            current_request.set(caller)
            return await work()

        return await run_on(loop, in_background())

    async def request(self, send: Callable[["Client"], Awaitable[T]]) -> T:
        """Send a request, and send it once more if the session had expired."""
        caller = current_request.get()
        try:
            return await self._session().request(send, caller)
        except SessionExpired:
            caller.status = 0
        return await self._session().request(send, caller)

    async def timed_request(self, send: Callable[["Client"], Awaitable[T]]) -> T:
        """For what is no tool call, and so has no time limit from the executor."""

        async def timed(client: "Client") -> T:
            async with asyncio.timeout(self.target.start_timeout):
                return await send(client)

        return await self.request(timed)

    def _session(self) -> "Session":
        if not self._sessions or self._sessions[-1].retired:
            from toolturn.mcp.client.session import Session

            assert self._own_context
            self._own_context.status = 0
            session = Session(self._own_context, self._on_change)
            _open.add(session)
            session.task.add_done_callback(lambda _: _open.remove(session))
            self._sessions = [*(old for old in self._sessions if old in _open), session]
        return self._sessions[-1]

    def end_soon(self) -> None:
        """Safe from any thread, and from the garbage collector."""
        if self._sessions and _background.loop:
            asyncio.run_coroutine_threadsafe(self._close(), _background.loop)

    async def aclose(self) -> None:
        if _background.loop:
            await asyncio.shield(run_on(_background.loop, self._close()))

    async def _close(self) -> None:
        self._on_close()
        await _end(self._sessions, after_writes=True)
