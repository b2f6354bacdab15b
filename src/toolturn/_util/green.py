"""Living with gevent, whose `threading` makes greenlets that all share one real thread.

asyncio marks its real thread as having a running loop, so a loop in a greenlet would make Django's
ORM and `asyncio.run` refuse in every other greenlet. Loops therefore get real threads. All other
work stays in greenlets on the application's thread, since its sockets work only there.
"""

import _queue
import collections
import os
import queue
import sys
from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")

_hubs: dict[int, Any] = {}
"""By process, gevent's event loop on the application's thread."""


def is_patched() -> bool:
    monkey = sys.modules.get("gevent.monkey")
    return monkey is not None and bool(monkey.is_module_patched("threading"))


def _original(name: str) -> Any:
    return sys.modules["gevent.monkey"].get_original("_thread", name)


def on_a_real_thread(make: Callable[[], T], use: Callable[[T], None]) -> T:
    """Make something on a new real thread, which goes on to use it."""
    hub = sys.modules["gevent"].get_hub()
    if hub.main_hub or os.getpid() not in _hubs:
        _hubs[os.getpid()] = hub
    # Not a queue that yields: the caller may hold a lock that was made before the patching.
    made: queue.SimpleQueue[T | Exception] = _queue.SimpleQueue()

    def main() -> None:
        try:
            thing = make()
        except Exception as error:
            return made.put(error)
        made.put(thing)
        use(thing)

    _original("start_new_thread")(main, ())
    if isinstance(outcome := made.get(), Exception):
        raise outcome
    return outcome


def on_application_thread(function: Callable[..., None], *arguments: Any) -> None:
    """Call a function at once or, from a loop's real thread, soon and in a greenlet."""
    hub = _hubs.get(os.getpid()) if _hubs else None
    if hub is None:
        function(*arguments)
    else:
        hub.loop.run_callback_threadsafe(sys.modules["gevent"].spawn, function, *arguments)


class Inbox(Generic[T]):
    """A queue that any real thread may fill. Other greenlets run while its one reader waits."""

    def __init__(self) -> None:
        self._items: collections.deque[T] = collections.deque()
        self._bell: Any = None
        self._lock = _original("RLock")()  # re-entrant, since a finaliser may call `put`

    def put(self, item: T) -> None:
        with self._lock:
            self._items.append(item)
            if self._bell is not None:
                self._bell.send()

    def get(self) -> T:
        while not self._items:
            self._wait()
        return self._items.popleft()

    def get_nowait(self) -> T:
        try:
            return self._items.popleft()
        except IndexError:
            raise queue.Empty from None

    def qsize(self) -> int:
        return len(self._items)

    def _wait(self) -> None:
        hubs = sys.modules["gevent.hub"]
        waiter, bell = hubs.Waiter(), hubs.get_hub().loop.async_()
        bell.start(waiter.switch, None)
        try:
            self._bell = bell
            if not self._items:
                waiter.get()
        finally:
            with self._lock:
                self._bell = None
                bell.close()
