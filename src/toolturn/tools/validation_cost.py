"""How much work a validator would do on a value, found in linear time.

Validators try each branch of a union afresh, so nested unions multiply their work.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from toolturn._util.schemas import Schema, nodes, resolve

_REFERENCES = frozenset({"$ref", "$dynamicRef", "$recursiveRef"})
_ON_THE_VALUE = frozenset({"allOf", "anyOf", "oneOf", "not", "if", "then", "else"})
_ON_THE_OBJECT = ("dependentSchemas", "dependencies")
_ON_OTHER_PROPERTIES = ("additionalProperties", "unevaluatedProperties")
_ON_OTHER_ITEMS = ("items", "additionalItems", "unevaluatedItems", "contains")


class ValidationCost(NamedTuple):
    visits: float
    """About how often a subschema is applied to a part of the value."""
    repeats: float
    """How many of those visits were made before, by way of another branch."""


def validation_cost(value: Any, root: Schema, *, tagged: bool = False) -> ValidationCost:
    """`tagged` says that the validator tries only one branch of a `oneOf`."""
    count = _Count(root, tagged)
    visits = count.visits(root, value, None)
    return ValidationCost(visits, max(visits - count.distinct, 0))


class _Count:
    def __init__(self, root: Schema, tagged: bool) -> None:
        self.distinct = 0
        self._root, self._tagged = root, tagged
        self._known: dict[tuple[int, object], float] = {}
        self._named: dict[str, Schema] | None = None

    def visits(self, node: Any, value: Any, place: object) -> float:
        if isinstance(node, list):
            return sum(self.visits(branch, value, place) for branch in node)
        if not isinstance(node, dict):
            return 0
        self.distinct += 1
        total = 1.0
        for keyword in node.keys() & _REFERENCES:
            total += self._follow(node[keyword], value, place)
        for keyword in node.keys() & _ON_THE_VALUE:
            if keyword == "oneOf" and self._tagged:
                total += max(self.visits(branch, value, place) for branch in node[keyword])
            else:
                total += self.visits(node[keyword], value, place)
        if isinstance(value, dict):
            for keyword in _ON_THE_OBJECT:
                total += self.visits(list(node.get(keyword, {}).values()), value, place)
        for key, part, schemas in _parts(node, value):
            total += self.visits(schemas, part, (id(value), key))
        return total

    def _follow(self, reference: Any, value: Any, place: object) -> float:
        target = resolve(self._root, reference)
        if target is None and (target := self._by_name(str(reference))) is None:
            return math.inf
        key = id(target), place
        if key not in self._known:
            self._known[key] = 0  # for a schema that refers to itself
            self._known[key] = self.visits(target, value, place)
        return self._known[key]

    def _by_name(self, reference: str) -> Schema | None:
        if self._named is None:
            self._named = {
                f"{prefix}{node[keyword]}": node
                for node, _ in nodes(self._root)
                for keyword, prefix in (("$anchor", "#"), ("$dynamicAnchor", "#"), ("$id", ""))
                if keyword in node
            }
        return self._named.get(reference)


def _parts(node: Schema, value: Any) -> Iterator[tuple[str | int, Any, Any]]:
    """Each part of a value, with its key and the subschemas that apply to it."""
    if isinstance(value, dict):
        named = node.get("properties", {})
        others = [node[keyword] for keyword in _ON_OTHER_PROPERTIES if keyword in node]
        others += node.get("patternProperties", {}).values()
        if named or others:
            yield from ((key, part, named.get(key, others)) for key, part in value.items())
    elif isinstance(value, list):
        leading = node.get("prefixItems", ())
        others = [node[keyword] for keyword in _ON_OTHER_ITEMS if keyword in node]
        for index, part in enumerate(value if leading or others else ()):
            yield index, part, leading[index] if index < len(leading) else others
