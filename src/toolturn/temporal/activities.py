"""What a worker does with a run: advance it with the agent's own loop, or cancel it."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Callable
from typing import Any

from msgspec.structs import replace
from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from toolturn import Context
from toolturn._util.log import log
from toolturn._util.text import describe
from toolturn.errors import RunBusy, UsageError
from toolturn.events import TEMPORAL_ROUTE, RunEnded, RunStarted
from toolturn.runtime.config import RunConfig
from toolturn.runtime.journal import Journal
from toolturn.runtime.resume import ResumeOptions, cancel, resume_acquired
from toolturn.runtime.run import Run
from toolturn.temporal.workflow import ADVANCE, CANCEL

DepsFactory = Callable[[RunStarted], Any]

MIN_HEARTBEAT_SECONDS = 2.0
BEATS_PER_TIMEOUT = 4
"""Temporal Cloud bills each heartbeat, but a cancel arrives only in the answer to one."""


class _Missing(Exception):
    """The run is not in this worker's store, and never will be."""


class Activities:
    def __init__(self, config: RunConfig, deps: DepsFactory | None) -> None:
        self._config = config
        self._deps = deps

    @activity.defn(name=ADVANCE)
    async def advance(self, run_id: str) -> str:
        async with self._attending(run_id):
            # With no lease at first, so that a needless look never makes the run busy.
            if not _is_due(seen := await self._read(run_id)):
                return seen.state.status
            options = ResumeOptions()
            if self._deps:
                options["deps"] = await self._deps_for(self._deps, seen.state.start)
            journal = await self._config.journals.acquire(run_id)
            if not _is_due(journal):
                await journal.release()
            else:
                await self._drive(await resume_acquired(self._config, journal, options))
            return journal.state.status

    @activity.defn(name=CANCEL)
    async def cancel(self, run_id: str) -> str:
        async with self._attending(run_id):
            await self._read(run_id)
            return await cancel(self._config, run_id)

    async def _deps_for(self, make: DepsFactory, start: RunStarted) -> Any:
        # Only the application's own keys, so that `Deps(**start.metadata)` works.
        own = {key: value for key, value in (start.metadata or {}).items() if key != TEMPORAL_ROUTE}
        return await self._config.call_hook(make, Context(None), replace(start, metadata=own))

    async def _read(self, run_id: str) -> Journal:
        try:
            return await self._config.journals.read(run_id)
        except UsageError as error:
            raise _Missing(error) from None

    async def _drive(self, run: Run) -> None:
        driving = asyncio.create_task(run.finish())
        driving.add_done_callback(lambda task: task.cancelled() or task.exception())
        try:
            await asyncio.wait([driving])
        finally:
            # If the activity was cancelled, this leaves the run to whoever comes next. If the
            # run has ended, it raises only where the ending could not be recorded.
            driving.cancel()
            await run.release()
        if (end := run.state.end) and end.error:
            log.warning("Run %s failed. %s", run.state.start.id, end.error)

    @contextlib.asynccontextmanager
    async def _attending(self, run_id: str) -> AsyncIterator[None]:
        """Heartbeat meanwhile, and tell Temporal no more of a failure than its type."""
        beating = asyncio.create_task(_beat())
        try:
            yield
        except Exception as error:
            if isinstance(error, RunBusy):
                level, category = logging.INFO, ApplicationErrorCategory.BENIGN
            else:
                level, category = logging.WARNING, ApplicationErrorCategory.UNSPECIFIED
            why = self._config.masker.error(describe(error))
            log.log(level, "Run %s cannot continue now. %s", run_id, why)
            raise ApplicationError(
                "See the worker's log.",
                type=type(error).__name__.lstrip("_"),
                non_retryable=isinstance(error, _Missing),
                category=category,
            ) from None
        finally:
            beating.cancel()


def _is_due(journal: Journal) -> bool:
    """A run that has stopped resumes only once something has been recorded after its ending."""
    return not (journal.state.final or isinstance(journal.entries[-1], RunEnded))


async def _beat() -> None:
    timeout = activity.info().heartbeat_timeout  # the client's `heartbeat_seconds`
    while timeout:
        await asyncio.sleep(timeout.total_seconds() / BEATS_PER_TIMEOUT)
        activity.heartbeat()
