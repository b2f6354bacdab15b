"""Cases in YAML, whose unquoted values are kept as typed until their use is known."""

import re
from collections.abc import Mapping
from decimal import Decimal
from pathlib import Path
from typing import Any

from toolturn._util.limits import MAX_NESTING
from toolturn._util.text import fix_surrogates
from toolturn._util.textfile import at_line, bad_line
from toolturn.quality.evaluating.keys import wrapper_key
from toolturn.quality.files import Record

MAX_YAML_VALUES = 1_000_000

_NUMBER = re.compile(r"[-+]?(\d++\.?\d*+|\.\d++)([eE][-+]?\d{1,4})?")
_JSON_NUMBER = re.compile(r"-?(0|[1-9]\d{0,30})(\.\d*[1-9]|\.0)?")
_NUMBER_AS_COMMENT = re.compile(r" +(#\d\S{0,20})")
_WORDS = {
    **dict.fromkeys(("true", "yes", "on"), True),
    **dict.fromkeys(("false", "no", "off"), False),
    **dict.fromkeys(("null", "~", "")),
}


class Bare(str):
    """An unquoted YAML value, as typed. Whether `NO` or `0123` is text depends on its use."""

    __slots__ = ()


def typed(value: Any) -> Any:
    """What an unquoted YAML value means where text is not wanted."""
    if not isinstance(value, Bare):
        return value
    return Decimal(value) if _NUMBER.fullmatch(value) else _WORDS.get(value.lower(), str(value))


def as_data(value: Any) -> Any:
    """JSON data, in which an unquoted value stays text unless JSON would spell it the same."""
    if isinstance(value, Mapping):
        return {key: as_data(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_data(item) for item in value]
    if isinstance(value, Bare):
        if _JSON_NUMBER.fullmatch(value):
            return float(value) if "." in value else int(value)
        return typed(value) if value.lower() in ("true", "false", "null", "") else str(value)
    return value


def yaml_records(path: Path, text: str) -> list[Record]:
    import yaml

    reader = _Reader(path, text)
    try:
        roots = yaml.compose_all(text, yaml.SafeLoader)
        return [record for root in roots for record in reader.records(root)]
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        if error.context_mark and re.search("quoted|flow|simple key", error.context or ""):
            mark = error.context_mark  # where the unclosed thing began
        mend = "Indent with plain spaces, and quote any text that holds ': '."
        cause = f"this is not YAML: {error.problem}. {mend}"
        raise bad_line(path, mark.line + 1 if mark else 1, cause) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise bad_line(path, line, "YAML allows no control characters.") from None
    except RecursionError:
        raise bad_line(path, 1, "it is nested too deeply.") from None


class _Reader:
    """From PyYAML's nodes, which know their lines, to data."""

    def __init__(self, path: Path, text: str) -> None:
        self._path, self._text = path, text
        self._values = 0

    def records(self, root: Any) -> list[Record]:
        if root.id == "mapping":
            parts = self._entries(root)
            root = parts.get(wrapper_key(parts), root)
        items = root.value if root.id == "sequence" else [root]
        return [Record(at_line(self._path, _line(i)), self._data(i, 0)) for i in items if i.value]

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
        return fix_surrogates(node.value) if node.tag.endswith(":str") else Bare(node.value)


def _line(node: Any) -> int:
    return int(node.start_mark.line) + 1
