"""Taking turns with objects that serve one user at a time, across threads and event loops."""

import asyncio
import concurrent.futures
import contextlib
import contextvars
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from toolturn._util.fork import after_fork

_Queue = tuple[int, "Turn | None"]
"""An object's id, and the turn within which it is asked for."""

_last: dict[_Queue, "Turn"] = {}
_lock = threading.RLock()
_held: contextvars.ContextVar[Mapping[int, "Turn"]] = contextvars.ContextVar("toolturn_turns")


class Turn:
    """A place in the queue for each of some objects. First come, first served.

    What runs within a turn, such as inner calls, forms a queue of its own for the same object.
    """

    def __init__(self, objects: Sequence[Any]) -> None:
        self._objects = objects  # so that their ids are not used again
        self._over: concurrent.futures.Future[None] = concurrent.futures.Future()
        self._over.set_running_or_notify_cancel()  # so that no waiter can cancel it
        self._behind: list[Turn] = []
        with _lock:
            self._queues = [(id(each), _enclosing(each)) for each in objects]
            ahead = {_last[queue] for queue in self._queues if queue in _last}
            self._ahead = [earlier._over for earlier in ahead]
            # The earlier ones hold this too, so that giving up does not let the next in early.
            self._holders = 1 + len(ahead)
            for earlier in ahead:
                earlier._behind.append(self)
            _last.update(dict.fromkeys(self._queues, self))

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
        released, ended = [self], []
        with _lock:
            for turn in released:  # no recursion, since thousands may have given up
                turn._holders -= 1
                if turn._holders == 0:
                    turn._leave_queues()
                    released += turn._behind
                    turn._behind = []
                    ended.append(turn)
        for turn in ended:
            turn._over.set_result(None)

    def _leave_queues(self) -> None:
        for queue in self._queues:
            if _last.get(queue) is self:
                del _last[queue]


def _enclosing(wanted: Any) -> Turn | None:
    turn = _held.get({}).get(id(wanted))
    return turn if turn and turn._holders else None


def _reset_in_child() -> None:
    global _lock
    _lock = threading.RLock()
    _last.clear()


after_fork(_reset_in_child)
