"""Finding the calls that wait for a person, and resuming their runs with the decisions."""

import asyncio
import itertools
import json
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Iterator
from typing import Any

from toolturn import Pending
from toolturn._util.text import sendable_arguments
from toolturn.errors import RunBusy, UsageError
from toolturn.events import CallDecided, Entry, Event, RunState
from toolturn.runtime.decisions import Decisions
from toolturn.store import RunSummary
from toolturn.web.chats import Chats
from toolturn.web.errors import HttpError
from toolturn.web.ids import call_of, interrupted_question, likely_run
from toolturn.web.inputs import ChatInput, Decision
from toolturn.web.stream import arguments_of
from toolturn.web.transcripts import Item, described

_PAGE = 200
_PATIENCE_SECONDS = 30
"""How long a decision waits for a run that another decision has set to work."""
_POLL_SECONDS = 0.1
_RECENT_SECONDS = 600
_OPEN: list[dict[str, Any]] = [{"status": "paused"}, {"status": "interrupted"}, {"unsettled": True}]
_CUT_OFF = ("interrupted", "failed", "cancelled")
_OPTIONS = {"deny": "deny", "edit": "edit", "result": "results"}
_ANSWERS = {
    "approval": ("approve", "deny", "edit"),
    "untrusted": ("approve", "deny", "edit"),
    "external": ("result", "deny"),
    "outcome_unknown": ("result", "rerun", "deny"),
}

GetDeps = Callable[[], Awaitable[Any]]


class StoredRun:
    """A run as the store had it at one moment. Making one blocks."""

    def __init__(self, chats: Chats, summary: RunSummary) -> None:
        self.id, self.summary = summary.id, summary
        self.owner, self.chat = chats.locate(summary) or ("", "")
        self.entries: list[Entry] = chats.store.read(summary.id)
        self.state = state = RunState.replay(self.entries)
        self.pending = {} if state.final else {pending.id: pending for pending in state.pending}
        self.interrupted = {} if summary.status == "running" else _interrupted_writes(state)
        self.questions = {**_unknown_outcomes(state), **self.interrupted, **self.pending}
        """By id, all that a person can decide."""

    def knows(self, pending_id: str) -> bool:
        return pending_id in self.questions or pending_id in self.state.decided

    def has_expired(self, pending_id: str) -> bool:
        pending = self.questions.get(pending_id)
        return bool(pending and pending.expires and pending.expires < time.time())

    def verdicts(self, pending: Pending) -> tuple[str, ...]:
        """The decisions that a question takes. A call that has ended can only be settled."""
        return ("result",) if pending.id in self.state.stops else _ANSWERS[pending.reason]

    def position_of(self, pending_ids: list[str]) -> int:
        """Where in the journal the first of these was decided."""
        decisions = ((i, e) for i, e in enumerate(self.entries) if isinstance(e, CallDecided))
        return next(position for position, entry in decisions if entry.id in pending_ids)


def _unknown_outcomes(state: RunState) -> dict[str, Pending]:
    return {
        key: Pending(
            key, call.name, json.loads(sendable_arguments(call.arguments)), "outcome_unknown"
        )
        for key, call in state.unsettled.items()
    }


def _interrupted_writes(state: RunState) -> dict[str, Pending]:
    """Writes that a crash cut off. They become pending only when their run is resumed."""
    found = {}
    for call in [] if state.final else state.calls:
        if call.outcome_unknown and not call.questions:
            key = interrupted_question(call.id, call.attempts)
            arguments = call.arguments or arguments_of(call.request)
            found[key] = Pending(key, call.name, arguments, "outcome_unknown")
    return found


