"""The bridge for blocking callers: a thread waits while a background loop does its work."""

import asyncio
import atexit
import concurrent.futures
import contextlib
import contextvars
import os
import queue
import sys
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import (
    AsyncGenerator,
    Awaitable,
    Callable,
    Generator,
    Sequence,
)
from typing import Any, Self, TypeVar

from toolturn._util import collector, frameworks, green
from toolturn._util.generators import leave_to_owner
from toolturn._util.loops import BackgroundLoop, ShieldedTask, caller
from toolturn._util.threads import WORKER_NAME, Job, Returned, shared, unwrap

T = TypeVar("T")

_EXIT_GRACE = 2.0
_WORK = "toolturn-blocking-call"

_loops: dict[int, BackgroundLoop] = {}
"""By depth: an async tool that calls `run` blocks its own loop, and is served by the next."""
_cancelled_at_exit: set[asyncio.Task[Any]] = set()
_abandoned: weakref.WeakSet[asyncio.Task[Any]] = weakref.WeakSet()
"""The writes that were running when Ctrl-C came twice. The exit does not wait for them."""


def _depth_for(blocked: asyncio.AbstractEventLoop | None) -> int:
    if blocked:
        for depth, background in list(_loops.items()):
            if background.loop is blocked:
                return depth + 1
    outer = caller.get()
    return outer.depth if outer else 0


def _started_loops() -> list[asyncio.AbstractEventLoop]:
    return [background.loop for background in list(_loops.values()) if background.loop]


class Caller:
    """A thread that waits for coroutines, and meanwhile runs the jobs that they hand back."""

    def __init__(self) -> None:
        self.blocked = asyncio._get_running_loop()
        self.depth: int = _depth_for(self.blocked)
        if self.depth not in _loops:
            _loops.setdefault(self.depth, BackgroundLoop("toolturn-loop"))
        background = _loops[self.depth]
        self.loop = background.loop or background.start()
        self.interrupted = False
        self.dismissed = False
        """The thread may never come back, so nothing more is left for it to run."""
        self._outer = caller.get()
        self._thread = threading.get_ident()
        self.state = frameworks.thread_state()
        """A framework keeps something on the thread, so all blocking functions run there."""
        self.streamlit_session = frameworks.streamlit_session()
        self._locale = frameworks.django_locale()
        self._inbox: green.Inbox[Job | Returned] | queue.SimpleQueue[Job | Returned]
        self._inbox = green.Inbox() if green.is_patched() else queue.SimpleQueue()
        self._context = contextvars.copy_context()
        self._context.run(caller.set, self)
        self._task: asyncio.Task[None] | None = None
        self._pid = os.getpid()

    def submit(self, job: Job) -> None:
        if self.dismissed:
            job()
        else:
            self._inbox.put(job)

    def dismiss(self) -> None:
        """On the loop: stop counting on the thread. The calls that wait for it fail unrun."""
        self.dismissed = True
        items = []
        with contextlib.suppress(queue.Empty):
            while True:
                items.append(self._inbox.get_nowait())
        for item in items:
            if callable(item):
                item()
            else:
                self._inbox.put(item)

    async def cancel_work(self) -> None:
        """On the loop: cancel what the thread is waiting for, and let that end."""
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])

    def encloses_this_code(self) -> bool:
        """Whether the running code is part of what the thread waits for, such as a tool."""
        inner = caller.get()
        while inner and inner is not self:
            inner = inner._outer
        return inner is self

    def wait(self, work: Callable[[], Awaitable[T]]) -> T:
        self._thread = threading.get_ident()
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
            for loop in _started_loops():
                loop.call_soon_threadsafe(lambda: _abandoned.update(_writes()))
            raise
        self.interrupted = False
        return getattr(error, "result", None)

    def _start(self, work: Callable[[], Awaitable[Any]]) -> None:
        async def report() -> None:
            try:
                self._inbox.put((await work(), None))
            except BaseException as error:
                if self._task not in _cancelled_at_exit:  # its thread would print a traceback
                    self._inbox.put((None, error))

        if (self.state or self._locale) and not self._task:
            self._context.run(self._share_state)
        self._task = self.loop.create_task(report(), name=_WORK, context=self._context)

    def _share_state(self) -> None:
        """On the loop: let async functions use what Django keeps on the thread."""
        frameworks.activate(self._locale)
        if self.state:
            frameworks.route_sync_to_async(self._submit_while_waiting)

    def _submit_while_waiting(self, job: Job) -> None:
        (self if self.state and not self.dismissed else shared).submit(job)

    def _cancel(self) -> None:
        if self._task and not self._task.done():
            self.loop.call_soon(self._task.cancel)  # after its first step, so that it reports
        else:  # the interrupt may have lost its outcome
            self._inbox.put((None, None))

    def _serve(self) -> Returned:
        while callable(item := self._inbox.get()):
            item()
        return item

    def close(self, generator: AsyncGenerator[Any]) -> None:
        if sys.is_finalizing() or self._pid != os.getpid() or not self.loop.is_running():
            return
        if self._may_wait():
            self._drop_stale_outcomes()
            self.wait(lambda: _close(generator))
        else:
            self.loop.call_soon_threadsafe(self.dismiss)
            asyncio.run_coroutine_threadsafe(_close(generator), self.loop)

    def _may_wait(self) -> bool:
        """A `break` or a `close()` waits. A finaliser may be on a thread that the run needs."""
        if self.interrupted or collector.is_collecting():
            return False
        if self._thread == threading.get_ident():
            return True
        return not (asyncio._get_running_loop() or threading.current_thread().name == WORKER_NAME)

    def _drop_stale_outcomes(self) -> None:
        for item in [self._inbox.get() for _ in range(self._inbox.qsize())]:
            if callable(item):
                self._inbox.put(item)


