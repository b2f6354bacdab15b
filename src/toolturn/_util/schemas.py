"""Walking JSON Schema, telling keywords from property names and from data."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any
from urllib.parse import unquote

Schema = dict[str, Any]

_MAPS = frozenset({"properties", "patternProperties", "dependentSchemas", "$defs", "definitions"})
_SUBSCHEMAS = frozenset(
    {
        *("additionalItems", "additionalProperties", "allOf", "anyOf", "contains", "else", "if"),
        *("items", "not", "oneOf", "prefixItems", "propertyNames", "then", "contentSchema"),
        *("unevaluatedItems", "unevaluatedProperties"),
    }
)
_OPENING_KEYWORDS = frozenset(
    {"additionalProperties", "patternProperties", "unevaluatedProperties", "dependentSchemas"}
    | {"anyOf", "oneOf", "allOf", "$ref", "if", "dependencies"}
)


def closes_itself(root: Schema) -> bool:
    """Whether a tool's schema takes only its listed parameters, without saying so.

    Most authors list their parameters and never think to close the list.
    """
    return bool(root.get("properties")) and not _OPENING_KEYWORDS & root.keys()


def types_of(*parts: Schema) -> list[str]:
    """The types that these nodes name themselves."""
    declared = (part.get("type", []) for part in parts)
    return [kind for each in declared for kind in (each if isinstance(each, list) else [each])]


def map_children(schema: Schema, change: Callable[[Any], Any]) -> Schema:
    """A copy of one node, with `change` applied to each of its direct subschemas."""
    copy = dict(schema)
    for keyword, value in schema.items():
        if keyword in _MAPS and isinstance(value, dict):
            copy[keyword] = {name: change(child) for name, child in value.items()}
        elif keyword in _SUBSCHEMAS:
            copy[keyword] = [change(c) for c in value] if isinstance(value, list) else change(value)
    return copy


def transform(schema: Any, change: Callable[[Schema], Schema]) -> Any:
    """A copy in which `change` was given a fresh copy of every node, children first."""
    if not isinstance(schema, dict):
        return schema
    return change(map_children(schema, lambda child: transform(child, change)))


def nodes(schema: Any) -> Iterator[tuple[Schema, int]]:
    """Every node with its depth. References are not followed."""
    stack = [(schema, 0)]
    while stack:
        node, depth = stack.pop()
        if isinstance(node, dict):
            yield node, depth
            children: list[Any] = []
            map_children(node, children.append)
            stack += [(child, depth + 1) for child in reversed(children)]


def resolve(root: Schema, reference: Any) -> Any:
    """What a local JSON pointer refers to, or None. Nothing is ever fetched."""
    if not isinstance(reference, str) or not (reference == "#" or reference.startswith("#/")):
        return None
    node: Any = root
    for step in unquote(reference).split("/")[1:]:
        key = step.replace("~1", "/").replace("~0", "~")
        try:
            node = node[int(key) if isinstance(node, list) else key]
        except (LookupError, TypeError, ValueError):
            return None
    return node


def may_have(schema: Any, root: Schema, path: Sequence[str], hops: int = 0) -> bool:
    """False where no value of the schema has this path of fields. Lists are looked through."""
    if not path or not isinstance(schema, dict) or hops > 20:
        return True
    if path[0] in schema.get("properties", ()):
        return may_have(schema["properties"][path[0]], root, path[1:])
    parts = [*schema.get("anyOf", ()), *schema.get("oneOf", ()), *schema.get("allOf", ())]
    parts += [resolve(root, schema["$ref"])] if "$ref" in schema else []
    parts += [schema["items"]] if "items" in schema else []
    if parts:
        return any(may_have(part, root, path, hops + 1) for part in parts)
    return "properties" not in schema and schema.get("type") in (None, "object")


def one_string(name: str, **keywords: Any) -> Schema:
    """The parameters of a tool that takes one string."""
    properties = {name: {"type": "string", **keywords}}
    return {"type": "object", "properties": properties, "required": [name]}
