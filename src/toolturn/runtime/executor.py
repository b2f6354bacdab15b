"""The one executor. It runs a reply's calls, in the order that their effects demand."""

import asyncio
import random
import time
from collections import Counter
from collections.abc import AsyncGenerator, Coroutine, Sequence
from typing import Any

from toolturn.core.errors import OutcomeUnknown, ToolError
from toolturn.core.events import CallFinished, CallStarted
from toolturn.core.exchange import CallReady
from toolturn.core.generators import owned
from toolturn.core.jsontext import sendable_arguments
from toolturn.core.state import PAGER, Call
from toolturn.runtime import answers
from toolturn.runtime.faults import classify, developer_advice, may_be_in_flight
from toolturn.runtime.gate import Cleared, Gate, Settled
from toolturn.runtime.invoke import TimedOut, invoke
from toolturn.runtime.policy import CallView
from toolturn.runtime.shown import values_for
from toolturn.runtime.telemetry import within_call
from toolturn.runtime.threads import Steadfast
from toolturn.tools.context import Suspended
from toolturn.tools.results import render, returned_error

_LONGEST_RETRY_WAIT = 10.0


class Executor:
    def __init__(self, gate: Gate, *, paging: bool = True) -> None:
        self.gate, self.journal, self.state, self.policy = (
            gate,
            gate.journal,
            gate.state,
            gate.policy,
        )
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
        self._caps = (
            self._paging and self.gate.shelf.can_page and self.state.choice(1).allows(PAGER)
        )
        held = alone = self._suspended = False
        for call in calls:
            if call.result or call.id in adopted:
                continue
            tool = self.gate.tool(call.name)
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
                self._finish(call, verdict)
            else:
                self._spawn(self._run(call, verdict), verdict.tool.must_finish)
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
            if earlier.error and (other := self.gate.tool(earlier.name)) and other.batch == batch:
                hint = "Look at the current state, then decide what to do."
                return Settled(
                    ToolError(f"Not run, since {earlier.name} failed before it.", hint=hint)
                )
        return None

    def _spawn(self, work: Coroutine[Any, Any, None], must_finish: bool) -> asyncio.Task[None]:
        # Not `create_task`, which an eager task factory could finish before it returns.
        task = (Steadfast if must_finish else asyncio.Task)(self._supervised(work))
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
        state, tool = self.state, self.gate.tool(ready.call.name)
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

        async def run() -> None:
            verdict = await self.gate.admit(call)
            if isinstance(verdict, Cleared):
                await self._run(call, verdict, confirmed)
            elif verdict:
                self._finish(await confirmed, verdict)

        self._early[call.id] = call, confirmed, self._spawn(run(), False)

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

    async def _run(
        self, call: Call, cleared: Cleared, confirmed: asyncio.Future[Call] | None = None
    ) -> None:
        if self._stopping:
            return
        tool, journal = cleared.tool, self.journal
        effect = "write" if call.approved is not None else tool.effect
        # Durable before the tool runs: after a crash, a start with no finish means that the
        # effect may have happened.
        journal.record(
            CallStarted(time.time(), call.id, tool.name, cleared.shown, effect, self._worker)
        )
        await journal.flush()
        with within_call(journal.listeners, call.id):
            value, error, failure = await self._attempts(call, cleared)
        if confirmed:
            call = await confirmed
        if isinstance(error, Suspended):
            self._suspended = True
            self.gate.hold_inner(call, error)
            return await journal.flush()
        if isinstance(failure, OutcomeUnknown) and tool.reconcile:
            found = await self.gate.reconcile(call, tool, cleared.values)
            if found:
                value, failure = found, None
            elif found is False and not (error and may_be_in_flight(error)):
                failure = ToolError(f"{failure.details} It had no effect.", kind=failure.kind)
        shown = value
        if self.policy.hooks:
            shown, failure = await self._hooked(call, cleared, value, failure)
        outcome = failure or render(shown, hints=self.policy.for_model)
        call.value, call.exception = value, error
        self._finish(call, Settled(outcome, tool.effect != "read"))
        await journal.flush()

    async def _attempts(
        self, call: Call, cleared: Cleared
    ) -> tuple[Any, BaseException | None, ToolError | None]:
        tool = cleared.tool
        effect = "write" if call.approved is not None and tool.effect != "read" else tool.effect
        retries = tool.retries if call.approved is None else 0
        values = cleared.values
        for attempt in range(retries + 1):
            if attempt:  # the tool may have changed them
                values = values_for(cleared.shown, call, tool) or values
            value, error = await invoke(
                tool.bind(values, cleared.context),
                is_async=tool.is_async,
                inline=tool.inline,
                timeout=tool.timeout or self.policy.tool_timeout,
                steadfast=tool.must_finish,
            )
            if error is None:
                if (failure := returned_error(value)) is None:
                    return value, None, None
            elif isinstance(error, Suspended):
                return None, error, None
            else:
                failure = classify(error, effect, ours=isinstance(error, TimedOut))
            passing = failure.kind == "transient" or (
                failure.kind == "timeout" and error and not isinstance(error, TimedOut | ToolError)
            )
            wait = failure.retry_after
            wait = 0.2 * 2**attempt * random.uniform(0.5, 1) if wait is None else wait
            if not passing or attempt == retries or not wait <= _LONGEST_RETRY_WAIT:
                break
            await asyncio.sleep(wait)
        if error and failure and not isinstance(error, ToolError):
            advice = developer_advice(error, failure, effect)
            self.policy.log_exception(f"Tool {tool.name!r} failed.{advice}", error)
        return value, error, failure

    async def _hooked(
        self, call: Call, cleared: Cleared, value: Any, failure: ToolError | None
    ) -> tuple[Any, ToolError | None]:
        """An error's details pass the hooks too, since they can hold what a result would."""
        kind = failure.kind if failure else None
        view = CallView(call.id, call.name, cleared.values, cleared.context, kind)
        shown = failure.details if failure else value
        for hook in self.policy.hooks_for("after_call"):
            try:
                new = await self.policy.call_hook(hook, view, shown)
            except Exception as error:
                self.policy.log_exception(f"A hook after {call.name!r} raised.", error)
                why = error.details if isinstance(error, ToolError) else type(error).__name__
                shown = f"The call ran, but a check withheld its result: {why}"
                failure = failure or ToolError(
                    kind="permission", hint="Do not repeat it. Tell the user."
                )
                break
            shown = shown if new is None else new
        if failure is None:
            return shown, None
        same = OutcomeUnknown if isinstance(failure, OutcomeUnknown) else ToolError
        return None, same(
            shown, kind=failure.kind, hint=failure.hint, retry_after=failure.retry_after
        )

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
        self.journal.record(CallFinished(time.time(), call.id, result))

    def _limit(self, call: Call) -> int | None:
        if not self._caps:
            return None
        tool = self.gate.tool(call.name)
        return (tool and tool.max_result_bytes) or self.policy.max_result_bytes


def _cancel(task: asyncio.Task[None]) -> None:
    task.get_loop().call_soon(task.cancel)  # after its first step, so that its `finally` runs
