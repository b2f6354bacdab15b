"""`Run`: the one loop. It does the step that is due, journals the outcome and yields it."""

import asyncio
import contextlib
import time
import weakref
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from typing import Any, Literal

from msgspec.structs import replace

from toolturn._util.blocking import Caller
from toolturn._util.fork import after_fork
from toolturn._util.generators import owned
from toolturn._util.log import log
from toolturn._util.loops import ShieldedTask, caller, run_on
from toolturn._util.text import describe, fix_surrogates
from toolturn.core import steps
from toolturn.core.calls import Call
from toolturn.core.events import (
    CallProgress,
    Entry,
    InnerEvent,
    Pending,
    RejectionKind,
    ReplyRejected,
    RunEnded,
    ScreenshotsEvicted,
    Status,
)
from toolturn.core.messages import Note
from toolturn.core.state import FINAL_ANSWER
from toolturn.errors import (
    LimitExceeded,
    ProviderError,
    RunBusy,
    ToolError,
    ToolturnError,
    UsageError,
)
from toolturn.runtime.budget import Budget
from toolturn.runtime.config import RunConfig
from toolturn.runtime.executor import Executor
from toolturn.runtime.gate import Gate
from toolturn.runtime.journal import EventQueue, Journal
from toolturn.runtime.reader import PATIENCE_SECONDS, POLL_SECONDS, SUPERSEDED, Reader
from toolturn.runtime.request import Requester
from toolturn.runtime.result import Event, Finished, Result
from toolturn.runtime.trust import EarlierFacts, Trust
from toolturn.telemetry import listeners_for_run
from toolturn.tools.context import Context
from toolturn.tools.output import Output
from toolturn.tools.registry import DeclaredTools, ScopedTools, ToolRegistry
from toolturn.tools.serialization import as_json
from toolturn.tools.tool import Tool

Batches = AsyncGenerator[Sequence[Event]]
"""Events, in the batches in which they became known. The last event is `Finished`."""

Phase = Literal["active", "awaiting_consumer", "stopping", "stopped"]

_ANSWERING = "This conversation is already answering a prompt."

_in_conversations: "weakref.WeakValueDictionary[str, Run]" = weakref.WeakValueDictionary()
"""This process's runs of stored conversations, by nonce, since two stores may use one id."""
after_fork(_in_conversations.clear)


