"""Blocking calls into the one async driver, which runs on a background loop."""

import asyncio
import atexit
import concurrent.futures
import contextlib
import contextvars
import os
import queue
import sys
import threading
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Sequence
from typing import Any, TypeVar

from toolturn.runtime.threads import Job, Outcome, Steadfast, unwrap

T = TypeVar("T")

_EXIT_GRACE = 2.0

caller: contextvars.ContextVar["Caller | None"] = contextvars.ContextVar(
    "toolturn_caller", default=None
)
"""The blocked thread that a run is serving. It runs the inline tools."""
_loops: list[asyncio.AbstractEventLoop] = []
_inherited: list[asyncio.AbstractEventLoop] = []
_lock = threading.Lock()
_impatient = threading.Event()
"""Ctrl-C came twice, so the exit does not wait for writes."""


def _spin(loop: asyncio.AbstractEventLoop) -> None:
    # asyncio lets these out of the loop when any task raises them, such as one that a tool made.
    while not loop.is_closed():
        with contextlib.suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()


def _loop_at(depth: int) -> asyncio.AbstractEventLoop:
    with _lock:
        while len(_loops) <= depth:
            loop = asyncio.new_event_loop()
            threading.Thread(target=_spin, args=[loop], name="toolturn-loop", daemon=True).start()
            _loops.append(loop)
        return _loops[depth]


class Caller:
    """A thread that waits for coroutines, and meanwhile runs the jobs that they hand back."""

    def __init__(self) -> None:
        running = self.blocked = asyncio._get_running_loop()
        outer = caller.get()
        self.depth: int = outer.depth if outer else 0
        if running in _loops:  # an async tool called `run`, and is blocking its own loop
            self.depth = _loops.index(running) + 1
        self.loop = _loop_at(self.depth)
        self.interrupted = False
        self._inbox: queue.SimpleQueue[Job | Outcome] = queue.SimpleQueue()
        self._context = contextvars.copy_context()
        self._context.run(caller.set, self)
        self._task: asyncio.Task[None] | None = None
        self._pid = os.getpid()

    def submit(self, job: Job) -> None:
        self._inbox.put(job)

    def wait(self, work: Callable[[], Awaitable[T]]) -> T:
        try:
            self.loop.call_soon_threadsafe(self._start, work)
            outcome = self._serve()
        except BaseException as interrupt:
            interrupt.result = self._wind_down()  # type: ignore[attr-defined]
            raise
        result: T = unwrap(outcome)
        return result

    def _wind_down(self) -> Any:
        """After Ctrl-C: cancel, and wait for the writes. A second one leaves."""
        self.interrupted = True
        self.loop.call_soon_threadsafe(self._cancel)
        try:
            _, error = self._serve()
        except BaseException:
            self.loop.call_soon_threadsafe(self._cancel)
            _impatient.set()
            raise
        self.interrupted = False
        return getattr(error, "result", None)

    def _start(self, work: Callable[[], Awaitable[Any]]) -> None:
        async def report() -> None:
            try:
                self._inbox.put((await work(), None))
            except BaseException as error:
                self._inbox.put((None, error))

        self._task = self.loop.create_task(report(), context=self._context)

    def _cancel(self) -> None:
        if self._task and not self._task.done():
            self.loop.call_soon(self._task.cancel)  # after its first step, so that it reports
        else:  # the interrupt may have lost its outcome
            self._inbox.put((None, None))

    def _serve(self) -> Outcome:
        while callable(item := self._inbox.get()):
            item()
        return item

    def close(self, generator: AsyncGenerator[Any]) -> None:
        if sys.is_finalizing() or self._pid != os.getpid() or not self.loop.is_running():
            return
        if self.interrupted or asyncio._get_running_loop() is self.loop:  # collected on the loop
            asyncio.run_coroutine_threadsafe(_close(generator), self.loop)
        else:
            self._drop_stale_outcomes()
            self.wait(lambda: _close(generator))

    def _drop_stale_outcomes(self) -> None:
        for item in [self._inbox.get() for _ in range(self._inbox.qsize())]:
            if callable(item):
                self._inbox.put(item)


async def _close(generator: Any) -> None:
    if not generator.ag_running:  # the collector may have handed it to the loop already
        await generator.aclose()


def block(work: Callable[[], Awaitable[T]]) -> T:
    return Caller().wait(work)


def iterate(batches: AsyncGenerator[Sequence[T]]) -> Generator[T]:
    """Yield the items of each batch. Closing this generator closes that one."""
    waiter = Caller()
    try:
        while (batch := waiter.wait(lambda: anext(batches, None))) is not None:
            yield from batch
    except BaseException:
        waiter.close(batches)
        raise


def _shut_down() -> None:
    for loop in list(_loops):
        closing = asyncio.run_coroutine_threadsafe(loop.shutdown_asyncgens(), loop)
        # A started write is waited for, within its own time limit. A blocked loop is not.
        with contextlib.suppress(TimeoutError):
            while concurrent.futures.wait([closing], _EXIT_GRACE).not_done:
                writing = asyncio.run_coroutine_threadsafe(_is_writing(), loop)
                if _impatient.is_set() or not writing.result(_EXIT_GRACE):
                    break


async def _is_writing() -> bool:
    return any(isinstance(task, Steadfast) for task in asyncio.all_tasks())


def _after_fork() -> None:
    global _lock
    _inherited.extend(_loops)  # kept, since closing them would disturb the parent's selectors
    _loops.clear()
    _lock = threading.Lock()


atexit.register(_shut_down)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
