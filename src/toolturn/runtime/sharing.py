"""What the user's functions would share if they ran at once: a thread's state, or a connection."""

import functools
from typing import Any

from toolturn._util.blocking import blocked_caller, caller_state
from toolturn._util.calling import invoke
from toolturn._util.threads import Returned
from toolturn._util.turns import Turn
from toolturn.errors import NoEffect
from toolturn.runtime.databases import belongs_to_a_thread, connections_in, reaches
from toolturn.tools.context import Context
from toolturn.tools.tool import Tool


def runs_in_order(tool: Tool, connections: list[Any], *, hooked: bool) -> bool:
    """Whether its calls, with their callbacks and hooks, wait for earlier calls of this sort."""
    if not tool.is_async and caller_state():
        return True
    if not connections:
        return False
    return hooked or bool(tool.context_names) or reaches(tool.function, connections)


async def invoke_sharing(
    call: Any,
    context: Context,
    *,
    timeout: float | None,
    inline: bool = False,
    own_timeout: bool = False,
    connections: list[Any] | None = None,
    **options: Any,
) -> Returned:
    """`invoke` a bound function, on the thread that it needs and alone with its connections.

    `connections` are those in `deps`, if they are known already. A tool's `own_timeout` needs a
    worker thread, which it gets unless the caller's state could not follow.
    """
    state = caller_state()
    inline = inline or state == "bound" or (state == "portable" and not own_timeout)
    if connections is None:
        connections = connections_in(context.deps)
    if not (connections and _may_use(call, context, connections)):
        return await invoke(call, timeout=timeout, inline=inline, **options)
    if blocked_caller() and any(map(belongs_to_a_thread, connections)):
        inline = True
    turn = Turn(connections)
    with turn.taken():
        if not await turn.wait(timeout):
            details = "This call was not run, because another still has the database connection."
            return None, NoEffect(details)
        return await invoke(call, timeout=timeout, inline=inline, hold=turn.hold, **options)


def _may_use(call: functools.partial[Any], context: Context, connections: list[Any]) -> bool:
    given_context = any(value is context for value in (*call.args, *call.keywords.values()))
    return given_context or reaches(call, connections)
