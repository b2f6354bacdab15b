"""What the page shows of one call, and of each question that a person was asked about it."""

import time
from collections.abc import Mapping

from msgspec import Struct

from toolturn import Call, Pending
from toolturn._util.text import encode
from toolturn.events import CallDecided, RunState
from toolturn.messages import ToolResult, Unsettled
from toolturn.web.ids import interrupted_question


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
    decision: Decision | None = None

    @classmethod
    def of(cls, pending: Pending, stops: Mapping[str, Unsettled]) -> "Question":
        earlier = [stops.get(key) or Unsettled(key, "", "") for key in pending.unsettled]
        arguments = encode(pending.arguments).decode()
        shown = pending.id, pending.name, arguments, pending.reason
        return cls(*shown, pending.preview, pending.expires, tuple(earlier))

    @classmethod
    def to_settle(cls, call: Unsettled) -> "Question":
        """For a call that has ended with an unknown outcome."""
        return cls(call.id, call.name, call.arguments, "unsettled")

    @classmethod
    def cut_off(cls, call: Call) -> "Question":
        """For a write that a crash interrupted. It has the id that resuming will give it."""
        key = interrupted_question(call.id, call.attempts)
        return cls(key, call.name, encode(call.arguments).decode(), "interrupted")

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
        self.status, self.result = status_of(result), result.text
        self.capped = result.full is not None
        self.untrusted = result.untrusted


class Said(Struct):
    """A prompt or a reply's text in the chat."""

    role: str
    text: str
    step: int
    attachments: tuple[str, ...] = ()


def status_of(result: ToolResult) -> str:
    if result.unsettled:
        return "unknown"
    if result.error is None:
        return "succeeded"
    return "denied" if result.error == "permission" else "failed"


def open_questions(state: RunState, *, at_work: bool) -> list[Question]:
    """What waits for a decision, then the unknown outcomes that can be settled."""
    pending = [] if state.final else state.pending
    asked = {call.id: Question.of(call, state.stops) for call in pending}
    unknown = [Question.to_settle(call) for call in state.unsettled.values()]
    if not (at_work or state.final):
        unknown += [Question.cut_off(c) for c in state.calls if c.outcome_unknown and not c.pause]
    return [*asked.values(), *(call for call in unknown if call.id not in asked)]
