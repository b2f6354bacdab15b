"""Telling a conversation's dropped stream from one that is still being read.

A web framework need not close a stream whose client has gone, so silence is the only sign.
"""

import asyncio
import contextvars
import time
from collections.abc import Callable

from toolturn._util.blocking import Caller
from toolturn._util.loops import ShieldedTask
from toolturn.errors import RunBusy
from toolturn.runtime.journal import Journal

SILENT_SECONDS = 1.0
"""A stream that has not moved for this long may have been dropped."""
PATIENCE_SECONDS = 3.0
"""How long a new prompt waits for its conversation's last run to stop or fall silent."""
POLL_SECONDS = 0.1

SUPERSEDED = "The run was cancelled by a new prompt in its conversation."


class Reader:
    """Whoever reads a run's stream.

    While the reader is silent and the run idle, the run's lease is released, so that another
    process can take the conversation on. It is acquired again before the run next writes.

    Args:
        thread: The blocked thread, if the stream is a blocking one.
        is_idle: Whether the run does nothing but wait for its reader.
    """

    def __init__(
        self, journal: Journal, thread: Caller | None, is_idle: Callable[[], bool]
    ) -> None:
        self.thread = thread
        self._journal, self._is_idle = journal, is_idle
        self._on_commit = journal.on_commit
        self._moved_at = time.monotonic()
        self._timer: asyncio.TimerHandle | None = None
        self._releasing: asyncio.Task[None] | None = None
        self._reacquiring: asyncio.Task[None] | None = None
        if journal.store:
            self._check_later()

    @property
    def is_silent(self) -> bool:
        return time.monotonic() - self._moved_at >= SILENT_SECONDS

    def moved(self) -> None:
        """Note that the reader was given events, or has asked for more."""
        self._moved_at = time.monotonic()

    async def hold_lease(self) -> None:
        """Make sure of the lease. Raises `RunBusy` if another writer has had the run."""
        if self._releasing:
            if not self._reacquiring:
                self._reacquiring = ShieldedTask(self._reacquire(self._releasing))
            await _finished(self._reacquiring)

    def close(self) -> None:
        """The run is stopping."""
        self._is_idle = lambda: False
        if self._timer:
            self._timer.cancel()

    def _check_later(self) -> None:
        # In an empty context, since the request's own could keep the stream from being collected.
        self._timer = asyncio.get_running_loop().call_later(
            SILENT_SECONDS / 2, self._check, context=contextvars.Context()
        )

    def _check(self) -> None:
        if self.is_silent and self._is_idle():
            self._releasing = ShieldedTask(self._journal.release())
            self._releasing.add_done_callback(lambda task: task.cancelled() or task.exception())
        else:
            self._check_later()

    async def _reacquire(self, releasing: asyncio.Task[None]) -> None:
        await _finished(releasing)
        if not await self._journal.reacquire():
            raise RunBusy(SUPERSEDED)
        self._journal.on_commit = self._on_commit
        self._releasing = self._reacquiring = None
        if self._timer and not self._timer.cancelled():
            self._check_later()


async def _finished(task: asyncio.Task[None]) -> None:
    if not (task.done() or task.get_loop() is asyncio.get_running_loop()):
        raise RunBusy("The last stream's event loop is blocked or has stopped.")
    await asyncio.shield(task)
