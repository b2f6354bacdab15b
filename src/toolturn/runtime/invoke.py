"""Calling the user's code: a tool with its retries, its callbacks, and the hooks after it."""

import asyncio
import contextlib
import functools
import random
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from toolturn._util.calling import TimedOut, invoke
from toolturn._util.text import describe
from toolturn._util.threads import Returned, unwrap
from toolturn.core.calls import Call
from toolturn.core.events import Effect
from toolturn.core.failures import REPEATABLE_HINT
from toolturn.errors import OutcomeUnknown, ToolError
from toolturn.runtime.config import CallView, RunConfig
from toolturn.runtime.failures import classify, developer_advice
from toolturn.runtime.loading import Loaded, is_bound_to_its_thread, load
from toolturn.runtime.sharing import invoke_sharing
from toolturn.tools.arguments import restore
from toolturn.tools.callbacks import Callback
from toolturn.tools.context import Context, Paused, Suspended
from toolturn.tools.lazy import is_lazy
from toolturn.tools.tool import Tool

_MAX_RETRY_WAIT = 10.0


class Allow(Struct, frozen=True):
    """A call that may run, with exactly these values."""

    tool: Tool
    python_args: dict[str, Any]
    json_args: dict[str, Any]
    """The same, as they are shown and journalled."""
    text: str
    """The JSON that they were validated from."""
    context: Context
    repeats: tuple[str, ...] = ()
    """Earlier calls, just like it and of unknown outcome, whose idempotency key it has."""
    approved: bool = False

    @property
    def effect(self) -> Effect | None:
        """What its failures are judged by. A call that needed approval is a write."""
        if self.tool.only_reads:
            return "read"
        return "write" if self.approved else self.tool.effect

    def fresh_arguments(self) -> dict[str, Any]:
        with contextlib.suppress(ToolError):
            python_args: dict[str, Any] = self.tool.validator.validate(self.text)
            if restore(python_args, self.json_args):
                return python_args
        return self.python_args

    @property
    def must_finish(self) -> bool:
        """A cancel waits for it."""
        tool = self.tool
        writes = tool.effect == "write" or (self.approved and tool.effect != "read")
        return tool.must_finish or (writes and not tool.cancellable)


class Outcome(Struct, frozen=True):
    """How a tool's run ended."""

    value: Any = None
    exception: BaseException | None = None
    failure: ToolError | None = None
    """What the model is to be told, if the tool raised or returned an error."""
    in_flight: bool = False
    """The other side may still be carrying the request out."""
    unconfirmed: bool = False
    """A write failed, and probably had no effect."""
    original: Any = None
    """The query or lazy frame that `value` was read from."""
    retries: int = 0

    @property
    def kept(self) -> Any:
        """What the application gets as `Call.value`."""
        return self.value if self.original is None else self.original


async def call_tool(config: RunConfig, allowed: Allow, connections: list[Any]) -> Outcome:
    """Run a tool, and again after a transient error where that is safe.

    `connections` are the database connections in `deps`.
    """
    tool, python_args, effect = allowed.tool, allowed.python_args, allowed.effect
    retries = 0 if allowed.approved else tool.retries
    in_flight = False
    for attempt in range(retries + 1):
        if attempt:  # the tool may have changed them
            python_args = allowed.fresh_arguments()
        returned, raised = await _attempt(config, allowed, python_args, connections)
        value, original = returned if type(returned) is Loaded else (returned, None)
        if isinstance(raised, Suspended | Paused):
            return Outcome(None, raised)
        failure = classify(value, raised, effect, allowed.text)
        if failure is None:
            return Outcome(value, original=original, retries=attempt)
        in_flight |= failure.in_flight
        record = allowed.context.record
        may_retry = attempt < retries and not (record and record.children)  # they had their own
        wait = _retry_wait(failure.error, raised, attempt) if may_retry else None
        if wait is None:
            break
        await asyncio.sleep(wait)
    assert failure
    if raised and not isinstance(raised, ToolError):
        advice = developer_advice(raised, failure, effect)
        config.log_exception(f"Tool {tool.name!r} failed.{advice}", raised)
    error = failure.error
    if error and in_flight and failure.effect != "unknown":  # an earlier try may have worked
        error = OutcomeUnknown(error.details, kind=error.kind, hint=REPEATABLE_HINT)
    unconfirmed = failure.effect == "probably_none"
    return Outcome(value, raised, error, in_flight, unconfirmed, retries=attempt)