async def _close(generator: Any) -> None:
    await collector.finished()  # it may yet finalise the generators inside this one
    if not generator.ag_running:  # the loop may be closing it at exit
        await generator.aclose()


def block(work: Callable[[], Awaitable[T]]) -> T:
    waiter = Caller()
    try:
        return waiter.wait(work)
    finally:
        waiter.state = None  # a task that outlives the call must not wait for the thread


def blocked_caller() -> Caller | None:
    """The thread that is waiting for the running code, unless the application runs the loop."""
    waiter = caller.get()
    return waiter if waiter and waiter.loop is asyncio._get_running_loop() else None


def caller_state() -> frameworks.ThreadState | None:
    """What a framework keeps on the application's own thread."""
    waiter = blocked_caller()
    return waiter.state if waiter else frameworks.thread_state()


def iterate(batches: AsyncGenerator[Sequence[T]]) -> Generator[T]:
    """Yield the items of each batch. Closing this generator closes that one."""
    collector.watch()
    waiter = Caller()
    try:
        batch = waiter.wait(lambda: _first(batches))
        while batch is not None:
            yield from batch
            batch = waiter.wait(lambda: anext(batches, None))
    except BaseException:
        waiter.close(batches)
        raise
    waiter.state = None


def _first(generator: AsyncGenerator[T]) -> Awaitable[T | None]:
    """Start a generator that the loop closes at exit, but leaves to its owner if collected."""
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(hooks.firstiter, leave_to_owner)
    first = anext(generator, None)
    sys.set_asyncgen_hooks(*hooks)
    return first


def _shut_down() -> None:
    for loop in _started_loops():
        closing = asyncio.run_coroutine_threadsafe(_end_runs(), loop)
        # A started write is waited for, within its own time limit. A blocked loop is not.
        with contextlib.suppress(TimeoutError):
            while concurrent.futures.wait([closing], _EXIT_GRACE).not_done:
                writing = asyncio.run_coroutine_threadsafe(_is_writing(), loop)
                if not writing.result(_EXIT_GRACE):
                    break


async def _end_runs() -> None:
    """Cancel the runs of daemon threads, then close the streams that nobody is reading."""
    if running := [task for task in asyncio.all_tasks() if task.get_name() == _WORK]:
        _cancelled_at_exit.update(running)
        for task in running:
            task.cancel()
        await asyncio.wait(running)
    await asyncio.get_running_loop().shutdown_asyncgens()


def _writes() -> list[asyncio.Task[Any]]:
    return [task for task in asyncio.all_tasks() if isinstance(task, ShieldedTask)]


async def _is_writing() -> bool:
    return any(task not in _abandoned for task in _writes())


# Registered after the loops' own clean-up, so it runs first: a write may need a server.
atexit.register(_shut_down)


class Closing(ABC):
    """Gives `close`, `with` and `async with` to whatever has an `aclose`."""

    @abstractmethod
    async def aclose(self) -> None: ...

    def close(self) -> None:
        """Release connections and servers. The object stays usable."""
        block(self.aclose)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()
