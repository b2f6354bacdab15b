"""From an error reply, in any dialect, to a typed error."""

import contextlib
import json
import re
import time
from collections.abc import Mapping
from typing import Any

from toolturn._util.patterns import lazy_pattern
from toolturn._util.text import fix_surrogates, truncate
from toolturn.errors import ContextOverflow, FailureKind, ProviderError

_OVERFLOW = lazy_pattern(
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
_NO_CREDIT = lazy_pattern(
    r"insufficient_quota|credit.balance.(exhausted|is too low)|billing_(hard_limit|not_active)"
    r"|spend_limit_(exceeded|reached)|exceeded_current_quota|insufficient.(balance|credit)|余额不足",
    re.IGNORECASE,
)
# What a 429 with no telling code says about its limit.
_SHORT_PERIOD = lazy_pattern(r"minute|per.?(min|sec)|concurren|temporar|shortly", re.IGNORECASE)
_LONG_PERIOD = lazy_pattern(r"(per.?|/ ?)(day|week|month)|daily|weekly|monthly", re.IGNORECASE)
_ALLOWANCE = lazy_pattern(
    r"billing|credit|balance\b|budget|spending|usage.limit|your.{1,20}quota"
    r"|quota.{1,12}(exhausted|used up)|out of quota",
    re.IGNORECASE,
)
_DELAY_FIELD = lazy_pattern(r'"retry_?[dD]elay":\s*"(\d+(?:\.\d+)?)s"')
_DELAY_IN_WORDS = lazy_pattern(
    r"(?:try again|retry) (?:in|after) (?:(\d{1,9})m)?(\d{1,9}(?:\.\d+)?) ?(ms|s|seconds?)\b",
    re.IGNORECASE,
)
_FILTERED = lazy_pattern(r"content_filter|policy_violation|_policy$")
_STATUS_OF_WORDS = (
    (r"rate.?limit|resource.?exhausted|throttl|too.?many.?requests|usage.?limit|quota", 429),
    (r"authenticat|api.?key", 401),
    (r"permission|access.?denied", 403),
    (r"not.?found", 404),
    (r"billing", 402),
    (r"invalid|validation|bad.?request|too.?large|policy|filter|precondition", 400),
    (r"image|unsupported|mismatch", 400),
    (r"overloaded", 529),
)


def provider_error(
    body: Any, status: int | None = None, headers: Mapping[str, str] | None = None
) -> ProviderError:
    """`body` is bytes or parsed JSON. With no `status`, it came inside an HTTP 200."""
    if isinstance(body, bytes):
        body = body.decode("utf-8-sig", errors="replace")
        with contextlib.suppress(ValueError, RecursionError):
            body = json.loads(body, object_hook=_without_quoted_input)
    text = body if isinstance(body, str) else json.dumps(body, ensure_ascii=False)
    fields = _fields(body)
    detail = str(fields.get("message") or fields.get("Message") or fields.get("detail") or text)
    if isinstance(metadata := fields.get("metadata"), dict) and metadata.get("raw"):
        detail += f": {metadata['raw']}"  # OpenRouter's upstream error
    where = f"HTTP {status}" if status else "The provider failed in mid-reply"
    one_line = " ".join(fix_surrogates(detail).split())
    message = f"{where}: {truncate(one_line, 2000) or 'no message'}"
    status = status or _implied_status(fields, detail)

    code = str(fields.get("code"))
    if code == "tool_use_failed" or "invalid sequence as part of ToolUse" in detail:  # Groq; Nova
        return ProviderError(message, kind="malformed_call", status=status)
    if _FILTERED.search(code):
        return ProviderError(message, kind="refused", status=status)
    if status != 429 and _OVERFLOW.search(text):
        return ContextOverflow(message, status=status)
    headers = headers or {}
    delay = _delay(headers, text)
    if _is_quota_exhausted(status, text, delay):
        return ProviderError(message, kind="quota", status=status, retry_after=delay)
    failure = ProviderError(message, kind=_kind(status), status=status, retry_after=delay)
    if (told := headers.get("x-should-retry")) in ("true", "false"):
        failure.retryable = told == "true"
    return failure


def _without_quoted_input(fields: dict[str, Any]) -> dict[str, Any]:
    """A server built on pydantic quotes the request, whose words must not pass for its own."""
    if "loc" in fields:
        fields.pop("input", None)
    return fields


def _fields(body: Any) -> dict[str, Any]:
    error = body[0] if isinstance(body, list) and body else body
    if isinstance(error, dict):
        error = error.get("error") or error
    return error if isinstance(error, dict) else {"message": error}


def _implied_status(fields: Mapping[str, Any], detail: str) -> int:
    values = [str(fields.get(key) or "") for key in ("status_code", "code", "status", "type")]
    for value in values:
        if re.fullmatch(r"[45]\d\d", value):
            return int(value)
    for pattern, status in _STATUS_OF_WORDS:
        if re.search(pattern, " ".join(values), re.IGNORECASE):
            return status
    return 429 if re.search(r"quota|(rate|usage).limit", detail, re.IGNORECASE) else 500


def _is_quota_exhausted(status: int, text: str, delay: float | None) -> bool:
    """Whether waiting cannot help. False if unsure, since a needless retry costs only seconds."""
    if status == 402 or _NO_CREDIT.search(text):
        return True
    if status != 429:
        return False
    if "PerDay" in text:  # Google suggests a delay even so
        return True
    if delay is not None or _SHORT_PERIOD.search(text):
        return False
    if _LONG_PERIOD.search(text):
        return True
    # Google says "check your plan and billing details" of a minute's limit too.
    return bool(_ALLOWANCE.search(text)) and "RESOURCE_EXHAUSTED" not in text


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
    if "retry-after" in headers:
        from email.utils import mktime_tz, parsedate_tz

        if date := parsedate_tz(headers["retry-after"]):
            with contextlib.suppress(ValueError, OverflowError):
                return max(mktime_tz(date) - time.time(), 0)
    if field := _DELAY_FIELD.search(text):
        return float(field[1])
    if words := _DELAY_IN_WORDS.search(text):  # a limit met in mid-stream has no headers
        minutes, amount, unit = words.groups("0")
        return 60 * int(minutes) + float(amount) / (1000 if unit == "ms" else 1)
    return None
