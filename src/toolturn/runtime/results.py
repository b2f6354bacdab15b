"""From a call's outcome to the result that the model reads: serialise, mask, truncate."""

from msgspec import Struct
from msgspec.structs import replace

from toolturn._util.masking import Masker
from toolturn.core.calls import Call
from toolturn.core.failures import error_fields
from toolturn.core.messages import Media, ToolResult
from toolturn.core.state import PAGER
from toolturn.errors import ToolError
from toolturn.tools.serialization import Rendered, as_json, to_jsonable
from toolturn.tools.tool import Tool
from toolturn.tools.truncation import capped, exceeds, handle_for, head_and_tail, pointer

_MAX_UNPAGED_ERROR = 1 << 20


class Resolved(Struct, frozen=True):
    """A call's outcome. From the gate, that of a call which is not to run."""

    outcome: Rendered | ToolError
    wrote: bool = False
    error: str | None = None
    """The kind of error, where the outcome is the text of one that is written already."""
    settles: tuple[str, ...] = ()
    unconfirmed: bool = False
    """A write failed, and probably had no effect."""
    retries: int = 0


def success(
    call: Call,
    tool: Tool | None,
    output: Rendered,
    resolved: Resolved,
    masker: Masker,
    limit: int | None,
) -> ToolResult:
    """`limit` is None where the model could not call the pager."""
    text, handle, full = masker.values(output.text), None, None
    if limit and (output.summary is not None or exceeds(text, limit)):
        full, handle = text, handle_for(text)
        if output.summary is None:
            text = capped(full, handle, limit)
        else:
            text = f"{masker.values(output.summary)}\n[{pointer(handle, len(full))}]"
    succeeded = tool if resolved.error is None else None
    final = bool(succeeded and succeeded.final and not call.parent)
    value_is_used = final or call.parent is not None
    if call.approval and call.approval.edit and not value_is_used:
        approved = (
            call.approval.arguments
        )  # set where a hook changed the edit, and that was approved
        ran = call.approval.edit.text if approved is None else as_json(approved)
        text += f"\n[A person changed the arguments to: {masker.values(ran)}]"
    media = output.media and tuple([_masked_file(file, masker) for file in output.media])
    return ToolResult(
        call.request.id,
        call.request.name,
        text,
        media,
        resolved.error,
        handle,
        full,
        resolved.wrote,
        reveals=(*output.reveals, PAGER) if handle else output.reveals,
        settles=resolved.settles,
        vouches=bool(succeeded and succeeded.vouches),
        final=final,
        is_json=value_is_used and output.is_json,
    )


def failure(
    call: Call, error: ToolError, masker: Masker, limit: int | None, wrote: bool, repeats: int
) -> ToolResult:
    fields = {
        key: _masked(to_jsonable(value), masker) for key, value in error_fields(error).items()
    }
    if repeats:
        fields["hint"] = (
            f"You have now made this same call {repeats + 1} times, and it failed each time. "
            f"Do not repeat it. {fields['hint']}"
        )
    details = (
        fields["details"] if isinstance(fields["details"], str) else as_json(fields["details"])
    )
    handle = full = None
    if limit and exceeds(details, limit):
        full, handle = details, handle_for(details)
        fields["details"] = capped(details, handle, max(limit - 300, 300))
    elif len(details) > _MAX_UNPAGED_ERROR:
        fields["details"] = head_and_tail(details, _MAX_UNPAGED_ERROR)
    return ToolResult(
        call.request.id,
        call.request.name,
        as_json(fields),
        error=str(fields["error"]),
        handle=handle,
        full=full,
        wrote=wrote,
        reveals=(PAGER,) if handle else (),
    )


def _masked_file(file: Media, masker: Masker) -> Media:
    if not file.is_text:
        return file
    text = masker.values(file.data.decode(errors="surrogateescape"))
    return replace(file, data=text.encode(errors="surrogateescape"))


def _masked(value: object, masker: Masker) -> object:
    if isinstance(value, dict):
        return {masker.error(key): _masked(item, masker) for key, item in value.items()}
    if isinstance(value, list):
        return [_masked(item, masker) for item in value]
    return masker.error(value) if isinstance(value, str) else value
