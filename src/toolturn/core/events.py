"""What happens in a run. The `Entry` types are the journal, so their fields are public."""

from typing import Any, Literal

from toolturn.core.messages import (
    AUTO,
    Declaration,
    Media,
    Message,
    Note,
    Reply,
    ToolCall,
    ToolChoice,
    ToolResult,
    Usage,
    Value,
)
from toolturn.errors import FailureKind

Effect = Literal["read", "idempotent", "write"]
Status = Literal["running", "completed", "paused", "failed", "cancelled", "abandoned"]

RejectionKind = Literal["invalid", "malformed_call", "answer"]

TEMPORAL_ROUTE = "toolturn_temporal"
"""The key in a run's metadata that says where in Temporal it waits."""


class Pending(Value, frozen=True):
    """A call that waits for a person or the application."""

    id: str
    name: str
    arguments: dict[str, Any]
    """Validated, with defaults filled in."""
    reason: Literal["approval", "untrusted", "external", "outcome_unknown"]
    preview: str | None = None
    expires: float | None = None
    unsettled: tuple[str, ...] = ()
    """Ids of earlier calls that may have taken effect, up to the latest 50."""

    @property
    def is_approval(self) -> bool:
        """It is decided by approving, editing or denying it."""
        return self.reason in ("approval", "untrusted")


class AnswerForm(Value, frozen=True):
    """How the model was asked to write a typed answer."""

    wrapped: bool = False
    """As `{"value": ...}`, since its type is not an object."""
    tagged: bool = False
    """With the name of its type beside each member of an ambiguous union."""


class RunStarted(Value, frozen=True, tag="run_started"):
    """The first entry. It fixes what the run's requests say."""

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
    """One for each step; `then` is for the rest."""
    then: ToolChoice = AUTO
    parallel: bool = True
    output_schema: dict[str, Any] | None = None
    scopes: tuple[str, ...] = ()
    conversation: str | None = None
    turn: int = 0
    metadata: dict[str, Any] | None = None
    has_deps: bool = False
    """It was given `deps`, which are not stored, so `resume` must be given them too."""
    parent: str | None = None
    """For an inner agent's run, the id of the run that called it."""
    parent_call: str | None = None
    """The id of that call."""
    untrusted: str | None = None
    """A tool that had given that run untrusted text."""
    own_model: Literal["spec", "object"] | None = None
    """How it was given a model in place of the agent's."""
    own_output: str | None = None
    """Identifies the output type that it was given in place of the agent's."""
    inherited: int = 0
    """How many of `messages` come from the conversation's earlier turns."""
    follows: str | None = None
    """The id of the turn before, where that is in the same store."""
    unchanged: int = 0
    """How many of `messages` that turn began with too, so that a store need not compare them."""
    revision: int = 0
    """Rises when the deletion of an earlier turn rewrites this run. The next turn copies it."""
    answer_form: AnswerForm | None = None
    """None for an answer in text, and in a run that was stored in format 1."""


class RunResumed(Value, frozen=True, tag="run_resumed"):
    """A paused, failed or interrupted run continues."""

    time: float
    scopes: tuple[str, ...] = ()
    nonce: str | None = None
    """Takes the place of the run's own in later call ids."""


class ModelReplied(Value, frozen=True, tag="model_replied"):
    """A whole reply, with its usage."""

    time: float
    reply: Reply
    asked: float
    """When the request was made."""


class MessageAdded(Value, frozen=True, tag="message_added"):
    """toolturn added a note or declared more tools."""

    time: float
    message: Message


class ReplyRejected(Value, frozen=True, tag="reply_rejected"):
    """The last reply was invalid, and the model is told why."""

    time: float
    note: Note
    kind: RejectionKind = "invalid"


class CallRequested(Value, frozen=True, tag="call_requested"):
    """A tool called another, through `Context.call`."""

    time: float
    id: str
    parent: str
    """The id of the call that made this one."""
    call: ToolCall
    reuses: str | None = None
    """The same write of an earlier, failed call, whose result this one gets without running."""


