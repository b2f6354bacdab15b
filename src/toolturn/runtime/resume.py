"""From an earlier run and some decisions to a `Run`, and ending a run that is not at work."""

import asyncio
import contextlib
import time
from collections.abc import Iterable, Mapping
from typing import Any, cast

from toolturn.core.events import Pending, RunEnded, RunResumed, RunStarted
from toolturn.errors import RunBusy, UsageError
from toolturn.runtime.config import RunConfig
from toolturn.runtime.decisions import Decisions, require_tools
from toolturn.runtime.journal import Journal
from toolturn.runtime.reader import PATIENCE_SECONDS, POLL_SECONDS
from toolturn.runtime.result import Result, identity
from toolturn.runtime.run import Run
from toolturn.runtime.start import SharedOptions, configured, new_nonce
from toolturn.tools.context import Context
from toolturn.tools.tool import scope_set


class ResumeOptions(SharedOptions, total=False):
    """The options of `resume`. A call is named by its `Pending`, or by that one's id."""

    approve: Iterable[str | Pending]
    """Run these calls."""
    deny: Iterable[str | Pending] | Mapping[str, str]
    """Tell the model that these were denied. A dict gives the reasons."""
    edit: Mapping[str, Mapping[str, Any]] | None
    """Run these calls with other arguments."""
    results: Mapping[str, Any] | None
    """The results of external calls, and of calls whose outcome is unknown."""
    rerun: Iterable[str | Pending]
    """Run these interrupted calls again, with the same idempotency key."""
    by: str | None
    """Who decided, for the journal."""


Resumable = Result[Any] | str | None
"""A result, or a run's id."""


async def resume_run(
    config: RunConfig,
    run: Resumable | Journal,
    options: ResumeOptions,
    decisions: Decisions | None = None,
    outer: Context | None = None,
) -> Run:
    """Acquire an earlier run and record the decisions. A finished one has nothing left to do."""
    if isinstance(run, Result):  # what cannot be stored may still be at hand
        deps = {} if run.deps is None else {"deps": run.deps}
        options = cast(ResumeOptions, {**run.given, **deps, **options})
    options = cast(ResumeOptions, {**options, **config.forced})
    source = _journal_or_id(run)
    if not options.get("results"):
        if isinstance(source, Journal):
            completed = await source.if_completed()
        else:
            completed = await config.journals.if_completed(source)
        if completed:
            return Run.stopped(completed, configured(config, options)[0])
    return await resume_acquired(config, await _acquire(config, source), options, decisions, outer)


async def resume_acquired(
    config: RunConfig,
    journal: Journal,
    options: ResumeOptions,
    decisions: Decisions | None = None,
    outer: Context | None = None,
) -> Run:
    """Resume a journal of which the caller is the writer. Any error releases it."""
    try:
        if not journal.state.final:
            return await _resumed(config, journal, options, decisions, outer)
        await _settle(config, journal, options.get("results"), options.get("by"))
    except BaseException:
        await journal.release()
        raise
    await journal.release()
    if journal.state.status == "abandoned":
        raise UsageError(f"Run {journal.id!r} was ended by a later prompt, which denied its calls.")
    return Run.stopped(journal, config)


async def _resumed(
    config: RunConfig,
    journal: Journal,
    options: ResumeOptions,
    decisions: Decisions | None,
    outer: Context | None,
) -> Run:
    state = journal.state
    if state.start.has_deps and "deps" not in options:
        raise UsageError(
            f"Run {journal.id!r} began with deps, which are not stored. Give them to resume as "
            "deps=, or pass deps=None if its tools need none. Nothing was recorded."
        )
    config, given = configured(config, {**options, **_as_begun(state.start, options)})
    if state.start.own_output not in (None, identity(config.output)):
        raise UsageError(
            f"Run {journal.id!r} began with its own output type. Give that type to resume as "
            "output=. Nothing was recorded."
        )
    granted = options.get("scopes")
    registry = config.registry.extended(given.get("tools"))
    await registry.refresh()
    scopes = state.scopes if granted is None else scope_set(granted)
    scoped = registry.scoped(scopes, config.tool_search)
    verdicts: dict[str, Any] = {
        k: v for k, v in options.items() if k in Decisions.__struct_fields__
    }
    decided = (decisions or Decisions(**verdicts)).entries(state, config.masker, scoped.get_inner)
    require_tools(state, decided, scoped)
    # Copies go their own ways from here, so their later calls need ids of their own.
    nonce = new_nonce() if journal.copied else None
    for entry in RunResumed(time.time(), tuple(sorted(scopes)), nonce), *decided:
        journal.record(entry)
    return Run(
        journal, config, registry, scoped, deps=options.get("deps"), given=given, outer=outer
    )