class Run:
    """Owns one run, from when its journal is acquired until it completes, pauses or fails.

    Args:
        journal: The caller is its writer, unless `phase` is `stopped`.
        registry: The agent's tools, with those that were given for this run.
        given: The run's own tools, model and output type, which `resume` needs again.
        scoped: Those of them that the run may use.
        phase: `stopped` for a run that has nothing to do but give its result.
        full_results: Where `read_result` looks, if not in this run's history.
        on_interrupt: Called when the run fails or is cancelled, before it waits for its writes.
        outer: For an inner agent's run, the context of the call that runs it.
        earlier_facts: What a toolbox knows of trust in the conversation.
    """

    def __init__(
        self,
        journal: Journal,
        config: RunConfig,
        registry: ToolRegistry,
        scoped: ScopedTools,
        *,
        deps: Any = None,
        given: Mapping[str, Any] | None = None,
        phase: Phase = "active",
        full_results: Mapping[str, str] | None = None,
        on_interrupt: Callable[[], None] | None = None,
        outer: Context | None = None,
        earlier_facts: EarlierFacts | None = None,
    ) -> None:
        self.journal, self.state = journal, journal.state
        if config.output:
            config = replace(config, output=config.output.in_form(self.state.start.answer_form))
        self.config, self._deps, self._given = config, deps, given or {}
        self._phase = phase
        self._full_results = self.state.full_results if full_results is None else full_results
        self._on_interrupt = on_interrupt
        self._loop = asyncio.get_running_loop()
        self._stopping: asyncio.Future[None] | None = None
        self._reader: Reader | None = None
        self._has_consumer = True
        """Without one, the loop is not woken for entries that nobody would read."""
        self._queue = queue = EventQueue()
        self._listeners = listeners_for_run(config.listeners, config.masker)
        answer_tool = _answer_tool(journal, config.output, scoped)
        self._tools = tools = DeclaredTools(self.state, registry, scoped, answer_tool)
        outer_run: Run | None = outer.run if outer else None
        self._outer, self._parent_call = outer_run, outer.call_id if outer else ""
        facts = outer_run.trust.facts if outer_run else earlier_facts
        self.trust: Trust = Trust(self.state, tools, facts)
        self._budget = Budget(journal, config)
        # With no cycle, a finished run's results are freed at once. Until then its journal has it.
        run = weakref.proxy(self)
        gate = Gate(journal, config, tools, self.trust, lambda call: run._context_for(call))
        self._executor = Executor(
            journal, config, tools, gate, self.trust, self._budget, queue, self._listeners, deps
        )
        self._requester = Requester(
            journal, config, tools, self._executor, queue, self._budget, lambda: run._context()
        )
        if phase == "active":
            journal.on_commit = self._committed
            if journal.store and self.state.start.conversation:
                _in_conversations[self.state.start.nonce] = self

    @staticmethod
    def writing(journal: Journal) -> "Run | None":
        """The run in this process that is writing a stored conversation's journal, if any."""
        run = _in_conversations.get(journal.state.start.nonce)
        return run if run and run._phase != "stopped" else None

    @classmethod
    def stopped(cls, journal: Journal, config: RunConfig) -> "Run":
        """A run that has ended already."""
        registry = config.registry
        return cls(journal, config, registry, registry.scoped(frozenset()), phase="stopped")

    def result(self) -> Result[Any]:
        """The run as it stands."""
        return Result(self.journal, self.config.output, deps=self._deps, given=self._given)

    def stream(self, thread: Caller | None = None) -> Batches:
        """`events`, for a reader who may vanish. `thread` is that of a blocking stream."""
        self._requester.streaming = True
        if self._phase == "active" and self.state.start.conversation:
            self._reader = Reader(self.journal, thread, self._is_idle)
        return self.events()

    def _is_idle(self) -> bool:
        return self._phase == "awaiting_consumer" and not self._executor.busy

    async def events(self) -> Batches:
        """Advance the run. Closing this generator, or cancelling its task, cancels the run."""
        budget = self.config.time_budget
        deadline = None if budget is None else self._loop.time() + budget
        typed = FINAL_ANSWER in self._tools.extra
        reader = self._reader
        try:
            while self._phase == "active":
                step = steps.next_step(self.state, self.config.limits, typed=typed)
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
                        if reader:
                            reader.moved()
                        yield batch
                        if reader and self._phase == "awaiting_consumer":
                            reader.moved()
                            await reader.hold_lease()
                        if self._phase != "awaiting_consumer":
                            raise RunBusy(SUPERSEDED)
                        self._phase = "active"
                if isinstance(step, steps.RunCalls) and self.state.round:
                    await self.stop("paused")
        except BaseException as error:
            await self._interrupted(error)
            dismissed = reader and reader.thread and reader.thread.dismissed
            if dismissed and isinstance(error, asyncio.CancelledError):
                superseded = RunBusy(SUPERSEDED)
                superseded.result = self.result()
                raise superseded from None
            raise
        yield [*self._queue.take(), Finished(self.result())]

    async def finish(self) -> Result[Any]:
        """Advance the run until it completes or pauses."""
        outer = self._outer if self._outer and self._outer._requester.streaming else None
        self._requester.streaming = self._has_consumer = outer is not None
        async for batch in self.events():
            if outer:
                own = (event for event in batch if not isinstance(event, Finished))
                outer._queue.put([InnerEvent(self._parent_call, self.journal.id, e) for e in own])
        last = batch[-1]
        assert isinstance(last, Finished)
        return last.result

    async def _do(self, step: steps.Step) -> None:
        """The steps that stream nothing."""
        match step:
            case steps.Answer():
                await self._answer(step)
            case steps.Conclude():
                await self.stop("completed")
            case steps.Reject(reason=reason, kind=kind):
                self.journal.record(ReplyRejected(time.time(), Note(reason), kind))
            case steps.EvictScreenshots(kept=kept):
                self.journal.record(ScreenshotsEvicted(time.time(), kept))
            case steps.Fail(error=error):
                raise error

    async def _answer(self, step: steps.Answer) -> None:
        if step.cut_off:
            log.warning("The answer was cut off by the token limit. Raise max_tokens.")
        output, answer = self.config.output, None
        try:
            if output:
                answer = output.first_valid(step.texts, cut_off=step.cut_off)
        except ToolError as error:
            return self._reject(error, "invalid")
        try:
            if validate := self.config.validate:
                value = output.read(answer) if output and answer else self.state.text
                verdict = await self.config.call_function(validate, self._context(), value)
                if not _accepts(verdict, value):
                    raise ToolError("It failed the application's check.")
        except ToolError as error:
            return self._reject(error, "answer")
        await self.stop("completed", answer=answer)

    def _reject(self, error: ToolError, kind: RejectionKind) -> None:
        details = error.details if isinstance(error.details, str) else as_json(error.details)
        lines = [f"That answer is not valid. {details}"]
        if kind == "answer":
            lines = [self.config.masker.error(line) for line in (*lines, error.hint or "") if line]
        if output := self.config.output:
            lines.append(output.instructions(by_tool=FINAL_ANSWER in self._tools.extra))
        note = Note(fix_surrogates("\n".join(lines)))
        self.journal.record(ReplyRejected(time.time(), note, kind))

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
                if self._reader:
                    self._reader.close()
                    await self._reader.hold_lease()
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
        awaits_approval = status == "paused" and all(p.is_approval for p in self.state.pending)
        # Nothing else resumes a toolbox's run.
        if not (self.state.start.model or (self.config.can_pause and awaits_approval)):
            return RunEnded(time.time(), "abandoned" if self.state.round else "completed")
        why = self.config.masker.error(describe(error)) if error else None
        failure = error.kind if isinstance(error, ProviderError) else None
        return RunEnded(time.time(), status, why, answer, failure, self._requester.prompt_refused)

    async def cancel_if_dropped(self, *, once_silent: bool = False) -> None:
        """Cancel a run whose stream was left unfinished. Raises `RunBusy` if it is at work.

        `once_silent` is for a caller who cannot know that the stream's reader has left.
        """
        if self._phase == "stopped":
            return
        thread = self._reader.thread if self._reader else None
        if thread and thread.encloses_this_code():  # one of its tools would wait for itself
            raise RunBusy(_ANSWERING)
        if once_silent or self._phase == "active":
            await self._wait_for_silence()
        waiter = caller.get()
        blocks_its_loop = waiter is not None and waiter.blocked is self._loop
        if blocks_its_loop and (self._executor.busy or self._phase == "stopping"):
            raise RunBusy(
                "The last stream's calls are running on the loop that this call blocks. Use arun."
            )
        with contextlib.suppress(ToolturnError):
            if self._loop.is_running() and not blocks_its_loop:
                await run_on(self._loop, self._supersede())
            elif self._phase == "awaiting_consumer":
                self._executor.forget_tasks()
                self._loop = asyncio.get_running_loop()
                await self.stop("cancelled")

    async def _wait_for_silence(self) -> None:
        """Wait until the run stops or its stream looks dropped. Raises `RunBusy` if neither."""
        reader, deadline = self._reader, time.monotonic() + PATIENCE_SECONDS
        while self._phase in ("active", "awaiting_consumer"):
            if reader is None:
                raise RunBusy(_ANSWERING)
            if reader.is_silent and self._phase == "awaiting_consumer":
                return
            if time.monotonic() >= deadline:
                # A disconnect cancels a task that waits for an event, but cannot reach a thread.
                if reader.is_silent and reader.thread:
                    return
                raise RunBusy(_ANSWERING)
            await asyncio.sleep(POLL_SECONDS)

    async def _supersede(self) -> None:
        if self._reader and (thread := self._reader.thread):
            thread.dismiss()
            while self._phase == "active":
                await thread.cancel_work()
        if self._phase != "active":  # an async reader may have come back just now
            await self.stop("cancelled")

    async def find_pending(self, *, approvals: bool) -> list[Pending]:
        """The open round's external calls, and with `approvals` those that need one. None runs."""
        await self._executor.pause_in_advance(approvals=approvals)
        return self.state.pending

    def share_cache(self, earlier: "Run") -> None:
        """Reuse the history that an earlier run of the conversation has encoded."""
        if earlier.config.models == self.config.models:  # or the cache would grow with each model
            self._requester.encode_cache = earlier._requester.encode_cache

    def _committed(self, entries: list[Entry]) -> None:
        for listener in self._listeners:
            for entry in entries:
                try:
                    listener(self.state, entry)
                except Exception:
                    log.exception("A listener failed.")
        if self._has_consumer:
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
            self,
            call,
        )

    def _context(self) -> Context:
        """For hooks and `validate`, which serve no one call."""
        return Context(self._deps, self.journal.id, scopes=self.state.scopes)

    async def call_inner(self, parent_id: str, name: str, arguments: dict[str, Any]) -> Any:
        """`Context.call`, from any thread's loop."""
        calling = self._executor.call_inner(parent_id, name, arguments)
        on_own_loop = asyncio.get_running_loop() is self._loop
        return await (calling if on_own_loop else run_on(self._loop, calling))

    def _report(self, event: CallProgress) -> None:
        masked = replace(event, message=self.config.masker.values(event.message))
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


def _accepts(verdict: Any, answer: Any) -> bool:
    """Read what `validate` returned. A complaint or a mended answer must not pass for consent."""
    if type(verdict).__name__ in ("bool", "bool_"):  # NumPy has its own
        return bool(verdict)
    if verdict is None or verdict is answer:
        return True
    raise UsageError(
        f"validate returned {type(verdict).__name__}. Return None or True to accept the answer. "
        "To send it back, raise ToolError with the reason, or return False."
    )
