"""What the page shows of one call, and of each question that a person was asked about it."""

import time
from collections.abc import Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from toolturn import Pending
from toolturn._util.text import encode
from toolturn.events import CallDecided, Entry, RunState
from toolturn.messages import ToolResult, Unsettled
from toolturn.web.stranded import Stalled, interrupted_writes, stalled_decisions


class Decision(Struct, frozen=True):
    verdict: str
    text: str
    by: str | None
    time: float

    @classmethod
    def of(cls, entry: CallDecided) -> "Decision":
        return cls(entry.verdict, entry.text, entry.by, entry.time)


class Question(Struct):
    """A call that waits, or waited, for a person."""

    id: str
    name: str
    arguments: str
    """JSON text, so that the page shows every digit."""
    reason: str
    preview: str | None = None
    expires: float | None = None
    may_repeat: tuple[Unsettled, ...] = ()
    """Earlier calls that may have taken effect."""
    is_approval: bool = False
    decision: Decision | None = None
    can_deny: bool = False
    """Its decision can still be withdrawn."""

    @classmethod
    def of(cls, pending: Pending, stops: Mapping[str, Unsettled]) -> "Question":
        earlier = [stops.get(key) or Unsettled(key, "", "") for key in pending.unsettled]
        arguments = encode(pending.arguments).decode()
        shown = pending.id, pending.name, arguments, pending.reason
        return cls(*shown, pending.preview, pending.expires, tuple(earlier), pending.is_approval)

    @classmethod
    def to_settle(cls, call: Unsettled) -> "Question":
        """For a call that has ended with an unknown outcome."""
        return cls(call.id, call.name, call.arguments, "unsettled")

    @classmethod
    def stalled(cls, stalled: Stalled, stops: Mapping[str, Unsettled]) -> "Question":
        decision = Decision.of(stalled.decision)
        return replace(
            cls.of(stalled.question, stops), decision=decision, can_deny=stalled.can_deny
        )

    @property
    def expired(self) -> bool:
        return self.expires is not None and time.time() > self.expires


class CallCard(Struct, tag="tool", tag_field="role"):
    """A call in the chat."""

    id: str
    name: str
    arguments: str
    status: str = "requested"
    step: int = 0
    result: str | None = None
    capped: bool = False
    untrusted: bool = False
    questions: list[Question] = []
    children: "list[CallCard]" = []

    def finish(self, result: ToolResult) -> None:
        self.status, self.result = result.status, result.text
        self.capped = result.full is not None
        self.untrusted = result.untrusted


class Said(Struct):
    """A prompt or a reply's text in the chat."""

    role: str
    text: str
    step: int
    attachments: tuple[str, ...] = ()


def open_questions(entries: Sequence[Entry], state: RunState, status: str) -> list[Question]:
    """What waits for a decision, what a dead worker left, and the unknown outcomes to settle."""
    asked = [Question.of(call, state.stops) for call in ([] if state.final else state.pending)]
    if status == "interrupted":
        asked += [Question.stalled(each, state.stops) for each in stalled_decisions(entries, state)]
    if status != "running":
        cut_off = (Question.of(call, state.stops) for call in interrupted_writes(state))
        asked += [replace(question, reason="interrupted") for question in cut_off]
    ids = {question.id for question in asked}
    return asked + [Question.to_settle(c) for c in state.unsettled.values() if c.id not in ids]
