"""Finding out what became of a call whose outcome is unknown."""

import time
from typing import Any, Literal

from toolturn.core.events import CallHeld, Pending
from toolturn.core.state import Call
from toolturn.runtime.calls.run import Run, Settled
from toolturn.runtime.calls.shown import values_for
from toolturn.tools.context import Context
from toolturn.tools.serialization import render
from toolturn.tools.tool import Tool


async def recover(run: Run, call: Call) -> Settled | Literal[True] | None:
    """For a call found started and unfinished: its result, True to run it again, or else held."""
    from toolturn.store.liveness import is_dead

    shown, found = call.arguments or {}, None
    if tool := run.tool(call.name):
        found = await reconcile(
            run, tool, values_for(shown, call, tool) or shown, run.context(call)
        )
    if found is False:
        if call.attempt and is_dead(call.attempt.worker):  # a frozen worker may yet finish
            return True
    elif found is not None:
        return Settled(render(found), wrote=True)
    if not call.held:
        pending = Pending(f"{call.id}.{call.attempts}", call.name, shown, "outcome_unknown")
        run.journal.record(CallHeld(time.time(), call.id, (pending,)))
    return None


async def reconcile(run: Run, tool: Tool, values: dict[str, Any], context: Context) -> Any:
    """Whether the effect happened: its result, False, or None for not known."""
    if tool.reconcile is None:
        return None
    try:
        found = await run.call_back(tool, tool.reconcile, values, context)
    except Exception as error:
        run.policy.log_exception(f"The reconcile function of {tool.name!r} failed.", error)
        return None
    if found is True:
        return "The call took effect."
    return found if found or found is False else None  # an empty answer proves nothing
