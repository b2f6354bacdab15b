"""The one executor. It runs a reply's calls, in the order that their effects demand."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncGenerator, Coroutine, Sequence
from typing import Any

from msgspec.structs import replace

from toolturn._util.concurrency import ShieldedTask, owned
from toolturn._util.text import sendable_arguments
from toolturn.core.events import CallFinished, CallStarted
from toolturn.core.messages import CallReady
from toolturn.core.state import PAGER, REPEATABLE, Call
from toolturn.errors import OutcomeUnknown, ToolError
from toolturn.runtime.calls import answers, copies
from toolturn.runtime.calls.attempts import after_hooks, attempts
from toolturn.runtime.calls.faults import may_be_in_flight
from toolturn.runtime.calls.gate import Gate
from toolturn.runtime.calls.recovery import reconcile
from toolturn.runtime.calls.run import Cleared, Run, Settled
from toolturn.runtime.telemetry import within_call
from toolturn.tools.context import Suspended
from toolturn.tools.serialization import render


class Executor:
    def __init__(self, run: Run, *, paging: bool = True) -> None:
        self.run, self.journal, self.state, self.policy = run, run.journal, run.state, run.policy
        self.gate = Gate(run)
        self._paging = self._caps = paging
        self._tasks: dict[asyncio.Task[None], bool] = {}
        """The running calls, and whether each must be left to finish."""
        self._early: dict[str, tuple[Call, asyncio.Future[Call], asyncio.Task[None]]] = {}
        self._failures: Counter[tuple[str, str]] = Counter()
        self._crash: BaseException | None = None
        self._stopping = self._suspended = False
        self._worker = ""
        if self.journal.store:
            from toolturn.store.liveness import this_worker

            self._worker = this_worker()

    @property
    def busy(self) -> bool:
        return bool(self._tasks)

    async def run_round(self) -> AsyncGenerator[Sequence[Any]]:
        """Yield events until each call has a result, or is held, or waits behind one that is."""
        journal, calls = self.journal, self.state.round
        most = self.policy.max_concurrency if self.state.start.parallel else 1
        adopted = self._adopt_early(calls) if self._early else ()
        # Where the model could not page through the rest of a result, it gets all of it.
        self._caps = self._paging and self.run.shelf.can_page and self.state.choice(1).allows(PAGER)
        held = alone = self._suspended = False
        for call in calls:
            if call.result or call.id in adopted:
                continue
            tool = self.run.tool(call.name)
            after_alone = alone
            alone = bool(tool and (tool.runs_alone or tool.external or call.attempt))
            while len(self._tasks) >= (1 if alone or after_alone else most):
                yield await self._events()
            if self._crash:
                break
            held = held or self._suspended
            if held:  # only to list everything that needs a decision
                if alone:
                    await self.gate.admit(call, ask=False)
                continue
            if journal.outbox and alone:  # the consumer may stop the run before a write starts
                yield journal.take()
            verdict = (
                tool and tool.batch and self._skipped(call, tool.batch)
            ) or await self.gate.admit(call)
            if verdict is None:
                held = True
            elif isinstance(verdict, Settled):
                if call.id in journal.copied:
                    verdict = copies.corrected(call, verdict)
                self._finish(call, verdict)
            else:
                self._spawn(self._execute(call, verdict), verdict.tool.must_finish)
        while self._tasks:
            yield await self._events()
        if self._crash:
            raise self._crash
        if self._suspended and self.policy.approver:  # who may let the inner run go on
            async with owned(self.run_round()) as batches:
                async for events in batches:
                    yield events

    async def _events(self) -> list[Any]:
        if not self.journal.outbox:
            await self.journal.woken()
        return self.journal.take()

    def _skipped(self, call: Call, batch: str) -> Settled | None:
        calls = self.state.round
        for earlier in () if call.attempt else calls[: calls.index(call)]:
            if earlier.error and (other := self.run.tool(earlier.name)) and other.batch == batch:
                hint = "Look at the current state, then decide what to do."
                return Settled(
                    ToolError(f"Not run, since {earlier.name} failed before it.", hint=hint)
                )
        return None

    def _spawn(self, work: Coroutine[Any, Any, None], must_finish: bool) -> asyncio.Task[None]:
        # Not `create_task`, which an eager task factory could finish before it returns.
        task = (ShieldedTask if must_finish else asyncio.Task)(self._supervised(work))
        self._tasks[task] = must_finish
        return task

    async def _supervised(self, work: Coroutine[Any, Any, None]) -> None:
        task: Any = asyncio.current_task()
        try:
            await work
        except Exception as error:  # the store's; a tool's own never gets here
            self._crash = self._crash or error
        finally:
            self._tasks.pop(task, None)
            self.journal.wake()

    def start_early(self, ready: CallReady) -> None:
        """Start a read while its reply still streams, if only such reads came before it."""
        state, tool = self.state, self.run.tool(ready.call.name)
        if not (tool and tool.effect == "read" and state.start.parallel):
            return
        if tool.runs_alone or tool.external or tool.inline or tool.batch:
            return
        if ready.index != len(self._early) or len(self._tasks) >= self.policy.max_concurrency:
            return
        if not state.choice().allows(tool.name):
            return
        call = Call(state.next_call_id(ready.index), ready.call)
        confirmed: asyncio.Future[Call] = asyncio.get_running_loop().create_future()

        async def start() -> None:
            verdict = await self.gate.admit(call)
            if isinstance(verdict, Cleared):
                await self._execute(call, verdict, confirmed)
            elif verdict:
                self._finish(await confirmed, verdict)

        self._early[call.id] = call, confirmed, self._spawn(start(), False)

    def _adopt_early(self, calls: list[Call]) -> set[str]:
        adopted = set()
        for call in calls[: len(self._early)]:
            early, confirmed, _ = self._early[call.id]
            sent, final = early.request, call.request
            if (sent.name, sent.arguments) == (final.name, final.arguments) and not final.cut_off:
                confirmed.set_result(call)
                adopted.add(call.id)
                del self._early[call.id]
        self.discard_early()
        return adopted

    def discard_early(self) -> None:
        for _, _, task in self._early.values():
            _cancel(task)
        self._early.clear()

    def forget_tasks(self) -> None:
        """Their loop has stopped, so their calls count as interrupted."""
        self._tasks = {}

    async def stop(self) -> None:
        """Cancel what may be cancelled, and wait for the writes."""
        self._stopping = True
        for task, must_finish in self._tasks.items():
            if not must_finish:
                _cancel(task)
        if self._tasks:
            await asyncio.wait(list(self._tasks))

    async def _execute(
        self, call: Call, cleared: Cleared, confirmed: asyncio.Future[Call] | None = None
    ) -> None:
        if self._stopping:
            return
        tool, journal = cleared.tool, self.journal
        effect = "write" if call.approved is not None else tool.effect
        copied = call.id in journal.copied and effect not in REPEATABLE
        if copied and (first := copies.claim(call, cleared.shown)):
            self._finish(call, first)
            return await journal.flush()
        # Durable before the tool runs: after a crash, a start with no finish means that the
        # effect may have happened.
        journal.record(
            CallStarted(time.time(), call.id, tool.name, cleared.shown, effect, self._worker)
        )
        await journal.flush()
        with within_call(journal.listeners, call.id):
            value, error, failure = await attempts(self.policy, call, cleared)
        if confirmed:
            call = await confirmed
        if isinstance(error, Suspended):
            self._suspended = True
            self.gate.approvals.hold_inner(call, error)
            return await journal.flush()
        if isinstance(failure, OutcomeUnknown) and tool.reconcile:
            found = await reconcile(self.run, tool, cleared.values, cleared.context)
            if found:
                value, failure = found, None
            elif found is False and not (error and may_be_in_flight(error)):
                failure = ToolError(f"{failure.details} It had no effect.", kind=failure.kind)
        shown = value
        if self.policy.hooks:
            shown, failure = await after_hooks(self.policy, call, cleared, value, failure)
        outcome = failure or render(shown, hints=self.policy.for_model)
        call.value, call.exception = value, error
        self._finish(call, Settled(outcome, tool.effect != "read", None, cleared.repeats))
        if copied:
            copies.remember(call)
        await journal.flush()

    def _finish(self, call: Call, settled: Settled) -> None:
        outcome, wrote, error = settled.outcome, settled.wrote, settled.error
        masker, limit = self.policy.masker, self._limit(call)
        if isinstance(outcome, ToolError):
            same = call.name, "".join(sendable_arguments(call.request.arguments).split())
            result = answers.failure(call, outcome, masker, limit, wrote, self._failures[same])
            self._failures[same] += 1
            call.exception = call.exception or outcome
        else:
            result = answers.success(call, outcome, masker, limit, wrote, error)
            if settled.settles:
                result = replace(result, settles=settled.settles)
        self.journal.record(CallFinished(time.time(), call.id, result))

    def _limit(self, call: Call) -> int | None:
        if not self._caps:
            return None
        tool = self.run.tool(call.name)
        return (tool and tool.max_result_bytes) or self.policy.max_result_bytes


def _cancel(task: asyncio.Task[None]) -> None:
    task.get_loop().call_soon(task.cancel)  # after its first step, so that its `finally` runs
