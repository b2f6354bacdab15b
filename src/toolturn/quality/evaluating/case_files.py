"""Reading case files (CSV, YAML and JSON) into records that know their line.

An unquoted YAML value is kept as `Unquoted` text until its use says what it means.
"""

import csv
import difflib
import io
import re
from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal
from pathlib import Path
from typing import Any

from toolturn._util.limits import MAX_NESTING
from toolturn._util.log import log
from toolturn._util.options import as_list
from toolturn._util.text import fix_surrogates, truncate
from toolturn._util.textfile import at_line, bad_line, read_text
from toolturn.quality.files import JSON_SUFFIXES, Record, json_records
from toolturn.quality.spelling import key_name, suggestion

MAX_TITLE_LINES = 100
MAX_YAML_VALUES = 1_000_000

_REQUIRED = ("input", "expect")
_KEYS = (
    *_REQUIRED,
    "arguments",
    "answer",
    "results",
    "history",
    "instructions",
    "tools",
    "id",
    "tag",
)
_ALIASES = {
    **dict.fromkeys(("expected", "expected_tool", "expected_tools"), "expect"),
    **dict.fromkeys(("args", "params", "parameters"), "arguments"),
    **dict.fromkeys(("expected_args", "expected_arguments"), "arguments"),
    "prompt": "input",
    "category": "tag",
}
_REMARKS = ("note", "notes", "comment", "comments", "remarks", "description", "name")
_KNOWN = (*_KEYS, *_ALIASES, *_REMARKS)

_DELIMITERS = ",;\t|"
_ABOUT_ARGUMENTS = re.compile(r"(?<![a-z])(arg|argument|param|parameter)s?(?![a-z])")

_NUMBER = re.compile(r"[-+]?(\d++\.?\d*+|\.\d++)([eE][-+]?\d{1,4})?")
_JSON_NUMBER = re.compile(r"-?(0|[1-9]\d{0,30})(\.\d*[1-9]|\.0)?")
_NUMBER_AS_COMMENT = re.compile(r" +(#\d\S{0,20})")
_WORDS = {
    **dict.fromkeys(("true", "yes", "on"), True),
    **dict.fromkeys(("false", "no", "off"), False),
    **dict.fromkeys(("null", "~", "")),
}


def read_records(path: Path) -> list[Record]:
    """A record for each case in the file. Its suffix, or else its first character, says how."""
    text = read_text(path)
    suffix = path.suffix.lower()
    if suffix in (".yaml", ".yml"):
        return _yaml_records(path, text)
    if suffix in (".csv", ".tsv"):
        return _table_records(path, text)
    if suffix in JSON_SUFFIXES or text.lstrip().startswith(("{", "[")):
        return _json_records(path, text)
    return _table_records(path, text)


def _json_records(path: Path, text: str) -> list[Record]:
    records = json_records(path, text)
    match records:
        case [Record(value=dict(whole))] if key := _wrapper_key(whole):  # {"cases": [...]}
            items = enumerate(as_list(whole[key]), 1)
            return [Record(f"{path}, case {number}", item) for number, item in items]
    return records


def _case_key(key: object) -> str:
    name = key_name(key)
    return _ALIASES.get(name, name)


def case_keys(keys: Iterable[Any]) -> list[str]:
    """Each key by its own name. Raises `ValueError` for one that is unknown, double or missing."""
    names: list[str] = []
    for key in keys:
        name = _case_key(key)
        if name not in _KNOWN:
            raise ValueError(f"unknown key {key!r}. {suggestion(name, (*_KEYS, 'note'), 'keys')}")
        if name in names:
            raise ValueError(f"{name} is given twice.")
        names.append(name)
    if "input" not in names:
        raise ValueError("there is no input.")
    if "expect" not in names:
        raise ValueError("there is no expect. Name a tool, or write none.")
    return names


def _wrapper_key(keys: Iterable[Any]) -> Any:
    """The key `cases` as it is spelt, if there is nothing but a title beside it."""
    rest = [key for key in keys if key_name(key) not in ("title", "name", "description")]
    return rest[0] if [key_name(key) for key in rest] == ["cases"] else None


def _table_records(path: Path, text: str) -> list[Record]:
    if not text.strip():
        return []
    lines = io.StringIO(text).readlines()
    start, delimiter = _find_header(path, lines)
    (line, titles), *rows = _rows(path, lines, start, delimiter)
    header = [key_name(title) for title in titles]
    columns = _columns(path, line, header)
    # Unnamed columns before the first named one are row numbers.
    first = next(index for index, name in enumerate(header) if name)
    records = []
    for line, cells in rows:
        is_blank = not any(cells[first:])
        repeats_header = [key_name(cell) for cell in cells] == header
        if is_blank or repeats_header:
            continue
        for index, cell in enumerate(cells[first:], first):
            has_column = index < len(header) and header[index]
            if cell and not has_column:
                fix = f"Quote a cell that holds {delimiter!r}."
                raise bad_line(path, line, f"{truncate(cell, 60)!r} is under no column. {fix}")
        row = {name: cell for name, cell in zip(header, cells, strict=False) if name in columns}
        records.append(Record(at_line(path, line), row))
    return records


def _find_header(path: Path, lines: list[str]) -> tuple[int, str]:
    """The header's index and delimiter. A row with both columns beats a title such as "Input"."""
    best_count, found = 0, None
    for index, line in enumerate(lines[:MAX_TITLE_LINES]):
        for delimiter in _DELIMITERS:
            names = {_case_key(cell.strip(' "\n')) for cell in line.split(delimiter)}
            count = len(names.intersection(_REQUIRED))
            if count > best_count:
                best_count, found = count, (index, delimiter)
    if found is None:
        raise bad_line(path, 1, "there is no header row with the columns input and expect.")
    return found


