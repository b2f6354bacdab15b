"""Reading a tool's declaration in any dialect."""

from collections.abc import Mapping
from typing import Any

from toolturn._util.schemas import Schema, transform
from toolturn.core.messages import Declaration
from toolturn.errors import ToolDefinitionError

_SCHEMA_KEYS = (
    *("parameters", "input_schema", "inputSchema"),
    *("parametersJsonSchema", "parameters_json_schema"),
)
_GEMINI_COUNTS = (
    "minItems",
    "maxItems",
    "minLength",
    "maxLength",
    "minProperties",
    "maxProperties",
)


def read_declaration(given: Any) -> Declaration:
    if hasattr(given, "model_dump"):
        given = given.model_dump(mode="json", by_alias=True, exclude_none=True)
    if not isinstance(given, Mapping):
        raise ToolDefinitionError(f"A declaration is a JSON object, not {type(given).__name__}.")
    if (group := given.get("functionDeclarations", given.get("function_declarations"))) is not None:
        if len(group) != 1:
            raise ToolDefinitionError("Pass each item of functionDeclarations on its own.")
        return read_declaration(group[0])
    if inner := given.get("function") or given.get("toolSpec"):
        return read_declaration(inner)
    if not isinstance(name := given.get("name"), str):
        raise ToolDefinitionError(f"The declaration has no name; its keys: {', '.join(given)}.")
    schema: Any = next((given[key] for key in _SCHEMA_KEYS if given.get(key) is not None), {})
    if isinstance(schema, Mapping) and schema.keys() == {"json"}:  # Bedrock
        schema = schema["json"]
    strict = given.get("strict") if isinstance(given.get("strict"), bool) else None
    return Declaration(
        name, given.get("description") or "", transform(schema, _from_openapi), strict
    )


def _from_openapi(node: Schema) -> Schema:
    """Gemini's `parameters` are OpenAPI: upper-case types, `nullable`, and counts as text."""
    if isinstance(kind := node.get("type"), str):
        node["type"] = kind.lower()
        if node.pop("nullable", False):
            node["type"] = [kind.lower(), "null"]
            if "enum" in node and None not in node["enum"]:
                node["enum"] = [*node["enum"], None]
    for key in _GEMINI_COUNTS:
        if isinstance(node.get(key), str) and node[key].isdecimal():
            node[key] = int(node[key])
    return node
