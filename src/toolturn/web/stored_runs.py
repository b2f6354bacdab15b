"""What a person can decide in one stored run."""

import json
import time

from toolturn import Pending
from toolturn._util.text import sendable_arguments
from toolturn.events import CallDecided, Entry, RunState
from toolturn.store import RunSummary
from toolturn.web.chats import Chats
from toolturn.web.ids import interrupted_question
from toolturn.web.stream import arguments_of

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
        return ("result",) if pending.id in self.state.stops else _VERDICTS[pending.reason]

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
