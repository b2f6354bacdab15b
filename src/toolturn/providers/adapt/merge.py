"""Combining schemas into one. What comes out accepts at least what the combination did."""

import json
from collections.abc import Iterable
from typing import Any

from toolturn._util.limits import MAX_NESTING, MAX_SCHEMA_NODES
from toolturn._util.schemas import Schema, resolve, types_of
from toolturn._util.text import truncate

ANNOTATIONS = frozenset(
    {"description", "title", "default", "examples", "deprecated", "readOnly", "writeOnly"}
)
_MAPS = ("properties", "patternProperties")
# Each of these changes what the others of its group mean, so a group comes from one side only.
_GROUPS = (
    {"prefixItems", "items"},
    {"if", "then", "else"},
    {"contains", "minContains", "maxContains"},
)
MAX_NOTE_LENGTH = 1000
MAX_ALL_OF_PARTS = 1000  # of one allOf: each merge copies all that came before


def as_type(kinds: list[str]) -> str | list[str]:
    return kinds[0] if len(kinds) == 1 else kinds


def constrains(node: Schema) -> bool:
    """Whether a node has more than a reference and annotations."""
    return any(keyword != "$ref" and keyword not in ANNOTATIONS for keyword in node)


def distinct(values: Iterable[Any]) -> list[Any]:
    return list({json.dumps(value, sort_keys=True): value for value in values}.values())


def with_sentence(node: Schema, sentence: str) -> Schema:
    return {**node, "description": f"{node.get('description', '')} {sentence}".strip()}


def noted(node: Schema, dropped: Schema) -> Schema:
    """The node, with keywords that it cannot carry told in its description."""
    if not dropped:
        return node
    notes = (
        f"{keyword}: {value if keyword in ('pattern', 'format') else _shown(value)}"
        for keyword, value in dropped.items()
    )
    return with_sentence(node, f"({', '.join(notes)})")


def _shown(value: Any) -> str:
    return truncate(json.dumps(value, ensure_ascii=False), MAX_NOTE_LENGTH)


def both(first: Schema, second: Schema) -> Schema:
    """One node for two that both apply. The second's annotations win."""
    merged = dict(first)
    lost: Schema = {}
    for group in _GROUPS:
        if group & second.keys():
            taken = {k: merged.pop(k) for k in first if k in group}
            if taken.keys() == {"items"} == group & second.keys():
                second = {**second, "items": _all_of(taken["items"], second["items"])}
            else:
                lost |= taken
    for keyword, value in second.items():
        earlier: Any = merged.get(keyword, value)
        if earlier == value or keyword in ANNOTATIONS:
            merged[keyword] = value
        elif keyword in _MAPS:
            shared = {
                name: _all_of(earlier[name], value[name]) for name in value if name in earlier
            }
            merged[keyword] = {**earlier, **value, **shared}
        elif keyword == "required":
            merged[keyword] = list(dict.fromkeys([*earlier, *value]))
        elif keyword == "type":
            merged[keyword] = as_type(_common_types(types_of(first), types_of(second)))
        elif keyword == "additionalProperties":
            merged[keyword] = _all_of(earlier, value)
        else:
            lost[keyword] = earlier
            merged[keyword] = value
    if constrains(first) and constrains(second):  # these would now see other neighbours
        lost |= {k: merged.pop(k) for k in list(merged) if k.startswith("unevaluated")}
    return noted(merged, lost)


def _common_types(ours: list[str], theirs: list[str]) -> list[str]:
    kinds = [kind for kind in _with_integer(ours) if kind in _with_integer(theirs)]
    return [kind for kind in kinds if kind != "integer"] if "number" in kinds else kinds


def _with_integer(kinds: list[str]) -> list[str]:
    return list(dict.fromkeys([*kinds, "integer"])) if "number" in kinds else kinds


def _all_of(first: Any, second: Any) -> Any:
    if first is False or second is False:
        return False
    if first in (True, {}) or first == second:
        return second
    return first if second in (True, {}) else {"allOf": [first, second]}


class Flattener:
    """Merges a node with its `allOf` and the target of its `$ref`, within a bound on the work."""

    def __init__(self, root: Schema) -> None:
        self._root = root
        self.room = MAX_SCHEMA_NODES // 10
        self.exact = True
        """False once a cycle or the bound has made it leave something out."""

    def flat(self, node: Any, within: frozenset[str]) -> tuple[Schema, frozenset[str]]:
        """`within` holds the references that are being written out; so does the result."""
        if not isinstance(node, dict):
            return {}, within
        parts = list(node.get("allOf", ()))
        if reference := node.get("$ref"):
            if reference in within or self.room < 0 or len(within) > MAX_NESTING:
                self.exact = False
            else:
                within |= {reference}
                parts.insert(0, resolve(self._root, reference))
        self.room -= 1
        merged: Schema = {}
        opened = within
        self.exact &= len(parts) <= MAX_ALL_OF_PARTS
        for part in parts[:MAX_ALL_OF_PARTS]:
            flat, inner = self.flat(part, within)
            merged = both(merged, flat)
            opened |= inner
        return both(merged, {k: v for k, v in node.items() if k not in ("$ref", "allOf")}), opened

    def one_object(self, node: Any, within: frozenset[str] = frozenset()) -> Schema:
        """An object with the properties of all its alternatives, which are told in words."""
        merged, within = self.flat(node, within)
        for keyword in "anyOf", "oneOf":
            if keyword not in merged:
                continue
            self.exact = False
            options = [self.one_object(o, within) for o in merged.pop(keyword) if o is not False]
            options = [o for o in options if "object" in (types_of(o) or ["object"])]
            merged = both(merged, _either(options, merged.get("properties", {})))
            if any(forms := [_form(option) for option in options]):
                amount = "exactly" if keyword == "oneOf" else "at least"
                listed = " or ".join(f"({form or 'nothing'})" for form in dict.fromkeys(forms))
                merged = with_sentence(merged, f"Give {amount} one of these sets: {listed}.")
        return merged


def _either(options: list[Schema], shared: Schema) -> Schema:
    """One object that accepts what any of the options does. `shared` are its other properties."""
    variants: dict[str, list[Any]] = {}
    for option in options:
        for name, child in option.get("properties", {}).items():
            variants.setdefault(name, []).append(child)
    properties = {}
    for name, children in variants.items():
        if name not in shared or len(children) == len(options):
            children = distinct(children)
            properties[name] = children[0] if len(children) == 1 else {"anyOf": children}
    either: Schema = {"properties": properties}
    first = options[0].get("required", ()) if options else ()
    if required := [name for name in first if all(name in o.get("required", ()) for o in options)]:
        either["required"] = required
    if all(
        o.get("additionalProperties") is False and "patternProperties" not in o for o in options
    ):
        either["additionalProperties"] = False
    return either


def _form(option: Schema) -> str:
    """An option in words, such as `by="name", name, optional exact`."""
    properties, required = option.get("properties", {}), option.get("required", ())
    words = []
    for name in dict.fromkeys([*properties, *required]):
        child = properties[name] if isinstance(properties.get(name), dict) else {}
        values = [child["const"]] if "const" in child else child.get("enum", ())
        fixed = f"={_shown(values[0])}" if len(values) == 1 else ""
        words.append(f"{'' if name in required else 'optional '}{name}{fixed}")
    return ", ".join(words)
