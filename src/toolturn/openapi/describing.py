"""The tool through which a model reads what a declaration only summarises."""

import re
import sys
from collections.abc import Collection, Sequence
from typing import Any

from toolturn import Context, Tool
from toolturn._util.text import preview
from toolturn.errors import ToolError
from toolturn.openapi import summary
from toolturn.openapi.schemas import alternatives, property_schemas
from toolturn.openapi.tools import OperationTool
from toolturn.tools.tool import OWN_READ

_MAX_BYTES = 12_000
_MAX_RESULT_BYTES = 32_000
_ALL_OF_ONE_LEVEL = summary.WHOLE._replace(levels=2)
_PARAMETERS = {
    "type": "object",
    "properties": {
        "tool": {"type": "string", "description": "The tool's name."},
        "path": {
            "type": "string",
            "description": "The part, such as `body.items.price`. Leave it out for the whole tool.",
        },
    },
    "required": ["tool"],
}


def describing_tool(name: str, title: str, tools: Sequence[OperationTool]) -> Tool:
    by_name = {_letters(item.name): item for item in tools} | {item.name: item for item in tools}

    def describe(ctx: Context, tool: str, path: str = "") -> dict[str, Any]:
        found = by_name.get(tool) or by_name.get(_letters(tool))  # a dialect may respell a name
        if found is None or not found.scopes <= ctx.scopes:
            raise ToolError(f"{title} has no tool named {preview(tool)}.", kind="validation")
        return _described(found, path)

    description = (
        f"Get the full schema of a part that a tool of {title} marks as {summary.MARK}, "
        "or the tool's full documentation."
    )
    options = OWN_READ | {"pinned": True, "max_result_bytes": _MAX_RESULT_BYTES}

    def without(withheld: Collection[str]) -> Tool:
        """For pins: a change that nobody has accepted must not reach the model this way."""
        return describing_tool(name, title, [item for item in tools if item.name not in withheld])

    describe.without_tools = without  # type: ignore[attr-defined]
    return Tool.from_schema(name, description, _PARAMETERS, describe, **options)


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name)


def _described(item: OperationTool, path: str) -> dict[str, Any]:
    arguments = item.validator.arguments
    converter, schema = arguments.converter, arguments.schema
    steps = [step for step in re.sub(r"\[\d*\]", "", path).split(".") if step]
    while steps:
        # A name may have dots of its own.
        names = (".".join(steps[:length]) for length in range(1, len(steps) + 1))
        name = next((n for n in names if property_schemas(schema, n, converter)), None)
        if name is None:
            shapes = alternatives(schema, converter)
            known = dict.fromkeys(n for shape in shapes for n in shape.get("properties", ()))
            details = f"There is no {preview(steps[0])} there. There are: {', '.join(known)}."
            raise ToolError(details, kind="validation")
        found = property_schemas(schema, name, converter)
        schema = {"anyOf": found} if len(found) > 1 else found[0]
        steps = steps[name.count(".") + 1 :]
    attempts = [(summary.WHOLE._replace(depth=depth), _MAX_BYTES) for depth in (24, 3, 2, 1)]
    attempts += [(summary.WHOLE._replace(depth=1, text=200), _MAX_RESULT_BYTES)]
    attempts += [(_ALL_OF_ONE_LEVEL, sys.maxsize)]  # a long result is paged
    written = next(summary.summaries(schema, converter, attempts))
    about = {} if path else {"description": arguments.operation.description}
    return about | {"schema": written.schema}
