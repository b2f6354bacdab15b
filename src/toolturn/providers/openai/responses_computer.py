"""OpenAI Responses: the native computer tool's items, as calls and results."""

from typing import Any

import msgspec

from toolturn._util.text import encode
from toolturn.core.messages import ToolResult
from toolturn.providers.codec import Json, as_url, result_text
from toolturn.providers.names import wire_id

# An output must hold a screenshot, even where the call was denied or the screenshot was evicted.
_ONE_PIXEL = (
    "data:image/png;base64,"
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNkYPhfDwAChwGA60e6kgAAAABJRU5ErkJggg=="
)


class _Batch(msgspec.Struct, forbid_unknown_fields=True):
    actions: list[dict[str, Any]]
    pending_safety_checks: list[dict[str, Any]]


def computer_arguments(item: Json) -> str:
    """The argument text of the call that a `computer_call` item stands for."""
    actions = item.get("actions") or ([item["action"]] if item.get("action") else [])
    return encode(_Batch(actions, item.get("pending_safety_checks") or [])).decode()


def computer_call(call_id: str, arguments: str, opaque: Json) -> Json | None:
    """The item again, or None where the arguments did not come from one."""
    try:
        batch = msgspec.json.decode(arguments, type=_Batch)
    except ValueError:
        return None
    return {
        "type": "computer_call",
        "id": f"cu_{wire_id(call_id, exactly=24)}",  # required, and lost when history is rewritten
        "status": "completed",
        **({"action": batch.actions[0]} if "action" in opaque else {"actions": batch.actions}),
        **opaque,
        "call_id": call_id,
        "pending_safety_checks": batch.pending_safety_checks,
    }


def computer_output(call: Json, result: ToolResult) -> tuple[Json, str]:
    """The output item, and what the model must also be told, since the item has no text."""
    images = [media for media in result.media if media.is_image]
    url = as_url(images[-1]) if images else _ONE_PIXEL
    output = {"type": "computer_screenshot", "image_url": url}
    item = {"type": "computer_call_output", "call_id": call["call_id"], "output": output}
    if call["pending_safety_checks"] and not result.error:
        item["acknowledged_safety_checks"] = call["pending_safety_checks"]
    if images and not result.error:
        return item, ""
    what = "failed" if result.error else "has no screenshot"
    return item, f"The computer call {call['call_id']} {what}. Its result: {result_text(result)}"
