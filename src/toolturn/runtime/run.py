"""`Run`: the one loop. It does the step that is due, journals the outcome and yields it."""

import asyncio
import contextlib
import time
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from typing import Any, Literal

from msgspec.structs import replace

from toolturn._util.concurrency import ShieldedTask, caller, owned, run_on
from toolturn._util.log import log
from toolturn._util.text import describe
from toolturn.core import steps
from toolturn.core.events import (
    CallProgress,
    Entry,
    Pending,
    ReplyRejected,
    RunEnded,
    ScreenshotsEvicted,
    Status,
)
from toolturn.core.messages import Note
from toolturn.core.state import FINAL_ANSWER, Call
from toolturn.errors import LimitExceeded, ProviderError, RunBusy, ToolError, ToolturnError
from toolturn.runtime.config import RunConfig
from toolturn.runtime.executor import Executor
from toolturn.runtime.gate import Gate
from toolturn.runtime.journal import EventQueue, Journal
from toolturn.runtime.request import Requester
from toolturn.runtime.result import Event, Finished, Result
from toolturn.telemetry import listeners_for_run
from toolturn.tools.context import Context
from toolturn.tools.output import Output
from toolturn.tools.registry import DeclaredTools, ScopedTools, ToolRegistry, Tools
from toolturn.tools.tool import Tool

Batches = AsyncGenerator[Sequence[Event]]
"""Events, in the batches in which they became known. The last event is `Finished`."""

Phase = Literal["active", "awaiting_consumer", "stopping", "stopped"]


