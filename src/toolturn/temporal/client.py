"""Starting, following and steering runs that workers advance."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Iterable, Mapping
from typing import Any, Generic

import msgspec

from toolturn import Agent, Pending, Result
from toolturn._util.options import check_number
from toolturn.errors import RunBusy, ToolturnError, UsageError
from toolturn.events import TEMPORAL_ROUTE, Entry, Finished, RunState
from toolturn.messages import History, Prompt
from toolturn.runtime.result import Out
from toolturn.runtime.resume import ResumeOptions, cancel, resume_run
from toolturn.runtime.run import Run
from toolturn.runtime.start import RunOptions, start_run
from toolturn.temporal.activities import MIN_HEARTBEAT_SECONDS
from toolturn.temporal.connection import (
    TASK_QUEUE,
    Connection,
    Route,
    Temporal,
    checked_queue,
    journals_of,
    reporting,
)
from toolturn.temporal.workflow import Job, RunWorkflow, workflow_id
from toolturn.tools.choice import Choice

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
            It sends four heartbeats in that time, and hears of a cancel at the next one.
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
        check_number("heartbeat_seconds", heartbeat_seconds, MIN_HEARTBEAT_SECONDS)
        check_number("recheck_seconds", recheck_seconds, 1)
        check_number("poll_seconds", poll_seconds, _FIRST_POLL)
        self._journals = journals_of(agent)
        self._config = agent.config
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
            run_id = await _recorded(start_run(self._config, prompt, options))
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
        options["deps"] = None  # nothing runs here
        run_id = await _recorded(resume_run(self._config, run_id, options))
        await self._signal(run_id, "wake")

    async def cancel(self, run_id: str) -> None:
        """Stop a queued or paused run now, and a running one once its worker hears of it."""
        try:
            await cancel(self._config, run_id)
        except RunBusy:
            await self._signal(run_id, "cancel")
        else:
            await self._signal(run_id, "wake")  # so that its workflow ends

    async def events(self, run_id: str) -> AsyncGenerator[Entry | Finished[Out]]:
        """The run's journal from its start, as it grows, and last `Finished`.

        It ends when the run completes or pauses. Leaving early does not stop the run.
        """
        journal = await self._journals.read(run_id)
        fresh = list(journal.entries)
        wait = _FIRST_POLL
        while True:
            for entry in fresh:
                yield entry
            if not _continues(journal.state):
                break
            wait = _FIRST_POLL if fresh else min(wait * 1.5, self._poll_seconds)
            await asyncio.sleep(wait)
            fresh = await self._journals.run(lambda store: store.read(run_id, len(journal.entries)))
            for entry in fresh:
                journal.record(entry)
        result = Result[Out](journal, self._config.output)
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


def _continues(state: RunState) -> bool:
    """`toolturn approve` leaves a run paused, with nothing pending, until a worker takes it."""
    return state.status == "running" or (state.status == "paused" and not state.pending)


async def _recorded(opening: Awaitable[Run]) -> str:
    """Let go of a run that was just opened, leaving it for a worker."""
    run = await opening
    await run.release()
    return run.journal.id