def _as_begun(start: RunStarted, options: ResumeOptions) -> dict[str, Any]:
    """The options that the run began with, that were not given again, and that can be rebuilt."""
    rebuilt: dict[str, Any] = {}
    if start.own_output == identity(None):
        rebuilt["output"] = str
    if start.own_model == "spec" and "model" not in options:
        rebuilt["model"] = start.model
    elif start.own_model and "model" not in options:
        raise UsageError(
            f"Run {start.id!r} began with its own model, {start.model}. Give it, or another, to "
            "resume as model=. Nothing was recorded."
        )
    return rebuilt


async def _settle(
    config: RunConfig, journal: Journal, results: Mapping[str, Any] | None, by: str | None
) -> None:
    """Record what has become known of a finished run's unknown outcomes."""
    state = journal.state
    given = Decisions(results=results).results or {}
    known = {key: value for key, value in given.items() if key in state.unsettled}
    if known and (conversation := state.start.conversation):
        latest = await config.journals.latest(conversation, journal)
        if latest and latest.id != journal.id:
            raise UsageError(f"The conversation has moved on. Settle this in run {latest.id!r}.")
    for entry in Decisions(results=known, by=by).entries(state, config.masker, lambda _: None):
        journal.record(entry)


async def abandon(config: RunConfig, run: str | Journal) -> Journal:
    """End a run for good, which denies what it waits for, in its inner runs too."""
    if isinstance(run, Journal) and run.store and run.state.start.conversation:
        journal = await _take_over(run)
    else:
        journal = await _acquire(config, run)
    try:
        if not journal.state.final:
            own = config.registry.all()
            tools = {t.name: t for tool in own for t in (*tool.inner_tools, tool)}
            for call in journal.state.open_calls:
                tool = tools.get(call.name)
                if tool and tool.abandon and call.pause and call.suspended and call.questions:
                    with contextlib.suppress(UsageError):  # the inner run has been deleted
                        await tool.abandon(call.pause.inner)
            journal.record(RunEnded(time.time(), "abandoned"))
    finally:
        await journal.release()
    return journal


async def _take_over(journal: Journal) -> Journal:
    """Acquire a stored conversation's last run, which a dropped stream may still hold."""
    if run := Run.writing(journal):
        await run.cancel_if_dropped(once_silent=True)
    deadline = time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < deadline:  # a silent stream in another process releases its lease
        with contextlib.suppress(RunBusy):
            return await journal.acquire()
        await asyncio.sleep(POLL_SECONDS)
    return await journal.acquire()


async def cancel(config: RunConfig, run_id: str) -> str:
    """Cancel a run on which no worker is at work, and give its status."""
    journal = await config.journals.acquire(run_id)
    run = Run(journal, config, config.registry, config.registry.scoped(frozenset()))
    if journal.state.status in ("running", "paused"):
        await run.stop("cancelled")
    else:
        await run.release()
    return journal.state.status


def _journal_or_id(run: Resumable | Journal) -> Journal | str:
    source = run.journal if isinstance(run, Result) else run
    if not isinstance(source, Journal | str):
        raise UsageError("resume takes a Result, or a run's id where the agent has a store.")
    return source


async def _acquire(config: RunConfig, run: Journal | str) -> Journal:
    return await (run.acquire() if isinstance(run, Journal) else config.journals.acquire(run))
