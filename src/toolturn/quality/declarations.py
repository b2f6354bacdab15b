"""Finding the declarations in a JSON file, whatever they are wrapped in."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from toolturn.errors import UsageError
from toolturn.quality.files import JSON_SUFFIXES, read_json

GEMINI_GROUPS = ("functionDeclarations", "function_declarations")
_WRAPPERS = ("tools", "functions", "toolConfig", "result")
_DECLARING = {"function", "toolSpec", "parameters", "input_schema", "inputSchema"}
_PROVIDERS_OWN = (
    *("google", "code", "url", "file", "computer", "retrieval"),
    *("cachePoint", "systemTool"),
)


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
        elif not isinstance(value, dict) or ("name" in value and value.keys() & _DECLARING):
            yield value
        elif key := next((k for k in _WRAPPERS if isinstance(value.get(k), list | dict)), None):
            stack.append(value[key])
        elif key := next((k for k in GEMINI_GROUPS if isinstance(value.get(k), list)), None):
            yield from ({key: [item]} for item in value[key])
        elif not _is_the_providers_own(value):
            yield value


def _is_the_providers_own(item: dict[str, Any]) -> bool:
    """Such as `{"type": "web_search"}`, `{"googleSearch": {}}` or Bedrock's cache point."""
    if item.keys() & {*_DECLARING, "description"}:
        return False
    if "type" in item:
        return item["type"] not in ("function", "custom", "object")
    return len(item) == 1 and next(iter(item)).startswith(_PROVIDERS_OWN)
