"""Event loops on daemon threads of their own, and what happens to them at a fork or an exit."""

import asyncio
import atexit
import concurrent.futures
import contextlib
import contextvars
import threading
from collections.abc import (
    Callable,
    Coroutine,
)
from typing import TYPE_CHECKING, Any, TypeVar

from toolturn._util import green
from toolturn._util.fork import after_fork

if TYPE_CHECKING:
    from toolturn._util.blocking import Caller

T = TypeVar("T")

_CLEAN_UP_SECONDS = 10.0

caller: contextvars.ContextVar["Caller | None"] = contextvars.ContextVar(
    "toolturn_caller", default=None
)
"""The blocked thread that a run is serving. It runs the inline tools."""
_running: set["BackgroundLoop"] = set()
_inherited: list[object] = []
_lock = threading.Lock()


class ShieldedTask(asyncio.Task[T]):
    """A task that `asyncio.run` waits for as it exits, where it would cancel any other."""

    def cancel(self, msg: Any = None) -> bool:
        return self.get_loop().is_running() and super().cancel(msg)


class _LoopThread(threading.Thread):
    @property
    def streamlit_script_run_ctx(self) -> Any:
        """Streamlit finds a user's session here. The thread serves many users, each in a task."""
        waiter = caller.get()
        return waiter.streamlit_session if waiter else None

    @streamlit_script_run_ctx.setter
    def streamlit_script_run_ctx(self, session: Any) -> None:
        """`add_script_run_ctx` must not give one user's session to the rest."""


class BackgroundLoop:
    """A loop that starts on first use, and afresh in a forked child.

    `clean_up` runs on it once, when it is closed or the process exits.
    """

    def __init__(
        self, name: str, clean_up: Callable[[], Coroutine[Any, Any, None]] | None = None
    ) -> None:
        self._name, self._clean_up = name, clean_up
        self._cleaning: concurrent.futures.Future[None] | None = None
        self._closed = False
        self._ended: concurrent.futures.Future[None] = concurrent.futures.Future()
        self.loop: asyncio.AbstractEventLoop | None = None
        """None until it has started in this process."""

    def start(self) -> asyncio.AbstractEventLoop:
        with _lock:
            if self.loop is None:
                self.loop = self._start_thread()
                _running.add(self)
            return self.loop

    def _start_thread(self) -> asyncio.AbstractEventLoop:
        if green.is_patched():
            return green.on_a_real_thread(asyncio.new_event_loop, self._spin)
        loop = asyncio.new_event_loop()
        _LoopThread(target=self._spin, args=[loop], name=self._name, daemon=True).start()
        return loop

    def _spin(self, loop: asyncio.AbstractEventLoop) -> None:
        try:
            with asyncio.Runner(loop_factory=lambda: loop):  # it cancels what is left, and closes
                while not self._closed:
                    # asyncio lets these out when any task raises them, such as one of a tool's.
                    with contextlib.suppress(SystemExit, KeyboardInterrupt):
                        loop.run_forever()
        finally:
            _running.discard(self)
            self._ended.set_result(None)

    def _start_cleaning(self) -> concurrent.futures.Future[None] | None:
        with _lock:
            if self.loop and self._clean_up and not self._cleaning:
                self._cleaning = asyncio.run_coroutine_threadsafe(self._clean_up(), self.loop)
            return self._cleaning

    async def aclose(self) -> None:
        """For one with a `clean_up`: run it, and end the thread for good, even if cancelled."""
        loop, cleaning = self.loop, self._start_cleaning()
        if loop and cleaning:
            cleaning.add_done_callback(lambda _: loop.call_soon_threadsafe(self._stop, loop))
            await asyncio.shield(asyncio.wrap_future(self._ended))

    def _stop(self, loop: asyncio.AbstractEventLoop) -> None:
        self._closed = True
        loop.stop()


def run_on(loop: asyncio.AbstractEventLoop, work: Coroutine[Any, Any, T]) -> asyncio.Future[T]:
    """Await work on another loop. The caller's context variables and cancellation carry over."""
    return asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, loop))


def _at_exit() -> None:
    cleaning = [background._start_cleaning() for background in list(_running)]
    concurrent.futures.wait(filter(None, cleaning), _CLEAN_UP_SECONDS)


def _reset_in_child() -> None:
    global _lock
    _lock = threading.Lock()
    while _running:
        background = _running.pop()
        # Kept, since collecting them would close the parent's selectors, pipes and processes.
        _inherited.append((background, background.loop))
        background.loop = background._cleaning = None


atexit.register(_at_exit)
after_fork(_reset_in_child)
