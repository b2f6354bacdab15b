"""What the client and the server both need before the SDK is imported."""

import importlib.util
import logging
import shlex
from typing import Any

from toolturn import Tool
from toolturn.errors import missing_extra

log = logging.getLogger("toolturn.mcp")

LAST_ANSWERS_SECONDS = 3
OUTCOME = "toolturn/outcome"
"""In the `_meta` of an error in toolturn's own form: "unknown" if the call may have had effect."""


def need_sdk() -> None:
    if importlib.util.find_spec("mcp") is None:
        raise missing_extra("mcp", "MCP")


def upstream_definition(tool: Tool) -> dict[str, Any] | None:
    """A mounted MCP tool as its own server declares it. None for any other tool."""
    return getattr(tool.function, "mcp_definition", None)


def store_option(store: object) -> str:
    """How to name a store in a command that we suggest. A URL may hold a password."""
    return f"--store {shlex.quote(str(getattr(store, 'path', 'URL')))}"
