"""The one executor. It runs a reply's calls, in the order that their effects demand."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncGenerator, Coroutine, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from toolturn._util.generators import owned
from toolturn._util.loops import ShieldedTask
from toolturn._util.text import sendable_arguments
from toolturn.core.calls import REPEATABLE, Call
from toolturn.core.events import CallFinished, CallStarted
from toolturn.core.failures import stop_after_unknown, unsettled_call
from toolturn.core.messages import CallReady, Stop, Unsettled
from toolturn.core.state import PAGER
from toolturn.errors import NoEffect, OutcomeUnknown, ToolError
from toolturn.runtime import deduplication, results
from toolturn.runtime.budget import Budget
from toolturn.runtime.config import RunConfig
from toolturn.runtime.databases import connections_in
from toolturn.runtime.gate import Gate, Pause
from toolturn.runtime.inner_calls import InnerCalls
from toolturn.runtime.invoke import Allow, Outcome, after_hooks, call_tool, reconcile
from toolturn.runtime.journal import EventQueue, Journal
from toolturn.runtime.results import Resolved
from toolturn.runtime.sharing import runs_in_order
from toolturn.runtime.trust import Trust
from toolturn.telemetry import Listener, within_call
from toolturn.tools.context import Suspended
from toolturn.tools.registry import DeclaredTools
from toolturn.tools.serialization import render
from toolturn.tools.tool import Tool


class _EarlyCall(NamedTuple):
    """A read that started while its reply was still streaming."""

    call: Call
    confirmed: asyncio.Future[Call]
    """The call's record, once the whole reply turns out to have this very call."""
    task: asyncio.Task[None]


