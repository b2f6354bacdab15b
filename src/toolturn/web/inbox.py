"""Finding the calls that wait for a person, and resuming their runs with the decisions."""

import asyncio
import itertools
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Iterator
from typing import Any

from toolturn.errors import RunBusy, UsageError
from toolturn.events import Event
from toolturn.runtime.decisions import Decisions
from toolturn.store import RunSummary
from toolturn.web.chats import Chats
from toolturn.web.errors import HttpError
from toolturn.web.ids import call_of, likely_run
from toolturn.web.inputs import ChatInput, Decision
from toolturn.web.stored_runs import StoredRun
from toolturn.web.transcripts import Item, described

_PAGE = 200
_BUSY_WAIT_SECONDS = 30
"""How long a decision waits for a run that another decision has set to work."""
_POLL_SECONDS = 0.1
_RECENT_SECONDS = 600
_OPEN_FILTERS: list[dict[str, Any]] = [
    {"status": "paused"},
    {"status": "interrupted"},
    {"status": "cancelled"},  # as by a server that shuts down
    {"unsettled": True},
]
_ENDED_EARLY = ("interrupted", "failed", "cancelled")
_RESUME_OPTIONS = {"deny": "deny", "edit": "edit", "result": "results"}

GetDeps = Callable[[], Awaitable[Any]]


class Inbox:
    """In each method, an `owner` of None stands for every user."""

    def __init__(self, chats: Chats) -> None:
        self._chats, self._store, self._agent = chats, chats.store, chats.agent

    async def page(self, owner: str | None, offset: int, limit: int) -> list[Item]:
        items = (item for run in self._open_runs(owner) for item in self.items(run))
        return await asyncio.to_thread(list, itertools.islice(items, offset, offset + limit))

    def items(self, run: StoredRun) -> list[Item]:
        """What can still be decided in a run, and the decisions that wait to be carried out."""
        place = {"user": run.owner, "conversation": run.chat, "run": run.id}
        stalled = run.stalled.values()
        made = {d.id: {"verdict": d.verdict, "by": d.by} for _, d, _ in stalled}
        return [
            described(pending)
            | place
            | {"verdicts": run.verdicts(pending), "decided": made.get(pending.id)}
            for pending in (*run.questions.values(), *(each.question for each in stalled))
            if not run.has_expired(pending.id)
        ]

    def _open_runs(self, owner: str | None) -> Iterator[StoredRun]:
        """Newest first. Inner agents' runs are left out: their callers have their questions."""
        found = {run.id: run for each in _OPEN_FILTERS for run in self._summaries(owner, each)}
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
        """Whether this person has made this very decision, or only asks that it be carried out."""
        earlier = run.state.decided.get(pending_id)
        if earlier and decision.verdict == "resume":
            return True
        return bool(earlier and earlier.by == by) and self.repeats(run, pending_id, decision)

    def repeats(self, run: StoredRun, pending_id: str, decision: Decision) -> bool:
        """Whether anyone has made this very decision. A denial's reason may differ."""
        earlier = run.state.decided.get(pending_id)
        if earlier is None or earlier.verdict != decision.verdict:
            return False
        if decision.verdict == "deny":
            return True
        again = Decisions(**_resume_options({pending_id: decision}))
        try:
            return not again.entries(run.state, self._agent.config.masker, lambda _: None)
        except UsageError:
            return False

    async def decide(
        self, run_id: str, decisions: dict[str, Decision], by: str, deps: GetDeps
    ) -> AsyncGenerator[Event]:
        """Resume a run with those decisions that are still open.

        If all were made before, there are no events, and a run that has since stalled resumes.
        """
        deadline = time.monotonic() + _BUSY_WAIT_SECONDS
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
        still_open = {
            key: made for key, made in decisions.items() if run.is_open(key, made.verdict)
        }
        for key in still_open.keys() & run.questions.keys():
            if still_open[key].verdict not in (allowed := run.verdicts(run.questions[key])):
                raise HttpError(400, f"This call takes only: {', '.join(allowed)}.")
        if still_open:
            options = _resume_options(still_open)
            options |= {"by": by, "deps": await deps()}
            async for event in self._agent.astream_resume(run_id, **options):
                yield event
        elif summary.status in _ENDED_EARLY or run.stalled:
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
        if not may_decide and any(run.is_open(k, d.verdict) for k, d in decisions.items()):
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


def _resume_options(decisions: dict[str, Decision]) -> dict[str, Any]:
    """The decisions as `resume` takes them."""
    options: dict[str, Any] = {}
    for key, decision in decisions.items():
        if decision.verdict in ("approve", "rerun"):
            options.setdefault(decision.verdict, []).append(key)
        else:
            options.setdefault(_RESUME_OPTIONS[decision.verdict], {})[key] = decision.value
    return options
