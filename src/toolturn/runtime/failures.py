"""When a call fails: what the model is told, and whether the call may have taken effect."""

import dataclasses
import re
from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple

from toolturn._util.calling import TimedOut
from toolturn._util.patterns import lazy_pattern
from toolturn._util.text import describe
from toolturn.core.events import Effect
from toolturn.core.failures import REPEATABLE_HINT
from toolturn.errors import NoEffect, OutcomeUnknown, ReturnedError, ToolError
from toolturn.tools.serialization import as_json, returned_error

Sign = Literal[
    "timeout", "broken", "status", "crash", "unknown", "never_connected", "connection", "answered"
]
"""What one exception or text says of the request behind it. `connection` does not say when."""

_LOST = frozenset({"timeout", "broken", "status", "crash"})
_LOST_STATUSES = (500, 502, 504, 520, 524)  # the last two are a CDN's words for the same

# By class name, so that no client need be imported. The most specific class decides: urllib3's
# NewConnectionError, for a refused connection, is a subclass of its TimeoutError.
_CLASS_SIGNS: tuple[tuple[Sign, re.Pattern[str]], ...] = (
    ("timeout", lazy_pattern("Timeout|TimedOut|DeadlineExceeded")),
    (
        "never_connected",
        lazy_pattern(
            "^ConnectError|ConnectionRefused|NewConnection|EndpointConnection|ClientConnector"
            "|NameResolution|gaierror|CertVerification"
        ),
    ),
    (
        "broken",
        lazy_pattern(
            "Connection(Closed|Lost|Reset|Aborted)|Disconnect|BrokenPipe|ProtocolError|ReadError"
            "|WriteError|IncompleteRead|ChunkedEncoding|ClientPayload|BadStatusLine|SSLEOF"
        ),
    ),
    ("crash", lazy_pattern("^CancelledError|^SystemExit|^BrokenExecutor|WorkerLost")),
    ("connection", lazy_pattern("ConnectionError|TransportError|NetworkError|SSLError")),
)
_WORD_SIGNS: tuple[tuple[Sign, re.Pattern[str]], ...] = (
    (
        "timeout",
        lazy_pattern(
            r"(?i)(?<!invalid )time[ds]?[ _-]?out(?!\W*(must|should|cannot|value|is (not|too|req)))"
            r"|deadline[ _]?(was |has )?(exceeded|expired|elapsed)"
            r"|no (response|answer|reply)|(did not|didn't|not) respond|took too long|超時|超时|逾時"
        ),
    ),
    (
        "broken",
        lazy_pattern(
            r"(?i)connection[ _]?(\w+ ){0,3}(reset|clos|lost|abort|broke|drop|terminat|interrupt)"
            r"|(lost|closed|reset|dropped) (the )?connection|disconnect|hang.?up|broken.?pipe"
            r"|ECONNRESET|ECONNABORTED|EPIPE|\bEOF\b|incomplete.?(read|chunk|message)|premature"
            r"|(socket|stream|transport|side|peer) (\w+ )?(closed|closing|reset)|empty (reply|resp)"
            r"|(Read|Write|Protocol)Error|payload is not completed"
        ),
    ),
    (
        "status",
        lazy_pattern(
            r"(?i)internal.?(server.?)?(error|failure)|bad.?gateway|\A\W*(50[024]|52[04])\b(?! ?\w)"
            r"|\b(50[024]|52[04])\W+(server|error|gateway|from|response|status)"
            r"|(status|code|http(/[\d.]+)?|error|response|returned|responded|answered|occurred|got)"
            r"\W{1,4}((code|with|of|was|a)\W{1,4})?(50[024]|52[04])\b"
        ),
    ),
    (
        "crash",
        lazy_pattern(
            r"(?i)(request|operation|context|call|task) (was )?(cancell?ed|aborted)|AbortError"
            r"|CancelledError|crash|panic|segmentation|out of memory|\bkilled\b|SIG(KILL|SEGV|TERM)"
            r"|(process|server|worker) (\w+ )?(exited|died|terminated)"
            r"|\AError executing tool \S+\Z"  # all that MCP's Python SDK says of an exception
        ),
    ),
    (
        "never_connected",
        lazy_pattern(
            r"(?i)connection ?refused|actively refused|ECONNREFUSED|ENOTFOUND|EAI_AGAIN"
            r"|no such host|getaddrinfo|name or service not known|resolve host|name resolution"
            r"|(cannot|could not|failed to|unable to) (connect|establish)"
            r"|connection attempts failed"
        ),
    ),
    ("connection", lazy_pattern(r"(?i)fetch failed|failed to fetch|(network|connection) ?error")),
)
_URL = lazy_pattern(r"\bhttps?://\S+|\burl: \S+")
_MAX_WORDS = 20_000  # characters from each end of a text
_ERROR_TEXT = lazy_pattern(
    r"(?i)\W*(?:\w+\W{1,2}){0,3}?(\w*(?:error|exception)|fail(?:ed|ure)|could ?n[o']t|cannot|unable"
    r"|timed out|went wrong)\b"
)
_BARE_EXCEPTION = lazy_pattern(r"(?i)(timed out|connection (?:aborted|reset)|server disconnected)")
_OWN_MISTAKES = (ValueError, TypeError, LookupError, AttributeError, AssertionError)


