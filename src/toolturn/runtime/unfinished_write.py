"""What takes the place of a declared write that paused at an inner call.

Other tools are run again from their start. A write may have had an effect of its own by then.
"""

import contextlib
import json

from toolturn.errors import ReturnedError, ToolError
from toolturn.tools.context import Context
from toolturn.tools.tool import Tool


def finishing_only(tool: Tool) -> Tool:
    """The tool, with a function that only carries out the inner calls that were decided."""

    async def finish(ctx: Context) -> None:
        calls = list(ctx.record.children) if ctx.record else []
        for call in calls:
            with contextlib.suppress(ToolError):
                await ctx.call(call.name, **json.loads(call.request.arguments))
        steps = [{"name": call.name, "done": call.error is None} for call in calls]
        message = (
            f"{tool.name} stopped to wait for a decision, and the rest of it was not run, since a "
            "write never runs twice."
        )
        hint = "Do not repeat it. Tell the user what was done."
        raise ReturnedError(message, details={"steps": steps}, hint=hint)

    made: Tool = Tool.from_schema(tool.name, "", None, finish, effect="write", timeout=tool.timeout)
    return made
