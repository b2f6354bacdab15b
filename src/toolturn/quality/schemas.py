"""What a schema says of one value, through its references and unions."""

from typing import Any

from toolturn._util.schemas import Schema, resolve

COMBINERS = ("anyOf", "oneOf", "allOf")
_ANYTHING: Schema = {}


def parts_of(node: Any, root: Schema) -> list[Schema]:
    """A node with all that it refers to or combines. One that cannot be read allows anything."""
    found: dict[int, Schema] = {}
    stack = [node]
    while stack:
        part = stack.pop()
        if not isinstance(part, dict):
            part = _ANYTHING
        if id(part) not in found:
            found[id(part)] = part
            stack += [child for keyword in COMBINERS for child in part.get(keyword, ())]
            if "$ref" in part:
                stack.append(resolve(root, part["$ref"]))
    return list(found.values())
