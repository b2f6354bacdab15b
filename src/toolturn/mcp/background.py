"""The loop that owns every connection.

The SDK's connections must be opened and closed by one task, and must outlive any caller's loop.
The blocking bridge's loop will not do, since a tool may block it.
"""

import asyncio
import atexit
import concurrent.futures
import functools
import os
import threading
from collections.abc import Coroutine
from typing import Any, TypeVar

T = TypeVar("T")

_EXIT_GRACE = 4.0

owners: dict[asyncio.Task[None], asyncio.Event] = {}
"""The task of each open connection, and the event that ends it."""
_inherited: list[object] = []
_lock = threading.Lock()


@functools.cache
def _start(pid: int) -> asyncio.AbstractEventLoop:
    started = asyncio.new_event_loop()
    threading.Thread(target=started.run_forever, name="toolturn-mcp", daemon=True).start()
    return started


def loop() -> asyncio.AbstractEventLoop:
    with _lock:
        return _start(os.getpid())


async def run_on(other: asyncio.AbstractEventLoop, work: Coroutine[Any, Any, T]) -> T:
    """The caller's context variables and its cancellation both carry over."""
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, other))


async def _end_all() -> None:
    for ending in owners.values():
        ending.set()
    if owners:
        await asyncio.wait(list(owners))


def _at_exit() -> None:
    if owners:
        concurrent.futures.wait([asyncio.run_coroutine_threadsafe(_end_all(), loop())], _EXIT_GRACE)


def _after_fork() -> None:
    global _lock
    _inherited.extend(owners)  # kept, since collecting them would close the parent's connections
    owners.clear()
    _lock = threading.Lock()


atexit.register(_at_exit)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
