"""Mixing blocking and async code: worker threads, background loops, and the bridge between.

All the threads are daemons, so a hung tool cannot keep the process alive.
"""

import asyncio
import atexit
import concurrent.futures
import contextlib
import contextvars
import functools
import inspect
import itertools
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
    Coroutine,
    Generator,
    Iterator,
    Sequence,
)
from types import AsyncGeneratorType
from typing import Any, Generic, Self, TypeVar

from toolturn._util import collector, frameworks, green
from toolturn._util.hung import BlockingCall
from toolturn.errors import NoEffect

T = TypeVar("T")
Job = Callable[[], None]
Returned = tuple[Any, BaseException | None]
"""A value or an exception, as data: a future would not carry `SystemExit` or `StopIteration`."""

_IDLE_SECONDS = 30
_WORKER = "toolturn-worker"
_MAX_YIELDED = 1_000_000


class Threads:
    """Grows on demand, since tools that run agents would deadlock a fixed pool."""

    def __init__(self, limit: int | None = None) -> None:
        self._limit = limit
        self._pid = 0

    def submit(self, job: Job) -> None:
        green.on_application_thread(self._submit, job)

    def _submit(self, job: Job) -> None:
        if self._pid != os.getpid():  # the first use, or the first after a fork
            with _starting:
                if self._pid != os.getpid():
                    self._jobs: queue.SimpleQueue[Job] = queue.SimpleQueue()
                    self._lock = threading.Lock()
                    self._threads = self._unfinished = 0
                    self._pid = os.getpid()
        with self._lock:
            if self._unfinished >= self._threads != self._limit:
                threading.Thread(target=self._work, name=_WORKER, daemon=True).start()
                self._threads += 1
            self._unfinished += 1
        self._jobs.put(job)

    def _work(self) -> None:
        while True:
            try:
                self._jobs.get(timeout=_IDLE_SECONDS)()
            except queue.Empty:
                with self._lock:
                    if self._unfinished < self._threads:
                        self._threads -= 1
                        return
            else:
                with self._lock:
                    self._unfinished -= 1

    async def run(self, function: Callable[[], T]) -> T:
        result: T = unwrap(await start_blocking(function, self.submit))
        return result


_starting = threading.RLock()
shared = Threads()


def start_blocking(
    function: Callable[[], Any], submit: Callable[[Job], None]
) -> asyncio.Future[Returned]:
    """Hand over a function, to be run in a copy of the caller's context."""
    loop = asyncio.get_running_loop()
    future: asyncio.Future[Returned] = loop.create_future()
    context = contextvars.copy_context()

    def job() -> None:
        outcome: Returned
        try:
            outcome = context.run(function), None
        except BaseException as error:
            outcome = None, error
        with contextlib.suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(settle, future, outcome)

    submit(job)
    return future


def settle(future: asyncio.Future[T], value: T) -> None:
    if not (future.done() or future.get_loop().is_closed()):
        future.set_result(value)


def unwrap(outcome: Returned) -> Any:
    value, error = outcome
    if error is not None:
        raise error
    return value


class ShieldedTask(asyncio.Task[T]):
    """A task that `asyncio.run` waits for as it exits, where it would cancel any other."""

    def cancel(self, msg: Any = None) -> bool:
        return self.get_loop().is_running() and super().cancel(msg)


_CLEAN_UP_SECONDS = 10.0

_running: set["BackgroundLoop"] = set()
_inherited: list[object] = []
_lock = threading.Lock()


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


def _after_fork() -> None:
    global _lock
    _lock = threading.Lock()
    while _running:
        background = _running.pop()
        # Kept, since collecting them would close the parent's selectors, pipes and processes.
        _inherited.append((background, background.loop))
        background.loop = background._cleaning = None


atexit.register(_at_exit)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


_EXIT_GRACE = 2.0