async def _attempt(
    config: RunConfig, allowed: Allow, python_args: dict[str, Any], connections: list[Any]
) -> Returned:
    """Run the tool once, and read what is lazy in its value."""
    tool = allowed.tool
    timeout = tool.timeout or config.tool_timeout
    value, raised = await invoke_sharing(
        tool.bind(python_args, allowed.context),
        allowed.context,
        is_async=tool.is_async,
        inline=tool.inline,
        timeout=timeout,
        own_timeout=tool.timeout is not None,
        must_finish=allowed.must_finish,
        name=tool.name,
        read=load,
        connections=connections,
    )
    if type(value) is Loaded or not is_lazy(value):
        return value, raised
    if is_bound_to_its_thread(value):
        return await invoke(lambda: load(value), is_async=True)
    # An async tool's query would block the loop, and Django refuses to run one there.
    given = functools.partial(lambda _: value, allowed.context)  # it may use what is in `deps`
    return await invoke_sharing(
        given, allowed.context, is_async=False, timeout=timeout, name=tool.name, read=load
    )


def _retry_wait(
    failure: ToolError | None, error: BaseException | None, attempt: int
) -> float | None:
    """Seconds before the next try, or None if there is to be none."""
    if failure is None:
        return None
    client_timed_out = (
        failure.kind == "timeout" and error and not isinstance(error, TimedOut | ToolError)
    )
    if not (failure.kind == "transient" or client_timed_out):
        return None
    backoff: float = 0.2 * 2**attempt * random.uniform(0.5, 1)
    wait = backoff if failure.retry_after is None else failure.retry_after
    return wait if wait <= _MAX_RETRY_WAIT else None


async def after_hooks(config: RunConfig, call: Call, allowed: Allow, outcome: Outcome) -> Outcome:
    """An error's details pass the hooks too, since they can have what a result would."""
    failure = outcome.failure
    kind = failure.kind if failure else None
    view = CallView(call.id, call.name, allowed.python_args, allowed.context, kind)
    shown = failure.details if failure else outcome.value
    for hook in config.hooks_for("after_call"):
        try:
            new = await config.call_hook(hook, allowed.context, view, shown)
        except Exception as error:
            config.log_exception(f"A hook after {call.name!r} raised.", error)
            why = error.details if isinstance(error, ToolError) else type(error).__name__
            shown = f"The call ran, but a check withheld its result: {why}"
            hint = "Do not repeat it. Tell the user."
            failure = failure or ToolError(kind="permission", hint=hint)
            break
        shown = shown if new is None else new
    if failure is None:
        return outcome if shown is outcome.value else replace(outcome, value=shown, original=None)
    same = OutcomeUnknown if isinstance(failure, OutcomeUnknown) else ToolError
    failure = same(shown, kind=failure.kind, hint=failure.hint, retry_after=failure.retry_after)
    return replace(outcome, value=None, failure=failure, original=None)


async def call_back(
    config: RunConfig, tool: Tool, callback: Callback, python_args: dict[str, Any], context: Context
) -> Any:
    """Call one of a tool's callbacks, on the same terms as the tool."""
    value, error = await invoke_sharing(
        callback.bind(python_args, context),
        context,
        is_async=callback.is_async,
        inline=tool.inline,
        timeout=tool.timeout or config.tool_timeout,
    )
    if error and not isinstance(error, Exception):
        raise RuntimeError(describe(error)) from error
    return unwrap((value, error))


async def reconcile(
    config: RunConfig, tool: Tool, python_args: dict[str, Any], context: Context
) -> Any:
    """Whether a call's effect happened: its result, False, or None for not known."""
    if tool.reconcile is None:
        return None
    try:
        found = await call_back(config, tool, tool.reconcile, python_args, context)
    except Exception as error:
        config.log_exception(f"The reconcile function of {tool.name!r} failed.", error)
        return None
    if found is True:
        return "The call took effect."
    return found if found or found is False else None  # an empty answer proves nothing
