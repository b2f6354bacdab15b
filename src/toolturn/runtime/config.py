"""The settings that every way of running a tool shares."""

import asyncio
import contextlib
import inspect
import logging
import traceback
from collections.abc import Callable, Sequence
from typing import Any

from msgspec import Struct

from toolturn._util.options import check_each, check_limit, check_number
from toolturn.core.events import Pending
from toolturn.core.masking import Masker
from toolturn.core.messages import Reply, Request
from toolturn.errors import UsageError
from toolturn.tools.context import Context
from toolturn.tools.tool import SHORTEST_TIMEOUT, SMALLEST_CAP

log = logging.getLogger("toolturn")

Approver = Callable[[Pending], Any]
"""Returns True to approve, a dict to edit the arguments, and False or a reason to deny."""


class CallView(Struct, frozen=True):
    """A call as a hook sees it."""

    id: str
    name: str
    arguments: dict[str, Any]
    context: Context
    error: str | None = None
    """After a call that failed, the kind of error. The hook is then given its details."""


class Hooks(Struct, frozen=True, kw_only=True):
    """Each hook returns a replacement, or None to change nothing. One that raises refuses.

    Hooks may be async. They run on the event loop, so they must not block.
    """

    before_request: Callable[[Request], Any] | None = None
    after_reply: Callable[[Reply], Any] | None = None
    before_call: Callable[[CallView], Any] | None = None
    after_call: Callable[[CallView, Any], Any] | None = None


class Policy(Struct, frozen=True, kw_only=True):
    masker: Masker
    approver: Approver | None = None
    approval_ttl: float | None = None
    hooks: Sequence[Hooks] = ()
    tool_timeout: float | None = 120
    max_result_bytes: int | None = 5 * 1024
    max_concurrency: int = 64
    for_model: bool = True
    """Results may carry hints that are meant for a model."""

    def __post_init__(self) -> None:
        check_number("max_concurrency", self.max_concurrency, 1, whole=True)
        check_limit("max_result_bytes", self.max_result_bytes, SMALLEST_CAP, whole=True)
        check_limit("tool_timeout", self.tool_timeout, SHORTEST_TIMEOUT)
        check_limit("approval_ttl", self.approval_ttl, 0)
        check_each("hooks", self.hooks, Hooks, "Hooks, such as Hooks(before_call=check)")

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
        """Log the real exception, or only its masked traceback if it holds a secret."""
        if not log.isEnabledFor(logging.WARNING):
            return
        raw = "".join(traceback.format_exception(error))
        if (masked := self.masker.error(raw)) == raw:
            log.warning("%s", message, exc_info=error)
        else:
            log.warning("%s\n%s", message, masked.rstrip())


def checked_approver(approver: Approver | None) -> Approver | None:
    """One that cannot be called would deny every call."""
    try:
        with contextlib.suppress(ValueError):  # a builtin has no signature
            if approver is not None:
                inspect.signature(approver).bind(None)
    except TypeError:
        raise UsageError("approver is a function of one argument, the Pending call.") from None
    return approver
