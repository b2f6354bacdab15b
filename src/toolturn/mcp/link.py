"""A server that is reachable from any loop, through as many sessions as it takes."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, TypeVar

from toolturn.mcp import background, errand
from toolturn.mcp.errand import Errand
from toolturn.mcp.errors import ServerError
from toolturn.mcp.target import Target

if TYPE_CHECKING:
    from mcp import Client

    from toolturn.mcp.session import Session

T = TypeVar("T")

_MOST_PAGES = 1000
_RETRY_SECONDS = 30
_SHORTEST_TTL = 1.0  # most servers say 0, which would double the requests of a burst of calls


class Link:
    def __init__(self, target: Target) -> None:
        self.target = target
        self._pid = 0
        self._sessions: list[Session] = []
        self._tools: list[Any] | None = None
        self._stale, self._expires, self._retry_at = True, 0.0, 0.0

    def known_tools(self) -> list[Any] | None:
        """The server's list, if there is no reason to ask for it again."""
        sessions = self._sessions[-1:]
        watched = not sessions or sessions[0].watching or sessions[0].retired
        now = time.monotonic()
        fresh = now < self._retry_at if self._stale else watched or now < self._expires
        return self._tools if fresh and self._pid and not self._listing.locked() else None

    async def run(
        self, work: Callable[[], Awaitable[T]], headers: dict[str, str], own: dict[str, str]
    ) -> T:
        """Do work that uses `request`. The headers in `own` are for this errand alone."""
        asking = Errand(self.target, headers | own, asyncio.get_running_loop())

        async def in_background() -> T:
            if self._pid != os.getpid():  # the first use, or the first after a fork
                self._sessions, self._listing = [], asyncio.Lock()
                self._standing = Errand(self.target, headers, background.loop())
                self._pid = os.getpid()
            self._standing.headers = headers
            errand.current.set(asking)
            return await work()

        return await background.run_on(background.loop(), in_background())

    async def request(self, work: Callable[["Client"], Awaitable[T]]) -> T:
        from toolturn.mcp.session import SessionExpired

        asking = errand.current.get()
        try:
            return await self._session().request(work, asking)
        except SessionExpired:
            asking.status = 0
        return await self._session().request(work, asking)

    async def ask(self, work: Callable[["Client"], Awaitable[T]]) -> T:
        """A request that is no tool call, and so has no time limit from the executor."""

        async def bounded(client: "Client") -> T:
            async with asyncio.timeout(self.target.start_timeout):
                return await work(client)

        return await self.request(bounded)

    def _session(self) -> "Session":
        from toolturn.mcp.session import Session

        if not self._sessions or self._sessions[-1].retired:
            self._standing.status = 0
            living = [session for session in self._sessions if not session.task.done()]
            self._sessions = [*living, Session(self._standing, self._changed)]
        return self._sessions[-1]

    def _changed(self) -> None:
        self._stale, self._retry_at = True, 0.0

    async def every(self, feature: str, what: str) -> list[Any]:
        """Every page of `tools`, `resources`, `resource_templates` or `prompts`."""
        from mcp.shared.exceptions import MCPError
        from mcp.types import METHOD_NOT_FOUND

        async def pages(client: "Client") -> list[Any]:
            if what == "tools":
                self._stale = False  # before asking, so that a change meanwhile is not missed
            found: dict[str, Any] = {}
            cursor, seen = None, set[str | None]()
            while cursor not in seen:
                seen.add(cursor)
                if len(seen) > _MOST_PAGES:
                    raise OverflowError(f"its list of {what} has over {_MOST_PAGES} pages")
                try:
                    page = await getattr(client, f"list_{what}")(cursor=cursor)
                except MCPError as error:
                    offered = getattr(client.server_capabilities, feature) and what == feature
                    if offered or error.code != METHOD_NOT_FOUND:
                        raise
                    break
                for item in getattr(page, what):
                    key = getattr(item, "uri", None) or getattr(item, "uri_template", item.name)
                    found.setdefault(key, item)
                if what == "tools":
                    self._expires = time.monotonic() + max(page.ttl_ms / 1000, _SHORTEST_TTL)
                cursor = page.next_cursor
            return [*found.values()]

        return await self.ask(pages)

    async def tools(self) -> list[Any]:
        from toolturn.mcp.transports import log

        if (known := self.known_tools()) is not None:
            return known
        waited = self._listing.locked()
        async with self._listing:
            answered = not self._stale or time.monotonic() < self._retry_at
            if waited and answered and self._tools is not None:
                return self._tools
            try:
                listed = await self.every("tools", "tools")
            except ServerError as error:
                if self._tools is None:
                    raise
                # A run goes on without this server: its calls report what is wrong.
                log.warning("The last list of tools stays in use. %s", error)
                listed, self._stale = self._tools, True
                self._retry_at = time.monotonic() + _RETRY_SECONDS
            except BaseException:
                self._changed()
                raise
            if listed != self._tools:
                self._tools = listed
            assert self._tools is not None
            return self._tools

    def end_soon(self) -> None:
        """Safe from any thread, and from the garbage collector."""
        if self._pid == os.getpid():
            self._standing.loop.call_soon_threadsafe(self._end)

    def _end(self) -> None:
        self._tools = None
        for session in self._sessions:
            session.end()

    async def aclose(self) -> None:
        async def in_background() -> None:
            self._end()
            if self._sessions:
                await asyncio.wait([session.task for session in self._sessions])

        if self._pid == os.getpid():
            self.end_soon()  # even if the caller is cancelled at once
            await background.run_on(background.loop(), in_background())
