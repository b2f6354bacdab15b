"""From what a tool raised to what the model is told."""

from collections.abc import Iterator

from toolturn._util.patterns import lazy_pattern
from toolturn._util.text import describe
from toolturn.core.events import Effect
from toolturn.errors import OutcomeUnknown, ToolError

# By name, so that no HTTP client need be imported: requests, httpx, aiohttp, urllib3, botocore.
_TIMEOUTS = lazy_pattern("Timeout|TimedOut|DeadlineExceeded")
_BROKEN_CONNECTIONS = lazy_pattern(
    "Connect(ion)?(Error|Closed|Lost|Reset)|Disconnect|TransportError|NetworkError|ProtocolError"
    "|IncompleteRead|ChunkedEncoding|ClientPayload|BadStatusLine|SSLError|gaierror|CancelledError"
)


def _class_names(error: BaseException | None, seen: set[int]) -> Iterator[str]:
    if error is None or id(error) in seen:
        return
    seen.add(id(error))
    yield from (kind.__name__ for kind in type(error).__mro__)
    reason = getattr(error, "reason", None) if isinstance(error, OSError) else None
    members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
    for inner in error.__cause__, error.__context__, reason, *members:
        if isinstance(inner, BaseException):
            yield from _class_names(inner, seen)


def may_be_in_flight(error: BaseException) -> bool:
    """Whether the other side may still be carrying out a request that this error gave up on."""
    names = " ".join(_class_names(error, set()))
    return bool(_TIMEOUTS.search(names) or _BROKEN_CONNECTIONS.search(names))


def classify(error: BaseException, effect: Effect | None, *, ours: bool = False) -> ToolError:
    """`ours` says that the error is toolturn's own time limit."""
    if isinstance(error, ToolError):
        if not hasattr(error, "retry_after"):  # a subclass that skips our constructor
            ToolError.__init__(
                error,
                getattr(error, "details", str(error)),
                kind=getattr(error, "kind", None),
                hint=getattr(error, "hint", None),
            )
        return error
    names = " ".join(_class_names(error, set()))
    timeout, broken = _TIMEOUTS.search(names), _BROKEN_CONNECTIONS.search(names)
    details = f"The call timed out: {error}." if ours else describe(error)
    kind = (
        "timeout" if timeout else "permission" if isinstance(error, PermissionError) else "failed"
    )
    if effect == "write" or (effect is None and (timeout or broken)):
        return OutcomeUnknown(details, kind=kind)
    if broken and not timeout and "CancelledError" not in names:
        kind = "transient"
    return ToolError(details, kind=kind)


def developer_advice(error: BaseException, failure: ToolError, effect: Effect | None) -> str:
    if "SQLite objects created in a thread" in describe(error):
        return " Declare it with inline=True, so that it runs on the caller's thread."
    if effect is None and isinstance(failure, OutcomeUnknown):
        return " Its outcome is unknown. Declare its effect: 'read', 'idempotent' or 'write'."
    return ""
