"""What a person can decide in one stored run."""

import time

from toolturn import Pending
from toolturn._util.text import arguments_data
from toolturn.events import CallDecided, Entry, RunState
from toolturn.store import RunSummary
from toolturn.web.chats import Chats
from toolturn.web.stranded import Stalled, interrupted_writes, stalled_decisions

_VERDICTS = {
    "approval": ("approve", "deny", "edit"),
    "untrusted": ("approve", "deny", "edit"),
    "external": ("result", "deny"),
    "outcome_unknown": ("result", "rerun", "deny"),
}


class StoredRun:
    """A run as the store had it at one moment. Making one blocks."""

    def __init__(self, chats: Chats, summary: RunSummary) -> None:
        self.id, self.summary = summary.id, summary
        self.owner, self.chat = chats.locate(summary) or ("", "")
        self.entries: list[Entry] = chats.store.read(summary.id)
        self.state = state = RunState.replay(self.entries)
        self.pending = {} if state.final else {pending.id: pending for pending in state.pending}
        at_work = summary.status == "running"
        self.interrupted = {} if at_work else {p.id: p for p in interrupted_writes(state)}
        self.questions = {**_unknown_outcomes(state), **self.interrupted, **self.pending}
        """By id, all that a person can decide."""
        self.stalled: dict[str, Stalled] = {}
        """The decisions that nobody is carrying out, and that wait for no other decision."""
        if not (at_work or (summary.status == "paused" and self.pending)):
            self.stalled = {s.question.id: s for s in stalled_decisions(self.entries, state)}

    def knows(self, pending_id: str) -> bool:
        return pending_id in self.questions or pending_id in self.state.decided

    def is_open(self, pending_id: str, verdict: str) -> bool:
        """Whether this would be a new decision. A denial withdraws an approval that is unused."""
        stalled = self.stalled.get(pending_id)
        return stalled.can_deny and verdict == "deny" if stalled else pending_id in self.questions

    def has_expired(self, pending_id: str) -> bool:
        stalled = self.stalled.get(pending_id)
        pending = stalled.question if stalled else self.questions.get(pending_id)
        return bool(pending and pending.expires and pending.expires < time.time())

    def verdicts(self, pending: Pending) -> tuple[str, ...]:
        """The decisions that a question takes. A call that has ended can only be settled."""
        if stalled := self.stalled.get(pending.id):
            return ("resume", "deny") if stalled.can_deny else ("resume",)
        return ("result",) if pending.id in self.state.stops else _VERDICTS[pending.reason]

    def position_of(self, pending_ids: list[str]) -> int:
        """Where in the journal the first of these was decided."""
        decisions = ((i, e) for i, e in enumerate(self.entries) if isinstance(e, CallDecided))
        return next(position for position, entry in decisions if entry.id in pending_ids)


def _unknown_outcomes(state: RunState) -> dict[str, Pending]:
    return {
        key: Pending(key, call.name, arguments_data(call.arguments), "outcome_unknown")
        for key, call in state.unsettled.items()
    }
