"""From a finished call to its MCP result."""

import base64
import contextlib
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

import jsonschema_rs
import msgspec
from mcp import types

from toolturn import Call, Media
from toolturn._toolsets.pins import store_option
from toolturn._util.masking import Masker
from toolturn.core.failures import error_fields
from toolturn.errors import OutcomeUnknown, ToolError
from toolturn.mcp.base import OUTCOME
from toolturn.runtime.paused_calls import CallPaused
from toolturn.tools.mcp_declarations import WRAPPER, Output
from toolturn.tools.serialization import as_json


def failure(error: ToolError) -> types.CallToolResult:
    text = types.TextContent(text=as_json(error_fields(error)))
    return _error([text], unknown=isinstance(error, OutcomeUnknown))


def paused(pause: CallPaused, store: object, masker: Masker) -> types.CallToolResult:
    """Tells the client's model how its user approves the call."""
    details = ["Not run yet: this call waits for a person's approval."]
    for pending in pause.pending:
        if pending.reason == "untrusted" and pending.preview:
            details.append(pending.preview)
        if pending.unsettled:
            details.append("An earlier call's outcome is unknown, and this one may repeat it.")
    run = f"{pause.run_id} {store_option(store)}"
    hint = (
        f"Ask the user to review it with `toolturn runs show {run}`, and to decide with "
        f"`toolturn approve {run}` or `toolturn deny {run}`. Never run these yourself. "
        "Once they have decided, send this call again with exactly the same arguments."
    )
    return failure(ToolError(masker.values(" ".join(details)), kind="pending", hint=hint))


def _error(content: list[Any], *, unknown: bool) -> types.CallToolResult:
    meta = {OUTCOME: "unknown" if unknown else "known"}
    return types.CallToolResult(content=content, is_error=True, _meta=meta)


class ResultWriter:
    """For the calls of one tool."""

    def __init__(self, output: Output | None) -> None:
        self._wrapped = bool(output and output.wrapped)
        self._validator = None
        if output:
            with contextlib.suppress(ValueError):  # a pattern that only Python can read
                self._validator = jsonschema_rs.validator_for(output.schema, offline=True)

    def write(self, call: Call, masker: Masker) -> types.CallToolResult:
        result = call.result
        assert result
        content: list[Any] = [_block(media, masker) for media in result.media]
        if result.text or not content:
            content.insert(0, types.TextContent(text=result.text))
        if result.error:
            return _error(content, unknown=bool(result.unsettled))
        if not (self._validator or isinstance(call.value, dict)):
            return types.CallToolResult(content=content)
        for value in _readings(result.text, isinstance(call.value, str)):
            structured = {WRAPPER: value} if self._wrapped else value
            if self._fits(structured):
                return types.CallToolResult(content=content, structured_content=structured)
        if not self._validator:
            return types.CallToolResult(content=content)
        # Clients throw away a success that breaks its schema.
        details = f"The call ran, but its result is not of the declared type: {result.text}"
        return failure(ToolError(details, kind="invalid_result", hint="Do not repeat it."))

    def _fits(self, structured: Any) -> bool:
        if self._validator is None:
            return isinstance(structured, dict)
        return bool(self._validator.is_valid(structured))


def _readings(text: str, was_string: bool) -> Iterator[Any]:
    """Read back from the text, which hooks and masking have been over, and not from the value."""
    if was_string:
        yield text
    with contextlib.suppress(msgspec.DecodeError, RecursionError):
        yield msgspec.json.decode(text)
    yield text


def _block(media: Media, masker: Masker) -> Any:
    name, kind = media.name or "attachment", media.media_type
    if media.url:
        return types.ResourceLink(name=name, uri=media.url, mime_type=kind)
    data = base64.b64encode(media.data).decode()
    if media.is_image:
        return types.ImageContent(data=data, mime_type=kind)
    if kind.startswith("audio/"):
        return types.AudioContent(data=data, mime_type=kind)
    uri = f"attachment:///{quote(name)}"
    if media.is_text:
        with contextlib.suppress(UnicodeDecodeError):
            text = masker.values(media.data.decode("utf-8-sig"))
            readable = types.TextResourceContents(uri=uri, mime_type=kind, text=text)
            return types.EmbeddedResource(resource=readable)
    blob = types.BlobResourceContents(uri=uri, mime_type=kind, blob=data)
    return types.EmbeddedResource(resource=blob)
