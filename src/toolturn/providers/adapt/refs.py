"""References: gathering them under `$defs`, and writing them out."""

import contextlib
import re
from graphlib import CycleError, TopologicalSorter
from typing import Any

from toolturn._util.limits import MAX_NESTING, MAX_SCHEMA_NODES
from toolturn._util.schemas import Schema, map_children, nodes, resolve, transform, types_of
from toolturn.providers.adapt.merge import constrains

DEFINITIONS = "#/$defs/"
_CHARACTERS_A_NODE = 100  # so that a long enum or description weighs as much as many nodes
_BOOKKEEPING = frozenset({"$schema", "$id", "$anchor", "$comment", "$defs", "definitions"})


def gathered(schema: Schema) -> Schema:
    """A copy in today's draft, whose references all name a top-level definition that it uses."""
    names: dict[int, str] = {}
    waiting: list[tuple[str, Any]] = []
    definitions: Schema = {}
    labelled: dict[str, Schema] = {}

    def copy(node: Any) -> Any:
        if not isinstance(node, dict):
            return node
        node = map_children(_modern(node), copy)
        if "$ref" in node:
            target = _find(schema, node["$ref"], labelled)
            if isinstance(target, dict):
                node["$ref"] = DEFINITIONS + (names.get(id(target)) or define(node["$ref"], target))
            else:
                del node["$ref"]
        return node

    def define(reference: str, target: Schema) -> str:
        name = re.sub(r"[^A-Za-z0-9_.-]", "_", re.split("[/#]", reference)[-1]) or "Arguments"
        while name in definitions:
            name += f"_{len(definitions)}"
        names[id(target)] = name
        definitions[name] = None  # the name is taken, and its place in the order
        waiting.append((name, target))
        return name

    root: Schema = copy(schema)
    for name, target in waiting:  # grows as it is read, so a long chain needs no deep stack
        definitions[name] = copy(target)
    return {**root, "$defs": definitions} if definitions else root


def _find(root: Schema, reference: Any, labelled: dict[str, Schema]) -> Any:
    """`labelled` is filled with the nodes by their `$id` and `$anchor`, when first needed."""
    if not isinstance(reference, str):
        return None
    found = resolve(root, reference.removeprefix(str(root.get("$id", "")).rstrip("#")) or "#")
    if found is not None:
        return found
    if not labelled:
        for node, _ in nodes(root):
            labelled.setdefault(str(node.get("$id")), node)
            labelled.setdefault(f"#{node.get('$anchor')}", node)
    return labelled.get(reference)


def _modern(given: Schema) -> Schema:
    """`$schema` is not sent, so what older drafts spell differently is respelled."""
    node = {keyword: value for keyword, value in given.items() if keyword not in _BOOKKEEPING}
    if isinstance(node.get("items"), list):
        node["prefixItems"] = node["items"]
        node["items"] = node.pop("additionalItems", {})
    if "array" in types_of(node):
        node.setdefault("items", {})  # "array schema missing items"
    for exclusive, bound in ("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum"):
        if isinstance(node.get(exclusive), bool) and node.pop(exclusive) and bound in node:
            node[exclusive] = node.pop(bound)
    for name, needed in node.pop("dependencies", {}).items():
        keyword = "dependentRequired" if isinstance(needed, list) else "dependentSchemas"
        node[keyword] = {**node.get(keyword, {}), name: needed}
    return node


def body(schema: Schema) -> Schema:
    return {keyword: value for keyword, value in schema.items() if keyword != "$defs"}


def _uses(node: Any) -> list[str]:
    return [n["$ref"].removeprefix(DEFINITIONS) for n, _ in nodes(node) if "$ref" in n]


def pruned(schema: Schema) -> Schema:
    """A gathered schema without the definitions that it no longer uses."""
    if "$defs" not in schema:
        return schema
    root = body(schema)
    kept: Schema = {}
    for name in (waiting := _uses(root)):
        if name not in kept:
            kept[name] = schema["$defs"][name]
            waiting += _uses(kept[name])
    return {**root, "$defs": kept} if kept else root


def finite_definitions(schema: Schema) -> list[str]:
    """The definitions that lead into no cycle, each after those that it uses."""
    return outside_cycles({name: _uses(node) for name, node in schema.get("$defs", {}).items()})


def outside_cycles(uses: dict[str, list[str]]) -> list[str]:
    sorter = TopologicalSorter(uses)
    with contextlib.suppress(CycleError):  # it still yields whatever the cycles do not block
        sorter.prepare()
    order: list[str] = []
    while ready := sorter.get_ready():
        order += ready
        sorter.done(*ready)
    return order


def inlined(schema: Schema) -> Schema:
    """A gathered schema with its references written out, up to a cycle or the size limits."""
    if "$defs" not in schema:
        return schema
    definitions = dict(schema["$defs"])
    extents: dict[str, tuple[int, int]] = {}  # the size and height of what is written out
    room = MAX_SCHEMA_NODES // 10

    def written_out(outer: Schema) -> Any:
        depth = max(depth for _, depth in nodes(outer))

        def write_out(node: Schema) -> Schema:
            nonlocal room
            name = node.get("$ref", "").removeprefix(DEFINITIONS)
            if name not in extents:
                return node
            size, height = extents[name]
            if size > room or depth + height >= MAX_NESTING:
                return node
            room -= size
            del node["$ref"]
            target = transform(definitions[name], dict)
            if constrains(node):
                return {**node, "allOf": [target, *node.get("allOf", ())]}
            return {**target, **node}

        return transform(outer, write_out)

    for name in finite_definitions(schema):
        definitions[name] = written_out(definitions[name])
        depths = [depth for _, depth in nodes(definitions[name])]
        size = max(len(depths), len(str(definitions[name])) // _CHARACTERS_A_NODE)
        extents[name] = size, max(depths)
    root = written_out(body(schema))
    definitions = {
        name: d if name in extents else written_out(d) for name, d in definitions.items()
    }
    return pruned({**root, "$defs": definitions})
