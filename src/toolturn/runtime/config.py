"""What the runs of one agent or toolbox have in common."""

import asyncio
import contextlib
import functools
import inspect
import logging
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from toolturn._util.calling import is_async
from toolturn._util.log import log
from toolturn._util.masking import Masker
from toolturn._util.options import as_list, check_each, check_limit, check_number
from toolturn._util.text import describe
from toolturn._util.threads import unwrap
from toolturn.core.events import Pending
from toolturn.core.messages import AUTO, ToolChoice, Usage
from toolturn.core.steps import Limits
from toolturn.errors import Refused, UsageError, missing_extra
from toolturn.providers.prices import cost, price_library
from toolturn.runtime.journal import Journals
from toolturn.runtime.model import Model
from toolturn.runtime.sharing import invoke_sharing
from toolturn.telemetry import Listener, Spans
from toolturn.tools.callbacks import with_context
from toolturn.tools.context import Context
from toolturn.tools.output import Output
from toolturn.tools.registry import ToolRegistry
from toolturn.tools.tool import MIN_RESULT_BYTES, MIN_TIMEOUT

Approver = Callable[[Pending], Any]
"""Returns True to approve, a dict to edit the arguments, and False or a reason to deny."""


Instruction = str | Callable[..., Any]
Instructions = Instruction | Sequence[Instruction] | None
"""Text, a function that gives text and may take `ctx`, or a list of these."""


class CallView(Struct, frozen=True):
    """A call as a hook sees it."""

    id: str
    name: str
    arguments: dict[str, Any]
    """The validated Python values."""
    context: Context
    error: str | None = None
    """After a call that failed, the kind of error. The hook is then given its details."""


class RequireApproval(Struct, frozen=True):
    """Returned by a `before_call` hook, it makes the call wait for approval."""

    reason: str = ""
    """Shown to whoever decides, in `Pending.preview`."""


class Hooks(Struct, frozen=True, kw_only=True):
    """Each hook returns a replacement, or None to change nothing. One that raises refuses.

    Hooks may be async. They run on the event loop, so they must not block. One that has a
    parameter named `ctx` gets the `Context` there.
    """

    before_prompt: Callable[..., Any] | None = None
    """Gets each prompt once, before anything is kept, and may return another."""
    before_request: Callable[..., Any] | None = None
    """Gets each `Request` to the model, and may return another."""
    after_reply: Callable[..., Any] | None = None
    """Gets each `Reply` before any of it is streamed or run, and may return another."""
    before_call: Callable[..., Any] | None = None
    """Gets a valid call's `CallView`. It may return other arguments, False or `RequireApproval`."""
    after_call: Callable[..., Any] | None = None
    """Gets each call with its value, or its error's details, and may return another."""