caller: contextvars.ContextVar["Caller | None"] = contextvars.ContextVar(
    "toolturn_caller", default=None
)
"""The blocked thread that a run is serving. It runs the inline tools."""
_loops: dict[int, BackgroundLoop] = {}
"""By depth: an async tool that calls `run` blocks its own loop, and is served by the next."""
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
        self.has_state = frameworks.thread_has_state()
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
                self._inbox.put((None, error))

        if (self.has_state or self._locale) and not self._task:
            self._context.run(self._share_state)
        self._task = self.loop.create_task(report(), context=self._context)

    def _share_state(self) -> None:
        """On the loop: let async functions use what Django keeps on the thread."""
        frameworks.activate(self._locale)
        if self.has_state:
            frameworks.route_sync_to_async(self._submit_while_waiting)

    def _submit_while_waiting(self, job: Job) -> None:
        (self if self.has_state and not self.dismissed else shared).submit(job)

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
        return not (asyncio._get_running_loop() or threading.current_thread().name == _WORKER)

    def _drop_stale_outcomes(self) -> None:
        for item in [self._inbox.get() for _ in range(self._inbox.qsize())]:
            if callable(item):
                self._inbox.put(item)


async def _close(generator: Any) -> None:
    if not generator.ag_running:  # the loop may be closing it at exit
        await generator.aclose()


def block(work: Callable[[], Awaitable[T]]) -> T:
    waiter = Caller()
    try:
        return waiter.wait(work)
    finally:
        waiter.has_state = False  # a task that outlives the call must not wait for the thread


def blocked_caller() -> Caller | None:
    """The thread that is waiting for the running code, unless the application runs the loop."""
    waiter = caller.get()
    return waiter if waiter and waiter.loop is asyncio._get_running_loop() else None


def thread_is_needed() -> bool:
    """Whether blocking functions must run on the application's own thread."""
    waiter = blocked_caller()
    return waiter.has_state if waiter else frameworks.thread_has_state()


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
    waiter.has_state = False


def _first(generator: AsyncGenerator[T]) -> Awaitable[T | None]:
    """Start a generator that the loop closes at exit, but leaves to its owner if collected."""
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(hooks.firstiter, _leave)
    first = anext(generator, None)
    sys.set_asyncgen_hooks(*hooks)
    return first


def _shut_down() -> None:
    for loop in _started_loops():
        closing = asyncio.run_coroutine_threadsafe(loop.shutdown_asyncgens(), loop)
        # A started write is waited for, within its own time limit. A blocked loop is not.
        with contextlib.suppress(TimeoutError):
            while concurrent.futures.wait([closing], _EXIT_GRACE).not_done:
                writing = asyncio.run_coroutine_threadsafe(_is_writing(), loop)
                if not writing.result(_EXIT_GRACE):
                    break


def _writes() -> list[asyncio.Task[Any]]:
    return [task for task in asyncio.all_tasks() if isinstance(task, ShieldedTask)]


async def _is_writing() -> bool:
    return any(task not in _abandoned for task in _writes())


# Registered after `_at_exit`, so it runs first: a write may need a server or a browser.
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


class owned(Generic[T]):
    """`contextlib.aclosing`, for a generator that only its owner may close.

    A loop that shuts down closes all the generators that it knows at once, and nested ones then
    fail with "asynchronous generator is already running".
    """

    def __init__(self, generator: AsyncGenerator[T]) -> None:
        self._generator = generator
        hooks = sys.get_asyncgen_hooks()
        sys.set_asyncgen_hooks(None, _leave)
        self._closing = generator.aclose()  # a generator takes its hooks at its first use
        sys.set_asyncgen_hooks(*hooks)

    async def __aenter__(self) -> AsyncGenerator[T]:
        return self._generator

    async def __aexit__(self, *exception: object) -> None:
        await self._closing


def _leave(generator: AsyncGenerator[Any, Any]) -> None:
    """The owner is collected too, and closes it."""


class TimedOut(TimeoutError):
    """toolturn's own limit passed. A thread cannot be stopped, so the function may still finish."""


def is_async(function: Any) -> bool:
    while isinstance(function, functools.partial):
        function = function.func
    return any(
        inspect.iscoroutinefunction(f) or inspect.isasyncgenfunction(f)
        for f in (function, type(function).__call__)
    )


def drained(value: Any) -> Any:
    """A generator's body runs only when it is iterated."""
    if isinstance(value, Iterator):
        return _bounded(list(itertools.islice(value, _MAX_YIELDED + 1)))
    return value


