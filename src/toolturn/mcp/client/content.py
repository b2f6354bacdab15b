"""From what a server sends to what a tool returns: nothing is lost, and nothing is said twice."""

import base64
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from msgspec.structs import replace

from toolturn._util.text import encode
from toolturn.errors import NoEffect, OutcomeUnknown, ReturnedError, ToolError
from toolturn.mcp.base import OUTCOME
from toolturn.messages import Assistant, Media, Message, Text, User
from toolturn.tools.serialization import returned_error

Piece = str | Media


def as_data(model: Any) -> dict[str, Any]:
    data: dict[str, Any] = model.model_dump(
        mode="json", by_alias=True, exclude_none=True, exclude={"meta", "icons", "annotations"}
    )
    return data


def _media(encoded: str, media_type: str | None, name: str | None = None) -> Piece:
    # Strictly, since the lenient decoder skips what it does not know and returns other bytes.
    payload = re.sub(r"\Adata:[^,]*;base64,", "", encoded)
    digits = "".join(payload.split()).rstrip("=")
    padding = "=" * (-len(digits) % 4)
    try:
        data = base64.b64decode(digits + padding, altchars="-_", validate=True)
    except ValueError:
        return f"[{media_type or 'content'} that is not valid base64]"
    if not data:  # a provider would refuse it, in this request and every later one
        return f"[{media_type or 'content'} that is empty]"
    return Media(data, media_type or "application/octet-stream", name)


def resource_piece(resource: Any) -> Piece:
    if hasattr(resource, "text"):
        return str(resource.text)
    return _media(resource.blob, resource.mime_type, resource.uri.rpartition("/")[2] or None)


def pieces(blocks: Iterable[Any]) -> Iterator[Piece]:
    for block in blocks:
        match block.type:
            case "text":
                yield block.text
            case "image" | "audio":
                yield _media(block.data, block.mime_type)
            case "resource":
                yield f"[resource {block.resource.uri}]"
                yield resource_piece(block.resource)
            case _:
                yield encode(as_data(block)).decode()


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _repeats(structured: dict[str, Any], blocks: list[Any]) -> bool:
    """Whether it only wraps the blocks in one key, as SDKs do for a value that is no object."""
    if len(structured) != 1:
        return False
    [(key, value)] = structured.items()
    if key not in ("result", "content", "text"):  # any other name says something of its own
        return False
    texts = [block.text for block in blocks if block.type == "text"]
    parsed = [_parsed(text) for text in texts]
    forms = (*texts, *parsed, texts, parsed, [as_data(block) for block in blocks])
    return bool(blocks) and value in forms


def result_value(result: Any) -> Any:
    """A dict where the result is only that, else text, or a list of text and media."""
    blocks, structured = result.content, result.structured_content
    if structured is None or _repeats(structured, blocks):
        return joined(pieces(blocks))
    rest = [b for b in blocks if not (b.type == "text" and _parsed(b.text) == structured)]
    if not rest and not returned_error(structured):  # only `isError` makes an error
        return structured
    return joined([*pieces(rest), encode(structured).decode()])


def result_data(result: Any) -> Any:
    """For a program: JSON data wherever the server sent some, without an SDK's wrapper."""
    value, data = result_value(result), result.structured_content
    if isinstance(value, list):  # it has media
        return value
    if data is None:
        parsed = _parsed(value)
        data = parsed if isinstance(parsed, dict | list) else value
    elif data.keys() == {"result"}:
        data = data["result"]
    return value if returned_error(data) else data  # only `isError` makes an error


def result_error(result: Any, text: str) -> ToolError:
    """A toolturn server says whether the outcome is known. Any other's error promises nothing."""
    text = text or "The server gave no reason."
    outcome = (result.meta or {}).get(OUTCOME)
    if outcome not in ("known", "unknown"):
        return ReturnedError(text)
    sent = returned_error(_parsed(text)) or ToolError(text)
    error_type = OutcomeUnknown if outcome == "unknown" else NoEffect
    return error_type(sent.details, kind=sent.kind, hint=sent.hint, retry_after=sent.retry_after)


def joined(found: Iterable[Piece]) -> str | list[Piece]:
    items = list(found)
    texts = [item for item in items if isinstance(item, str)]
    return "\n".join(texts) if len(texts) == len(items) else items


def as_screenshots(value: Any) -> Any:
    """Mark a result's images as ones that later screenshots outdate."""
    if not isinstance(value, list):
        return value
    return [
        replace(item, screenshot=True) if isinstance(item, Media) and item.is_image else item
        for item in value
    ]


def as_text(value: Any) -> str:
    if isinstance(value, list):
        return "\n".join(item if isinstance(item, str) else f"[{item!r}]" for item in value)
    return encode(value).decode() if isinstance(value, dict) else str(value)


def prompt_messages(prompt: Any) -> list[Message]:
    """One message for each run of the same role, since providers want the roles to alternate."""
    turns: list[tuple[str, list[Piece]]] = []
    for message in prompt.messages:
        if not turns or turns[-1][0] != message.role:
            turns.append((message.role, []))
        turns[-1][1].extend(pieces([message.content]))
    return [_message(role, parts) for role, parts in turns]


def _message(role: str, parts: list[Piece]) -> Message:
    if role == "user":
        return User(tuple(Text(part) if isinstance(part, str) else part for part in parts))
    return Assistant((Text(as_text(parts)),))
