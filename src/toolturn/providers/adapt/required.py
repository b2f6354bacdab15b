"""Changing which fields are required, for targets that demand all or forbid some."""

from collections.abc import Container, Iterator
from typing import Any

from toolturn._util.schemas import Schema, nodes, resolve, types_of
from toolturn.providers.adapt.merge import with_sentence
from toolturn.providers.adapt.refs import DEFINITIONS, outside_cycles


def require_all(schema: Schema, null_by_default: Container[int]) -> bool:
    """Make optional fields required and nullable, in place. False if null would be ambiguous.

    The validator drops a null that a field's own type refuses, which restores "not given".
    """
    every = [node for node, _ in nodes(schema)]
    stand_ins: list[tuple[Schema, str]] = []
    real_nulls: set[str] = set()
    for node in every:
        required = set(node.get("required", ()))
        for name, child in node.get("properties", {}).items():
            if not isinstance(child, dict):
                return False
            if any(_takes_null(option) for option in _options(child, schema)):
                real_nulls.add(name)
                if name not in required and id(child) not in null_by_default:
                    return False
            elif name not in required:
                stand_ins.append((node["properties"], name))
    # One branch of a union could take as data the null that another means as "not given".
    has_both_meanings = any(name in real_nulls for _, name in stand_ins)
    if has_both_meanings and any(_is_union_of_containers(node, schema) for node in every):
        return False
    for properties, name in stand_ins:
        properties[name] = _nullable(properties[name])
    for node in every:
        if "properties" in node:
            node["required"] = list(dict.fromkeys([*node["properties"], *node.get("required", ())]))
    return True


def _is_union_of_containers(node: Schema, root: Schema) -> bool:
    return sum("properties" in option or "items" in option for option in _options(node, root)) > 1


def _options(node: Schema, root: Schema) -> Iterator[Schema]:
    """What a node can be, through references and unions."""
    seen = set()
    for option in (waiting := [node]):
        if "$ref" not in option and "anyOf" not in option:
            yield option
        elif id(option) not in seen:
            seen.add(id(option))
            waiting += option.get("anyOf") or [resolve(root, option["$ref"])]


def _takes_null(node: Schema) -> bool:
    listed = node.get("const") is None and None in node.get("enum", [None])
    return listed and "null" in (types_of(node) or ["null"])


def _nullable(node: Schema) -> Schema:
    if "anyOf" in node:
        return {**node, "anyOf": [*node["anyOf"], {"type": "null"}]}
    if "type" in node and not node.keys() & {"enum", "const", "properties", "items"}:
        return {**node, "type": [*types_of(node), "null"]}
    about: Schema = {
        keyword: node.pop(keyword) for keyword in ("description", "title") if keyword in node
    }
    return {"anyOf": [node, {"type": "null"}], **about}


def loosen_loops(schema: Schema) -> None:
    """Make optional, in place, the required fields that lead into a cycle. They are told in words.

    "ref loops are only supported if they include optional or nullable property values, or a
    potentially-zero-length array items", and for an answer's schema nullable is not enough.
    """
    definitions = schema.get("$defs", {})
    needs = {name: list(_needed(definition)) for name, definition in definitions.items()}
    looping = definitions.keys() - outside_cycles(needs)
    for name in looping:
        for node, _ in nodes(definitions[name]):
            properties = node.get("properties", {})
            required = node.get("required", ())
            freed = {key for key in required if looping.intersection(_needed(properties.get(key)))}
            for key in freed:
                properties[key] = _described_as_required(properties[key])
            if freed:
                node["required"] = [key for key in required if key not in freed]


def _needed(node: Any) -> Iterator[str]:
    """The definitions that a node uses other than in an optional field or an empty array."""
    if not isinstance(node, dict):
        return
    if "$ref" in node:
        yield node["$ref"].removeprefix(DEFINITIONS)
    children = [*node.get("anyOf", ()), *node.get("prefixItems", ())]
    children += map(node.get("properties", {}).get, dict.fromkeys(node.get("required", ())))
    if node.get("minItems"):
        children.append(node.get("items"))
    for child in children:
        yield from _needed(child)


def _described_as_required(node: Schema) -> Schema:
    # Nothing may stand beside a reference.
    return with_sentence({"anyOf": [node]} if "$ref" in node else node, "(required)")
