"""Reading and writing JSON files, with errors that name the line."""

import json
import os
import re
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from toolturn._util.private import make_private
from toolturn._util.textfile import at_line, bad_line, read_text
from toolturn.errors import UsageError
from toolturn.quality._internal import to_jsonable

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")

_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_BETWEEN_VALUES = re.compile(r"[\s,\ufeff]*")


class Record(NamedTuple):
    source: str
    """Where it is, for an error message."""
    value: Any


def write_json(path: str | os.PathLike[str], value: Any) -> None:
    make_private(Path(path))
    try:
        Path(path).write_bytes(msgspec.json.format(msgspec.json.encode(value)) + b"\n")
    except OSError as error:
        raise UsageError(f"Cannot write {os.fspath(path)}: {error.strerror}.") from None


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {key!r} appears twice")
        found[key] = value
    return found


JSON_DECODER = json.JSONDecoder(object_pairs_hook=_unique_keys)


def read_json(path: Path) -> list[Any]:
    return [record.value for record in json_records(path, read_text(path))]


def json_records(path: Path, text: str) -> list[Record]:
    """JSON Lines, or the items of one array."""

    def skip(position: int) -> int:
        gap = _BETWEEN_VALUES.match(text, position)
        return gap.end() if gap else position

    position, end = skip(0), len(text.rstrip())
    if text.startswith("[", position) and text.endswith("]", 0, end):
        position, end = skip(position + 1), end - 1
    records = []
    line = 1 + text.count("\n", 0, position)
    while position < end:
        try:
            value, after = JSON_DECODER.raw_decode(text, position)
        except json.JSONDecodeError as error:
            where = f"column {error.colno}"
            # An unclosed record is only noticed at the start of the next.
            if error.lineno > line and (error.colno == 1 or error.pos >= end):
                where = "the end of the line"
            else:
                line = error.lineno
            cause = f"this is not JSON: {error.msg.removesuffix(' at')} at {where}."
            raise bad_line(path, line, cause) from None
        except ValueError as error:
            raise bad_line(path, line, f"{error}.") from None
        except RecursionError:
            raise bad_line(path, line, "it is nested too deeply.") from None
        if _SURROGATE.search(text, position, after):  # half of a pair could not be written out
            value = to_jsonable(value)
        records.append(Record(at_line(path, line), value))
        following = skip(after)
        line += text.count("\n", position, following)
        position = following
    return records
