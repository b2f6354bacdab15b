"""What a run leaves behind when its worker dies. None of it is pending until the run resumes."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from toolturn import Pending
from toolturn._util.text import arguments_data
from toolturn.events import CallDecided, CallHeld, Entry, RunState
from toolturn.web.ids import interrupted_question


class Stalled(NamedTuple):
    """A decision that is recorded, and whose call has no result yet."""

    question: Pending
    """With the arguments as they were edited."""
    decision: CallDecided
    can_deny: bool
    """The decision lets the call run, and it has not started."""


def interrupted_writes(state: RunState) -> list[Pending]:
    """Writes that were cut off, each with the id that resuming will give it."""
    return [
        Pending(
            interrupted_question(call.id, call.attempts),
            call.name,
            call.arguments or arguments_data(call.request.arguments),
            "outcome_unknown",
        )
        for call in ([] if state.final else state.open_calls)
        if call.outcome_unknown and not call.questions
    ]


def stalled_decisions(entries: Sequence[Entry], state: RunState) -> list[Stalled]:
    """Resuming carries these out. A write that has started is not among them."""
    # From the journal, since a call forgets its questions when it starts.
    asked = {entry.id: entry.pending for entry in entries if isinstance(entry, CallHeld)}
    return [
        _stalled(question, state.decided[question.id], started=not call.questions)
        for call in ([] if state.final else state.open_calls)
        if call.questions or not call.outcome_unknown
        for question in asked.get(call.id, ())
        if question.id in state.decided
    ]


def _stalled(question: Pending, decision: CallDecided, *, started: bool) -> Stalled:
    if decision.verdict == "edit":
        question = replace(question, arguments=json.loads(decision.text))
    return Stalled(question, decision, not started and decision.verdict not in ("deny", "result"))
