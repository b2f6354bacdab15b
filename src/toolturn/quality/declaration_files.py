"""Finding the declarations in a JSON file, whatever they are wrapped in."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from toolturn.core.errors import UsageError
from toolturn.quality.files import read_records

DECLARATION_SUFFIXES = (".json", ".jsonl", ".ndjson")
GEMINI_GROUPS = ("functionDeclarations", "function_declarations")
_WRAPPERS = ("tools", "functions", "toolConfig", "result")


def read_declarations(path: Path) -> list[Any]:
    """A list of declarations, one of them, or a request or an MCP reply that holds them."""
    found = list(unwrapped([value for _, value in read_records(path, ())]))
    if not found:
        raise UsageError(f"{path} declares no tools.")
    return found


def unwrapped(value: Any) -> Iterator[Any]:
    """Each of Gemini's declarations stays in a group of its own, which shows its dialect."""
    if isinstance(value, list):
        for item in value:
            yield from unwrapped(item)
    elif not isinstance(value, dict):
        yield value
    elif key := next((k for k in _WRAPPERS if isinstance(value.get(k), list | dict)), None):
        yield from unwrapped(value[key])
    elif key := next((k for k in GEMINI_GROUPS if isinstance(value.get(k), list)), None):
        yield from ({key: [item]} for item in value[key])
    elif not _is_the_providers_own(value):
        yield value


def _is_the_providers_own(item: dict[str, Any]) -> bool:
    """Such as `{"type": "web_search"}`, `{"googleSearch": {}}` or Bedrock's cache point."""
    ours = {"function", "toolSpec", "description", "parameters", "input_schema", "inputSchema"}
    if item.keys() & ours:
        return False
    if "type" in item:
        return item["type"] not in ("function", "custom", "object")
    own = ("google", "code", "url", "cachePoint", "file", "computer", "retrieval", "systemTool")
    return len(item) == 1 and next(iter(item)).startswith(own)
