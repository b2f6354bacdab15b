"""What `Browser` and `Desktop` share: one session, started on first use, on a loop of its own."""

import asyncio
import contextlib
import importlib.util
import os
import threading
from abc import abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Generic, Protocol, TypeVar

from toolturn import Tool
from toolturn import ToolOptions as ToolOptions
from toolturn._util.blocking import Closing
from toolturn._util.log import log
from toolturn._util.loops import BackgroundLoop, run_on
from toolturn._util.text import describe
from toolturn.errors import ToolError, UsageError, missing_extra

_HARMLESS_VARIABLES = ("PATH", "HOME", "USER", "LANG", "TZ", "TMPDIR", "LD_LIBRARY_PATH")
_WINDOWS_VARIABLES = ("SYSTEMROOT", "TEMP", "TMP", "LOCALAPPDATA")


class Session(Protocol):
    """A running browser or desktop."""

    @property
    def alive(self) -> bool: ...


S = TypeVar("S", bound=Session)
T = TypeVar("T")
Starter = Callable[[contextlib.AsyncExitStack], Awaitable[S]]


class Device(Closing, Generic[S]):
    """A toolset whose tools take turns on one session, whichever thread or loop calls them."""

    def __init__(self) -> None:
        self._tools: Sequence[Tool] = ()
        self._host: _Host[S] | None = None
        self._lock = threading.Lock()

    @abstractmethod
    def _make_tools(self) -> Sequence[Tool]:
        """Raises `UsageError` if something that the session needs is not installed."""

    @abstractmethod
    async def _start(self, cleanup: contextlib.AsyncExitStack) -> S: ...

    async def list_tools(self) -> Sequence[Tool]:
        """The tools. Listing them starts nothing."""
        self._tools = self._tools or self._make_tools()
        return self._tools

    async def _use(self, work: Callable[[S], Awaitable[T]]) -> T:
        with self._lock:
            if self._host is None or self._host.background.loop is None:  # or lost by a fork
                self._host = _Host(type(self).__name__.lower(), self._start)
            done = run_on(self._host.background.start(), self._host.use(work))
        return await done

    async def aclose(self) -> None:
        """End every process that this started. The next call starts afresh."""
        with self._lock:
            host, self._host = self._host, None
        if host:
            await host.background.aclose()


class _Host(Generic[S]):
    """A session is tied to the loop that started it, and the caller's loop may not last."""

    def __init__(self, name: str, start: Starter[S]) -> None:
        self.background = BackgroundLoop(f"toolturn-{name}", self._end)
        self._name, self._start = name, start
        self._cleanup = contextlib.AsyncExitStack()
        self._turn = asyncio.Lock()
        self._starting: asyncio.Task[S] | None = None
        self._users: set[asyncio.Task[Any]] = set()

    async def _end(self) -> None:
        for user in self._users:
            user.cancel()
        starting = [self._starting] if self._starting else []
        await asyncio.gather(*self._users, *starting, return_exceptions=True)
        try:
            await self._cleanup.aclose()
        except Exception as error:
            log.warning("The %s did not close cleanly: %s", self._name, describe(error))

    async def use(self, work: Callable[[S], Awaitable[T]]) -> T:
        user = asyncio.current_task()
        assert user
        self._users.add(user)
        user.add_done_callback(self._users.discard)
        async with self._turn:
            return await work(await self._session())

    async def _session(self) -> S:
        # Shielded, since a start that is cut short would lose track of its processes.
        self._starting = self._starting or asyncio.create_task(self._started())
        session = await asyncio.shield(self._starting)
        if session.alive:
            return session
        self._starting = None
        raise ToolError(
            f"The {self._name} has stopped, and what was open in it is lost.",
            hint="The next call starts a new one. Begin again from there.",
        )

    async def _started(self) -> S:
        await self._cleanup.aclose()
        try:
            return await self._start(self._cleanup)
        except Exception as error:
            await self._cleanup.aclose()
            self._starting = None
            why = error if isinstance(error, UsageError) else describe(error)
            log.warning("The %s did not start: %s", self._name, why)
            raise ToolError(
                f"The {self._name} did not start: {why}", hint="Tell the user."
            ) from None


def require_module(name: str, feature: str) -> None:
    if importlib.util.find_spec(name) is None:
        raise missing_extra("computer", feature)


def minimal_environment(*more: str) -> dict[str, str]:
    """Enough for a program to run, without the user's keys, display or session bus."""
    names = (*_HARMLESS_VARIABLES, *_WINDOWS_VARIABLES, *more)
    return {k: v for k, v in os.environ.items() if k in names or k.startswith("LC_")}


def checked_size(option: str, size: Any) -> tuple[int, int]:
    match size:
        case (int(width), int(height)) if min(size) >= 100 and max(size) <= 8192:
            return width, height
    raise UsageError(f"{option} is (width, height), each from 100 to 8192 pixels, not {size!r}.")
