"""Running one cleared call: its retries, then the hooks on its outcome."""

import asyncio
import random
from typing import Any

from toolturn.core.failures import REPEATABLE_HINT
from toolturn.core.state import Call
from toolturn.errors import OutcomeUnknown, ToolError
from toolturn.runtime.calls.faults import classify, developer_advice, may_be_in_flight
from toolturn.runtime.calls.run import Cleared
from toolturn.runtime.calls.shown import values_for
from toolturn.runtime.config import CallView, Policy
from toolturn.runtime.invoke import TimedOut, invoke
from toolturn.tools.context import Suspended
from toolturn.tools.serialization import returned_error

_LONGEST_RETRY_WAIT = 10.0


async def attempts(
    policy: Policy, call: Call, cleared: Cleared
) -> tuple[Any, BaseException | None, ToolError | None]:
    """What the tool returned, what it raised, and the failure that the model is to be told of."""
    tool = cleared.tool
    effect = "write" if call.approved is not None and tool.effect != "read" else tool.effect
    retries = tool.retries if call.approved is None else 0
    values, in_flight = cleared.values, False
    for attempt in range(retries + 1):
        if attempt:  # the tool may have changed them
            values = values_for(cleared.shown, call, tool) or values
        value, error = await invoke(
            tool.bind(values, cleared.context),
            is_async=tool.is_async,
            inline=tool.inline,
            timeout=tool.timeout or policy.tool_timeout,
            steadfast=tool.must_finish,
        )
        if error is None:
            if (failure := returned_error(value)) is None:
                return value, None, None
        elif isinstance(error, Suspended):
            return None, error, None
        else:
            failure = classify(error, effect, ours=isinstance(error, TimedOut))
            in_flight |= not isinstance(error, ToolError) and may_be_in_flight(error)
        passing = failure.kind == "transient" or (
            failure.kind == "timeout" and error and not isinstance(error, TimedOut | ToolError)
        )
        wait = failure.retry_after
        wait = 0.2 * 2**attempt * random.uniform(0.5, 1) if wait is None else wait
        if not passing or attempt == retries or not wait <= _LONGEST_RETRY_WAIT:
            break
        await asyncio.sleep(wait)
    if error and failure and not isinstance(error, ToolError):
        advice = developer_advice(error, failure, effect)
        policy.log_exception(f"Tool {tool.name!r} failed.{advice}", error)
    if in_flight and effect == "idempotent" and failure:
        failure = OutcomeUnknown(failure.details, kind=failure.kind, hint=REPEATABLE_HINT)
    return value, error, failure


async def after_hooks(
    policy: Policy, call: Call, cleared: Cleared, value: Any, failure: ToolError | None
) -> tuple[Any, ToolError | None]:
    """An error's details pass the hooks too, since they can hold what a result would."""
    kind = failure.kind if failure else None
    view = CallView(call.id, call.name, cleared.values, cleared.context, kind)
    shown = failure.details if failure else value
    for hook in policy.hooks_for("after_call"):
        try:
            new = await policy.call_hook(hook, view, shown)
        except Exception as error:
            policy.log_exception(f"A hook after {call.name!r} raised.", error)
            why = error.details if isinstance(error, ToolError) else type(error).__name__
            shown = f"The call ran, but a check withheld its result: {why}"
            failure = failure or ToolError(
                kind="permission", hint="Do not repeat it. Tell the user."
            )
            break
        shown = shown if new is None else new
    if failure is None:
        return shown, None
    same = OutcomeUnknown if isinstance(failure, OutcomeUnknown) else ToolError
    return None, same(shown, kind=failure.kind, hint=failure.hint, retry_after=failure.retry_after)
