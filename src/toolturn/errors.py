"""The exception tree."""

import functools
import math
from datetime import timedelta
from typing import Any, Literal

FailureKind = Literal[
    "auth",
    "connection",
    "context_overflow",
    "cut_short",
    "invalid_reply",
    "malformed_call",
    "quota",
    "rate_limit",
    "refused",
    "request",
    "server",
    "timeout",
]
_TRANSIENT_FAILURES = frozenset({"connection", "cut_short", "rate_limit", "server", "timeout"})


class ToolturnError(Exception):
    """The base of every error that toolturn raises."""

    result: Any = None
    """The `Result` so far, when the error ended a run."""

    def __reduce__(self) -> tuple[Any, ...]:
        # For process pools and task queues. A result holds locks, so it stays behind.
        return type(self), self.args, {k: v for k, v in vars(self).items() if k != "result"}


class ToolDefinitionError(ToolturnError):
    """A tool cannot be declared as it is written."""


class UsageError(ToolturnError, ValueError):
    """A setting, key, extra or input is missing or wrong."""


class ProviderError(ToolturnError):
    """A request to the model failed, or its reply cannot be used."""

    def __init__(
        self,
        message: str,
        *,
        kind: FailureKind = "request",
        status: int | None = None,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.status = status
        self.retry_after = retry_after
        self.retryable = kind in _TRANSIENT_FAILURES


class ContextOverflow(ProviderError):
    """The conversation does not fit the model's context."""

    def __init__(self, message: str, *, status: int | None = None) -> None:
        super().__init__(message, kind="context_overflow", status=status)


class LimitExceeded(ToolturnError):
    """A run or an input went past one of its bounds."""


class Refused(ToolturnError):
    """A hook refused a request or a reply."""


class RunBusy(ToolturnError):
    """Another worker has the run's lease."""


class StoreError(ToolturnError):
    """The journal cannot be read or written."""


class ApprovalRequired(ToolturnError):
    """Calls need a decision, and there is nobody to ask."""

    def __init__(self, message: str, pending: tuple[Any, ...] = ()) -> None:
        super().__init__(message)
        self.pending = pending


class ToolError(Exception):
    """Raised by a tool to tell the model what went wrong. It says that the tool had no effect,
    unless a timeout, a broken connection or a server's crash caused it.

    Args:
        message: What happened.
        details: The same, or more about it, as any JSON data.
        kind: `validation`, `transient`, `permission`, `timeout`, `failed`, or a word of your own.
        hint: What the model should do next.
        retry_after: Seconds to wait before another try. It makes the default kind `transient`.
    """

    # For a subclass that skips the constructor.
    kind: str = "failed"
    hint: str | None = None
    retry_after: float | None = None

    @functools.cached_property
    def details(self) -> Any:
        """What the model is told."""
        return str(self)

    def __init__(
        self,
        message: Any = "",
        *,
        details: Any = None,
        kind: str | None = None,
        hint: str | None = None,
        retry_after: float | str | timedelta | None = None,
    ) -> None:
        if details is None:
            details = message
        elif message:
            details = {"message": message, "details": details}
        super().__init__(details)
        self.details = details
        self.kind = kind or ("failed" if retry_after is None else "transient")
        self.hint = hint
        self.retry_after = _seconds(retry_after)


def _seconds(delay: Any) -> float | None:
    """A delay often comes straight from a header."""
    try:
        seconds = delay.total_seconds() if isinstance(delay, timedelta) else float(delay)
    except (TypeError, ValueError, OverflowError):
        return None
    return seconds if 0 <= seconds < math.inf else None


class OutcomeUnknown(ToolError):
    """Raised by a tool that cannot tell whether its effect happened."""


class NoEffect(ToolError):
    """Raised by a tool that knows that it had no effect, even though a timeout caused the error."""


class ReturnedError(ToolError):
    """An error that a tool returned or a server reported, which promises nothing of its effect.

    Raise it to pass on such an error. Its words decide whether the outcome is unknown.
    """


def missing_extra(extra: str, feature: str) -> UsageError:
    return UsageError(
        f"{feature} needs the {extra!r} extra. Install toolturn again with it; "
        f"in a clone: pip install '.[{extra}]'"
    )