async def invoke(
    call: Callable[[], Any],
    *,
    is_async: bool,
    inline: bool = False,
    timeout: float | None = None,
    must_finish: bool = False,
    name: str | None = None,
    read: Callable[[Any], Any] = drained,
    hold: Callable[[], Callable[..., None]] | None = None,
) -> Returned:
    """Call a function, sync or async, within a time limit and whatever it raises.

    `inline` runs a blocking one on the caller's thread, where no time limit can apply. Any other
    blocking one is refused with a `NoEffect` while too many of its calls are hung. `name` tells
    apart the tools that share one function's code. `read` gets a blocking function's value on its
    thread, and gives the outcome. `hold` is called as the function starts, and what it gives is
    called when the function has really ended, which may be long after its time limit.
    """
    loop = asyncio.get_running_loop()
    task = threaded = None
    if is_async:
        done: asyncio.Future[Returned] = loop.create_future()
        # In a task of its own, so that code which ignores cancellation cannot hold up the run.
        task = (ShieldedTask if must_finish else asyncio.Task)(_awaited(call, done), loop=loop)
        if hold:
            task.add_done_callback(hold())
    elif inline:
        done = _start_inline(_carried(lambda: read(call())), hold() if hold else None)
    else:
        threaded = BlockingCall(call, name, timeout)
        if refusal := threaded.refusal():
            return None, refusal
        work = _carried(lambda: threaded.run(lambda call: read(call())))
        done = _start_on_worker(work, hold() if hold else None)
    unlimited = timeout is None or (inline and not is_async)
    timer = None if unlimited else loop.call_later(timeout or 0, _expire, done, timeout)
    try:
        outcome = await done
    finally:
        if timer:
            timer.cancel()
        if threaded:
            threaded.abandon()
        if task and task.cancel():
            await asyncio.wait([task], timeout=0.5)
    if is_async:
        return outcome
    value, error = outcome
    if inline and error and frameworks.is_interrupt(error) and (waiter := caller.get()):
        waiter.submit(lambda: unwrap(outcome))  # Ctrl-C and the like are the caller's
        await asyncio.sleep(0.1)  # so that the cancel arrives before the run goes on
    if inspect.isawaitable(value) or inspect.isasyncgen(value):  # under a sync decorator
        return await invoke(
            lambda: value, is_async=True, timeout=timeout, must_finish=must_finish, hold=hold
        )
    return outcome


def _carried(call: Callable[[], T]) -> Callable[[], T]:
    """The call, taking Django's time zone and language along to its thread."""
    if not (locale := frameworks.django_locale()):
        return call

    def in_locale() -> T:
        frameworks.activate(locale)
        return call()

    return in_locale


def _start_on_worker(call: Callable[[], Any], on_end: Job | None) -> asyncio.Future[Returned]:
    def on_worker() -> Any:
        try:
            return call()
        finally:
            frameworks.close_connections()
            if on_end:
                on_end()

    return start_blocking(on_worker, shared.submit)


def _start_inline(call: Callable[[], Any], on_end: Job | None) -> asyncio.Future[Returned]:
    waiter = blocked_caller()

    def on_its_thread() -> Any:
        try:
            if waiter and waiter.dismissed:
                raise NoEffect("This call was not run, because its run was cancelled.")
            return call()
        finally:
            if on_end:
                on_end()

    return start_blocking(on_its_thread, waiter.submit if waiter else lambda job: job())


def _bounded(items: list[Any]) -> list[Any]:
    if len(items) > _MAX_YIELDED:
        raise OverflowError(f"the tool yielded over {_MAX_YIELDED} items")
    return items


async def _awaited(call: Callable[[], Any], done: asyncio.Future[Returned]) -> None:
    try:
        value = call()
        while hasattr(type(value), "__await__"):
            value = await value
        if isinstance(value, AsyncGeneratorType):
            items: list[Any] = []
            async for item in value:
                _bounded(items).append(item)
            value = items
        settle(done, (value, None))
    except BaseException as error:
        settle(done, (None, error))


def _expire(done: asyncio.Future[Returned], timeout: float | None) -> None:
    settle(done, (None, TimedOut(f"no result within {timeout:g} s")))
