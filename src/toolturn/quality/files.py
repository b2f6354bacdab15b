"""Reading YAML, JSON and CSV files as records that know their lines."""

import csv
import difflib
import io
import json
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from toolturn.core.errors import UsageError
from toolturn.core.jsontext import clip
from toolturn.core.limits import MAX_NESTING

MAX_FILE_BYTES = 64 << 20
MAX_YAML_VALUES = 1_000_000

Record = tuple[int, Any]

_BETWEEN_VALUES = re.compile(r"(?:[\s,\ufeff]++|(?:#|//)[^\n]*+)*+")


class Bare(str):
    """An unquoted YAML value, as typed. Whether `NO` or `0123` is text depends on its use."""

    __slots__ = ()


class _BadLine(Exception):
    def __init__(self, line: int, cause: str) -> None:
        self.line, self.cause = line, cause


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    if len(data) > MAX_FILE_BYTES:
        raise UsageError(f"{path} is over {MAX_FILE_BYTES >> 20} MB. Split it.")
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{path}, line {line}: this is not UTF-8. Save it as UTF-8.") from None
    if "\0" in text:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.")
    return re.sub(r"\r+\n|\r", "\n", text)


def write_json(path: str | os.PathLike[str], value: Any) -> None:
    try:
        Path(path).write_bytes(msgspec.json.format(msgspec.json.encode(value)) + b"\n")
    except OSError as error:
        raise UsageError(f"Cannot write {os.fspath(path)}: {error.strerror}.") from None


def read_records(path: Path, columns: Iterable[str]) -> list[Record]:
    """A table's first record is its header, as a tuple: the row that names most of `columns`."""
    text, suffix = read_text(path), path.suffix.lower()
    try:
        if suffix in (".yaml", ".yml"):
            return _yaml_records(text)
        if suffix in (".json", ".jsonl", ".ndjson") or text.lstrip().startswith(("{", "[")):
            return list(_json_records(text))
        return list(_table_records(text, frozenset(columns)))
    except _BadLine as bad:
        raise UsageError(f"{path}, line {bad.line}: {bad.cause}") from None


def is_wrapper(record: Any) -> bool:
    """Whether this is only `cases`, perhaps with a title."""
    titles = {"title", "name", "description"}
    return isinstance(record, dict) and record.keys() - titles == {"cases"}


def key_name(key: Any) -> str:
    return re.sub(r"[\s_-]+", "_", str(key).strip().lower())


def suggestion(word: str, known: Iterable[str], kind: str) -> str:
    names = list(known)
    close = difflib.get_close_matches(word[:200].lower(), names, 1)
    if close:
        return f"Did you mean {close[0]!r}?"
    return f"The {kind}: {clip(', '.join(names), 300) or 'none'}."


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {key!r} appears twice")
        found[key] = value
    return found


def _json_records(text: str) -> Iterator[Record]:
    """JSON Lines, or the items of one array."""
    decode = json.JSONDecoder(object_pairs_hook=_unique).raw_decode

    def skip(position: int) -> int:
        gap = _BETWEEN_VALUES.match(text, position)
        return gap.end() if gap else position

    position, end = skip(0), len(text.rstrip())
    if text.startswith("[", position) and text.endswith("]", 0, end):
        position, end = skip(position + 1), end - 1
    line, counted = 1, 0
    while position < end:
        line, counted = line + text.count("\n", counted, position), position
        try:
            value, position = decode(text, position)
        except json.JSONDecodeError as error:
            # An unclosed record is only noticed at the start of the next.
            unclosed = error.lineno > line and (error.colno == 1 or error.pos >= end)
            where = "the end of the line" if unclosed else f"column {error.colno}"
            cause = f"this is not JSON: {error.msg.removesuffix(' at')} at {where}."
            raise _BadLine(line if unclosed else error.lineno, cause) from None
        except (ValueError, RecursionError) as error:
            why = "it is nested too deeply" if isinstance(error, RecursionError) else error
            raise _BadLine(line, f"{why}.") from None
        yield line, value
        position = skip(position)


