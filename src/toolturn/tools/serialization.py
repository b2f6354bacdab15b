"""From whatever a tool returns to text and media. Nothing here may fail."""

import contextlib
import dataclasses
import enum
import itertools
import math
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from toolturn._util.limits import MAX_NESTING
from toolturn._util.text import encode, fix_surrogates
from toolturn.core.messages import Media
from toolturn.errors import ReturnedError, ToolError

_ERROR_KEYS = frozenset({"error", "details", "hint", "retry_after"})
_NOTHING_FOUND = encode(
    {"result": [], "hint": "Nothing was found. Broaden the query, or tell the user so."}
).decode()


@dataclasses.dataclass(frozen=True)
class Summary:
    """A return value: the model reads `text`, and can page through `full`."""

    text: str
    full: Any


class Revealing(msgspec.Struct, frozen=True):
    """A return value that also has these tools declared from the next request on."""

    value: Any
    tools: tuple[str, ...]


class Rendered(msgspec.Struct, frozen=True):
    text: str
    media: tuple[Media, ...] = ()
    summary: str | None = None
    reveals: tuple[str, ...] = ()


def returned_error(value: Any) -> ToolError | None:
    """The error that a returned dict stands for, if it has the shape of one."""
    if not isinstance(value, dict) or not value.keys() <= _ERROR_KEYS:
        return None
    kind, delay = value.get("error"), value.get("retry_after")
    if not isinstance(kind, str | dict | list | bool) or not kind:  # {"error": 0.02} is data
        return None
    delay = delay if isinstance(delay, int | float) else None
    if isinstance(kind, str):
        return ReturnedError(
            value.get("details", kind), kind=kind, hint=value.get("hint"), retry_after=delay
        )
    details = [kind, value["details"]] if "details" in value else kind
    return ReturnedError(details, hint=value.get("hint"), retry_after=delay)


def render(value: Any, *, hints: bool = True) -> Rendered:
    """Strings stay as they are, and the rest becomes JSON. `hints` are for a model to read."""
    if type(value) is str:
        return Rendered(fix_surrogates(value))
    if isinstance(value, Revealing):
        return replace(render(value.value, hints=hints), reveals=value.tools)
    if isinstance(value, Summary):
        return replace(render(value.full, hints=hints), summary=fix_surrogates(str(value.text)))
    if hasattr(type(value), "_repr_png_"):  # a Pillow image, say
        with contextlib.suppress(Exception):
            value = Media(value._repr_png_(), "image/png")
    if isinstance(value, bytes):
        value = Media.recognise(value) or value
    if isinstance(value, Media):
        return Rendered("", (value,))
    if isinstance(value, list | tuple):
        if not value and hints:
            return Rendered(_NOTHING_FOUND)
        if Media in map(type, value):
            rest = [render(item, hints=False) for item in value]
            text = "\n".join(item.text for item in rest if item.text)
            return Rendered(text, tuple(media for item in rest for media in item.media))
    if isinstance(value, str):
        return Rendered(fix_surrogates(str.__str__(value)))
    text = as_json(value)
    if '{"type":"media","data":"' not in text:
        return Rendered(text)
    found: list[Media] = []  # nested deeper: lift it out, since a model cannot read base64
    return Rendered(encode(to_jsonable(value, found)).decode(), tuple(found))


def _unknown_object(value: Any) -> Any:
    if isinstance(value, tuple | list | frozenset):
        raise TypeError("a key that is not text")
    return to_jsonable(value)


_encode_objects = msgspec.json.Encoder(enc_hook=_unknown_object).encode


def as_json(value: Any) -> str:
    if not _holds_set(value):
        with contextlib.suppress(Exception):  # odd keys, lone surrogates, cycles
            return _encode_objects(value).decode()
    return encode(to_jsonable(value)).decode()


def _holds_set(value: Any) -> bool:
    """msgspec writes a set in hash order, which differs between processes. It looks only so far."""
    seen = [value]
    for item in seen:
        if type(item) in (str, int, float):
            continue
        if isinstance(item, set | frozenset):
            return True
        if dataclasses.is_dataclass(item):
            item = getattr(item, "__dict__", None)
        if isinstance(item, dict | list | tuple) and len(seen) < 1000:
            seen += itertools.islice(item.values() if isinstance(item, dict) else item, 100)
    return False


def to_jsonable(value: Any, media: list[Media] | None = None, within: tuple[int, ...] = ()) -> Any:
    """JSON data for any value, the same in every process."""
    kind = type(value)
    if kind is str:
        return value if value.isascii() else fix_surrogates(value)
    if kind is bool or value is None or (kind is int and value.bit_length() < 14_000):
        return value
    if kind is float:
        return value if math.isfinite(value) else None
    if kind is Media and media is not None:
        media.append(value)
        return f"[attachment {len(media)}: {value.name or value.media_type}]"
    if id(value) in within or len(within) > 2 * MAX_NESTING:
        return "[circular or too deep]"
    within = (*within, id(value))
    try:
        if kind is list or kind is tuple:
            return [to_jsonable(item, media, within) for item in value]
        if kind is dict or isinstance(value, Mapping):
            return {
                key if type(key) is str and key.isascii() else _key(key, within): to_jsonable(
                    item, media, within
                )
                for key, item in value.items()
            }
        if isinstance(value, set | frozenset):
            return sorted((to_jsonable(item, media, within) for item in value), key=str)
        return to_jsonable(_simpler(value), media, within)
    except Exception:
        return f"[a {kind.__name__}, which cannot be shown as JSON]"


def has_own_text(value: object) -> bool:
    return any("__str__" in vars(kind) for kind in type(value).__mro__[:-1])


def _key(key: Any, within: tuple[int, ...]) -> str:
    shown = to_jsonable(key, None, within)
    return shown if isinstance(shown, str) else encode(shown).decode()


def _simpler(value: Any) -> Any:
    kind = type(value)
    if isinstance(value, enum.Enum):
        return value.value
    if hasattr(kind, "model_dump"):
        return value.model_dump(by_alias=True)
    if dataclasses.is_dataclass(kind):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, msgspec.Struct):
        return msgspec.structs.asdict(value)
    if hasattr(kind, "tolist"):  # NumPy
        return value.tolist()
    if hasattr(kind, "keys"):  # a database row
        return dict(value)
    for base in str, float, int:
        if isinstance(value, base) and kind is not base:
            return base(value)
    try:
        return msgspec.to_builtins(value)
    except TypeError:
        if has_own_text(value):  # a path, a URL, an exception
            return str(value)
        if isinstance(value, Collection | Iterator):
            return list(value)
        raise
