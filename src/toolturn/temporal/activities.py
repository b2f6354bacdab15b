"""What a worker does with a run: advance it with the agent's own driver, or cancel it."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator, Callable
from typing import Any

from msgspec.structs import replace
from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from toolturn._util.text import describe
from toolturn.core.events import TEMPORAL_ROUTE, RunEnded, RunStarted
from toolturn.errors import RunBusy, UsageError
from toolturn.runtime.config import log
from toolturn.runtime.journal import Journal
from toolturn.runtime.loop.driver import Driver
from toolturn.runtime.loop.runner import Runner
from toolturn.runtime.telemetry import listeners_for_run
from toolturn.runtime.verbs import ResumeOptions, drain
from toolturn.store import Store
from toolturn.temporal.workflow import ADVANCE, CANCEL

DepsFactory = Callable[[RunStarted], Any]

BEAT_SECONDS = 1.0
"""A cancel reaches a running activity only in the answer to a heartbeat."""


class _Missing(Exception):
    """The run is not in this worker's store, and never will be."""


class Activities:
    def __init__(self, runner: Runner, store: Store, deps: DepsFactory | None) -> None:
        self._runner = runner
        self._store = store
        self._deps = deps

    @activity.defn(name=ADVANCE)
    async def advance(self, run_id: str) -> str:
        async with self._attending(run_id):
            # With no lease at first, so that a needless look never makes the run busy.
            if not _is_due(seen := await self._read(run_id)):
                return seen.state.status
            options = ResumeOptions(deps=await self._deps_for(seen.state.start))
            journal = await self._runner.hold(run_id)
            if not _is_due(journal):
                await journal.flush(release=True)
            elif isinstance(driver := await self._runner.proceed(journal, options), Driver):
                await self._drive(driver)
            return journal.state.status

    @activity.defn(name=CANCEL)
    async def cancel(self, run_id: str) -> str:
        async with self._attending(run_id):
            await self._read(run_id)
            return await record_cancel(self._runner, run_id)

    async def _deps_for(self, start: RunStarted) -> Any:
        if self._deps is None:
            return None
        # Only the application's own keys, so that `Deps(**start.metadata)` works.
        own = {key: value for key, value in (start.metadata or {}).items() if key != TEMPORAL_ROUTE}
        return await self._runner.policy.call_hook(self._deps, replace(start, metadata=own))

    async def _read(self, run_id: str) -> Journal:
        try:
            return await Journal.read(self._store, run_id)
        except UsageError as error:
            raise _Missing(error) from None

    async def _drive(self, driver: Driver) -> None:
        driving = asyncio.create_task(drain(driver.batches()))
        driving.add_done_callback(lambda task: task.cancelled() or task.exception())
        try:
            await asyncio.wait([driving])
        finally:
            # If the activity was cancelled, this leaves the run to whoever comes next. If the
            # run has ended, it raises only where the ending could not be recorded.
            driving.cancel()
            await driver.stop("running")
        if (end := driver.state.end) and end.error:
            log.warning("Run %s failed. %s", driver.state.start.id, end.error)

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
            why = self._runner.policy.masker.error(describe(error))
            log.log(level, "Run %s cannot go on now. %s", run_id, why)
            raise ApplicationError(
                "See the worker's log.",
                type=type(error).__name__.lstrip("_"),
                non_retryable=isinstance(error, _Missing),
                category=category,
            ) from None
        finally:
            beating.cancel()


async def record_cancel(runner: Runner, run_id: str) -> str:
    """Cancel a run that no worker holds, and give its status."""
    journal = await runner.hold(run_id)
    journal.listeners = listeners_for_run(runner.listeners, runner.policy.masker)
    if journal.state.status in ("running", "paused"):
        journal.record(RunEnded(time.time(), "cancelled"))
    await journal.flush(release=True)
    return journal.state.status


def _is_due(journal: Journal) -> bool:
    """A run that has stopped goes on only once something has been recorded after its ending."""
    return not (journal.state.final or isinstance(journal.entries[-1], RunEnded))


async def _beat() -> None:
    while True:
        await asyncio.sleep(BEAT_SECONDS / 2)
        activity.heartbeat()
