"""Reading the JSON that models write, and writing text that is safe to send."""

import itertools
import json
import re
from decimal import Decimal, InvalidOperation
from typing import Any, NoReturn

import msgspec

from toolturn._util.limits import MAX_NESTING
from toolturn._util.patterns import lazy_pattern

encode = msgspec.json.encode

_CONTAINERS = (dict, list, tuple)
_STRING = r'"(?:[^"\\]++|\\.)*+"'
_STRING_OR_TRAILING_COMMA = re.compile(rf'({_STRING}|".*)|(?<=[^\s,\[{{])\s*+,(?=\s*+[\]}}])', re.S)
_NOT_SYNTAX = bytes(byte for byte in range(256) if byte not in b'"[]{}')
_AS_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")  # as signed bytes, 1 and -1
_FENCE = re.compile(r"```[A-Za-z0-9]*+(.*)```", re.S)
# Control characters but tab and line feed, other line breaks, and the marks that reorder text.
_ACTIVE = lazy_pattern("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


class BadJSON(ValueError):
    """The text has no single reading as JSON."""


class CutOffJSON(BadJSON):
    """The text ends inside a value."""


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        seen: set[str] = set()
        for key, _ in pairs:
            if key in seen:
                raise BadJSON(f"the key {preview(key)} appears more than once")
            seen.add(key)
    return found


def _refuse_constant(name: str) -> NoReturn:
    raise BadJSON(f"{name} is not a finite number")


# Decimal keeps every digit until the schema says what the number is for.
# `strict=False` reads a raw newline inside a string as itself.
_decode = json.JSONDecoder(
    object_pairs_hook=_unique, parse_float=Decimal, parse_constant=_refuse_constant, strict=False
).decode
_encode_exact = msgspec.json.Encoder(decimal_format="number").encode
_skim = msgspec.json.Decoder(msgspec.defstruct("AnyObject", [])).decode


def parse(text: str) -> Any:
    """Parse JSON with fractions as `Decimal`, refusing duplicate keys and non-finite numbers."""
    check_nesting(text)
    try:
        return _decode(text)
    except BadJSON:
        raise
    except json.JSONDecodeError as error:
        kind = CutOffJSON if _open_brackets(text) > 0 else BadJSON
        raise kind(f"{error.msg} at character {error.pos}") from None
    except (ValueError, InvalidOperation):
        raise BadJSON("a number is too large") from None


def check_nesting(text: str) -> None:
    if len(text) > MAX_NESTING and text.count("[") + text.count("{") > MAX_NESTING:
        _open_brackets(text)


def check_depth(value: Any, most: int = MAX_NESTING) -> None:
    """`check_nesting` for what is already parsed. A value that contains itself is too deep."""
    level = [value]
    for _ in range(most + 1):
        containers = {id(item): item for item in level if isinstance(item, _CONTAINERS)}
        if not containers:
            return
        level = []
        for item in containers.values():
            level += item.values() if isinstance(item, dict) else item
    raise BadJSON(f"it is nested more than {most} levels deep")


def _open_brackets(text: str) -> int:
    found = brackets_in(text)[0].encode()
    steps = memoryview(found.translate(_AS_STEPS)).cast("b")
    if MAX_NESTING + 1 in itertools.accumulate(steps):
        raise BadJSON(f"it is nested more than {MAX_NESTING} levels deep")
    return sum(steps)


def brackets_in(text: str) -> tuple[str, bool]:
    """The brackets outside strings, and whether the text ends inside a string."""
    unescaped = text.encode(errors="replace").replace(b"\\\\", b"").replace(b'\\"', b"")
    stretches = unescaped.translate(None, _NOT_SYNTAX).replace(b'""', b"").decode().split('"')
    return "".join(stretches[::2]), len(stretches) % 2 == 0


def parse_repairing(text: str) -> Any:
    """Parse, removing a code fence or trailing commas only if the text fails as it is."""
    try:
        return parse(text)
    except BadJSON:
        fenced = _FENCE.fullmatch(text.strip())
        repaired = _STRING_OR_TRAILING_COMMA.sub(r"\1", fenced[1] if fenced else text)
        if repaired == text:
            raise
    return parse(repaired)


def parse_arguments(text: str) -> dict[str, Any]:
    """The object that a call's argument text stands for. Empty text means no arguments."""
    value = parse_repairing(text) if text and not text.isspace() else None
    if isinstance(value, str):  # the whole object, encoded twice
        value = parse_repairing(value) if value.strip() else None
    if value is None:
        return {}
    if not isinstance(value, dict):
        raise BadJSON(f"expected an object, got {preview(value)}")
    return value


def is_object(text: str) -> bool:
    """Whether the text is one whole, standard JSON object."""
    try:
        _skim(text)
    except (ValueError, RecursionError):
        return False
    return True


def sendable_arguments(text: str) -> str:
    """Argument text that every provider accepts: as received where that is a JSON object."""
    try:
        if is_object(text):
            check_nesting(text)
            return text
        return exact_json(parse_arguments(text))
    except ValueError:
        return "{}"


def arguments_data(text: str) -> dict[str, Any]:
    """A call's arguments as JSON data, even where the model wrote no valid object."""
    arguments: dict[str, Any] = json.loads(sendable_arguments(text))
    return arguments


def exact_json(value: Any) -> str:
    """JSON text in which a `Decimal` is a number with all its digits."""
    return _encode_exact(value).decode()


def fix_surrogates(text: str) -> str:
    """Join surrogate pairs and replace lone surrogates, which UTF-8 cannot carry."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def spelt_out(text: str) -> str:
    """With JSON's escapes for whatever a terminal would act on."""
    return _ACTIVE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def truncate(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def preview(value: Any) -> str:
    """A short rendering of a parsed value, for error messages."""
    if isinstance(value, Decimal):
        return truncate(str(value), 80)
    return fix_surrogates(truncate(json.dumps(value, ensure_ascii=False, default=float), 80))


def describe(error: BaseException) -> str:
    """An exception's type and message, with no traceback."""
    try:
        message = str(error)
    except Exception:
        message = ""
    if isinstance(error, BaseExceptionGroup):
        message = "; ".join(map(describe, error.exceptions[:5]))
    # Wrappers of other processes often quote a whole traceback.
    message = re.sub(r"Traceback \(most recent call last\):\n(?:  .*\n)+", "", message)
    return f"{type(error).__name__}: {message}" if message else type(error).__name__
