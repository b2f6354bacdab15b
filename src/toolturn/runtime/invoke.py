"""Calling the user's code, sync or async, within a time limit and whatever it raises."""

import asyncio
import inspect
import itertools
from collections.abc import Callable, Iterator
from types import AsyncGeneratorType
from typing import Any

from toolturn.runtime import threads
from toolturn.runtime.bridge import caller
from toolturn.runtime.threads import Outcome, Steadfast, settle, start_blocking

_MOST_YIELDED = 1_000_000


class TimedOut(TimeoutError):
    """toolturn's own limit passed. A thread cannot be stopped, so the function may still finish."""


async def invoke(
    call: Callable[[], Any],
    *,
    is_async: bool,
    inline: bool = False,
    timeout: float | None = None,
    steadfast: bool = False,
) -> Outcome:
    """`inline` runs a blocking function on the caller's thread, where no time limit can hold."""
    loop = asyncio.get_running_loop()
    if not is_async:
        done = start_blocking(
            lambda: _drained(call()), _inline(loop) if inline else threads.shared.submit
        )
        value, error = await _within(done, None if inline else timeout)
        if isinstance(error, KeyboardInterrupt) and (waiter := caller.get()) and inline:
            waiter.submit(lambda: threads.unwrap((None, error)))  # Ctrl-C is the caller's
            await asyncio.sleep(0.1)  # so that the cancel arrives before the run goes on
        if not (inspect.isawaitable(value) or inspect.isasyncgen(value)):
            return value, error

        def call() -> Any:
            return value

    done = loop.create_future()
    # In a task of its own, so that code which ignores cancellation cannot hold up the run.
    body = _awaited(call, done)
    task = Steadfast(body, loop=loop) if steadfast else loop.create_task(body)
    try:
        return await _within(done, timeout)
    finally:
        if not task.done():
            task.cancel()
            await asyncio.wait([task], timeout=0.5)


def _inline(loop: asyncio.AbstractEventLoop) -> Callable[[threads.Job], None]:
    waiter = caller.get()
    return waiter.submit if waiter and waiter.loop is loop else lambda job: job()


def _drained(value: Any) -> Any:
    """A generator's body runs only when it is iterated."""
    return (
        _bounded(list(itertools.islice(value, _MOST_YIELDED + 1)))
        if isinstance(value, Iterator)
        else value
    )


def _bounded(items: list[Any]) -> list[Any]:
    if len(items) > _MOST_YIELDED:
        raise OverflowError(f"the tool yielded over {_MOST_YIELDED} items")
    return items


async def _awaited(call: Callable[[], Any], done: asyncio.Future[Outcome]) -> None:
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


async def _within(done: asyncio.Future[Outcome], timeout: float | None) -> Outcome:
    if timeout is None:
        return await done
    timer = done.get_loop().call_later(timeout, _expire, done, timeout)
    try:
        return await done
    finally:
        timer.cancel()


def _expire(done: asyncio.Future[Outcome], timeout: float) -> None:
    settle(done, (None, TimedOut(f"no result within {timeout:g} s")))
