"""`read_result`, which pages and searches a result that was capped."""

import functools
import itertools

from toolturn.core.state import PAGER
from toolturn.errors import ToolError
from toolturn.tools.context import Context
from toolturn.tools.tool import OWN_READ, Tool

PAGE_BYTES = 32 * 1024
_ROOM = PAGE_BYTES - 300
_MARGIN = 200  # characters shown on each side of a match


def _read_result(ctx: Context, handle: str, offset: int = 0, search: str = "") -> str:
    text = ctx.full_results.get(handle)
    if text is None:
        hint = "Copy the handle exactly, or call the original tool again."
        raise ToolError(f"No result has the handle {handle!r}.", kind="validation", hint=hint)
    if search:
        return _matches(text, search, offset)
    page = text[offset : offset + _ROOM].encode()[:_ROOM].decode(errors="ignore")
    end = offset + len(page)
    rest = f"Continue with offset={end}." if end < len(text) else "This is the end."
    return f"{page}\n[Characters {offset} to {end} of {len(text)}. {rest}]"


def _matches(text: str, search: str, offset: int) -> str:
    folded, wanted = _folded(text), _folded(search)
    found, room = [], _ROOM
    for count in itertools.count():
        if (at := folded.find(wanted, offset)) < 0:
            break
        start, end = max(at - _MARGIN, 0), at + len(wanted) + _MARGIN
        excerpt = f"[offset {start}] {text[start:end][:2000]}"
        if (room := room - len(excerpt.encode()) - 1) < 0 or count == 50:
            found.append(f"[More matches follow. Search again with offset={at}.]")
            break
        found.append(excerpt)
        # A match that the excerpt only half shows gets its own.
        offset = max(at + len(wanted), end - len(search) - _MARGIN // 2)
    return "\n".join(found) or f"No match for {search!r}. Try a shorter text, or read by offset."


def _folded(text: str) -> str:
    """Lower case with every offset kept. A regex that ignores case can take quadratic time."""
    return text.replace("İ", "i").lower().replace("ς", "σ").replace("ı", "i")


@functools.cache
def pager() -> Tool:
    return Tool.from_schema(
        PAGER,
        "Read or search a tool result that was too long to show whole. "
        "Use only with a handle that such a result gave.",
        {
            "type": "object",
            "properties": {
                "handle": {
                    "type": "string",
                    "description": "The handle, such as r_1f2e3d4c5b6a7980.",
                },
                "offset": {
                    "type": "integer",
                    "minimum": 0,
                    "description": "Character to start at.",
                },
                "search": {"type": "string", "description": "Show only the places with this text."},
            },
            "required": ["handle"],
            "additionalProperties": False,
        },
        _read_result,
        **OWN_READ | {"max_result_bytes": PAGE_BYTES, "strict": False},
    )
