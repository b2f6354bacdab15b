"""Everything that the page can ask for, read from a store and from report files."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import Raw
from msgspec.structs import asdict, replace

from toolturn import Agent
from toolturn._util.text import encode
from toolturn.errors import StoreError, UsageError
from toolturn.events import RunStarted, RunState
from toolturn.quality import Report
from toolturn.store import RunSummary, Store
from toolturn.viewer.cards import Question, open_questions
from toolturn.viewer.changes import change
from toolturn.viewer.details import sections
from toolturn.viewer.outline import Outline
from toolturn.viewer.reports import Reports
from toolturn.viewer.requests import Requests, Sent

Json = dict[str, Any]
Suggest = Callable[[RunStarted, Question | None], dict[str, str]]
"""Gives shell commands by their labels: for a question, or without one to resume the run."""

_KEPT_OPEN = 8
_KEPT_SMALL = 2048
_WAITING = ("paused", "interrupted")
_RESUMABLE = ("paused", "failed", "cancelled", "interrupted")


class _Open(NamedTuple):
    outline: Outline
    requests: Requests


class _Standing(NamedTuple):
    start: RunStarted
    """Without its messages and tools."""
    questions: list[Question]


class Source:
    """It only reads: it takes no lease and appends nothing."""

    def __init__(
        self,
        store: Store | None,
        reports: Sequence[Path] = (),
        *,
        agent: Agent[Any] | None = None,
        limit: int = 200,
        suggest: Suggest = lambda start, question: {},
    ) -> None:
        self._given_store, self._agent, self._limit = store, agent, limit
        self._suggest = suggest
        self._reports = Reports(reports)
        self._open: dict[tuple[str, int], _Open] = {}
        # A summary changes whenever its run does, so it is the key of what is made from the run.
        self._listed = functools.lru_cache(_KEPT_SMALL)(_listed)
        self._standing = functools.lru_cache(_KEPT_SMALL)(self._read_standing)
        self._chat = functools.lru_cache(_KEPT_SMALL)(self._read_chat)
        self.lock = threading.Lock()
        """To be acquired by whoever calls from several threads. `runs` does not need it."""

    @property
    def _store(self) -> Store:
        if self._given_store is None:
            raise UsageError("There is no store, and so there are no runs.")
        return self._given_store

    def index(self, only: str | None = None) -> Json:
        """The first page of runs, what waits for a person, and the reports."""
        page: Json = {"runs": [], "more": False}
        waiting: list[RunSummary] = []
        if only is not None:
            waiting = [self._store.summary(only)]
            page["runs"] = [self._listed(run) for run in self._with_inner(waiting[0])]
        elif self._given_store:
            page = self.runs(None, None, None, self._limit)
            for status in _WAITING:
                waiting += self._store.runs(status=status, limit=self._limit)
            waiting += self._store.runs(unsettled=True, limit=self._limit)
            waiting = [run for run in dict.fromkeys(waiting) if self._outermost(run) is run]
        pending = []
        for run in waiting:
            with contextlib.suppress(StoreError, UsageError):  # opening the run says what is wrong
                pending += self._pending(run)
        reports = [
            {"name": name, "model": r.model, "accuracy": r.accuracy, "created": r.created}
            for name, r in self._reports.by_name().items()
        ]
        more_pending = only is None and len(waiting) >= self._limit
        return page | {"pending": pending, "more_pending": more_pending, "reports": reports}

    def runs(self, text: str | None, status: str | None, before: str | None, limit: int) -> Json:
        """A page of the runs that match. The first also has those that `text` is the id of."""
        if self._given_store is None:
            return {"runs": [], "more": False}
        limit = min(max(limit, 1), self._limit)
        found = self._store.runs(text=text, status=status, before=before, limit=limit)
        named = self._named(text) if text and not before else []
        return {
            "runs": [self._listed(run) for run in found],
            "named": [self._listed(run) for run in named if status in (None, run.status)],
            "more": len(found) == limit,
        }

    def _named(self, name: str) -> list[RunSummary]:
        named = []
        with contextlib.suppress(UsageError):  # most text is no id
            named += self._store.runs(conversation=name, limit=self._limit)
            named.append(self._store.summary(name))
        return named

    def run(self, run_id: str) -> Json:
        summary = self._store.summary(run_id)
        outline = self._opened(summary).outline
        outermost = self._standing(self._outermost(summary)).start
        return self._turn(summary) | {
            "steps": outline.steps,
            "rounds": outline.rounds,
            "commands": self._suggest(outermost, None) if summary.status in _RESUMABLE else {},
        }

    def turn(self, run_id: str) -> Json:
        """One run as a chat."""
        return self._turn(self._store.summary(run_id))

    def thread(self, conversation: str, limit: int) -> Json:
        """A conversation's latest turns, in order."""
        runs = self._store.runs(conversation=conversation, limit=limit + 1)
        turns = [self._turn(run) for run in reversed(runs[:limit])]
        return {"turns": turns, "more": len(runs) > limit}

    def _turn(self, run: RunSummary) -> Json:
        inner = [
            self._listed(child) | {"call": self._standing(child).start.parent_call}
            for child in reversed(self._store.runs(parent=run.id, limit=_KEPT_SMALL))
        ]
        own = {"summary": self._listed(run), "inner": inner, "pending": self._pending(run)}
        return own | self._chat(run)

    def _read_chat(self, run: RunSummary) -> Json:
        outline = self._opened(run).outline
        return {"chat": Raw(encode(outline.chat())), "settled": list(outline.settled)}

    def _pending(self, run: RunSummary) -> list[Json]:
        """An inner run's questions are answered in the outermost run, which holds them too."""
        if not (run.status in _WAITING or run.unsettled) or self._has_later_turn(run):
            return []
        outermost = self._standing(self._outermost(run)).start
        where = {"run": outermost.id, "conversation": outermost.conversation, "prompt": run.prompt}
        return [
            asdict(question)
            | where
            | {"expired": question.expired, "commands": self._suggest(outermost, question)}
            for question in self._standing(run).questions
        ]

    def _has_later_turn(self, run: RunSummary) -> bool:
        if run.conversation is None:
            return False
        latest = self._store.runs(conversation=run.conversation, limit=1)
        return any(other.turn > run.turn for other in latest)

    def _read_standing(self, run: RunSummary) -> _Standing:
        with _reading(run):
            entries = self._store.read(run.id)
            state = RunState.replay(entries)
        questions = open_questions(entries, state, run.status)
        return _Standing(replace(state.start, messages=(), tools=()), questions)

    def _outermost(self, run: RunSummary) -> RunSummary:
        with contextlib.suppress(UsageError):  # its caller is in another store, or in none
            while run.parent:
                run = self._store.summary(run.parent)
        return run

    def _with_inner(self, run: RunSummary) -> list[RunSummary]:
        inner = self._store.runs(parent=run.id, limit=_KEPT_SMALL)
        return [run, *(found for child in inner for found in self._with_inner(child))]

    def step(self, run_id: str, number: int) -> Json:
        outline, requests = self._opened(self._store.summary(run_id))
        if not 0 <= number < len(outline.steps):
            raise UsageError(f"The run has no step {number + 1}.")
        step = outline.steps[number]
        detail = _detail(outline, number)
        if step.kind == "request":
            earlier = (s for s in reversed(outline.steps[:number]) if s.kind == "request")
            previous = next((requests.before(s.position).body for s in earlier), "")
            sent = requests.before(step.position)
            detail["request"] = _request(previous, sent) | {"body": sent.body}
        return detail

    def report(self, name: str) -> Report:
        if (report := self._reports.by_name().get(name)) is None:
            raise UsageError(f"There is no report {name!r}.")
        return report

    def everything(self, only: str | None = None) -> Json:
        """For a page with no server. Each request is kept as a change to the one before."""
        index = self.index(only)
        runs = []
        for summary in index["runs"]:
            try:
                opened = self._opened(self._store.summary(summary["id"]))
                runs.append(self.run(summary["id"]) | {"details": _details(opened)})
            except StoreError as error:
                if only:
                    raise
                runs.append({"summary": summary, "error": str(error)})
        return {"index": index, "runs": runs, "reports": list(self._reports.by_name().items())}

    def _opened(self, run: RunSummary) -> _Open:
        key = run.id, run.revision  # deleting an earlier turn rewrites the journal
        opened = self._open.pop(key, None)
        with _reading(run):
            if opened is None:
                outline = Outline(self._store.read(run.id))
                opened = _Open(outline, Requests(outline.entries, self._agent))
            elif (have := len(opened.outline.entries)) < run.length:
                opened.outline.extend(self._store.read(run.id, have))
        self._open[key] = opened
        if len(self._open) > _KEPT_OPEN:
            del self._open[next(iter(self._open))]
        return opened


@contextlib.contextmanager
def _reading(run: RunSummary) -> Iterator[None]:
    try:
        yield
    except (LookupError, ValueError) as error:
        raise StoreError(f"The journal of {run.id!r} cannot be shown: {error!r}") from None


def _listed(run: RunSummary) -> Json:
    listed = run.to_dict()
    del listed["metadata"]  # it can be large, and the first step shows it
    return listed


def _detail(outline: Outline, number: int) -> Json:
    step = outline.steps[number]
    questions = outline.asked.get(step.position, [])
    if step.kind in ("call", "answer") and (card := outline.cards.get(step.call or "")):
        questions = card.questions
    return {"sections": sections(outline, step), "questions": questions}


def _details(opened: _Open) -> list[Json]:
    details = []
    previous = ""
    for number, step in enumerate(opened.outline.steps):
        detail = _detail(opened.outline, number)
        if step.kind == "request":
            sent = opened.requests.before(step.position)
            detail["request"] = _request(previous, sent)
            previous = sent.body
        details.append(detail)
    return details


def _request(previous: str, sent: Sent) -> Json:
    return {"path": sent.path, "note": sent.note, "change": change(previous, sent.body)}
