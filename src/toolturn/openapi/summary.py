"""A schema in as much detail as fits a size. A summary accepts all that the whole schema does."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from toolturn._util.schemas import Schema
from toolturn._util.text import truncate
from toolturn.openapi.schemas import Converter, flattened

MARK = "[summarised]"

_ANY = 1_000_000
_MAX_LEVELS = 24
_MIN_NODE_BYTES = 16
_SHORT_ENUM = 8
_REQUIRED_TEXT = 300  # enough to reach the unit of an amount
_MAX_VALUE_BYTES = 200
_NESTED = ("properties", "items", "additionalProperties", "anyOf", "oneOf")
_NOT_SHOWN = frozenset(
    {"not", "if", "then", "else", "contains", "propertyNames", "prefixItems", "patternProperties"}
    | {"dependentSchemas", "unevaluatedProperties", "unevaluatedItems"}
)
_MARKUP = re.compile(r"</?(?:p|code|a|br|em|strong|ul|li)\b[^<>]{0,300}>|(?<=\])\(http[^()\s]*\)")


class Detail(NamedTuple):
    depth: int
    """How many optional properties deep the parts are spelt out."""
    text: int
    """The length of a description. Unless that is 0, a required part's may be longer."""
    values: int = 40
    """The length of an enum."""
    levels: int = _MAX_LEVELS
    """How deep any part is spelt out, even a required one."""
    width: int = _ANY
    """How many properties of an object are listed."""


WHOLE = Detail(_MAX_LEVELS, 1000, _ANY)
READABLE = (WHOLE, Detail(4, 200, 300), Detail(3, 120), Detail(2, 120), Detail(1, 120))
"""Each of these names and explains every argument and every field of the body."""
TERSE = Detail(1, 50, 20)
MINIMAL = (
    Detail(1, 0, _SHORT_ENUM),
    *(Detail(1, 0, _SHORT_ENUM, levels) for levels in (4, 3, 2)),
    *(Detail(1, 0, 0, 2, width) for width in (80, 40, 20, 10)),
    *(Detail(1, 0, 0, 1, width) for width in (10, 0)),
)


class Summary(NamedTuple):
    schema: Schema
    is_whole: bool


class _TooLarge(Exception):
    pass


def summaries(
    schema: Schema, converter: Converter, attempts: list[tuple[Detail, int]]
) -> Iterator[Summary]:
    """One for each of the attempts, a detail and a size in bytes, that fits."""
    for detail, size in attempts:
        writer = _Writer(converter, detail, size)
        try:
            written = writer.write(schema, 0, ())
        except _TooLarge:
            continue
        if len(json.dumps(written)) <= size:
            yield Summary(written, writer.is_whole and detail == WHOLE)


def shortened(text: str, length: int) -> str:
    """Without the markup of a page, and within a length."""
    return truncate(_MARKUP.sub("", text[: 4 * length]).strip(), length) if length else ""


class _Writer:
    def __init__(self, converter: Converter, detail: Detail, size: int) -> None:
        self._converter, self._detail = converter, detail
        self._room = size
        self.is_whole = True

    def write(
        self, given: Any, depth: int, within: tuple[int, ...], required: bool = False
    ) -> Schema:
        """`within` are the nodes around this one, by which a cycle is seen."""
        detail = self._detail
        source = flattened(given, self._converter)
        length = max(detail.text, _REQUIRED_TEXT) if required and detail.text else detail.text
        text = shortened(source.get("description", ""), length)
        self._room -= _MIN_NODE_BYTES + len(text)
        if self._room < 0:  # so that a vast schema costs no more than a small one
            raise _TooLarge
        node = {key: value for key, value in source.items() if self._shows(key, value)}
        omits = len(source.get("enum", ())) > detail.values or bool(_NOT_SHOWN & source.keys())
        has_parts = any(isinstance(source.get(key), dict | list) for key in _NESTED)
        must_stop = len(within) >= detail.levels or id(given) in within
        if (has_parts and must_stop) or (source.get("properties") and depth >= detail.depth):
            omits = True
        else:
            omits |= self._write_parts(source, node, depth, (*within, id(given)))
        if omits:
            self.is_whole = False
            text = f"{text} {MARK}".strip()
        return node | {"description": text} if text else node

    def _shows(self, keyword: str, value: Any) -> bool:
        if keyword == "enum":
            return len(value) <= self._detail.values
        if keyword in (*_NESTED, "description", "required") or keyword in _NOT_SHOWN:
            return False
        if self._detail == WHOLE or keyword == "type":
            return True
        return keyword != "maxLength" and len(str(value)) <= _MAX_VALUE_BYTES

    def _write_parts(
        self, source: Schema, node: Schema, depth: int, within: tuple[int, ...]
    ) -> bool:
        """Adds the subschemas to `node`, and says whether some had to be left out."""
        width = self._detail.width
        branches = source.get("anyOf") or source.get("oneOf") or ()
        if 0 < len(branches) <= width:  # summarised branches may overlap, so it is never `oneOf`
            written = (self.write(branch, depth, within) for branch in branches)
            node["anyOf"] = list({repr(branch): branch for branch in written}.values())
        if "items" in source and "prefixItems" not in source:
            node["items"] = self.write(source["items"], depth, within)

        required = source.get("required", [])
        properties = {n: p for n, p in source.get("properties", {}).items() if p is not False}
        names = list(properties)
        too_wide = max(len(names), len(required)) > width
        if too_wide:
            names = sorted(names, key=lambda name: name not in required)[:width]
        if "properties" in source:
            # The arguments themselves are the top level, whether they are required or not.
            shallow = set(required if len(within) > 1 else names)
            node["properties"] = {
                name: self.write(
                    properties[name], depth + (name not in shallow), within, name in required
                )
                for name in names
            }
        if required[:width]:
            node["required"] = required[:width]

        others = source.get("additionalProperties")
        if too_wide or "patternProperties" in source:
            node["additionalProperties"] = True
        elif isinstance(others, dict):
            node["additionalProperties"] = self.write(others, depth + 1, within)
        elif others is not None:
            node["additionalProperties"] = others
        return too_wide or len(branches) > width
