"""Telling a stuck server from a slow one."""

import time
from collections.abc import Callable, Iterable

MIN_SILENCE_SECONDS = 3


class Watchdog:
    """Pings a server when a request is abandoned, and judges it when a later one is too.

    A ping alone proves nothing, since a server with one thread ignores it during a slow call.
    """

    def __init__(self, ping: Callable[[], None]) -> None:
        self._ping = ping
        self._pinged_at: float | None = None
        """None unless the server has been silent since a ping."""

    def heard(self) -> None:
        self._pinged_at = None

    def is_stuck(self, abandoned: float, waiting: Iterable[float]) -> bool:
        """Note an abandoned request. It and those that still wait are given by when they began."""
        now, pinged_at = time.monotonic(), self._pinged_at
        if pinged_at is None:
            self._pinged_at = now
            self._ping()
            return False
        may_be_busy = any(began < pinged_at for began in waiting)
        had_second_chance = abandoned >= pinged_at
        return had_second_chance and not may_be_busy and now - pinged_at >= MIN_SILENCE_SECONDS