class Executor:
    def __init__(
        self,
        journal: Journal,
        config: RunConfig,
        tools: DeclaredTools,
        gate: Gate,
        trust: Trust,
        budget: Budget,
        queue: EventQueue,
        listeners: Sequence[Listener],
        deps: Any,
    ) -> None:
        self._journal, self._state = journal, journal.state
        self._config, self._tools, self._gate = config, tools, gate
        self._trust, self._queue, self._listeners = trust, queue, listeners
        self._budget, self._deps = budget, deps
        self._tasks: dict[asyncio.Task[None], bool] = {}
        """The running calls, and whether each must be left to finish."""
        self._early: dict[str, _EarlyCall] = {}
        self._running: dict[str, Call | asyncio.Future[Call]] = {}
        """By id, the record of each call whose tool is running. An early call's is to come."""
        self._inner: dict[str, InnerCalls] = {}
        """Of the running calls, those that have made inner calls."""
        self._failures: Counter[tuple[str, str]] = Counter()
        self._store_error: BaseException | None = None
        self._stopping = False
        self._suspensions = 0
        self._truncates = False
        self._found: list[Any] | None = None

    @property
    def busy(self) -> bool:
        return bool(self._tasks)

    async def run_round(self) -> AsyncGenerator[Sequence[Any]]:
        """Yield events until each call has a result, is pending, or waits behind one that is."""
        queue, calls = self._queue, self._state.round
        limit = self._config.max_concurrency if self._state.start.parallel else 1
        adopted = self._adopt_early(calls) if self._early else ()
        self._truncates = self._model_can_page()
        suspensions = self._suspensions
        paused = alone = False
        last_in_order: asyncio.Task[None] | None = None
        for call in calls:
            if call.status == "finished" or call.id in adopted:
                continue
            tool = self._tools.get(call.name)
            previous_alone = alone
            alone = bool(tool and (tool.runs_alone or tool.external or call.attempt))
            while len(self._tasks) >= (1 if alone or previous_alone else limit):
                yield await queue.next()
            in_order = bool(tool and self._runs_in_order(tool))
            while in_order and last_in_order in self._tasks:
                yield await queue.next()
            if self._store_error:
                break
            if paused or self._suspensions > suspensions:
                if alone or call.pause:  # only to list everything that needs a decision
                    await self._gate.admit(call, ask=False)
                continue
            if alone and queue.waiting:  # the consumer may stop the run before a write starts
                yield queue.take()
            skipped = self._skipped(call, tool.batch) if tool and tool.batch else None
            verdict = skipped or await self._gate.admit(call)
            if isinstance(verdict, Allow):
                if verdict.approved and not alone:  # a hook has asked for approval
                    alone = True
                    while self._tasks:
                        yield await queue.next()
                task = self._spawn(self._execute(call, verdict), verdict.must_finish)
                if in_order:
                    last_in_order = task
            elif isinstance(verdict, Pause):
                paused = True
            else:
                self._finish_unrun(call, verdict)
        while self._tasks:
            yield await queue.next()
        self._found = None  # a tool may have opened one
        if self._store_error:
            raise self._store_error
        suspended = self._suspensions > suspensions
        if suspended and self._config.approver and any(p.is_approval for p in self._state.pending):
            async with owned(self.run_round()) as batches:
                async for events in batches:
                    yield events

    def _connections(self) -> list[Any]:
        """The database connections in the run's `deps`, looked for once in each round."""
        if self._found is None:
            self._found = connections_in(self._deps)
        return self._found

    def _runs_in_order(self, tool: Tool) -> bool:
        return runs_in_order(tool, self._connections(), hooked=bool(self._config.hooks))

    def _model_can_page(self) -> bool:
        """Where the model could not page through the rest of a result, it gets all of it."""
        config = self._config
        if not (config.for_model and self._tools.scoped.can_page):
            return False
        every_model_can = all(model.backend.quirks.paging for model in config.models)
        return every_model_can and self._state.choice(ahead=1).allows(PAGER)

    async def pause_in_advance(self, *, approvals: bool) -> None:
        """Pause the round's external calls, and with `approvals` those that need one."""
        for call in self._state.round:
            tool = self._tools.get(call.name)
            if (
                call.status == "new"
                and tool
                and (tool.external or (approvals and self._gate.may_pause(tool)))
            ):
                await self._gate.admit(call, ask=False)

    def _skipped(self, call: Call, batch: str) -> Resolved | None:
        if call.attempt:
            return None
        calls = self._state.round
        for earlier in calls[: calls.index(call)]:
            tool = self._tools.get(earlier.name)
            if earlier.error and tool and tool.batch == batch:
                details = f"Not run, since {earlier.name} failed before it."
                hint = "Look at the current state, then decide what to do."
                return Resolved(ToolError(details, hint=hint))
        return None

    async def _execute(
        self, call: Call, allowed: Allow, confirmed: asyncio.Future[Call] | None = None
    ) -> None:
        if self._stopping:
            return
        tool, journal, config = allowed.tool, self._journal, self._config
        # An approval is for one run of the tool, so whatever was approved is never run again.
        effect = "write" if call.approval and not tool.inner_tools else tool.effect
        copied = call.id in journal.copied and effect not in REPEATABLE
        if copied and (first := deduplication.claim(call, allowed.json_args)):
            self._finish(call, first)
            return await journal.commit()
        # Durable before the tool runs: after a crash, a start with no finish means that the
        # effect may have happened.
        journal.record(
            CallStarted(
                time.time(),
                call.id,
                tool.name,
                allowed.json_args,
                effect,
                journal.worker,
                call.parent,
            )
        )
        await journal.commit()
        self._running[call.id] = confirmed or call
        self._budget.pay_for(call.id)
        if self._listeners:
            with within_call(self._listeners, call.id):
                outcome = await call_tool(config, allowed, self._connections())
        else:
            outcome = await call_tool(config, allowed, self._connections())
        self._running.pop(call.id, None)
        if confirmed:
            call = await confirmed
        if self._inner and (inner := self._inner.pop(call.id, None)):
            await inner.close()
            if inner.paused:
                self._suspensions += 1
                self._gate.wait_for_inner_calls(call)
                return await journal.commit()
        if isinstance(outcome.exception, Suspended):
            self._suspensions += 1
            self._gate.suspend(call, outcome.exception)
            return await journal.commit()
        if tool.reconcile and isinstance(outcome.failure, OutcomeUnknown):
            outcome = await self._reconciled(allowed, outcome, outcome.failure)
        self._journal.live[call.id] = outcome.kept, outcome.exception
        if config.hooks:
            outcome = await after_hooks(config, call, allowed, outcome)
            if tool.final:  # the run's output is what the hooks let through
                self._journal.live[call.id] = outcome.kept, outcome.exception
        for_model = config.for_model and not (call.parent or tool.final)
        shown = outcome.failure or render(outcome.value, hints=for_model)
        wrote = not tool.only_reads
        self._finish(
            call,
            Resolved(shown, wrote, None, allowed.repeats, outcome.unconfirmed, outcome.retries),
        )
        if copied:
            deduplication.remember(call)
        await journal.commit()

    async def _reconciled(self, allowed: Allow, outcome: Outcome, unknown: ToolError) -> Outcome:
        exception = outcome.exception
        found = await reconcile(self._config, allowed.tool, allowed.python_args, allowed.context)
        if found:
            return Outcome(found, exception)
        if found is False and not outcome.in_flight:
            failure = ToolError(f"{unknown.details} It had no effect.", kind=unknown.kind)
            return Outcome(outcome.value, exception, failure)
        return outcome

    async def call_inner(self, parent_id: str, name: str, arguments: dict[str, Any]) -> Any:
        """`Context.call`. Inner calls take no place among the round's, so none waits for it."""
        parent = self._running.get(parent_id)
        if parent is None:
            raise NoEffect(f"{name} was not run: ctx.call works only while its own tool runs.")
        if parent_id not in self._inner:
            if not isinstance(parent, Call):
                parent = await asyncio.shield(parent)
            together = self._state.start.parallel and not self._connections()
            limit = self._config.max_concurrency if together else 1
            inner = InnerCalls(
                parent, self._journal, self._tools, self._advance_inner, self._spawn_inner, limit
            )
            self._inner.setdefault(parent_id, inner)
        return await self._inner[parent_id].call(name, arguments)

    def _spawn_inner(
        self, work: Coroutine[Any, Any, None], tool: Tool | None
    ) -> asyncio.Task[None]:
        task = self._spawn(work, must_finish=bool(tool and not tool.only_reads))
        self._tasks[task] = False  # until it has passed the gate
        return task

    async def _advance_inner(self, call: Call, may_run: bool) -> None:
        if not may_run:
            tool = self._tools.for_call(call)
            if tool and (tool.external or self._gate.may_pause(tool)):
                await self._gate.admit(call, ask=False)
            return
        verdict = await self._gate.admit(call)
        if isinstance(verdict, Allow):
            task: Any = asyncio.current_task()
            self._tasks[task] = verdict.must_finish
            await self._execute(call, verdict)
        elif isinstance(verdict, Resolved):
            self._finish_unrun(call, verdict)

    def _finish_unrun(self, call: Call, resolved: Resolved) -> None:
        if call.id in self._journal.copied:
            resolved = deduplication.corrected(call, resolved)
        self._finish(call, resolved)

    def _close_inner_calls(self, call: Call) -> tuple[Unsettled, ...]:
        """End those that a call leaves open, and give the stops of them all."""
        for child in call.children:
            if child.result is None:
                self._close_inner_calls(child)
                result = self._state.stand_in(child, final=True)
                self._journal.record(CallFinished(time.time(), child.id, result))
        stops = (stop for child in call.children if child.result for stop in child.result.stops)
        return tuple(stop for stop in stops if stop.id in self._state.stops)

    def _finish(self, call: Call, resolved: Resolved) -> None:
        tool = self._tools.for_call(call)
        masker, limit = self._config.masker, self._size_limit(call, tool)
        inner_stops = self._close_inner_calls(call) if call.children else ()
        if isinstance(resolved.outcome, ToolError):
            error = resolved.outcome
            same = call.name, "".join(sendable_arguments(call.request.arguments).split())
            result = results.failure(
                call, error, masker, limit, resolved.wrote, self._failures[same]
            )
            self._failures[same] += 1
            value, exception = self._journal.live.get(call.id, (None, None))
            self._journal.live[call.id] = value, exception or error
        else:
            result = results.success(call, tool, resolved.outcome, resolved, masker, limit)
        if isinstance(resolved.outcome, OutcomeUnknown):
            unknown = unsettled_call(call.request, call.id, _stop_after_unknown(call, tool))
            result = replace(result, wrote=True, unsettled=unknown)
        elif resolved.unconfirmed:
            result = replace(result, unconfirmed=unsettled_call(call.request, call.id, "identical"))
        if call.children or call.approval or self._trust.inherited or self._trust.applies:
            facts = self._trust.label(call, tool, ran=bool(call.attempt or resolved.wrote))
            result = replace(result, facts=facts, inner_stops=inner_stops)
            if result.vouches and (result.untrusted or call.children):
                result = replace(result, vouches=False)  # it may only pass on what it was given
        self._journal.record(CallFinished(time.time(), call.id, result, resolved.retries))

    def _size_limit(self, call: Call, tool: Tool | None) -> int | None:
        if not self._truncates or call.parent or (tool and tool.final):
            return None
        return (tool and tool.max_result_bytes) or self._config.max_result_bytes

    def _spawn(self, work: Coroutine[Any, Any, None], must_finish: bool) -> asyncio.Task[None]:
        # Not `create_task`, which an eager task factory could finish before it returns.
        task = (ShieldedTask if must_finish else asyncio.Task)(self._supervised(work))
        self._tasks[task] = must_finish
        return task

    async def _supervised(self, work: Coroutine[Any, Any, None]) -> None:
        task: Any = asyncio.current_task()
        try:
            await work
        except Exception as error:  # a tool's own never gets here
            self._store_error = self._store_error or error
        finally:
            self._tasks.pop(task, None)
            self._queue.wake()

    async def stop(self) -> None:
        """Cancel what may be cancelled, and wait for the writes."""
        self._stopping = True
        for task, must_finish in self._tasks.items():
            if not must_finish:
                _cancel(task)
        if self._tasks:
            await asyncio.wait(list(self._tasks))

    def forget_tasks(self) -> None:
        """Their loop has stopped, so their calls count as interrupted."""
        self._tasks = {}

    def start_early(self, ready: CallReady) -> None:
        """Start a read while its reply still streams, if only such reads came before it."""
        state, tool = self._state, self._tools.get(ready.call.name)
        if not (tool and tool.effect == "read" and state.start.parallel):
            return
        if tool.runs_alone or tool.external or tool.inline or tool.batch:
            return
        if ready.index != len(self._early) or len(self._tasks) >= self._config.max_concurrency:
            return
        if self._config.hooks and self._config.hooks_for("before_call"):  # one may pause it
            return
        if self._gate.may_pause(tool) or not state.choice().allows(tool.name):
            return
        if self._runs_in_order(tool):
            return
        call = Call(state.next_call_id(ready.index), ready.call)
        confirmed: asyncio.Future[Call] = asyncio.get_running_loop().create_future()
        self._early[call.id] = _EarlyCall(
            call, confirmed, self._spawn(self._run_early(call, confirmed), must_finish=False)
        )

    async def _run_early(self, call: Call, confirmed: asyncio.Future[Call]) -> None:
        verdict = await self._gate.admit(call)
        if isinstance(verdict, Allow):
            await self._execute(call, verdict, confirmed)
        elif isinstance(verdict, Resolved):
            self._finish(await confirmed, verdict)

    def _adopt_early(self, calls: list[Call]) -> set[str]:
        adopted = set()
        for call in calls[: len(self._early)]:
            early = self._early[call.id]
            sent, final = early.call.request, call.request
            same = (sent.name, sent.arguments) == (final.name, final.arguments)
            if same and not final.cut_off:
                early.confirmed.set_result(call)
                adopted.add(call.id)
                del self._early[call.id]
        self.discard_early()
        return adopted

    def discard_early(self) -> None:
        for early in self._early.values():
            _cancel(early.task)
        self._early.clear()


def _stop_after_unknown(call: Call, tool: Tool | None) -> Stop:
    if tool is None:
        return "writes"
    if tool.only_reads:
        return "nothing"
    return stop_after_unknown("write" if tool.approval or call.approval else tool.effect)


def _cancel(task: asyncio.Task[None]) -> None:
    task.get_loop().call_soon(task.cancel)  # after its first step, so that its `finally` runs
