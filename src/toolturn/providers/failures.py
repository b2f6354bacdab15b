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
from toolturn.providers.wordings import means

_MESSAGE_KEYS = (
    *("message", "Message", "msg", "detail"),
    *("error_msg", "error_message", "errorMessage", "status_msg"),
)
_CODE_KEYS = ("status_code", "statusCode", "code", "error_code", "status", "type")
_CODES_OF_SUCCESS = ("0", "200", "ok", "success")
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
    body = _parsed(body)
    text = body if isinstance(body, str) else json.dumps(body, ensure_ascii=False)
    fields = _fields(body)
    detail = str(_message_in(fields) or text)
    if isinstance(metadata := fields.get("metadata"), dict) and metadata.get("raw"):
        detail += f": {metadata['raw']}"  # OpenRouter's upstream error
    where = f"HTTP {status}" if status else "The provider failed in mid-reply"
    one_line = " ".join(fix_surrogates(detail).split())
    message = f"{where}: {truncate(one_line, 2000) or 'no message'}"
    in_a_200 = status is None
    status = status or _implied_status(fields, detail)

    code = str(fields.get("code"))
    said = f"{detail} {code}"
    if means(said, "malformed call"):
        return ProviderError(message, kind="malformed_call", status=status)
    if _FILTERED.search(code):
        return ProviderError(message, kind="refused", status=status)
    if status != 429 and (means(said, "overflow") or means(text, "overflow")):
        return ContextOverflow(message, status=status)
    headers = headers or {}
    delay = _delay(headers, text)
    if _is_quota_exhausted(status, text, delay):
        spent = ProviderError(message, kind="quota", status=status, retry_after=delay)
        return as_minute_quota(spent) if means(said, "minute quota") else spent
    if (status == 400 or in_a_200) and status != 429 and means(detail, "bad key"):
        return ProviderError(message, kind="auth", status=status)
    failure = ProviderError(message, kind=_kind(status), status=status, retry_after=delay)
    if (told := headers.get("x-should-retry")) in ("true", "false"):
        failure.retryable = told == "true"
    return failure


def raise_if_error(data: bytes) -> None:
    """For data inside an HTTP 200 that is no part of a reply, and may be a gateway's own error."""
    if not isinstance(body := _parsed(data), dict):
        return
    fields = _fields(body)
    succeeded = any(str(fields.get(key)).lower() in _CODES_OF_SUCCESS for key in _CODE_KEYS)
    if body.get("success") is False or (isinstance(_message_in(fields), str) and not succeeded):
        raise provider_error(body)


def as_minute_quota(error: ProviderError) -> ProviderError:
    """The error as it is meant by a service that calls its limit by the minute a quota."""
    if (error.kind, error.status) != ("quota", 429) or means(str(error), "lasting quota"):
        return error
    return ProviderError(str(error), kind="rate_limit", status=429, retry_after=error.retry_after)


def _parsed(body: Any) -> Any:
    if isinstance(body, bytes):
        body = body.decode("utf-8-sig", errors="replace")
        with contextlib.suppress(ValueError, RecursionError):
            body = json.loads(body, object_hook=_without_quoted_input)
    return body


def _without_quoted_input(fields: dict[str, Any]) -> dict[str, Any]:
    """A server built on pydantic quotes the request, whose words must not pass for its own."""
    if "loc" in fields:
        fields.pop("input", None)
    if "message" in fields:
        fields.pop("failed_generation", None)  # Groq quotes the model
    return fields


def _fields(body: Any) -> dict[str, Any]:
    error = _first(body)
    if isinstance(error, dict):
        error = _first(error.get("error") or error.get("errors") or error.get("base_resp") or error)
    return error if isinstance(error, dict) else {"message": error}


def _first(value: Any) -> Any:
    return value[0] if isinstance(value, list) and value else value


def _message_in(fields: Mapping[str, Any]) -> Any:
    return next(filter(None, map(fields.get, _MESSAGE_KEYS)), None)


def _implied_status(fields: Mapping[str, Any], detail: str) -> int:
    values = [str(fields.get(key) or "") for key in _CODE_KEYS]
    for value in values:
        if re.fullmatch(r"[45]\d\d", value):
            return int(value)
    for pattern, status in _STATUS_OF_WORDS:
        if re.search(pattern, " ".join(values), re.IGNORECASE):
            return status
    return 429 if re.search(r"quota|(rate|usage).limit", detail, re.IGNORECASE) else 500


def _is_quota_exhausted(status: int, text: str, delay: float | None) -> bool:
    """Whether waiting cannot help. False if unsure, since a needless retry costs only seconds."""
    if status == 402 or means(text, "no credit"):
        return True
    if status != 429:
        return means(text, "spent") and not means(text, "short period")
    if "PerDay" in text:  # Google suggests a delay even so
        return True
    if delay is not None or means(text, "short period"):
        return False
    if means(text, "long period"):
        return True
    # Google says "check your plan and billing details" of a minute's limit too.
    return means(text, "allowance") and "RESOURCE_EXHAUSTED" not in text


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
