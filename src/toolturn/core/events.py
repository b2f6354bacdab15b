"""What happens in a run. The `Entry` types are the journal, so their fields are public."""

from typing import Any, Literal

from toolturn.core.messages import (
    AUTO,
    Declaration,
    Media,
    Message,
    Note,
    Reply,
    ToolChoice,
    ToolResult,
    Value,
)

Effect = Literal["read", "idempotent", "write"]
Status = Literal["running", "completed", "paused", "failed", "cancelled", "abandoned"]

TEMPORAL_ROUTE = "toolturn_temporal"
"""The key in a run's metadata that says where in Temporal it waits."""


class Pending(Value, frozen=True):
    """A call that waits for a person or the application."""

    id: str
    name: str
    arguments: dict[str, Any]
    """Validated, with defaults filled in."""
    reason: Literal["approval", "external", "outcome_unknown"]
    preview: str | None = None
    expires: float | None = None
    unsettled: tuple[str, ...] = ()
    """Ids of earlier calls whose outcome is unknown. This call may repeat one of them."""


class RunStarted(Value, frozen=True, tag="run_started"):
    time: float
    id: str
    nonce: str
    """Makes call ids unique even where run ids are not."""
    messages: tuple[Message, ...]
    """The earlier history, then the prompt."""
    model: str = ""
    instructions: str = ""
    tools: tuple[Declaration, ...] = ()
    choices: tuple[ToolChoice, ...] = ()
    """One for each step; `then` holds for the rest."""
    then: ToolChoice = AUTO
    parallel: bool = True
    output_schema: dict[str, Any] | None = None
    scopes: tuple[str, ...] = ()
    conversation: str | None = None
    turn: int = 0
    metadata: dict[str, Any] | None = None


class RunResumed(Value, frozen=True, tag="run_resumed"):
    time: float
    scopes: tuple[str, ...] = ()
    nonce: str | None = None
    """Takes the place of the run's own in later call ids."""


class ModelReplied(Value, frozen=True, tag="model_replied"):
    time: float
    reply: Reply
    asked: float
    """When the request was made."""


class MessageAdded(Value, frozen=True, tag="message_added"):
    """toolturn added a note or declared more tools."""

    time: float
    message: Message


class ReplyRejected(Value, frozen=True, tag="reply_rejected"):
    """The last reply would not do, and the model is told why."""

    time: float
    note: Note


class CallHeld(Value, frozen=True, tag="call_held"):
    time: float
    id: str
    pending: tuple[Pending, ...]
    inner: Any = None
    """Where the tool is itself a paused run, what it needs to go on."""


class CallDecided(Value, frozen=True, tag="call_decided"):
    time: float
    id: str
    """The id of a `Pending`."""
    verdict: Literal["approve", "deny", "edit", "result", "rerun"]
    text: str = ""
    """The reason for a denial, edited arguments as JSON, or the result."""
    media: tuple[Media, ...] = ()
    error: str | None = None
    unknown: bool = False
    """The result is that nobody knows whether the call had its effect."""


class CallStarted(Value, frozen=True, tag="call_started"):
    time: float
    id: str
    name: str
    arguments: dict[str, Any]
    effect: Effect | None = None
    worker: str = ""


class CallFinished(Value, frozen=True, tag="call_finished"):
    time: float
    id: str
    result: ToolResult


class Compacted(Value, frozen=True, tag="compacted"):
    """The history overflowed the context, and `messages` replaces it."""

    time: float
    messages: tuple[Message, ...]


class ScreenshotsEvicted(Value, frozen=True, tag="screenshots_evicted"):
    time: float
    kept: int


class ToolsEvicted(Value, frozen=True, tag="tools_evicted"):
    """Tools that were found earlier are no longer declared, to make room for others."""

    time: float
    names: tuple[str, ...]


class RunEnded(Value, frozen=True, tag="run_ended"):
    """Only `completed` and `abandoned` are final; any other run can be resumed."""

    time: float
    status: Status
    error: str | None = None
    answer: str | None = None
    """A typed answer, as JSON text."""


Entry = (
    RunStarted
    | RunResumed
    | ModelReplied
    | MessageAdded
    | ReplyRejected
    | CallHeld
    | CallDecided
    | CallStarted
    | CallFinished
    | Compacted
    | ScreenshotsEvicted
    | ToolsEvicted
    | RunEnded
)


class TextDelta(Value, frozen=True):
    text: str


class ReasoningDelta(Value, frozen=True):
    text: str


class ReplyRestarted(Value, frozen=True):
    """The reply so far is void: discard what was streamed of it."""

    reason: str


class CallProgress(Value, frozen=True):
    id: str
    name: str
    message: str = ""
    done: float | None = None
    total: float | None = None


LiveEvent = TextDelta | ReasoningDelta | ReplyRestarted | CallProgress
"""Streamed, but not journalled."""
