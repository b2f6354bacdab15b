"""One call's record, and how the journal's entries change it."""

from typing import Any, Literal

from msgspec import Struct, field

from toolturn.core.events import (
    CallDecided,
    CallHeld,
    CallStarted,
    Effect,
    Pending,
)
from toolturn.core.failures import REPEATABLE_HINT, interrupted, stop_after_unknown, unanswered
from toolturn.core.messages import (
    ToolCall,
    ToolResult,
)
from toolturn.errors import OutcomeUnknown, ToolError

REPEATABLE = ("read", "idempotent")
"""The effects of the calls that are safe to run again."""
_MAX_LISTED_WRITES = 50

CallStatus = Literal["new", "pending", "decided", "running", "interrupted", "finished"]
"""Where a call is in its life. docs/design/architecture.md has the transitions."""


class Approval(Struct, frozen=True):
    """What a person agreed to."""

    arguments: dict[str, Any] | None
    """The arguments that they were shown. None where their last word was an edit."""
    edit: "Edit | None" = None
    version: str | None = None
    """Identifies what the preview saw."""


class Edit(Struct, frozen=True):
    """A person's change to a call's arguments."""

    shown: dict[str, Any]
    text: str
    """The JSON that they wrote."""


class Call(Struct, eq=False, repr_omit_defaults=True):
    """The record of one call."""

    id: str
    """Ours, not the provider's. It is also the idempotency key."""
    request: ToolCall
    """The call as the model made it."""
    status: CallStatus = "new"
    arguments: dict[str, Any] | None = None
    """What the tool was started with, as JSON data; None if it never started."""
    result: ToolResult | None = None
    """What the model was told."""
    value: Any = None
    """What the function returned. Only a `Result` from the process that ran it has this."""
    exception: BaseException | None = None
    """What the function raised, or why the call was refused. It is kept like `value`."""
    finished: float | None = None
    attempt: CallStarted | None = None
    """Its latest start."""
    attempts: int = 0
    """How often it has started."""
    pause: CallHeld | None = None
    """What it waits for, while it is `pending` or `decided`."""
    decisions: dict[str, CallDecided] = field(default_factory=dict)
    """The answers to `pause` so far."""
    times_asked: int = 0
    """How often it has waited for approval or for an external result."""
    approval: Approval | None = None
    parent: str | None = None
    """The id of the call that made this one, if the model did not."""
    depth: int = 0
    children: "list[Call]" = field(default_factory=list)
    """The calls that this one made, in order."""
    reuses: "Call | None" = None
    """The same write of an earlier, failed call, whose result this one gets."""
    began: float | None = None
    """When it first started."""
    finish_order: int | None = None
    """How many of the run's calls finished before it."""

    @property
    def name(self) -> str:
        """The tool's name."""
        return self.request.name

    @property
    def error(self) -> str | None:
        """The kind of error that the model was given, if any."""
        return self.result.error if self.result else None

    @property
    def questions(self) -> tuple[Pending, ...]:
        """All that it has paused for, decided or not."""
        return self.pause.pending if self.pause else ()

    @property
    def pending(self) -> list[Pending]:
        """The questions that nobody has decided yet."""
        return [pending for pending in self.questions if pending.id not in self.decisions]

    @property
    def pending_within(self) -> list[Pending]:
        """The same, with those of its inner calls."""
        return [*self.pending, *(p for child in self.children for p in child.pending_within)]

    @property
    def suspended(self) -> bool:
        """The tool itself paused: it raised `Suspended`, or one of its inner calls waits."""
        return self.pause is not None and self.pause.inner is not None

    @property
    def outcome_unknown(self) -> bool:
        """It started and never finished, and is not safe to run again."""
        if self.result or self.attempt is None or self.suspended:
            return False
        return self.attempt.effect not in REPEATABLE


def apply_start(call: Call, entry: CallStarted) -> None:
    call.status, call.pause, call.decisions = "running", None, {}
    call.attempt, call.arguments = entry, entry.arguments
    call.attempts += 1
    call.began = call.began or entry.time


def apply_pause(call: Call, entry: CallHeld) -> None:
    call.status, call.pause, call.decisions = "pending", entry, {}
    if not call.suspended and entry.pending[0].reason != "outcome_unknown":
        call.times_asked += 1


def apply_decision(call: Call, pending: Pending, entry: CallDecided) -> None:
    call.status = "decided"
    call.decisions = {**call.decisions, entry.id: entry}  # a copy: an earlier Result shares it
    if call.suspended:  # the decision is about one of the tool's own questions
        return
    version = call.pause.version if call.pause else None
    if entry.verdict == "approve":
        earlier_edit = call.approval.edit if call.approval else None
        call.approval = Approval(pending.arguments, earlier_edit, version)
    elif entry.verdict == "edit":
        call.approval = Approval(None, Edit(pending.arguments, entry.text), version)


def took_effect(call: Call) -> bool:
    """It succeeded, and is not a read."""
    return call.result is not None and call.result.wrote and not call.error


def stand_in(call: Call, *, final: bool) -> ToolResult:
    """What the model is told of a call that has no result. If `final`, it never will have one."""
    effect = call.attempt.effect if call.attempt else None
    stops = stop_after_unknown(effect) if effect else None
    return unanswered(call.request, _why_unanswered(call, effect, final), call.id, stops)


def _why_unanswered(call: Call, effect: Effect | None, final: bool) -> ToolError:
    if call.children and call.suspended:
        done = [f"{c.name}({c.request.arguments})" for c in call.children if took_effect(c)]
        why = "was not approved" if final else "waits for approval"
        details = {
            "message": f"It stopped at a call that {why}.",
            "already_done": done[-_MAX_LISTED_WRITES:],
        }
        # A write may have had an effect of its own before it paused.
        error_type = OutcomeUnknown if effect == "write" and final else ToolError
        return error_type(details, kind="permission" if final else "pending")
    if effect == "idempotent" and call.children:
        return OutcomeUnknown("The call was interrupted, and some of its steps may be done.")
    if effect == "idempotent":
        return OutcomeUnknown("The call was interrupted.", hint=REPEATABLE_HINT)
    if effect == "read":
        return ToolError("The call was interrupted.", hint="Call it again if it is still needed.")
    if call.attempt or any(pending.reason == "external" for pending in call.questions):
        return interrupted()
    if call.questions and final:
        return ToolError("The call was not approved, so it was denied.", kind="permission")
    if call.questions:
        hint = "Tell the user that it has not been done yet."
        return ToolError("The call has not run: it waits for approval.", kind="pending", hint=hint)
    return ToolError("The call was not run: the run was interrupted before it.")
