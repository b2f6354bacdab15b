"""A tool as MCP declares it."""

from typing import Any

import msgspec

from toolturn.tools.tool import Tool


def mcp_declaration(tool: Tool) -> dict[str, Any]:
    annotations: dict[str, bool] = {}
    if tool.effect:
        annotations = {
            "readOnlyHint": tool.effect == "read",
            "idempotentHint": tool.effect != "write",
        }
    declaration = {"name": tool.name, "description": tool.description, "inputSchema": tool.schema}
    copied: dict[str, Any] = msgspec.to_builtins(declaration)
    return {**copied, "annotations": annotations} if annotations else copied
