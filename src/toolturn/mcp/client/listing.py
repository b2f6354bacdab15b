"""A server's lists: reading all their pages, and knowing when its tools need listing again."""

import asyncio
import os
import time
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Any, Literal

from toolturn.mcp.base import log
from toolturn.mcp.client.reconnector import Reconnector
from toolturn.mcp.errors import ServerError

if TYPE_CHECKING:
    from mcp import Client

Kind = Literal["tools", "resources", "resource_templates", "prompts"]

_KEYS = {
    "tools": "name",
    "resources": "uri",
    "resource_templates": "uri_template",
    "prompts": "name",
}
MAX_PAGES = 1000
_RETRY_SECONDS = 30
MIN_TTL = 1.0  # most servers say 0, which would double the requests of a burst of calls


async def _pages(client: "Client", kind: Kind) -> AsyncIterator[Any]:
    from mcp.shared.exceptions import MCPError
    from mcp.types import METHOD_NOT_FOUND

    cursor = None
    seen: set[str | None] = set()
    while cursor not in seen:
        seen.add(cursor)
        if len(seen) > MAX_PAGES:
            raise OverflowError(f"its list of {kind} has over {MAX_PAGES} pages")
        try:
            page = await getattr(client, f"list_{kind}")(cursor=cursor)
        except MCPError as error:
            promised = getattr(client.server_capabilities, kind, None)  # templates never are
            if promised or error.code != METHOD_NOT_FOUND:
                raise
            return
        yield page
        cursor = page.next_cursor


async def list_all(client: "Client", kind: Kind) -> tuple[list[Any], float]:
    """The items, each once, and the seconds for which the list is valid."""
    found: dict[str, Any] = {}
    ttl = 0.0
    async for page in _pages(client, kind):
        for item in getattr(page, kind):
            found.setdefault(getattr(item, _KEYS[kind]), item)
        ttl = page.ttl_ms / 1000
    return list(found.values()), ttl


class ToolList:
    """The tools as the server last listed them. The list stays one object until it differs."""

    def __init__(self) -> None:
        self._tools: list[Any] | None = None
        self._stale = True
        self._expires = 0.0
        self._retry_at = 0.0
        self._lock = asyncio.Lock()
        self._pid = os.getpid()

    def changed(self) -> None:
        self._stale = True
        self._retry_at = 0.0

    def forget(self) -> None:
        """After a close, a server that does not start again is an error."""
        self._tools = None

    def if_fresh(self, server: Reconnector) -> list[Any] | None:
        """The list, if there is no reason to ask for it again. Safe from any thread."""
        if self._lock.locked():
            return None
        if self._stale:
            fresh = time.monotonic() < self._retry_at
        else:
            fresh = not server.may_change_silently or time.monotonic() < self._expires
        return self._tools if fresh else None

    async def fetch(self, server: Reconnector) -> list[Any]:
        if self._pid != os.getpid():  # the lock is tied to the loop of the fork's parent
            self._lock = asyncio.Lock()
            self._pid = os.getpid()
        if (known := self.if_fresh(server)) is not None:
            return known
        waited = self._lock.locked()
        async with self._lock:
            answered = not self._stale or time.monotonic() < self._retry_at
            if waited and answered and self._tools is not None:
                return self._tools
            try:
                listed = await server.timed_request(self._list)
            except ServerError as error:
                if self._tools is None:
                    raise
                # A run continues without this server: its calls report what is wrong.
                log.warning("The last list of tools stays in use. %s", error)
                self._stale = True
                self._retry_at = time.monotonic() + _RETRY_SECONDS
                return self._tools
            except BaseException:
                self.changed()
                raise
            if self._tools is None or listed != self._tools:
                self._tools = listed
            return self._tools

    async def _list(self, client: "Client") -> list[Any]:
        self._stale = False  # before asking, so that a change meanwhile is not missed
        listed, ttl = await list_all(client, "tools")
        self._expires = time.monotonic() + max(ttl, MIN_TTL)
        return listed
