"""A cap on the threads that one function may leave hung, since a thread cannot be stopped."""

import functools
import inspect
import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from toolturn._util.fork import after_fork
from toolturn._util.log import log
from toolturn.errors import NoEffect

MAX_HUNG = 32
_DEFAULT_LIMIT = 120.0
"""Seconds after which an abandoned call with no time limit counts as hung."""


class _Key(NamedTuple):
    """The same for a function that is defined, bound or wrapped anew for each request."""

    name: str
    file: str
    line: int


_abandoned: dict[_Key, set["BlockingCall"]] = {}
_lock = threading.Lock()


class BlockingCall:
    """A call on a worker thread. It is hung once it is abandoned and past its time limit."""

    def __init__(self, function: Callable[[], Any], name: str | None, limit: float | None) -> None:
        self._function, self._name = function, name
        self._hung_at = time.monotonic() + (_DEFAULT_LIMIT if limit is None else limit)
        self._ended = False
        self._listed_as: _Key | None = None

    def refusal(self) -> NoEffect | None:
        """The error to give in place of running, if too many calls of the function are hung."""
        if not _abandoned:
            return None
        key, now = self._key(), time.monotonic()
        with _lock:
            hung = sum(call._hung_at <= now for call in _abandoned.get(key, ()))
        if hung < MAX_HUNG:
            return None
        log.error(
            "%r was not run: %d of its calls are hung, and each holds a thread. "
            "Give whatever it waits for a timeout.",
            key.name,
            hung,
        )
        return NoEffect(
            "This call was not run, because too many earlier calls of the tool are still stuck.",
            hint="Do not call it again now. Tell the user that it is unavailable.",
        )

    def run(self, runner: Callable[[Callable[[], Any]], Any]) -> Any:
        """Have `runner` call the function, on the worker thread."""
        try:
            return runner(self._function)
        finally:
            with _lock:
                self._ended = True
                if key := self._listed_as:
                    _abandoned[key].remove(self)
                    if not _abandoned[key]:
                        del _abandoned[key]

    def abandon(self) -> None:
        """Nobody waits for it any more."""
        if self._ended:
            return
        key = self._key()
        with _lock:
            if not self._ended:
                self._listed_as = key
                _abandoned.setdefault(key, set()).add(self)

    def _key(self) -> _Key:
        function: Any = self._function
        while isinstance(function, functools.partial):
            function = inspect.unwrap(function.func)
        name = self._name or getattr(function, "__name__", type(function).__name__)
        code = getattr(function, "__code__", None)
        return _Key(name, code.co_filename, code.co_firstlineno) if code else _Key(name, "", 0)


def _reset_in_child() -> None:
    global _lock
    _lock = threading.Lock()
    _abandoned.clear()


after_fork(_reset_in_child)
