"""Taking turns with objects that serve one user at a time, across threads and event loops."""

import asyncio
import concurrent.futures
import contextlib
import contextvars
import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

_Line = tuple[int, "Turn | None"]
"""An object's id, and the turn within which it is asked for."""

_last: dict[_Line, "Turn"] = {}
_lock = threading.RLock()
_held: contextvars.ContextVar[Mapping[int, "Turn"]] = contextvars.ContextVar("toolturn_turns")


class Turn:
    """A place in the line for each of some objects. First come, first served.

    What runs within a turn, such as inner calls, forms a line of its own for the same object.
    """

    def __init__(self, objects: Sequence[Any]) -> None:
        self._objects = objects  # so that their ids are not used again
        self._over: concurrent.futures.Future[None] = concurrent.futures.Future()
        self._over.set_running_or_notify_cancel()  # so that no waiter can cancel it
        self._holders = 1
        with _lock:
            self._lines = [(id(each), _enclosing(each)) for each in objects]
            self._ahead = {_last[line]._over for line in self._lines if line in _last}
            _last.update(dict.fromkeys(self._lines, self))
        for earlier in self._ahead:  # one that gives up must not let the next in early
            earlier.add_done_callback(self.hold())

    async def wait(self, timeout: float | None) -> bool:
        """Whether the turn came in time."""
        if not self._ahead:
            return True
        _, left = await asyncio.wait(map(asyncio.wrap_future, self._ahead), timeout=timeout)
        return not left

    @contextlib.contextmanager
    def taken(self) -> Iterator[None]:
        token = _held.set({**_held.get({}), **{id(each): self for each in self._objects}})
        try:
            yield
        finally:
            _held.reset(token)
            self._release()

    def hold(self) -> Callable[..., None]:
        """Keep the turn until the function that this gives is called, from any thread."""
        with _lock:
            self._holders += 1
        return self._release

    def _release(self, *_: object) -> None:
        with _lock:
            self._holders -= 1
            if self._holders:
                return
            for line in self._lines:
                if _last.get(line) is self:
                    del _last[line]
        self._over.set_result(None)


def _enclosing(wanted: Any) -> Turn | None:
    turn = _held.get({}).get(id(wanted))
    return turn if turn and turn._holders else None


def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()
    _last.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