class RunConfig(Struct, frozen=True, kw_only=True):
    """The options of `Agent`, checked. A `Toolbox` has those about calls, and no model."""

    registry: ToolRegistry
    journals: Journals
    masker: Masker
    scopes: frozenset[str]
    listeners: list[Listener | Spans]
    hooks: Sequence[Hooks]
    approver: Approver | None
    parallel: bool
    tool_timeout: float | None
    max_result_bytes: int | None
    max_concurrency: int
    approval_ttl: float | None = None
    can_pause: bool = True
    """False for a toolbox's run, unless a gateway will resume it."""
    for_model: bool = True
    """A model reads the results, so they are truncated and may carry hints."""

    models: Sequence[Model] = ()
    instructions: Sequence[Instruction] = ()
    validate: Callable[..., Any] | None = None
    forced: Mapping[str, Any] = {}
    """What `Agent.override` puts in place of a run's options."""
    choices: tuple[tuple[ToolChoice, ...], ToolChoice] = ((), AUTO)
    limits: Limits = Limits()
    output: Output | None = None
    tool_search: bool | None = False
    compact: bool = True
    time_budget: float | None = None
    cost_budget: float | None = None

    def checked(self) -> "RunConfig":
        check_number("max_concurrency", self.max_concurrency, 1, whole=True)
        check_limit("max_result_bytes", self.max_result_bytes, MIN_RESULT_BYTES, whole=True)
        check_limit("tool_timeout", self.tool_timeout, MIN_TIMEOUT)
        check_limit("approval_ttl", self.approval_ttl, 0)
        check_limit("token_budget", self.limits.tokens, 0)
        check_limit("time_budget", self.time_budget, 0)
        check_limit("cost_budget", self.cost_budget, 0)
        check_number("max_rounds", self.limits.rounds, 1, whole=True)
        check_number("max_corrections", self.limits.corrections, 0, whole=True)
        check_each("hooks", self.hooks, Hooks, "Hooks, such as Hooks(before_call=check)")
        if self.validate is not None:
            _check_callable("validate", self.validate, "the answer", None)
        if self.approver is not None:
            _check_approver(self.approver)
        if self.cost_budget is not None:
            _require_prices(self.models)
        return self

    def with_models(self, given: Any) -> "RunConfig":
        models = read_models(given)
        masker = Masker(including=[self.masker, *(model.masker for model in models)])
        return replace(self, models=models, masker=masker)

    def hooks_for(self, point: str) -> list[Callable[..., Any]]:
        return [hook for hooks in self.hooks if (hook := getattr(hooks, point))]

    async def through_hooks(self, point: str, value: Any, kind: Any, context: Context) -> Any:
        """A prompt, a request or a reply, as the hooks leave it. Raises `Refused`."""
        for hook in self.hooks_for(point):
            try:
                new = await self.call_hook(hook, context, value)
                if not (new is None or isinstance(new, kind)):
                    raise TypeError(f"{point} must return what it was given or None, not {new!r}")
            except Exception as error:
                raise Refused(self.masker.error(f"A hook refused: {describe(error)}")) from error
            value = value if new is None else new
        return value

    async def call_function(
        self, function: Callable[..., Any], context: Context, *args: Any
    ) -> Any:
        """Call instructions or `validate`, which may block, on the terms of a tool."""
        bound = with_context(function, context, *args)
        timeout = self.tool_timeout
        outcome = await invoke_sharing(bound, context, is_async=is_async(function), timeout=timeout)
        return unwrap(outcome)

    async def call_hook(self, hook: Callable[..., Any], context: Context, *arguments: Any) -> Any:
        try:
            value = with_context(hook, context, *arguments)()
            if inspect.isawaitable(value):
                return await asyncio.wait_for(value, self.tool_timeout)
        except SystemExit as error:  # it would stop the event loop
            raise RuntimeError(f"the hook exited with {error.code!r}") from error
        return value

    def log_exception(self, message: str, error: BaseException) -> None:
        """Log the real exception, or only its masked traceback if that has a secret."""
        if not log.isEnabledFor(logging.WARNING):
            return
        raw = "".join(traceback.format_exception(error))
        masked = self.masker.error(raw)
        if masked == raw:
            log.warning("%s", message, exc_info=error)
        else:
            log.warning("%s\n%s", message, masked.rstrip())


def read_instructions(given: Instructions) -> tuple[Instruction, ...]:
    instructions = tuple(as_list(given))
    check_each("instructions", instructions, (str, Callable), "text or functions")
    for instruction in instructions:
        if callable(instruction):
            _check_callable("instructions", instruction, "nothing")
    return instructions


def read_models(given: Any) -> list[Model]:
    models = [model if isinstance(model, Model) else Model(model) for model in as_list(given)]
    if not models:
        raise UsageError(
            "An agent needs a model, such as 'local:' or 'anthropic:claude-sonnet-5-6'."
        )
    return models


def read_output(wanted: Any) -> Output | None:
    if wanted is None or wanted is str:
        return None
    return _output_of_class(wanted) if isinstance(wanted, type) else Output(wanted)


_output_of_class = functools.lru_cache(maxsize=128)(Output)  # `run(output=)` asks each time


def _require_prices(models: Sequence[Model]) -> None:
    if price_library() is None:
        raise missing_extra("prices", "A cost budget")
    for model in models:
        if cost(model.spec, Usage(1, 1), time.time()) is None:
            raise UsageError(
                f"No price is known for {model.spec}, so a cost budget cannot be kept."
            )


def _check_callable(option: str, function: Any, takes: str, *arguments: Any) -> None:
    try:
        with contextlib.suppress(ValueError):  # a builtin has no signature
            bound = with_context(function, Context(None), *arguments)
            inspect.signature(function).bind(*bound.args, **bound.keywords)
    except TypeError:
        raise UsageError(f"A function for {option}= takes {takes}, and may take `ctx`.") from None


def _check_approver(approver: Approver) -> None:
    """One that cannot be called would deny every call."""
    try:
        with contextlib.suppress(ValueError):  # a builtin has no signature
            inspect.signature(approver).bind(None)
    except TypeError:
        raise UsageError("approver is a function of one argument, the Pending call.") from None
