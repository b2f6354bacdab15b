"""A tool as MCP declares it."""

from typing import Any, NamedTuple

import msgspec

from toolturn._util.schemas import Schema, resolve
from toolturn.tools.annotations import types_within
from toolturn.tools.serialization import Revealing, Summary
from toolturn.tools.structure import is_orm_class
from toolturn.tools.tool import Tool

WRAPPER = "result"
_PLAIN = (Any, object, str, None, type(None))
_NOT_SENT_AS_JSON = (bytes, Summary, Revealing)


class Output(NamedTuple):
    schema: Schema
    wrapped: bool
    """The value is under `WRAPPER`, since the handshake era allows only an object."""


def mcp_declaration(tool: Tool) -> dict[str, Any]:
    declaration: dict[str, Any] = {
        "name": tool.name,
        "description": tool.description,
        "inputSchema": tool.schema,
    }
    if output := output_of(tool):
        declaration["outputSchema"] = output.schema
    if tool.effect:
        declaration["annotations"] = {
            "readOnlyHint": tool.effect == "read",
            "idempotentHint": tool.effect != "write",
        }
    copied: dict[str, Any] = msgspec.to_builtins(declaration)
    return copied


def output_of(tool: Tool) -> Output | None:
    """None where the return annotation is missing, is only text, or has no JSON Schema."""
    returns = tool.validator.return_type()
    if returns in _PLAIN or any(part in _NOT_SENT_AS_JSON for part in types_within(returns)):
        return None
    from pydantic import TypeAdapter

    from toolturn.tools.pytypes import ResultGenerator, portable

    try:
        adapter: TypeAdapter[Any] = TypeAdapter(portable(returns, {}, {}))
        schema = adapter.json_schema(mode="serialization", schema_generator=ResultGenerator)
    except Exception:  # any type may be returned, and is then served without a schema
        return None
    if _is_reshaped(adapter.core_schema):
        return None
    if "$ref" in schema:  # a recursive type
        schema = {**resolve(schema, schema.pop("$ref")), **schema}
    if schema.get("type") == "object":
        return Output(schema, wrapped=False)
    definitions = {"$defs": schema.pop("$defs")} if "$defs" in schema else {}
    wrapper = {"type": "object", "properties": {WRAPPER: schema}, "required": [WRAPPER]}
    return Output(wrapper | definitions, wrapped=True)


def _is_reshaped(core: Any) -> bool:
    """A named tuple is sent as an object, and an ORM object with only some of its fields."""
    from toolturn.tools.core_schemas import rewritten

    classes = []

    def note(_: Any, node: Any) -> Any:
        classes.append(node.get("cls") or node.get("function"))
        return node

    rewritten(core, note)
    return any(isinstance(c, type) and (issubclass(c, tuple) or is_orm_class(c)) for c in classes)
