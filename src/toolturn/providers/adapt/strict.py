"""Strict mode: what it refuses, and what it costs."""

from collections.abc import Iterator
from typing import Any

from toolturn._util.schemas import Schema, nodes, resolve, types_of
from toolturn.providers.adapt.refs import DEFINITIONS, body, finite_definitions, gathered, inlined
from toolturn.providers.adapt.targets import DESCRIBABLE, Rules

_HARMLESS = frozenset({"examples", "deprecated"})
_TYPE_KEYWORDS = frozenset({"type", "anyOf", "oneOf", "allOf", "$ref", "enum", "const"})


def strict_cost(schema: Schema) -> tuple[int, int]:
    """How many optional parameters and unions a schema has. A definition counts at each use."""
    optional = unions = 0
    for node, _ in nodes(inlined(gathered(schema)) if "$defs" in schema else schema):
        optional += len(node.get("properties", {}).keys() - node.get("required", ()))
        unions += "anyOf" in node or len(types_of(node)) > 1
    return optional, unions


def obstacles(schema: Schema, rules: Rules) -> Iterator[str]:
    if schema.get("type") != "object" or schema.keys() & {"anyOf", "oneOf", "allOf"}:
        yield "the root must be one object, with no anyOf, oneOf or allOf"
    properties = enum_values = 0
    for path, node in _located(schema, ""):
        for problem in _problems(node, rules, schema):
            yield f"{path or 'the root'}: {problem}"
        if isinstance(node, dict):
            properties += len(node.get("properties", ()))
            enum_values += len(node.get("enum", ()))
    whole = gathered(schema)
    finite = finite_definitions(whole)
    if not rules.recursion and len(finite) < len(whole.get("$defs", ())):
        yield "recursion is not supported"
    for count, limit, what in (
        (_depth(whole, finite) if rules.max_depth else 0, rules.max_depth, "levels of nesting"),
        (properties, rules.max_properties, "properties"),
        (enum_values, rules.max_enum_values, "enum values"),
    ):
        if limit and count > limit:
            yield f"{count} {what} are over the limit of {limit}"


def _located(node: Any, path: str) -> Iterator[tuple[str, Any]]:
    yield path, node
    if isinstance(node, dict):
        for name, child in node.get("properties", {}).items():
            yield from _located(child, f"{path}.{name}" if path else name)
        if isinstance(node.get("items"), dict | bool):
            yield from _located(node["items"], f"{path}[]")
        for keyword in "anyOf", "oneOf", "allOf":
            for child in node.get(keyword, ()):
                yield from _located(child, path)
        for keyword in "$defs", "definitions":
            for name, child in node.get(keyword, {}).items():
                yield from _located(child, f"{keyword}.{name}")


def _problems(node: Any, rules: Rules, root: Schema) -> Iterator[str]:
    if not isinstance(node, dict) or not node.keys() & _TYPE_KEYWORDS or node.get("type") == []:
        yield "it has no type"
        return
    for keyword, value in node.items():
        if keyword in DESCRIBABLE and not (keyword in _HARMLESS or rules.accepts(keyword, value)):
            which = f" {value!r}" if keyword in rules.keywords else ""
            yield f"{keyword}{which} is not supported"
    if node.get("enum") == []:
        yield "its enum is empty"
    kinds = types_of(node)
    if "object" in kinds:
        properties, required = node.get("properties", {}), set(node.get("required", ()))
        if node.get("additionalProperties") is not False:
            yield "additionalProperties must be false"
        if rules.all_required and (optional := [n for n in properties if n not in required]):
            yield f"every property must be required, and these are not: {', '.join(optional)}"
        if unlisted := sorted(required - properties.keys()):
            yield f"these are required but are not properties: {', '.join(unlisted)}"
    if "array" in kinds and not isinstance(node.get("items"), dict):
        yield "an array needs one type for its items"
    if "anyOf" in node and node.keys() & {"type", "properties"}:
        yield "anyOf cannot stand beside type or properties"
    literals = *node.get("enum", ()), node.get("const")
    if any(isinstance(literal, dict | list) for literal in literals):
        yield "enum and const take only strings, numbers, booleans and null"
    if reference := node.get("$ref"):
        home = reference.rpartition("/")[0]
        if resolve(root, reference) is None or home not in ("", "#/$defs", "#/definitions"):
            yield f"$ref {reference!r} must name the root or a top-level definition"
        if siblings := sorted(node.keys() - {"$ref"} - rules.beside_ref):
            yield f"$ref cannot stand beside {', '.join(siblings)}"


def _depth(schema: Schema, finite: list[str]) -> int:
    """Levels of objects and arrays. A recursive definition counts once."""
    known: dict[str, int] = {}

    def depth(node: Any) -> int:
        if not isinstance(node, dict):
            return 0
        if "$ref" in node:
            return known.get(node["$ref"], 0)
        if "anyOf" in node:
            return max(map(depth, node["anyOf"]), default=0)
        if "properties" in node or "items" in node:
            return 1 + max(map(depth, (*node.get("properties", {}).values(), node.get("items"))))
        return 0

    definitions = schema.get("$defs", {})
    for name in dict.fromkeys([*finite, *reversed(definitions)]):
        known[DEFINITIONS + name] = depth(definitions[name])
    return depth(body(schema))
