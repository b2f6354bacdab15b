"""Arguments as they are shown and journalled, in JSON, against the values that a tool gets."""

import contextlib
from typing import Any

from toolturn._util.text import exact_json, parse_arguments
from toolturn.core.messages import Unsettled
from toolturn.core.state import Call
from toolturn.errors import ToolError
from toolturn.tools.serialization import to_jsonable
from toolturn.tools.tool import Tool


def values_for(shown: dict[str, Any], call: Call, tool: Tool) -> dict[str, Any] | None:
    """The Python values behind JSON arguments that were shown or recorded, if they still fit."""
    sent = call.argument_text
    with contextlib.suppress(ToolError):
        values: dict[str, Any] = tool.validator.validate(sent)
        if to_jsonable(values) != shown:
            values = changed_to(shown, values, sent, tool)
        return values if to_jsonable(values) == shown else None
    return None


def changed_to(
    wanted: dict[str, Any], values: dict[str, Any], sent: str, tool: Tool
) -> dict[str, Any]:
    """Read back only what differs: a validator may act twice, and a secret is shown as stars."""
    now, validator = to_jsonable(values), tool.validator
    changes = {key: value for key, value in wanted.items() if key not in now or now[key] != value}
    if "**********" in (text := validator.as_text(changes)):
        raise ToolError(
            "Not run: a value that holds a secret cannot be changed.", kind="permission"
        )
    dropped = parse_arguments(validator.as_text(dict.fromkeys(now.keys() - wanted.keys())))
    kept = {key: value for key, value in parse_arguments(sent).items() if key not in dropped}
    fresh: dict[str, Any] = validator.validate(exact_json(kept | parse_arguments(text)))
    return fresh | {key: values[key] for key in wanted.keys() - changes.keys()}


def same_arguments(earlier: Unsettled, call: Call, tool: Tool, shown: dict[str, Any]) -> bool:
    try:
        if parse_arguments(earlier.arguments) == parse_arguments(call.request.arguments):
            return True
        return bool(to_jsonable(tool.validator.validate(earlier.arguments)) == shown)
    except (ToolError, ValueError):
        return False
