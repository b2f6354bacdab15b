"""Opening runs, new or earlier, for an agent and for the parts that drive one."""

import contextlib
import time
import weakref
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from toolturn._util.concurrency import owned
from toolturn.core.events import RunEnded, RunResumed, RunStarted
from toolturn.core.history import Prompt, opening_messages
from toolturn.core.state import FINAL_ANSWER
from toolturn.errors import RunBusy, UsageError
from toolturn.runtime.calls.run import Run
from toolturn.runtime.config import Policy
from toolturn.runtime.journal import Journal, Listener, in_store
from toolturn.runtime.loop.decisions import Decisions, require_tools
from toolturn.runtime.loop.driver import Driver
from toolturn.runtime.loop.opening import first_entry, new_nonce
from toolturn.runtime.loop.plan import Plan, result_of
from toolturn.runtime.result import Finished, Result
from toolturn.runtime.telemetry import Spans, listeners_for_run
from toolturn.runtime.verbs import Batches, Resumable, ResumeOptions, RunOptions
from toolturn.tools.registry import ScopedTools, ToolRegistry, Tools
from toolturn.tools.tool import scope_set

if TYPE_CHECKING:
    from toolturn.store.sql import Store


class Runner(Struct, kw_only=True, eq=False):
    plan: Plan
    policy: Policy
    catalog: ToolRegistry
    scopes: frozenset[str]
    listeners: list[Listener | Spans]
    store: "Store | None"
    _named: dict[str, Callable[[], Journal | None]] = {}
    """With no store, the runs that were given an id."""

    async def drive(self, opening: Callable[[], Awaitable[Driver | Result[Any]]]) -> Batches:
        opened = await opening()
        if isinstance(opened, Result):
            yield [Finished(opened)]
            return
        async with owned(opened.batches()) as batches:
            async for batch in batches:
                yield batch

    async def begin(
        self,
        prompt: Prompt | None,
        options: RunOptions,
        conversation: str | None = None,
        turn: int = 0,
    ) -> Driver | Result[Any]:
        """Record a new run and hold it. A run id that was used gives that run's result."""
        messages = opening_messages(options.get("history"), prompt)
        catalog = self._catalog_with(tools := options.get("tools"))
        await catalog.refresh()
        granted = options.get("scopes")
        scopes = self.scopes if granted is None else scope_set(granted)
        shelf = catalog.shelf(scopes, self.plan.tool_search)
        start = first_entry(self.plan, messages, shelf, scopes, options, conversation, turn)
        journal = await Journal.create(start, self.store)
        if journal and not self.store and options.get("run_id"):
            if self._named.setdefault(start.id, ref := weakref.ref(journal)) is not ref:
                journal = None
        if journal is None:
            return await self._used(start)
        return self._driver(journal, catalog, shelf, options.get("deps"), tools)

    async def _used(self, start: RunStarted) -> Result[Any]:
        journal = (
            await Journal.read(self.store, start.id) if self.store else self._named[start.id]()
        )
        used = f"The run id {start.id!r} has been used"
        if journal is None:
            raise UsageError(f"{used}. Choose a new one.")
        first = journal.state.start
        if (first.conversation, first.messages[-1]) != (start.conversation, start.messages[-1]):
            raise UsageError(f"{used} for another prompt or conversation. Choose a new one.")
        if journal.state.status in ("completed", "paused"):
            return result_of(journal, self.plan)
        error = RunBusy if journal.state.status == "running" else UsageError
        raise error(f"{used} by a run that has not finished. To go on with it, call resume.")

    async def reopen(
        self, run: Resumable | Journal, options: ResumeOptions, decisions: Decisions | None = None
    ) -> Driver | Result[Any]:
        """Hold an earlier run and record the decisions. A finished run gives its result."""
        if not options.get("results") and (finished := await self._completed(run)):
            return result_of(finished, self.plan)
        if isinstance(run, Result):  # what cannot be stored is still at hand
            at_hand: ResumeOptions = {"deps": run.deps, "tools": run.tools}
            options = {**at_hand, **options}
        return await self.proceed(await self.hold(run), options, decisions)

    async def _completed(self, run: Resumable | Journal) -> Journal | None:
        """A completed run's journal. Any number may read it, with no lease."""
        journal = run.journal if isinstance(run, Result) else run
        if isinstance(journal, Journal):
            if journal.store is None:
                return journal if journal.state.status == "completed" else None
            store, run_id = journal.store, journal.state.start.id
        elif self.store and isinstance(journal, str):
            store, run_id = self.store, journal
        else:
            return None
        summary = await in_store(store, lambda: store.summary(run_id))
        return await Journal.read(store, run_id) if summary.status == "completed" else None

    async def proceed(
        self, journal: Journal, options: ResumeOptions, decisions: Decisions | None = None
    ) -> Driver | Result[Any]:
        """Go on with a journal that the caller holds. Any error releases it."""
        given: dict[str, Any] = dict(options)
        deps, tools, granted = (given.pop(key, None) for key in ("deps", "tools", "scopes"))
        state = journal.state
        try:
            if not state.final:
                catalog = self._catalog_with(tools)
                await catalog.refresh()
                scopes = state.scopes if granted is None else scope_set(granted)
                shelf = catalog.shelf(scopes, self.plan.tool_search)
                made = (decisions or Decisions(**given)).entries(
                    state, self.policy.masker, shelf.get
                )
                require_tools(state, made, shelf)
                # Copies go their own ways from here, so their later calls need ids of their own.
                nonce = new_nonce() if journal.copied else None
                for entry in RunResumed(time.time(), tuple(sorted(scopes)), nonce), *made:
                    journal.record(entry)
                return self._driver(journal, catalog, shelf, deps, tools)
            await self._settle(journal, Decisions(results=given.get("results")))
        except BaseException:
            await journal.flush(release=True)
            raise
        await journal.flush(release=True)
        if state.status == "abandoned":
            raise UsageError(
                f"Run {state.start.id!r} was ended by a later prompt, which denied its calls."
            )
        return result_of(journal, self.plan)

    async def _settle(self, journal: Journal, decisions: Decisions) -> None:
        """Record what has become known of a finished run's unknown outcomes."""
        state, store = journal.state, journal.store
        found = {k: v for k, v in (decisions.results or {}).items() if k in state.unsettled}
        if found and store and (conversation := state.start.conversation):
            runs = await in_store(store, lambda: store.runs(conversation=conversation, limit=1))
            if runs[0].id != state.start.id:
                raise UsageError(
                    f"The conversation has gone on. Settle this in run {runs[0].id!r}."
                )
        for entry in Decisions(results=found).entries(state, self.policy.masker, lambda _: None):
            journal.record(entry)

    async def abandon(self, run: Resumable | Journal) -> Journal:
        """End a run for good, which denies what it waits for, in its inner runs too."""
        journal = await self.hold(run)
        try:
            if not journal.state.final:
                functions = {tool.name: tool.function for tool in self.catalog.every()}
                for call in journal.state.round:
                    abandon = getattr(functions.get(call.name), "abandon", None)
                    if abandon and call.held and call.held.inner is not None:
                        with contextlib.suppress(UsageError):  # it has been deleted
                            await abandon(call.held.inner)
                journal.record(RunEnded(time.time(), "abandoned"))
        finally:
            await journal.flush(release=True)
        return journal

    async def hold(self, run: Resumable | Journal) -> Journal:
        """Become a run's one writer."""
        if isinstance(run, str):
            if self.store:
                return await Journal.acquire(self.store, run)
            journal = self._named[run]() if run in self._named else None
        else:
            journal = run.journal if isinstance(run, Result) else run
        if not isinstance(journal, Journal):
            raise UsageError("resume takes a Result, or a run's id where the agent has a store.")
        if journal.store:  # another worker may have moved it on
            return await Journal.acquire(journal.store, journal.state.start.id)
        return journal.hold()

    def _catalog_with(self, tools: Tools | None) -> ToolRegistry:
        return ToolRegistry([self.catalog, tools]).unguarded() if tools else self.catalog

    def _driver(
        self, journal: Journal, catalog: ToolRegistry, shelf: ScopedTools, deps: Any, tools: Any
    ) -> Driver:
        journal.listeners = listeners_for_run(self.listeners, self.policy.masker)
        run = Run(journal, self.policy, shelf, deps)
        if (output := self.plan.output) and FINAL_ANSWER not in shelf.tools:
            if any(tool.name == FINAL_ANSWER for tool in journal.state.start.tools[-1:]):
                run.extra[FINAL_ANSWER] = output.tool
        return Driver(self.plan, run, catalog, tools)