class InnerUsage(Value, frozen=True, tag="inner_usage"):
    """An inner agent got a reply, which counts towards this run's usage and budgets."""

    time: float
    parent: str
    """The id of the call that runs the agent."""
    model: str
    usage: Usage


class CallHeld(Value, frozen=True, tag="call_held"):
    """A call waits for a person or the application."""

    time: float
    id: str
    pending: tuple[Pending, ...]
    inner: Any = None
    """Where the tool is itself a paused run, what it needs to resume."""
    version: str | None = None
    """Identifies what the preview saw."""


class CallDecided(Value, frozen=True, tag="call_decided"):
    """The answer to one `Pending`."""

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
    is_json: bool = False
    """The result's text is JSON."""
    by: str | None = None
    """Who decided, if the application said."""


class CallStarted(Value, frozen=True, tag="call_started"):
    """A tool is about to run. With a store, this is on disk before it does."""

    time: float
    id: str
    name: str
    arguments: dict[str, Any]
    effect: Effect | None = None
    worker: str = ""
    parent: str | None = None
    """The id of the call that made this one, if the model did not."""


class CallFinished(Value, frozen=True, tag="call_finished"):
    """A call has its result. One that was refused has no `CallStarted`."""

    time: float
    id: str
    result: ToolResult
    retries: int = 0
    """How often the tool was run again after a transient error."""


class Compacted(Value, frozen=True, tag="compacted"):
    """The history overflowed the context, and `messages` replaces it."""

    time: float
    messages: tuple[Message, ...]


class ScreenshotsEvicted(Value, frozen=True, tag="screenshots_evicted"):
    """All but the latest `kept` screenshots were removed from the history."""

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
    failure: FailureKind | None = None
    """The kind of `ProviderError`, where one ended the run."""
    prompt_refused: bool = False
    """A hook refused the first request, so the prompt is left out of the history."""


Entry = (
    RunStarted
    | RunResumed
    | ModelReplied
    | MessageAdded
    | ReplyRejected
    | CallRequested
    | InnerUsage
    | CallHeld
    | CallDecided
    | CallStarted
    | CallFinished
    | Compacted
    | ScreenshotsEvicted
    | ToolsEvicted
    | RunEnded
)


class TextDelta(Value, frozen=True, tag="text_delta"):
    """The next piece of the reply's text."""

    text: str


class ReasoningDelta(Value, frozen=True, tag="reasoning_delta"):
    """The next piece of the model's reasoning."""

    text: str


class ArgumentsDelta(Value, frozen=True, tag="arguments_delta"):
    """The next piece of a call's arguments, as JSON text that is not validated yet."""

    index: int
    """The call's place among those of its reply."""
    name: str
    text: str
    id: str = ""
    """The id that the call will have in later events. The run fills it in."""


class PartialOutput(Value, frozen=True, tag="partial_output"):
    """The typed answer so far, as JSON data that is not validated yet."""

    value: Any


class ReplyRestarted(Value, frozen=True, tag="reply_restarted"):
    """The reply so far does not count: discard what was streamed of it."""

    reason: str


class CallProgress(Value, frozen=True, tag="call_progress"):
    """What a tool reported with `Context.progress`."""

    id: str
    name: str
    message: str = ""
    done: float | None = None
    total: float | None = None


class InnerEvent(Value, frozen=True, tag="inner_event"):
    """An event of an inner agent's run."""

    parent: str
    """The id of the call that runs the agent."""
    run: str
    """The inner run's id."""
    event: Any


LiveEvent = (
    TextDelta
    | ReasoningDelta
    | ArgumentsDelta
    | PartialOutput
    | ReplyRestarted
    | CallProgress
    | InnerEvent
)
"""Streamed, but not journalled."""