def _yaml_records(text: str) -> list[Record]:
    import yaml

    left = MAX_YAML_VALUES

    def data(node: Any, depth: int = 0) -> Any:
        nonlocal left
        line, left = node.start_mark.line + 1, left - 1
        if left < 0 or depth > MAX_NESTING:
            raise _BadLine(line, f"over {MAX_YAML_VALUES:,} values or {MAX_NESTING} levels.")
        if isinstance(node, yaml.ScalarNode):
            return node.value if node.tag.endswith(":str") else Bare(node.value)
        if isinstance(node, yaml.SequenceNode):
            return [data(item, depth + 1) for item in node.value]
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, value in node.value:
            name, item = str(data(key, depth + 1)), data(value, depth + 1)
            if name in own:
                cause = f"the key {name!r} appears twice. Start each case with '- '."
                raise _BadLine(key.start_mark.line + 1, cause)
            if name == "<<" and isinstance(item, dict):
                merged |= item
            else:
                own[name] = item
        return merged | own

    records: list[Record] = []
    try:
        for root in yaml.compose_all(text, yaml.SafeLoader):
            if isinstance(root, yaml.MappingNode):
                parts = {key_name(key.value): value for key, value in root.value}
                root = parts["cases"] if is_wrapper(parts) else root
            items = root.value if isinstance(root, yaml.SequenceNode) else [root]
            records += [(item.start_mark.line + 1, data(item)) for item in items if item.value]
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        if error.context_mark and re.search("quoted|flow|simple key", error.context or ""):
            mark = error.context_mark  # where the unclosed thing began
        mend = "Indent with plain spaces, and quote any text that holds ': '."
        cause = f"this is not YAML: {error.problem}. {mend}"
        raise _BadLine(mark.line + 1 if mark else 1, cause) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise _BadLine(line, "YAML allows no control characters.") from None
    except RecursionError:
        raise _BadLine(1, "it is nested too deeply.") from None
    return records


def _header(lines: list[str], columns: frozenset[str]) -> tuple[int, str]:
    """The header's index and delimiter. A row of several columns beats a title such as "Input"."""
    best = 0, 0, ","
    for index, line in enumerate(lines[:100]):
        for delimiter in ",;\t|":
            named = len(columns & {key_name(cell.strip(' "')) for cell in line.split(delimiter)})
            if named > best[0]:
                best = named, index, delimiter
    if not best[0]:
        raise _BadLine(1, "there is no header row with the columns input and expect.")
    return best[1:]


def _table_records(text: str, columns: frozenset[str]) -> Iterator[Record]:
    if not text.strip():
        return
    lines = io.StringIO(text).readlines()
    start, delimiter = _header(lines, columns)
    body = [*lines[start:], "\n", "\0"]  # an unclosed quote swallows the last line
    reader = csv.reader(body, delimiter=delimiter, skipinitialspace=True)
    header: list[str] = []
    line = start + 1
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if cells == ["\0"] and reader.line_num + start == line:
                return
            if cells and cells[-1].endswith("\0"):
                raise _BadLine(line, "a quotation mark is never closed.")
            if not header:
                header = [key_name(cell) for cell in cells]
                if len(named := list(filter(None, header))) > len(set(named)):
                    raise _BadLine(line, "the header names a column twice.")
                yield line, tuple(named)
            elif any(cells) and [key_name(cell) for cell in cells] != header:
                yield line, _row(header, cells, line, delimiter)
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise _BadLine(line, f"this is not CSV: {error}.") from None


def _row(header: list[str], cells: list[str], line: int, delimiter: str) -> dict[str, str]:
    first = next(index for index, name in enumerate(header) if name)
    for index, cell in enumerate(cells):
        # Unnamed columns before the first are row numbers.
        if cell and index > first and not (index < len(header) and header[index]):
            cause = f"{clip(cell, 60)!r} is under no column. Quote a cell that holds {delimiter!r}."
            raise _BadLine(line, cause)
    return {name: cell for name, cell in zip(header, cells, strict=False) if name}
