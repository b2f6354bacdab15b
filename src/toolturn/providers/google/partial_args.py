"""Arguments that Vertex streams a value at a time, each under its JSON path."""

import itertools
import json
import re
from typing import Any

import msgspec
from msgspec import Raw, Struct

from toolturn._util.text import encode
from toolturn.providers.codec import Json

_STEP = re.compile(r"""\.([^.\[]+)|\[(\d+)\]|\[(['"])((?:\\.|(?!\3)[^\\])*+)\3\]""")
_NULL = Raw(b"null")


class PartialArg(Struct, rename="camel", gc=False):
    json_path: str
    string_value: str | None = None
    number_value: Raw = _NULL
    bool_value: bool | None = None

    @property
    def value(self) -> str | Raw | bool | None:
        if self.string_value is not None:
            return self.string_value
        return self.bool_value if self.number_value == _NULL else self.number_value


def assembled(pieces: list[PartialArg], whole: str) -> str:
    """The arguments as JSON text, after those that came `whole`."""
    by_path: dict[str, list[Any]] = {}
    for piece in pieces:
        values = by_path.setdefault(piece.json_path, [])
        # A piece with no value is a null if it is the only one. Otherwise it just ends a string.
        if piece.value is not None:
            values.append(piece.value)
    root: Json = {}
    for path, values in by_path.items():
        value = "".join(values) if len(values) > 1 else next(iter(values), None)
        _put(root, _steps(path), value)
    return encode(msgspec.json.decode(whole, type=dict[str, Raw]) | root).decode()


def _put(node: Any, steps: list[str | int], value: Any) -> None:
    for step, following in itertools.pairwise(steps):
        node = _child(node, step, [] if isinstance(following, int) else {})
    if _child(node, steps[-1], value) is not value:
        raise ValueError("an argument was given twice")


def _child(node: Any, step: str | int, default: Any) -> Any:
    if isinstance(step, str):
        return node.setdefault(step, default)
    if step == len(node):
        node.append(default)
    return node[step]


def _steps(path: str) -> list[str | int]:
    """The keys and indexes of a path such as `$.stops[0]['sea level']`."""
    steps: list[str | int] = []
    position = 1
    while path.startswith("$") and (found := _STEP.match(path, position)):
        name, index, _, quoted = found.groups()
        steps.append(int(index) if index else name or _unescaped(quoted))
        position = found.end()
    if not steps or position < len(path):
        raise ValueError(f"{path!r} is not the path of an argument")
    return steps


def _unescaped(key: str) -> str:
    def character(escape: re.Match[str]) -> str:
        return "'" if escape[0] == "\\'" else json.loads(f'"{escape[0]}"')

    return re.sub(r"(?:\\u....)+|\\.", character, key)
