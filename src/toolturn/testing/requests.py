"""A request as a recording holds it, and the difference between two."""

import difflib
import hashlib
import itertools
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import msgspec

from toolturn._util.text import encode, truncate
from toolturn.core.messages import (
    Assistant,
    Media,
    Message,
    Request,
    Results,
    Text,
    ToolsAdded,
    User,
)

Outline = dict[str, Any]

_MAX_DIFF_LINES = 60
_LONG_LINE = 100
_PHRASE_END = re.compile(r"(?<=[.,;] )|(?<=[。，])|(?<=,)(?=[\"{])")


def outline(spec: str, settings: Mapping[str, Any], request: Request) -> Outline:
    """What the model is told, as JSON data. The journal's own ids differ in every run."""
    parts = {
        "model": spec,
        "settings": {name: _setting(value) for name, value in settings.items()},
        "instructions": request.instructions,
        "tools": request.tools,
        "tool_choice": request.choice,
        "parallel": request.parallel,
        "output_schema": request.output_schema,
        "messages": [_message(message) for message in request.messages],
    }
    data: Outline = msgspec.json.decode(encode(parts))
    return {name: value for name, value in data.items() if value not in (None, "", [], {})}


def _setting(value: Any) -> Any:
    """One with parts may have a credential among them, as a provider's MCP tool does."""
    return _digest(encode(value)) if isinstance(value, Mapping | list | tuple) else value


def _message(message: Message) -> dict[str, Any]:
    match message:
        case User():
            return {"user": [p.text if isinstance(p, Text) else _media(p) for p in message.parts]}
        case Assistant():
            calls = [f"{call.name}({call.arguments})" for call in message.calls]
            return {"assistant": [*filter(None, [message.text]), *calls]}
        case Results():
            results = [
                {"error" if r.error else "result": [r.name, r.text, *map(_media, r.media)]}
                for r in message.results
            ]
            return {"results": results}
        case ToolsAdded():
            return {"tools_added": message.tools}
        case _:
            return {type(message).__name__.lower(): message.text}


def _media(media: Media) -> dict[str, str]:
    return {media.media_type: _digest(media.data or (media.url or "").encode())}


def _digest(data: bytes) -> str:
    return f"sha256:{hashlib.sha256(data).hexdigest()[:16]}"


def with_texts(data: Any, change: Callable[[str], str]) -> Any:
    """JSON data with each of its texts changed."""
    if isinstance(data, dict):
        return {key: with_texts(value, change) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [with_texts(item, change) for item in data]
    return change(data) if isinstance(data, str) else data


def difference(recorded: Iterable[Outline], now: Outline) -> str:
    """A diff from the nearest of the recorded requests."""
    after = list(_lines(now))
    wanted = set(after)
    candidates = (list(_lines(request)) for request in recorded)
    before = min(candidates, key=lambda lines: len(wanted.symmetric_difference(lines)), default=[])
    diff = difflib.unified_diff(before, after, "recorded", "now", n=2, lineterm="")
    shown = [truncate(line, 400) for line in itertools.islice(diff, _MAX_DIFF_LINES)]
    return "\n".join([*shown, "..."] if next(diff, None) else shown)


def _lines(data: Any, place: str = "") -> Iterator[str]:
    """Each line names its place, so that a diff can be read without what is around it."""
    if isinstance(data, dict) and data:
        for key in sorted(data):
            yield from _lines(data[key], f"{place}.{key}".lstrip("."))
    elif isinstance(data, list) and data:
        for item in data:
            name = item.get("name") if isinstance(item, dict) else None
            yield from _lines(item, f"{place}[{name}]" if name else place)
    else:
        for piece in _pieces(data) if isinstance(data, str) and data else [data]:
            yield f"{place}: {json.dumps(piece, ensure_ascii=False)}"


def _pieces(text: str) -> Iterator[str]:
    for line in text.splitlines(keepends=True):
        yield from _PHRASE_END.split(line) if len(line) > _LONG_LINE else [line]
