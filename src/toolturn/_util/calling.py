"""Calling a user's function, sync or async, within a time limit."""

import asyncio
import functools
import inspect
import itertools
from collections.abc import (
    Callable,
    Iterator,
)
from types import AsyncGeneratorType
from typing import Any, TypeVar

from toolturn._util import frameworks
from toolturn._util.blocking import blocked_caller
from toolturn._util.hung import BlockingCall
from toolturn._util.loops import ShieldedTask, caller
from toolturn._util.threads import Job, Returned, settle, shared, start_blocking, unwrap
from toolturn.errors import NoEffect

T = TypeVar("T")

_MAX_YIELDED = 1_000_000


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
        done = _start_inline(_with_locale(lambda: read(call())), hold() if hold else None)
    else:
        threaded = BlockingCall(call, name, timeout)
        if refusal := threaded.refusal():
            return None, refusal
        work = _with_locale(lambda: threaded.run(lambda call: read(call())))
        done = _start_on_worker(work, hold() if hold else None)
    timer = None
    if timeout is not None and (is_async or not inline):
        timer = loop.call_later(timeout, _expire, done, timeout)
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
        await asyncio.sleep(0.1)  # so that the cancel arrives before the run continues
    if inspect.isawaitable(value) or inspect.isasyncgen(value):  # under a sync decorator
        return await invoke(
            lambda: value, is_async=True, timeout=timeout, must_finish=must_finish, hold=hold
        )
    return outcome


def _with_locale(call: Callable[[], T]) -> Callable[[], T]:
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
            awaited, value = value, await value
            if value is awaited:  # as a Tortoise model is, however often it is awaited
                break
        if isinstance(value, AsyncGeneratorType):
            items: list[Any] = []
            async for item in value:
                _bounded(items).append(item)
            value = items
        settle(done, (value, None))
    except BaseException as error:
        settle(done, (None, error))


def _expire(done: asyncio.Future[Returned], timeout: float) -> None:
    settle(done, (None, TimedOut(f"no result within {timeout:g} s")))
