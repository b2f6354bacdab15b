"""Starting, following and steering runs that workers advance."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Iterable, Mapping
from typing import Any, Generic

import msgspec

from toolturn._util.options import check_number
from toolturn.core.events import TEMPORAL_ROUTE, Entry, Pending
from toolturn.core.history import History, Prompt
from toolturn.core.state import RunState
from toolturn.errors import RunBusy, ToolturnError, UsageError
from toolturn.runtime.agent import Agent
from toolturn.runtime.journal import Journal, in_store
from toolturn.runtime.loop.choices import Choice
from toolturn.runtime.loop.driver import Driver
from toolturn.runtime.loop.plan import result_of
from toolturn.runtime.result import Finished, Out, Result
from toolturn.runtime.verbs import ResumeOptions, RunOptions
from toolturn.temporal.activities import BEAT_SECONDS, record_cancel
from toolturn.temporal.connection import (
    TASK_QUEUE,
    Connection,
    Route,
    Temporal,
    checked_queue,
    reporting,
    store_of,
)
from toolturn.temporal.workflow import Job, RunWorkflow, workflow_id

_FIRST_POLL = 0.01


class RunFailed(ToolturnError):
    """A run failed on its worker, or was cancelled. `result.status` says which."""


class Client(Generic[Out]):
    """Writes prompts and decisions to the journal, and tells Temporal only which run is due.

    Args:
        agent: The same agent as the workers have. Its model and tools are not called here.
        temporal: `host:port` or a connected client. By default, Temporal's own configuration.
        task_queue: One for each agent.
        heartbeat_seconds: How long a worker may be silent before its run goes to another.
        recheck_seconds: How often a paused run is checked for decisions that nobody signalled.
        poll_seconds: The longest wait between two looks at a run that is being followed.
    """

    def __init__(
        self,
        agent: Agent[Out],
        temporal: Temporal = None,
        *,
        namespace: str | None = None,
        task_queue: str = TASK_QUEUE,
        heartbeat_seconds: float = 20,
        recheck_seconds: float = 3600,
        poll_seconds: float = 0.5,
    ) -> None:
        check_number("heartbeat_seconds", heartbeat_seconds, 2 * BEAT_SECONDS)
        check_number("recheck_seconds", recheck_seconds, 1)
        check_number("poll_seconds", poll_seconds, _FIRST_POLL)
        self._store = store_of(agent)
        self._runner = agent.runner
        self._connection = Connection(temporal, namespace)
        self._task_queue = checked_queue(task_queue)
        self._timing = heartbeat_seconds, recheck_seconds
        self._poll_seconds = poll_seconds

    async def start(
        self,
        prompt: Prompt | None = None,
        *,
        run_id: str | None = None,
        history: History | None = None,
        scopes: Iterable[str] | None = None,
        tool_choice: Choice = None,
        metadata: dict[str, Any] | None = None,
    ) -> str:
        """Queue a run and return its id. With a `run_id`, calling this again is harmless."""
        if not isinstance(metadata, Mapping | None):
            raise UsageError(f"metadata is a dict, not {type(metadata).__name__}.")
        temporal = await self._connection.get()
        address = temporal.service_client.config.target_host
        route = Route(address, temporal.namespace, self._task_queue)
        options = RunOptions(
            run_id=run_id,
            history=history,
            scopes=scopes,
            tool_choice=tool_choice,
            metadata={**(metadata or {}), TEMPORAL_ROUTE: msgspec.to_builtins(route)},
        )
        try:
            run_id = await _recorded(self._runner.begin(prompt, options))
        except RunBusy:  # by an earlier call, which may not have reached Temporal
            if run_id is None:
                raise
        await self._signal(run_id, "wake")
        return run_id

    async def resume(
        self,
        run_id: str,
        *,
        approve: Iterable[str | Pending] = (),
        deny: Iterable[str | Pending] | Mapping[str, str] = (),
        edit: Mapping[str, Mapping[str, Any]] | None = None,
        results: Mapping[str, Any] | None = None,
        rerun: Iterable[str | Pending] = (),
        scopes: Iterable[str] | None = None,
    ) -> None:
        """Check and record decisions, as `Agent.resume` does, and queue the run again."""
        options = ResumeOptions(
            approve=approve, deny=deny, edit=edit, results=results, rerun=rerun, scopes=scopes
        )
        await self._connection.get()  # first, so that a wrong address records nothing
        run_id = await _recorded(self._runner.reopen(run_id, options))
        await self._signal(run_id, "wake")

    async def cancel(self, run_id: str) -> None:
        """Stop a queued or paused run now, and a running one once its worker hears of it."""
        try:
            await record_cancel(self._runner, run_id)
        except RunBusy:
            await self._signal(run_id, "cancel")
        else:
            await self._signal(run_id, "wake")  # so that its workflow ends

    async def events(self, run_id: str) -> AsyncGenerator[Entry | Finished[Out]]:
        """The run's journal from its start, as it grows, and last `Finished`.

        It ends when the run completes or pauses. Leaving early does not stop the run.
        """
        journal = await Journal.read(self._store, run_id)
        fresh = list(journal.entries)
        wait = _FIRST_POLL
        while True:
            for entry in fresh:
                yield entry
            if not _goes_on(journal.state):
                break
            wait = _FIRST_POLL if fresh else min(wait * 1.5, self._poll_seconds)
            await asyncio.sleep(wait)
            fresh = await in_store(
                self._store, lambda: self._store.read(run_id, len(journal.entries))
            )
            for entry in fresh:
                journal.record(entry)
        result = result_of(journal, self._runner.plan)
        if result.status not in ("completed", "paused"):
            why = journal.state.end and journal.state.end.error
            how = f"failed. {why}" if why else f"was {result.status}."
            error = RunFailed(f"Run {run_id!r} {how}")
            error.result = result
            raise error
        yield Finished(result)

    async def result(self, run_id: str) -> Result[Out]:
        """Wait until the run completes or pauses."""
        (finished,) = [event async for event in self.events(run_id) if isinstance(event, Finished)]
        return finished.result

    async def _signal(self, run_id: str, signal: str) -> None:
        """Starts the run's workflow if it has none, or none any more."""
        temporal = await self._connection.get()
        with reporting(f"Run {run_id!r} is in the store, but Temporal was not told"):
            await temporal.start_workflow(
                RunWorkflow.run,
                Job(run_id, *self._timing),
                id=workflow_id(self._task_queue, run_id),
                task_queue=self._task_queue,
                start_signal=signal,
            )


def _goes_on(state: RunState) -> bool:
    """`toolturn approve` leaves a run paused, with nothing pending, until a worker takes it."""
    return state.status == "running" or (state.status == "paused" and not state.pending)


async def _recorded(opening: Awaitable[Driver | Result[Any]]) -> str:
    """Let go of a run that was just opened, leaving it for a worker."""
    opened = await opening
    if isinstance(opened, Driver):
        await opened.stop("running")
    return opened.journal.state.start.id
