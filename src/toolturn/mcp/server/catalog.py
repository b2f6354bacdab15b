"""What the server declares: each tool, or a search tool and a call tool that stand for them."""

import asyncio
import json
from collections.abc import Sequence
from typing import Any

from mcp import types

from toolturn import Tool, Toolbox
from toolturn._toolsets.pins import fingerprint, upstream_definition
from toolturn.mcp.server.results import ResultWriter
from toolturn.tools.mcp_declarations import mcp_declaration, output_of
from toolturn.tools.serialization import as_json
from toolturn.tools.validation import SchemaValidator

SEARCH, CALL = "search_tools", "call_tool"
_MATCHES = 5

_SEARCH_SCHEMA = {
    "type": "object",
    "properties": {
        "query": {"type": "string", "description": "What the tool should do, or its exact name."}
    },
    "required": ["query"],
}
_CALL_SCHEMA = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "description": f"A name that {SEARCH} gave."},
        "arguments": {
            "type": "object",
            "description": "As that tool's inputSchema describes them.",
            "additionalProperties": True,
        },
    },
    "required": ["name"],
    "additionalProperties": False,
}
_search_validator = SchemaValidator(SEARCH, _SEARCH_SCHEMA)
_call_validator = SchemaValidator(CALL, _CALL_SCHEMA)


class Catalog:
    """One listing of a toolbox's tools. Each is converted only when it is needed."""

    def __init__(self, granted: Sequence[Tool], *, searched: bool) -> None:
        self.granted, self._searched = granted, searched
        self.tools = {tool.name: tool for tool in granted if not tool.external}
        self._writers: dict[str, ResultWriter] = {}
        self._fingerprints: dict[str, str] = {}
        shown = [tool for tool in self.tools.values() if tool.pinned or not searched]
        declarations = [*map(_declaration, shown), *(self._stand_ins() if searched else ())]
        self.declared = {item["name"]: types.Tool.model_validate(item) for item in declarations}

    def _stand_ins(self) -> list[dict[str, Any]]:
        tools = self.tools.values()
        search = {
            "name": SEARCH,
            "description": f"Find which of this server's {len(tools)} tools fit a task. "
            f"It gives their names and parameters, for {CALL}.",
            "inputSchema": _SEARCH_SCHEMA,
            "annotations": {"readOnlyHint": True},
        }
        hints = {"readOnlyHint": all(tool.only_reads for tool in tools)}
        if any(tool.options.get("untrusted") for tool in tools):
            hints["openWorldHint"] = True
        call = {
            "name": CALL,
            "description": f"Call a tool that {SEARCH} has found.",
            "inputSchema": _CALL_SCHEMA,
            "annotations": hints,
        }
        return [search, call]

    def is_search(self, params: types.CallToolRequestParams) -> bool:
        return self._searched and params.name == SEARCH

    async def search(
        self, toolbox: Toolbox, params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        query = _search_validator.validate(json.dumps(params.arguments or {}))["query"]
        scoped = toolbox.config.registry.scoped(toolbox.config.scopes)
        matches = await asyncio.to_thread(scoped.search, query, _MATCHES)
        found = {"tools": [_declaration(tool) for tool in matches if not tool.external]}
        text = types.TextContent(text=as_json(found))
        return types.CallToolResult(content=[text], structured_content=found)

    def unwrapped(self, params: types.CallToolRequestParams) -> types.CallToolRequestParams:
        """The call that is meant, so that the gate and the journal see the real tool."""
        if not (self._searched and params.name == CALL):
            return params
        given = params.arguments or {}
        inner = _call_validator.validate(json.dumps(given))
        # As sent where possible, since only the tool's own validator may convert its values.
        sent = given.get("arguments")
        arguments = sent if isinstance(sent, dict) else inner.get("arguments")
        return params.model_copy(update={"name": inner["name"], "arguments": arguments})

    def fingerprint(self, name: str) -> str:
        if name in self.tools and name not in self._fingerprints:
            self._fingerprints[name] = fingerprint(self.tools[name])
        return self._fingerprints.get(name, "")

    def writer(self, name: str) -> ResultWriter:
        if name not in self.tools:
            return ResultWriter(None)
        if name not in self._writers:
            self._writers[name] = ResultWriter(output_of(self.tools[name]))
        return self._writers[name]


def _declaration(tool: Tool) -> dict[str, Any]:
    declaration = mcp_declaration(tool)
    hints = declaration.pop("annotations", {})
    if upstream := upstream_definition(tool):
        declaration |= {key: upstream[key] for key in ("title",) if key in upstream}
        hints = dict(upstream.get("annotations", {}))
        effect = tool.options.get("effect")  # the user's word outranks the server's
        if effect and (effect == "read") != hints.get("readOnlyHint", False):
            hints["readOnlyHint"] = effect == "read"
    if tool.options.get("untrusted"):
        hints["openWorldHint"] = True
    return declaration | {"annotations": hints} if hints else declaration
