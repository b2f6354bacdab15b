"""Worker threads, and their outcomes as futures.

The threads are daemons, so a hung tool cannot keep the process alive.
"""

import asyncio
import contextlib
import contextvars
import os
import queue
import threading
from collections.abc import (
    Callable,
)
from typing import Any, TypeVar

from toolturn._util import green

T = TypeVar("T")
Job = Callable[[], None]
Returned = tuple[Any, BaseException | None]
"""A value or an exception, as data: a future would not carry `SystemExit` or `StopIteration`."""

_IDLE_SECONDS = 30
WORKER_NAME = "toolturn-worker"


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
            all_busy = self._unfinished >= self._threads
            if all_busy and self._threads != self._limit:
                threading.Thread(target=self._work, name=WORKER_NAME, daemon=True).start()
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
