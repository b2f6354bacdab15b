"""The errors that go back to the model."""

from typing import Any

from toolturn._util.text import encode, fix_surrogates
from toolturn.core.events import Effect
from toolturn.core.messages import Stop, ToolCall, ToolResult, Unsettled
from toolturn.errors import OutcomeUnknown, ToolError

_HINTS = {
    "validation": "Correct the arguments and call it again.",
    "unknown_tool": "Use one of the declared tools, by its exact name.",
    "transient": "This may be temporary. Try again later, or tell the user.",
    "permission": "Do not try to get round this. Tell the user.",
    "timeout": "Ask for less at once, or tell the user.",
}
GENERAL_HINT = "Try another way, or tell the user what failed."
UNKNOWN_HINT = (
    "The outcome is unknown: the call may have taken effect. Do not repeat it. "
    "Check with a tool that only reads, or tell the user."
)
REPEATABLE_HINT = (
    "The call may have taken effect. It is safe to make again only with the very same arguments."
)


def error_fields(error: ToolError) -> dict[str, Any]:
    unknown = isinstance(error, OutcomeUnknown)
    hint = error.hint or (UNKNOWN_HINT if unknown else _HINTS.get(error.kind, GENERAL_HINT))
    fields = {"error": error.kind, "details": error.details, "hint": hint}
    if error.retry_after is not None or error.kind == "transient":
        fields["retry_after"] = 1 if error.retry_after is None else error.retry_after
    return fields


def unsettled_call(call: ToolCall, own_id: str, stops: Stop | None) -> Unsettled:
    return Unsettled(own_id, call.name, fix_surrogates(call.arguments), stops)


def stop_after_unknown(effect: Effect | None) -> Stop:
    """What an unknown outcome of a call with this effect stops."""
    if effect == "write":
        return "writes"
    return "tool" if effect is None else "nothing"


def unanswered(
    call: ToolCall, error: ToolError, own_id: str, stops: Stop | None = None
) -> ToolResult:
    """The result that stands in for a call that never got one."""
    unknown = isinstance(error, OutcomeUnknown)
    return ToolResult(
        call.id,
        call.name,
        encode(error_fields(error)).decode(),
        error=error.kind,
        wrote=unknown,
        unsettled=unsettled_call(call, own_id, stops) if unknown else None,
    )


def interrupted() -> OutcomeUnknown:
    return OutcomeUnknown("The call was interrupted and may have taken effect.")
