"""Everything that the page can ask for, read from a store and from report files."""

import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from toolturn import Agent
from toolturn.errors import StoreError, UsageError
from toolturn.quality import Report
from toolturn.store import RunSummary, Store
from toolturn.viewer.changes import change
from toolturn.viewer.details import sections
from toolturn.viewer.outline import Outline, pending_in
from toolturn.viewer.reports import Reports
from toolturn.viewer.requests import Requests, Sent

Json = dict[str, Any]
_KEPT_OPEN = 8


class _Open(NamedTuple):
    outline: Outline
    requests: Requests


class Source:
    """It only reads: it takes no lease and appends nothing."""

    def __init__(
        self,
        store: Store | None,
        reports: Sequence[Path] = (),
        *,
        agent: Agent[Any] | None = None,
        limit: int = 200,
        approve_options: Sequence[str] = (),
    ) -> None:
        self._store, self._agent, self._limit = store, agent, limit
        self._approve_options = approve_options
        self._reports = Reports(reports)
        self._open: dict[str, _Open] = {}
        self._waiting: dict[RunSummary, list[Json]] = {}
        self.lock = threading.Lock()
        """To be acquired by whoever calls from several threads."""

    def index(self, only: str | None = None) -> Json:
        runs, paused = [], []
        if only is not None:
            runs = [self._summary(only)]
            paused = [run for run in runs if run.status == "paused"]
        elif self._store:
            runs = self._store.runs(limit=self._limit)
            paused = self._store.runs(status="paused", limit=self._limit)
        known = self._waiting
        self._waiting = {run: known[run] if run in known else self._pending(run) for run in paused}
        reports = [
            {"name": name, "model": r.model, "accuracy": r.accuracy, "created": r.created}
            for name, r in self._reports.by_name().items()
        ]
        pending = [item for items in self._waiting.values() for item in items]
        return {"runs": runs, "pending": pending, "reports": reports}

    def _pending(self, run: RunSummary) -> list[Json]:
        try:
            return pending_in(self._opened(run).outline.state, self._approve_options)
        except (StoreError, UsageError):
            return []  # opening the run says what is wrong with it

    def run(self, run_id: str, known: str = "") -> Json | None:
        """None where the run is still at the version that is `known`."""
        summary = self._summary(run_id)
        if known == (version := f"{summary.length}-{summary.status}"):
            return None
        outline = self._opened(summary).outline
        return {
            "version": version,
            "summary": summary,
            "steps": outline.steps,
            "rounds": outline.rounds,
            "pending": pending_in(outline.state, self._approve_options),
        }

    def step(self, run_id: str, number: int) -> Json:
        outline, requests = self._opened(self._summary(run_id))
        if not 0 <= number < len(outline.steps):
            raise UsageError(f"The run has no step {number + 1}.")
        step = outline.steps[number]
        detail: Json = {"sections": sections(outline, step)}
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
                run = self.run(summary.id) or {}
                runs.append(run | {"details": _details(self._open[summary.id])})
            except StoreError as error:
                if only:
                    raise
                runs.append({"summary": summary, "error": str(error)})
        return {"index": index, "runs": runs, "reports": list(self._reports.by_name().items())}

    def _summary(self, run_id: str) -> RunSummary:
        if self._store is None:
            raise UsageError(f"There is no store, and so no run {run_id!r}.")
        return self._store.summary(run_id)

    def _opened(self, run: RunSummary) -> _Open:
        assert self._store
        opened = self._open.pop(run.id, None)
        try:
            if opened is None:
                outline = Outline(self._store.read(run.id))
                opened = _Open(outline, Requests(outline.entries, self._agent))
            elif (have := len(opened.outline.entries)) < run.length:
                opened.outline.extend(self._store.read(run.id, have))
        except (LookupError, ValueError) as error:
            raise StoreError(f"The journal of {run.id!r} cannot be shown: {error!r}") from None
        self._open[run.id] = opened
        if len(self._open) > _KEPT_OPEN:
            del self._open[next(iter(self._open))]
        return opened


def _details(opened: _Open) -> list[Json]:
    details = []
    previous = ""
    for step in opened.outline.steps:
        detail: Json = {"sections": sections(opened.outline, step)}
        if step.kind == "request":
            sent = opened.requests.before(step.position)
            detail["request"] = _request(previous, sent)
            previous = sent.body
        details.append(detail)
    return details


def _request(previous: str, sent: Sent) -> Json:
    return {"path": sent.path, "note": sent.note, "change": change(previous, sent.body)}