class Inbox:
    """In each method, an `owner` of None stands for every user."""

    def __init__(self, chats: Chats) -> None:
        self._chats, self._store, self._agent = chats, chats.store, chats.agent

    async def page(self, owner: str | None, offset: int, limit: int) -> list[Item]:
        items = (item for run in self._open_runs(owner) for item in self.items(run))
        return await asyncio.to_thread(list, itertools.islice(items, offset, offset + limit))

    def items(self, run: StoredRun) -> list[Item]:
        """What can still be decided in a run."""
        place = {"user": run.owner, "conversation": run.chat, "run": run.id}
        return [
            {**described(pending), **place, "verdicts": run.verdicts(pending)}
            for pending in run.questions.values()
            if not run.has_expired(pending.id)
        ]

    def _open_runs(self, owner: str | None) -> Iterator[StoredRun]:
        """Newest first. Inner agents' runs are left out: their callers have their questions."""
        found = {run.id: run for each in _OPEN for run in self._summaries(owner, each)}
        yield from self._read_visible(sorted(found.values(), key=lambda run: -run.created), owner)

    def _active_runs(self, owner: str | None) -> Iterator[StoredRun]:
        """Those at work or lately changed, where another request may just have decided a call."""
        yield from self._read_visible(self._summaries(owner, {"status": "running"}), owner)
        newest = self._store.runs(metadata=self._chats.labels(owner), limit=_PAGE)
        since = time.time() - _RECENT_SECONDS
        yield from self._read_visible((run for run in newest if run.updated > since), owner)

    def _read_visible(self, runs: Iterable[RunSummary], owner: str | None) -> Iterator[StoredRun]:
        for summary in runs:
            if self._is_visible(summary, owner):
                try:
                    yield StoredRun(self._chats, summary)
                except UsageError:  # it has just been deleted
                    continue

    def _summaries(self, owner: str | None, filters: dict[str, Any]) -> Iterator[RunSummary]:
        labels, before = self._chats.labels(owner), None
        while True:
            page = self._store.runs(metadata=labels, limit=_PAGE, before=before, **filters)
            yield from page
            if len(page) < _PAGE:
                return
            before = page[-1].id

    def _is_visible(self, run: RunSummary, owner: str | None) -> bool:
        place = self._chats.locate(run)
        return place is not None and owner in (None, place[0])

    async def find(self, pending_id: str, owner: str | None) -> StoredRun:
        """The run in which this is or was decided. Another user's is as absent as a false id."""

        def search() -> StoredRun | None:
            # The id of an inner agent's call does not lead to the outer run.
            likely = self._likely_runs(pending_id, owner)
            runs = itertools.chain(likely, self._open_runs(owner), self._active_runs(owner))
            return next((run for run in runs if run.knows(pending_id)), None)

        if run := await asyncio.to_thread(search):
            return run
        raise HttpError(404, "There is no such pending call.")

    def _likely_runs(self, pending_id: str, owner: str | None) -> Iterator[StoredRun]:
        try:
            summary = self._store.summary(likely_run(pending_id))
        except UsageError:
            return
        if summary.conversation and self._is_visible(summary, owner):
            # An unknown outcome is settled in the conversation's latest turn.
            latest = self._chats.latest(summary.conversation)
            if latest and latest.id != summary.id:
                yield StoredRun(self._chats, latest)
            yield StoredRun(self._chats, summary)

    async def read(self, run_id: str) -> StoredRun:
        return await asyncio.to_thread(lambda: StoredRun(self._chats, self._store.summary(run_id)))

    def is_recorded(self, run: StoredRun, pending_id: str, decision: Decision, by: str) -> bool:
        """Whether this person has made this very decision. A denial's reason may differ."""
        earlier = run.state.decided.get(pending_id)
        if earlier is None or (earlier.verdict, earlier.by) != (decision.verdict, by):
            return False
        if decision.verdict == "deny":
            return True
        again = Decisions(**_options({pending_id: decision}))
        try:
            return not again.entries(run.state, self._agent.config.masker, lambda _: None)
        except UsageError:
            return False

    async def decide(
        self, run_id: str, decisions: dict[str, Decision], by: str, deps: GetDeps
    ) -> AsyncGenerator[Event]:
        """Resume a run with those decisions that are still open.

        If all were made before, there are no events, and a run that was cut off since goes on.
        """
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while True:
            try:
                async for event in self._decide_once(run_id, decisions, by, deps):
                    yield event
                return
            except RunBusy as error:
                if error.result or time.monotonic() > deadline:
                    raise
            except UsageError as error:
                if error.result:  # it ended the run, so it is not about the decisions
                    raise
                raise HttpError(400, str(error)) from None
            await asyncio.sleep(_POLL_SECONDS)

    async def _decide_once(
        self, run_id: str, decisions: dict[str, Decision], by: str, deps: GetDeps
    ) -> AsyncGenerator[Event]:
        summary = await asyncio.to_thread(self._store.summary, run_id)
        if summary.status == "running":
            raise RunBusy("The run is at work.")
        run = await asyncio.to_thread(StoredRun, self._chats, summary)
        if run.interrupted.keys() & decisions.keys():
            await self._agent.aresume(run_id, deps=await deps())
            run = await self.read(run_id)
        still_open = {key: made for key, made in decisions.items() if key in run.questions}
        for key, decision in still_open.items():
            if decision.verdict not in (allowed := run.verdicts(run.questions[key])):
                raise HttpError(400, f"This call takes only: {', '.join(allowed)}.")
        if still_open:
            options = _options(still_open)
            options |= {"by": by, "deps": await deps()}
            async for event in self._agent.astream_resume(run_id, **options):
                yield event
        elif summary.status in _CUT_OFF:
            if any(self.is_recorded(run, key, made, by) for key, made in decisions.items()):
                await self._agent.aresume(run_id, deps=await deps())

    async def continue_chat(
        self, owner: str, asked: ChatInput, deps: GetDeps, *, may_decide: bool
    ) -> AsyncGenerator[Event]:
        """Take a chat request's decisions. Those made before get what has happened since."""
        conversation = self._chats.stored_id(owner, asked.chat)
        summary = await asyncio.to_thread(self._chats.latest, conversation)
        if summary is None:
            raise HttpError(404, "There is no such conversation.")
        run = await asyncio.to_thread(StoredRun, self._chats, summary)
        decisions = {key: made for key, made in asked.decisions.items() if run.knows(key)}
        for pending in run.pending.values():
            if pending.reason == "external" and (output := asked.outputs.get(call_of(pending.id))):
                decisions.setdefault(pending.id, output)
        if not decisions:
            raise HttpError(409, "The request has no new prompt, and decides no pending call.")
        if not may_decide and decisions.keys() & run.questions.keys():
            raise HttpError(403, "Only a supervisor may decide this call.")
        # Only what was checked just now may be decided, whatever becomes pending meanwhile.
        allowed = decisions if may_decide else {}
        resumed = False
        async for event in self.decide(run.id, allowed, owner, deps):
            resumed = True
            yield event
        if not resumed:
            run = await self.read(run.id)
            if not decisions.keys() & run.state.decided.keys():
                raise HttpError(409, "The call no longer waits for a decision.")
            async for event in self._chats.replay(run.id, run.position_of(list(decisions))):
                yield event


def _options(decisions: dict[str, Decision]) -> dict[str, Any]:
    """The decisions as `resume` takes them."""
    options: dict[str, Any] = {}
    for key, decision in decisions.items():
        if decision.verdict in ("approve", "rerun"):
            options.setdefault(decision.verdict, []).append(key)
        else:
            options.setdefault(_OPTIONS[decision.verdict], {})[key] = decision.value
    return options