def _rows(
    path: Path, lines: list[str], start: int, delimiter: str
) -> Iterator[tuple[int, list[str]]]:
    """Each row from `start` on, with the line that it begins on."""
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
    # A lax reader drops a stray quotation mark, or swallows rows up to the next one. A strict
    # one refuses a space after a quoted cell, so it only checks, and is shown no spaces.
    unspaced = (line.replace(" ", "") for line in lines[start:])
    checker = csv.reader(unspaced, delimiter=delimiter, strict=True)
    line = start + 1
    try:
        for _, cells in zip(checker, reader, strict=False):
            yield line, [cell.strip() for cell in cells]
            line = start + reader.line_num + 1
    except csv.Error as error:
        cause = (
            "a quotation mark is never closed, or is closed in mid-cell. "
            "Quote the whole cell, and double each mark inside it."
        )
        if "field limit" in str(error):
            limit = csv.field_size_limit()
            cause = f"a cell is over {limit:,} characters, or a quotation mark is never closed."
        raise bad_line(path, line, cause) from None


def _columns(path: Path, line: int, header: list[str]) -> list[str]:
    """The columns to read. A sheet may have its own, but one that resembles a key is an error."""
    known, skipped = [], []
    for name in filter(None, header):
        resembles_key = difflib.get_close_matches(name, _KNOWN, n=1, cutoff=0.7)
        if resembles_key or _ABOUT_ARGUMENTS.search(name):
            known.append(name)
        else:
            skipped.append(name)
    try:
        case_keys(known)
    except ValueError as error:
        raise bad_line(path, line, str(error)) from None
    if skipped:
        log.warning("%s: these columns are not read: %s.", path, ", ".join(map(repr, skipped)))
    return known


class Unquoted(str):
    """An unquoted YAML value, as typed. Whether `NO` or `0123` is text depends on its use."""

    __slots__ = ()


def typed(value: Any) -> Any:
    """What an unquoted YAML value means where text is not wanted."""
    if not isinstance(value, Unquoted):
        return value
    if _NUMBER.fullmatch(value):
        return Decimal(value)
    return _WORDS.get(value.lower(), str(value))


def as_data(value: Any) -> Any:
    """JSON data, in which an unquoted value stays text unless JSON would spell it the same."""
    if isinstance(value, Mapping):
        return {key: as_data(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_data(item) for item in value]
    if isinstance(value, Unquoted):
        if _JSON_NUMBER.fullmatch(value):
            return float(value) if "." in value else int(value)
        return typed(value) if value.lower() in ("true", "false", "null", "") else str(value)
    return value


def _yaml_records(path: Path, text: str) -> list[Record]:
    import yaml

    reader = _YamlReader(path, text)
    try:
        roots = yaml.compose_all(text, yaml.SafeLoader)
        return [record for root in roots for record in reader.records(root)]
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        if error.context_mark and re.search("quoted|flow|simple key", error.context or ""):
            mark = error.context_mark  # where the unclosed thing began
        fix = "Indent with plain spaces, and quote any text that holds ': '."
        cause = f"this is not YAML: {error.problem}. {fix}"
        raise bad_line(path, mark.line + 1 if mark else 1, cause) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise bad_line(path, line, "YAML allows no control characters.") from None
    except RecursionError:
        raise bad_line(path, 1, "it is nested too deeply.") from None


class _YamlReader:
    """From PyYAML's nodes, which know their lines, to data."""

    def __init__(self, path: Path, text: str) -> None:
        self._path, self._text = path, text
        self._values = 0

    def records(self, root: Any) -> list[Record]:
        if root.id == "mapping":
            parts = self._entries(root)
            root = parts.get(_wrapper_key(parts), root)
        items = root.value if root.id == "sequence" else [root]
        return [self._record(item) for item in items if item.value]

    def _record(self, node: Any) -> Record:
        return Record(at_line(self._path, _line(node)), self._data(node, depth=0))

    def _entries(self, node: Any) -> dict[str, Any]:
        entries: dict[str, Any] = {}
        for key, value in node.value:
            if key.id != "scalar":
                raise bad_line(self._path, _line(key), "a key is text. Quote any '{' or '['.")
            if key.value in entries:
                cause = f"the key {key.value!r} appears twice. Start each case with '- '."
                raise bad_line(self._path, _line(key), cause)
            entries[key.value] = value
        return entries

    def _data(self, node: Any, depth: int) -> Any:
        self._values += 1
        if self._values > MAX_YAML_VALUES or depth > MAX_NESTING:
            cause = f"over {MAX_YAML_VALUES:,} values or {MAX_NESTING} levels."
            raise bad_line(self._path, _line(node), cause)
        if node.id == "scalar":
            return self._scalar(node)
        if node.id == "sequence":
            return [self._data(item, depth + 1) for item in node.value]
        own = {key: self._data(value, depth + 1) for key, value in self._entries(node).items()}
        merged = own.pop("<<") if isinstance(own.get("<<"), dict) else {}
        return merged | own

    def _scalar(self, node: Any) -> str:
        # YAML would silently cut `Where is order #123?` short.
        lost = _NUMBER_AS_COMMENT.match(self._text, node.end_mark.index)
        if lost and node.style is None:
            cause = f"YAML takes {lost[1]!r} for a comment. Put the text in quotes."
            raise bad_line(self._path, node.end_mark.line + 1, cause)
        return fix_surrogates(node.value) if node.tag.endswith(":str") else Unquoted(node.value)


def _line(node: Any) -> int:
    return int(node.start_mark.line) + 1