class Failure(NamedTuple):
    error: ToolError | None
    """What the model is told. None leaves the returned value as it is."""
    effect: Literal["none", "probably_none", "unknown"]
    in_flight: bool = False
    """The other side may still be carrying the request out."""


def classify(
    value: Any, raised: BaseException | None, effect: Effect | None, sent: str = ""
) -> Failure | None:
    """Apply the table in docs/guides/side-effects.md to what a tool did. None is a success.

    `sent` is the call's arguments. Words that a result only repeats from them say nothing.
    """
    if raised is not None:
        signs = _signs_of(raised)
        error = _as_tool_error(raised, signs)
    elif returned := returned_error(value):
        error, signs = returned, _signs_of(returned)
    elif effect != "read" and (words := _words_of_failure(value, effect, sent)) is not None:
        return _classify_data(value, _signs_in(words), effect)
    else:
        return None

    in_flight = _is_lost(signs)
    lost = in_flight or "unknown" in signs
    if effect == "read":
        return Failure(_restated(error, ToolError), "none")
    if isinstance(error, NoEffect):
        return Failure(error, "none")
    if isinstance(error, OutcomeUnknown):
        return Failure(error, "unknown", in_flight)
    if effect == "idempotent":
        if lost or "never_connected" in signs:
            return Failure(_restated(error, OutcomeUnknown, REPEATABLE_HINT), "unknown", True)
        return Failure(error, "none")
    if lost:
        return Failure(_restated(error, OutcomeUnknown), "unknown", in_flight)
    on_purpose = isinstance(raised, ToolError) and not isinstance(raised, ReturnedError)
    if on_purpose or effect is None:
        return Failure(error, "none")
    if isinstance(error, ReturnedError) or "never_connected" in signs:
        return Failure(error, "probably_none")
    return Failure(_restated(error, OutcomeUnknown), "unknown")


def _classify_data(value: Any, signs: set[Sign], effect: Effect | None) -> Failure | None:
    """A value that is no error to toolturn, but reads like one."""
    if _is_lost(signs):
        hint = REPEATABLE_HINT if effect == "idempotent" else None
        return Failure(OutcomeUnknown(value, hint=hint), "unknown", True)
    return Failure(None, "probably_none") if effect == "write" else None


def _words_of_failure(value: Any, effect: Effect | None, sent: str) -> str | None:
    if isinstance(value, str):
        found = _ERROR_TEXT.match(value, 0, 100)
        if effect == "write" and not found:  # `return str(error)`
            found = _BARE_EXCEPTION.search(value, 0, 1000)
        return value if found and found[1].casefold() not in sent.casefold() else None
    if isinstance(value, BaseException):
        return describe(value)
    if hasattr(type(value), "model_fields") or dataclasses.is_dataclass(value):
        value = getattr(value, "__dict__", None)
    if not isinstance(value, dict):
        return None
    failed = (
        isinstance(value.get("error"), str | dict | list) and len(value["error"]) > 0,
        value.keys() == {"error"} and isinstance(value["error"], str),
        value.get("ok") is False or value.get("success") is False,
        str(value.get("status")).lower() in ("error", "failed", "failure", "timeout"),
    )
    if not any(failed):
        return None
    return "" if isinstance(value.get("error"), str) and not value["error"] else as_json(value)


