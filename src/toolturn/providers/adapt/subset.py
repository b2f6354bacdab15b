"""Rewriting a schema in a target's subset of JSON Schema. It only ever accepts more."""

import math
from typing import Any

from toolturn._util.schemas import Schema, map_children, types_of
from toolturn.providers.adapt.merge import (
    ANNOTATIONS,
    Flattener,
    as_type,
    both,
    constrains,
    distinct,
    noted,
)
from toolturn.providers.adapt.refs import body, pruned
from toolturn.providers.adapt.targets import DESCRIBABLE, STRUCTURAL, Rules

_TYPE_NAMES = {str: "string", bool: "boolean", int: "integer", float: "number"}
_TYPE_NAMES |= {type(None): "null", list: "array", dict: "object"}
_ANY_TYPE = ("string", "number", "boolean", "object", "array", "null")
_ONLY_FOR = {
    "properties": "object",
    "required": "object",
    "additionalProperties": "object",
    "items": "array",
}
_NO_OP_VALUES = (("default", None), ("uniqueItems", False), ("deprecated", False))
_ABOUT_THE_WHOLE = ("description", "title", "default", "examples", "deprecated", "discriminator")


class Subset:
    """Under strict rules, what cannot be rewritten stays, for `strict_obstacles` to find."""

    def __init__(self, schema: Schema, rules: Rules) -> None:
        self._rules = rules
        self._flattener = Flattener(schema)
        self.null_by_default: dict[int, Schema] = {}
        """The nodes whose default was null, by identity, since the keyword may be gone."""
        root = self._rewrite(body(schema), frozenset())
        if definitions := schema.get("$defs"):
            root["$defs"] = {n: self._rewrite(d, frozenset()) for n, d in definitions.items()}
        self.schema = pruned(root)
        self.exact = self._flattener.exact

    def _rewrite(self, given: Any, within: frozenset[str]) -> Any:
        if not isinstance(given, dict):
            return given
        node = given
        if len(node.get("allOf", ())) == 1 and node.keys() - ANNOTATIONS == {"allOf"}:
            node = both(_as_node(node["allOf"][0]), {k: node[k] for k in node if k != "allOf"})
        if "allOf" in node or ("$ref" in node and constrains(node)):
            node, within = self._flattener.flat(node, within)
        if within:
            self._flattener.room -= 1
        null_by_default = node.get("default", ...) is None
        node = self._alternatives(dict(node))
        node = self._typed(node)
        node = self._respelled(node)
        node = self._accepted(node)
        node = map_children(node, lambda child: self._rewrite(child, within))
        if "$ref" in node and node.keys() - {"$ref"} - self._rules.beside_ref:
            node["anyOf"] = [{"$ref": node.pop("$ref")}]
        if self._rules.spells_out_any and not node.keys() & {"type", "anyOf", "$ref"}:
            node = {"type": list(_ANY_TYPE), "items": {}, **node}
        if null_by_default:
            self.null_by_default[id(node)] = node
        return node

    def _alternatives(self, node: Schema) -> Schema:
        """`anyOf` with nothing beside it: each branch takes over the node's other constraints."""
        if "oneOf" in node and "anyOf" not in node:
            node["anyOf"] = node.pop("oneOf")
        if "anyOf" not in node:
            return node
        branches = [_as_node(branch) for branch in node.pop("anyOf") if branch is not False]
        whole = {k: node.pop(k) for k in _ABOUT_THE_WHOLE if k in node}
        if constrains(node):
            self._flattener.room -= len(branches) * len(str(node)) // 20
            if self._flattener.room < 0:
                self._flattener.exact = False
                return node | whole
            shared = {k: v for k, v in node.items() if k not in ("oneOf", "$ref")}
            self._flattener.exact &= shared == node
            branches = [both(shared, branch) for branch in branches]
        return {"anyOf": [b for b in branches if b.get("type") != []] or [{}], **whole}

    def _typed(self, node: Schema) -> Schema:
        """The node with a type that suits its literals, and no keyword that is for other types."""
        if "const" in node and ("const" not in self._rules.keywords or "enum" in node):
            node["enum"] = [node.pop("const")]
        literals = [node["const"]] if "const" in node else node.get("enum", ())
        literal_kinds = list(dict.fromkeys(_TYPE_NAMES[type(literal)] for literal in literals))
        if literal_kinds:
            node.setdefault("type", as_type(literal_kinds))
        if kinds := types_of(node):
            node = {k: v for k, v in node.items() if k not in _ONLY_FOR or _ONLY_FOR[k] in kinds}
        mixed = literal_kinds and len({*kinds, *literal_kinds}) > 1
        if node.get("type") == [] or (mixed and not self._rules.type_beside_mixed_enum):
            del node["type"]
        return node

    def _respelled(self, node: Schema) -> Schema:
        rules = self._rules
        kinds = types_of(node)
        if "properties" in node and node.get("additionalProperties") is False:
            node["properties"] = {n: p for n, p in node["properties"].items() if p is not False}
        if rules.strict and "object" in kinds:
            node.setdefault("properties", {})
        if "patternProperties" in node and not rules.strict:  # it would apply to their names too
            node.pop("additionalProperties", None)
        if "properties" in node and rules.spells_out_any:
            node.setdefault("additionalProperties", True)
        if "array" in kinds and node.get("items", True) is True:
            node["items"] = {}
        if "prefixItems" in node and "prefixItems" not in rules.keywords:
            node = self._without_tuple(node)
        if "minimum" in rules.keywords and "exclusiveMinimum" not in rules.keywords:
            _make_bounds_inclusive(node)
        return node

    def _without_tuple(self, node: Schema) -> Schema:
        leading, rest = node["prefixItems"], node.get("items", {})
        if rest is False:
            node["maxItems"] = min(len(leading), node.get("maxItems", len(leading)))
        ends = node.get("maxItems", math.inf) <= len(leading)
        kinds = distinct(leading if ends else [*leading, rest])
        if len(kinds) == 1:
            del node["prefixItems"]
        node["items"] = kinds[0] if len(kinds) == 1 else {"anyOf": kinds}
        return node

    def _accepted(self, node: Schema) -> Schema:
        rules = self._rules
        kept: Schema = {}
        dropped: Schema = {}
        for keyword, value in node.items():
            if rules.accepts(keyword, value) or (rules.strict and keyword in STRUCTURAL):
                kept[keyword] = value
            elif keyword in DESCRIBABLE and (keyword, value) not in _NO_OP_VALUES:
                dropped[keyword] = value
        return noted(kept, dropped)


def _as_node(schema: Any) -> Schema:
    return schema if isinstance(schema, dict) else {}


def _make_bounds_inclusive(node: Schema) -> None:
    for bound, exclusive, step in (
        ("minimum", "exclusiveMinimum", 1),
        ("maximum", "exclusiveMaximum", -1),
    ):
        if exclusive in node and bound not in node:
            whole = node.get("type") == "integer" and isinstance(node[exclusive], int)
            node[bound] = node.pop(exclusive) + step if whole else node[exclusive]
