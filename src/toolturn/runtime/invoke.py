"""Calling the user's code, sync or async, within a time limit and whatever it raises."""

import asyncio
import functools
import inspect
import itertools
from collections.abc import Callable, Iterator
from types import AsyncGeneratorType
from typing import Any

from toolturn._util import concurrency as threads
from toolturn._util.concurrency import Outcome, ShieldedTask, caller, settle, start_blocking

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
    task = None
    if is_async:
        done: asyncio.Future[Outcome] = loop.create_future()
        # In a task of its own, so that code which ignores cancellation cannot hold up the run.
        task = (ShieldedTask if steadfast else asyncio.Task)(_awaited(call, done), loop=loop)
    else:
        submit = _inline(loop) if inline else threads.shared.submit
        done = start_blocking(functools.partial(_drained, call), submit)
    unlimited = timeout is None or (inline and not is_async)
    timer = None if unlimited else loop.call_later(timeout or 0, _expire, done, timeout)
    try:
        outcome = await done
    finally:
        if timer:
            timer.cancel()
        if task and task.cancel():
            await asyncio.wait([task], timeout=0.5)
    return outcome if is_async else await _after_blocking(outcome, inline, timeout, steadfast)


async def _after_blocking(
    outcome: Outcome, inline: bool, timeout: float | None, steadfast: bool
) -> Outcome:
    value, error = outcome
    if isinstance(error, KeyboardInterrupt) and inline and (waiter := caller.get()):
        waiter.submit(lambda: threads.unwrap(outcome))  # Ctrl-C is the caller's
        await asyncio.sleep(0.1)  # so that the cancel arrives before the run goes on
    if inspect.isawaitable(value) or inspect.isasyncgen(value):  # under a sync decorator
        return await invoke(lambda: value, is_async=True, timeout=timeout, steadfast=steadfast)
    return outcome


def _inline(loop: asyncio.AbstractEventLoop) -> Callable[[threads.Job], None]:
    waiter = caller.get()
    return waiter.submit if waiter and waiter.loop is loop else lambda job: job()


def _drained(call: Callable[[], Any]) -> Any:
    """A generator's body runs only when it is iterated."""
    value = call()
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


def _expire(done: asyncio.Future[Outcome], timeout: float | None) -> None:
    settle(done, (None, TimedOut(f"no result within {timeout:g} s")))