def _is_lost(signs: set[Sign]) -> bool:
    return bool(signs & _LOST) or ("connection" in signs and "never_connected" not in signs)


def _as_tool_error(raised: BaseException, signs: set[Sign]) -> ToolError:
    if isinstance(raised, ToolError):
        return raised
    details = f"The call timed out: {raised}." if isinstance(raised, TimedOut) else describe(raised)
    if "timeout" in signs:
        return ToolError(details, kind="timeout")
    if signs & {"broken", "never_connected", "connection"}:
        return ToolError(details, kind="transient")
    return ToolError(
        details, kind="permission" if isinstance(raised, PermissionError) else "failed"
    )


def _restated(error: ToolError, kind: type[ToolError], hint: str | None = None) -> ToolError:
    """The same failure, as one whose outcome is, or is not, unknown."""
    if isinstance(error, OutcomeUnknown) == (kind is OutcomeUnknown):
        return error
    if hint:  # it is safe to repeat
        return kind(error.details, kind=error.kind, hint=hint, retry_after=error.retry_after)
    # The tool's own hint and delay may invite another try.
    return kind(error.details, kind="failed" if error.kind == "transient" else error.kind)


def _signs_of(error: BaseException) -> set[Sign]:
    return {sign for cause in _chain(error, set()) for sign in _own_signs(cause)}


def _chain(error: object, seen: set[int]) -> Iterator[BaseException]:
    """With the exceptions that `from None` hides: they happened all the same."""
    if not isinstance(error, BaseException) or id(error) in seen:
        return
    seen.add(id(error))
    yield error
    if isinstance(error, NoEffect):  # it has answered for its causes
        return
    reason = getattr(error, "reason", None) if isinstance(error, OSError) else None
    members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
    for inner in error.__cause__, error.__context__, reason, *members, *error.args[:2]:
        yield from _chain(inner, seen)


def _own_signs(error: BaseException) -> set[Sign]:
    if isinstance(error, NoEffect):
        return set()
    if isinstance(error, ReturnedError):
        words = error.details if isinstance(error.details, str) else as_json(error.details)
        return _signs_in(words) | _signs_in(error.kind)
    if isinstance(error, OutcomeUnknown):
        return {"unknown"}
    if isinstance(error, ToolError):
        if error.kind == "timeout":
            return {"timeout"}
        # It may quote an exception that was caught earlier. A crash is too common a subject.
        words = "" if error.kind == "validation" else describe(error)
        return _signs_in(words) & {"timeout", "broken", "status"} if words else set()
    if status := _http_status(error):
        return {"status" if status in _LOST_STATUSES else "answered"}
    for kind in type(error).__mro__:
        for sign, pattern in _CLASS_SIGNS:
            if pattern.search(kind.__name__):
                return {sign} | (_signs_in(describe(error)) if sign == "connection" else set())
    if isinstance(error, _OWN_MISTAKES):  # such as "timeout must be positive"
        return set()
    return _signs_in(describe(error))


def _signs_in(text: str) -> set[Sign]:
    if not text.strip():  # `str()` of asyncio's and httpx's timeouts
        return {"timeout"}
    ends = text if len(text) <= 2 * _MAX_WORDS else f"{text[:_MAX_WORDS]} {text[-_MAX_WORDS:]}"
    words = _URL.sub("", ends)
    return {sign for sign, pattern in _WORD_SIGNS if pattern.search(words)}


def _http_status(error: BaseException) -> int | None:
    """Where requests, httpx, aiohttp, urllib, botocore and the SDKs on top of them keep it."""
    response = getattr(error, "response", None)
    if isinstance(response, Mapping):
        found = [(response.get("ResponseMetadata") or {}).get("HTTPStatusCode")]
    else:
        found = [getattr(response, name, None) for name in ("status_code", "status")]
    found += [getattr(error, name, None) for name in ("status_code", "http_status", "status")]
    return next((status for status in found if isinstance(status, int) and status >= 300), None)


def developer_advice(raised: BaseException, failure: Failure, effect: Effect | None) -> str:
    if "SQLite objects created in a thread" in describe(raised):
        return " Declare it with inline=True, so that it runs on the caller's thread."
    if effect is None and failure.effect == "unknown":
        return " Its outcome is unknown. Declare its effect: 'read', 'idempotent' or 'write'."
    return ""
