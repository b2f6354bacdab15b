"""What the runs of one agent or toolbox have in common."""

import asyncio
import contextlib
import inspect
import logging
import traceback
from collections.abc import Callable, Sequence
from typing import Any

from msgspec import Struct

from toolturn._util.log import log
from toolturn._util.masking import Masker
from toolturn._util.options import check_each, check_limit, check_number
from toolturn.core.events import Pending
from toolturn.core.messages import AUTO, Reply, Request, ToolChoice
from toolturn.core.steps import Limits
from toolturn.errors import UsageError
from toolturn.runtime.journal import Journals
from toolturn.runtime.model import Model
from toolturn.telemetry import Listener, Spans
from toolturn.tools.context import Context
from toolturn.tools.output import Output
from toolturn.tools.registry import ToolRegistry
from toolturn.tools.tool import MIN_RESULT_BYTES, MIN_TIMEOUT

Approver = Callable[[Pending], Any]
"""Returns True to approve, a dict to edit the arguments, and False or a reason to deny."""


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

    Hooks may be async. They run on the event loop, so they must not block.
    """

    before_request: Callable[[Request], Any] | None = None
    """Gets each request to the model, and may return another."""
    after_reply: Callable[[Reply], Any] | None = None
    """Gets each reply before any of it is streamed or run, and may return another."""
    before_call: Callable[[CallView], Any] | None = None
    """Gets each valid call. It may return other arguments, False or a `RequireApproval`."""
    after_call: Callable[[CallView, Any], Any] | None = None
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
    for_model: bool = True
    """A model reads the results, so they are truncated and may carry hints."""

    models: Sequence[Model] = ()
    instructions: str = ""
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
        if self.approver is not None:
            _check_approver(self.approver)
        return self

    def hooks_for(self, point: str) -> list[Callable[..., Any]]:
        return [hook for hooks in self.hooks if (hook := getattr(hooks, point))]

    async def call_hook(self, hook: Callable[..., Any], *arguments: Any) -> Any:
        try:
            value = hook(*arguments)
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


def _check_approver(approver: Approver) -> None:
    """One that cannot be called would deny every call."""
    try:
        with contextlib.suppress(ValueError):  # a builtin has no signature
            inspect.signature(approver).bind(None)
    except TypeError:
        raise UsageError("approver is a function of one argument, the Pending call.") from None
