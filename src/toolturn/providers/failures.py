"""From an error reply, in any dialect, to a typed error."""

import contextlib
import json
import re
import time
from collections.abc import Mapping
from typing import Any

from toolturn.core.errors import ContextOverflow, FailureKind, ProviderError
from toolturn.core.jsontext import clip, well_formed

_OVERFLOW = re.compile(
    r"context_length_exceeded|prompt is too long|input token count|number of tokens allowed"
    r"|input is too long|input tokens exceeded|maximum context length|exceeded max context length"
    r"|reduce the length of the messages|exceed_context_size_error|no user query found in messages"
    r"|exceeds? the (available |model's )?context|context.window.exceeded|maximum prompt length"
    r"|exceed context limit|exceeded model token limit|context.length.exceeded|prompt exceeds max"
    r"|(longer|greater) than the .{0,20}(context|model) length|context length of only"
    r"|max_new_tokens. must be|range of input length|too many (input )?tokens(?!.{0,40}wait)"
    r"|input tokens exceed|prompt too long",
    re.IGNORECASE,
)
_SPENT = re.compile(
    r"insufficient_quota|credit_balance_exhausted|billing_hard_limit_reached|spend_limit"
    r"|credit balance is too low|PerDay|exceeded_current_quota_error"
)
_DAILY = re.compile(r"per.?day|daily (quota|limit)|insufficient.balance", re.IGNORECASE)
_RETRY_DELAY = re.compile(r'"retry_?[dD]elay":\s*"(\d+(?:\.\d+)?)s"')
_STATUS_OF_WORDS = (
    (r"rate.?limit|resource.?exhausted|throttl|too.?many.?requests", 429),
    (r"authenticat|api.?key", 401),
    (r"permission|access.?denied", 403),
    (r"not.?found", 404),
    (r"billing", 402),
    (r"invalid|validation|bad.?request|too.?large|policy|precondition", 400),
    (r"overloaded", 529),
)


def provider_error(
    body: Any, status: int | None = None, headers: Mapping[str, str] | None = None
) -> ProviderError:
    """`body` is bytes or parsed JSON. With no `status`, it came inside an HTTP 200."""
    if isinstance(body, bytes):
        body = body.decode(errors="replace")
        with contextlib.suppress(ValueError, RecursionError):
            body = json.loads(body)
    text = body if isinstance(body, str) else json.dumps(body)
    error = body[0] if isinstance(body, list) and body else body
    if isinstance(error, dict):
        error = error.get("error") or error
    fields = error if isinstance(error, dict) else {"message": error}
    said = str(fields.get("message") or fields.get("Message") or fields.get("detail") or text)
    if isinstance(metadata := fields.get("metadata"), dict) and metadata.get("raw"):
        said += f": {metadata['raw']}"  # OpenRouter's upstream error
    where = f"HTTP {status}" if status else "The provider failed in mid-reply"
    message = f"{where}: {clip(' '.join(well_formed(said).split()), 2000) or 'no message'}"
    status = status or _implied_status(fields)

    if fields.get("code") == "tool_use_failed":
        return ProviderError(message, kind="malformed_call", status=status)
    if status != 429 and _OVERFLOW.search(text):
        return ContextOverflow(message, status=status)
    headers = headers or {}
    delay = _delay(headers, text)
    spent = status == 402 or _SPENT.search(text) or (delay is None and _DAILY.search(text))
    kind = "quota" if spent else _kind(status)
    failure = ProviderError(message, kind=kind, status=status, retry_after=delay)
    if kind != "quota" and (told := headers.get("x-should-retry")) in ("true", "false"):
        failure.retryable = told == "true"
    return failure


def _implied_status(fields: Mapping[str, Any]) -> int:
    values = [str(fields.get(key) or "") for key in ("status_code", "code", "status", "type")]
    for value in values:
        if re.fullmatch(r"[45]\d\d", value):
            return int(value)
    words = " ".join(values)
    return next(
        (code for pattern, code in _STATUS_OF_WORDS if re.search(pattern, words, re.I)), 500
    )


def _kind(status: int) -> FailureKind:
    if status in (401, 403):
        return "auth"
    if status == 429:
        return "rate_limit"
    if status == 408:
        return "timeout"
    return "server" if status >= 500 or status == 409 else "request"


def _delay(headers: Mapping[str, str], text: str) -> float | None:
    for name, scale in ("retry-after-ms", 1000), ("retry-after", 1):
        if re.fullmatch(r"\d+(\.\d+)?", value := headers.get(name, "").strip()):
            return float(value) / scale
    if value:
        from email.utils import mktime_tz, parsedate_tz

        if date := parsedate_tz(value):
            with contextlib.suppress(ValueError, OverflowError):
                return max(mktime_tz(date) - time.time(), 0)
    return float(match[1]) if (match := _RETRY_DELAY.search(text)) else None