class Run:
    """Owns one run, from when its journal is acquired until it completes, pauses or fails.

    Args:
        journal: The caller is its writer, unless `phase` is `stopped`.
        registry: The agent's tools, with `own_tools`, which were given for this run.
        scoped: Those of them that the run may use.
        phase: `stopped` for a run that has nothing to do but give its result.
        full_results: Where `read_result` looks, if not in this run's history.
        on_interrupt: Called when the run fails or is cancelled, before it waits for its writes.
    """

    def __init__(
        self,
        journal: Journal,
        config: RunConfig,
        registry: ToolRegistry,
        scoped: ScopedTools,
        *,
        deps: Any = None,
        own_tools: Tools | None = None,
        phase: Phase = "active",
        full_results: Mapping[str, str] | None = None,
        on_interrupt: Callable[[], None] | None = None,
    ) -> None:
        self.journal, self.state = journal, journal.state
        self._config, self._deps, self._own_tools = config, deps, own_tools
        self._phase = phase
        self._full_results = self.state.full_results if full_results is None else full_results
        self._on_interrupt = on_interrupt
        self._loop = asyncio.get_running_loop()
        self._stopping: asyncio.Future[None] | None = None
        self._queue = queue = EventQueue()
        self._listeners = listeners_for_run(config.listeners, config.masker)
        answer_tool = _answer_tool(journal, config.output, scoped)
        self._tools = tools = DeclaredTools(self.state, registry, scoped, answer_tool)
        gate = Gate(journal, config, tools, self._context_for)
        self._executor = Executor(journal, config, tools, gate, queue, self._listeners)
        self._requester = Requester(journal, config, tools, self._executor, queue)
        if phase == "active":
            journal.on_commit = self._committed

    @classmethod
    def stopped(cls, journal: Journal, config: RunConfig) -> "Run":
        """A run that has ended already."""
        registry = config.registry
        return cls(journal, config, registry, registry.scoped(frozenset()), phase="stopped")

    def result(self) -> Result[Any]:
        """The run as it stands."""
        return Result(self.journal, self._config.output, deps=self._deps, tools=self._own_tools)

    async def events(self) -> Batches:
        """Advance the run. Closing this generator, or cancelling its task, cancels the run."""
        budget = self._config.time_budget
        deadline = None if budget is None else self._loop.time() + budget
        typed = FINAL_ANSWER in self._tools.extra
        try:
            while self._phase == "active":
                step = steps.next_step(self.state, self._config.limits, typed=typed)
                if isinstance(step, steps.AskModel):
                    work = self._requester.request_reply()
                elif isinstance(step, steps.RunCalls):
                    work = self._executor.run_round()
                else:
                    await self._do(step)
                    continue
                async with owned(work):
                    while (batch := await _next_batch(work, deadline)) is not None:
                        self._phase = "awaiting_consumer"
                        yield batch
                        if self._phase != "awaiting_consumer":
                            raise RunBusy(
                                "The run was cancelled by a new prompt in its conversation."
                            )
                        self._phase = "active"
                if isinstance(step, steps.RunCalls) and self.state.round:
                    await self.stop("paused")
        except BaseException as error:
            await self._interrupted(error)
            raise
        yield [*self._queue.take(), Finished(self.result())]

    async def finish(self) -> Result[Any]:
        """Advance the run until it completes or pauses."""
        async for batch in self.events():  # noqa: B007
            pass
        last = batch[-1]
        assert isinstance(last, Finished)
        return last.result

    async def _do(self, step: steps.Step) -> None:
        """The steps that stream nothing."""
        match step:
            case steps.Answer():
                await self._answer(step)
            case steps.Reject(reason=reason, kind=kind):
                self.journal.record(ReplyRejected(time.time(), Note(reason), kind))
            case steps.EvictScreenshots(kept=kept):
                self.journal.record(ScreenshotsEvicted(time.time(), kept))
            case steps.Fail(error=error):
                raise error

    async def _answer(self, step: steps.Answer) -> None:
        if step.cut_off:
            log.warning("The answer was cut off by the token limit. Raise max_tokens.")
        output = self._config.output
        if output is None:
            return await self.stop("completed")
        try:
            answer = output.first_valid(step.texts, cut_off=step.cut_off)
        except ToolError as error:
            how = output.instructions(by_tool=FINAL_ANSWER in self._tools.extra)
            note = Note(f"That answer is not valid. {error.details}\n{how}")
            self.journal.record(ReplyRejected(time.time(), note))
        else:
            await self.stop("completed", answer=answer)

    async def _interrupted(self, error: BaseException) -> None:
        if self._on_interrupt:
            self._on_interrupt()
        try:
            with contextlib.suppress(ToolturnError):  # the first error is the one to raise
                if isinstance(error, Exception):
                    await self.stop("failed", error=error)
                else:
                    await self.stop("cancelled")
        finally:
            error.result = self.result()  # type: ignore[attr-defined]

    async def stop(
        self, status: Status, *, error: Exception | None = None, answer: str | None = None
    ) -> None:
        """End the run, once. Writes finish and are recorded even if the caller stops waiting."""
        await self._stop(lambda: self._last_entry(status, error, answer))

    async def release(self) -> None:
        """Stop with no ending, so that another worker resumes the run."""
        await self._stop(lambda: None)

    async def _stop(self, last_entry: Callable[[], RunEnded | None]) -> None:
        async def wind_up() -> None:
            try:
                await self._executor.stop()
                if entry := last_entry():
                    self.journal.record(entry)
                await self.journal.release()
            finally:
                self._phase = "stopped"

        if self._phase in ("active", "awaiting_consumer"):
            self._phase = "stopping"
            if not (self._executor.busy or self.journal.store):  # so no task is needed
                return await wind_up()
            self._stopping = ShieldedTask(wind_up(), loop=self._loop)
            self._stopping.add_done_callback(lambda task: task.cancelled() or task.exception())
        if self._stopping:
            await asyncio.shield(self._stopping)

    def _last_entry(self, status: Status, error: Exception | None, answer: str | None) -> RunEnded:
        if not self.state.start.model:  # a Toolbox's run cannot be resumed
            return RunEnded(time.time(), "abandoned" if self.state.round else "completed")
        why = self._config.masker.error(describe(error)) if error else None
        failure = error.kind if isinstance(error, ProviderError) else None
        return RunEnded(time.time(), status, why, answer, failure)

    async def cancel_if_dropped(self) -> None:
        """Cancel a run whose stream was left unfinished. Raises `RunBusy` if it is at work."""
        if self._phase == "stopped":
            return
        if self._phase == "active":
            raise RunBusy("This conversation is already answering a prompt.")
        waiter = caller.get()
        blocks_its_loop = waiter is not None and waiter.blocked is self._loop
        if blocks_its_loop and (self._executor.busy or self._phase == "stopping"):
            raise RunBusy(
                "The last stream's calls are running on the loop that this call blocks. Use arun."
            )
        with contextlib.suppress(ToolturnError):
            if self._loop.is_running() and not blocks_its_loop:
                await run_on(self._loop, self.stop("cancelled"))
            elif self._phase == "awaiting_consumer":
                self._executor.forget_tasks()
                self._loop = asyncio.get_running_loop()
                await self.stop("cancelled")

    async def find_pending(self, *, approvals: bool) -> list[Pending]:
        """The open round's external calls, and with `approvals` those that need one. None runs."""
        await self._executor.pause_in_advance(approvals=approvals)
        return self.state.pending

    def share_cache(self, earlier: "Run") -> None:
        """Reuse the history that an earlier run of the conversation has encoded."""
        self._requester.encode_cache = earlier._requester.encode_cache

    def _committed(self, entries: list[Entry]) -> None:
        for listener in self._listeners:
            for entry in entries:
                try:
                    listener(self.state, entry)
                except Exception:
                    log.exception("A listener failed.")
        self._queue.put(entries)

    def _context_for(self, call: Call) -> Context:
        resumed = None
        if call.pause and call.suspended:
            resumed = call.pause.inner, tuple(call.decisions.values())
        return Context(
            self._deps,
            self.state.start.id,
            call.id,
            call.name,
            self.state.scopes,
            self._full_results,
            resumed,
            self._report,
            self._config,
        )

    def _report(self, event: CallProgress) -> None:
        masked = replace(event, message=self._config.masker.values(event.message))
        self._queue.put_threadsafe(masked)


def _answer_tool(journal: Journal, output: Output | None, scoped: ScopedTools) -> Tool | None:
    """The tool that carries a typed answer, if the run began by declaring it."""
    if output is None or FINAL_ANSWER in scoped.tools:
        return None
    declared = any(tool.name == FINAL_ANSWER for tool in journal.state.start.tools[-1:])
    return output.tool if declared else None


def _next_batch(work: Batches, deadline: float | None) -> Any:
    return anext(work, None) if deadline is None else _next_batch_before(deadline, work)


async def _next_batch_before(deadline: float, work: Batches) -> Sequence[Event] | None:
    try:
        async with asyncio.timeout_at(deadline) as scope:
            if asyncio.get_running_loop().time() < deadline:
                return await anext(work, None)
    except TimeoutError:
        if not scope.expired():
            raise
    raise LimitExceeded("The run has used up its time budget.")
