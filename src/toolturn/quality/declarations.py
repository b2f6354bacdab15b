"""The shape of a declaration in each dialect, and finding declarations in a JSON file."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from toolturn.errors import UsageError
from toolturn.quality.files import JSON_SUFFIXES, read_json


class Shape(NamedTuple):
    """How a dialect writes a declaration."""

    outline: str
    schema_keys: tuple[str, ...]


_FLAT = Shape('{"type": "function", "name", "description", "parameters"}', ("parameters",))
SHAPES = {
    "openai-chat": Shape(
        '{"type": "function", "function": {"name", "description", "parameters"}}', ("parameters",)
    ),
    "openai-responses": _FLAT,
    "gemini-interactions": _FLAT,
    "anthropic": Shape('{"name", "description", "input_schema"}', ("input_schema",)),
    "gemini": Shape(
        '{"functionDeclarations": [{"name", "description", "parameters"}]}',
        ("parameters", "parametersJsonSchema", "parameters_json_schema"),
    ),
    "bedrock": Shape(
        '{"toolSpec": {"name", "description", "inputSchema": {"json"}}}', ("inputSchema",)
    ),
    "mcp": Shape('{"name", "description", "inputSchema"}', ("inputSchema",)),
}
SCHEMA_KEYS = {key for shape in SHAPES.values() for key in shape.schema_keys}

_GEMINI_GROUPS = ("functionDeclarations", "function_declarations")
_DIALECT_BY_WRAPPER = {"function": "openai-chat", "toolSpec": "bedrock"}
_DIALECT_BY_SCHEMA_KEY = {"input_schema": "anthropic", "inputSchema": "mcp"}
_DECLARATION_KEYS = {*_DIALECT_BY_WRAPPER, *SCHEMA_KEYS}
_CONTAINER_KEYS = ("tools", "functions", "toolConfig", "result")
_PROVIDER_TOOL_PREFIXES = (
    *("google", "code", "url", "file", "computer", "retrieval"),
    *("cachePoint", "systemTool"),
)


def unwrap(declaration: Any) -> tuple[str | None, dict[str, Any]]:
    """The dialect that a declaration's wrapping shows, if any, and what is inside it."""
    if not isinstance(declaration, dict):
        return None, {}
    wrappers = _DIALECT_BY_WRAPPER | dict.fromkeys(_GEMINI_GROUPS, "gemini")
    for key, dialect in wrappers.items():
        if key in declaration:
            body = declaration[key]
            if dialect == "gemini" and isinstance(body, list):
                body = body[0]
            return dialect, body if isinstance(body, dict) else {}
    if declaration.get("type") == "function":
        return "openai-responses", declaration
    for key in declaration:
        if key in SCHEMA_KEYS:
            return _DIALECT_BY_SCHEMA_KEY.get(key, "gemini"), declaration
    return None, declaration


def schema_in(body: dict[str, Any]) -> Any:
    """The schema of an unwrapped declaration, under any dialect's key."""
    return next((body[key] for key in body if key in SCHEMA_KEYS), None)


def is_json_file(path: str | os.PathLike[str]) -> bool:
    return os.fspath(path).lower().endswith(JSON_SUFFIXES)


def read_declarations(path: Path) -> list[Any]:
    """A list of declarations, one of them, or a request or an MCP reply that holds them."""
    found = list(declarations_in(read_json(path)))
    if not found:
        raise UsageError(f"{path} declares no tools.")
    return found


def declarations_in(whole: Any) -> Iterator[Any]:
    """Each of Gemini's declarations stays in a group of its own, which shows its dialect."""
    stack = [whole]
    while stack:
        value = stack.pop()
        if isinstance(value, list):
            stack += reversed(value)
        elif not isinstance(value, dict) or _is_declaration(value):
            yield value
        elif key := _first_key(value, _CONTAINER_KEYS, (list, dict)):
            stack.append(value[key])
        elif key := _first_key(value, _GEMINI_GROUPS, (list,)):
            yield from ({key: [item]} for item in value[key])
        elif not _is_provider_tool(value):
            yield value


def _is_declaration(item: dict[str, Any]) -> bool:
    return "name" in item and not _DECLARATION_KEYS.isdisjoint(item)


def _first_key(item: dict[str, Any], keys: tuple[str, ...], types: tuple[type, ...]) -> str | None:
    return next((key for key in keys if isinstance(item.get(key), types)), None)


def _is_provider_tool(item: dict[str, Any]) -> bool:
    """Such as `{"type": "web_search"}`, `{"googleSearch": {}}` or Bedrock's cache point."""
    if item.keys() & {*_DECLARATION_KEYS, "description"}:
        return False
    if "type" in item:
        return item["type"] not in ("function", "custom", "object")
    return len(item) == 1 and next(iter(item)).startswith(_PROVIDER_TOOL_PREFIXES)
