"""From an HTTP response to a tool's value, or to the error that the classifier judges."""

import contextlib
import re
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlsplit

import msgspec

from toolturn._util.masking import Masker
from toolturn._util.schemas import Schema
from toolturn._util.text import encode
from toolturn.errors import OutcomeUnknown, ReturnedError, ToolError
from toolturn.messages import Media
from toolturn.openapi.arguments import Arguments
from toolturn.openapi.operations import is_json

_KINDS = {400: "validation", 401: "permission", 403: "permission", 422: "validation"}
_KINDS |= dict.fromkeys((408, 429, 502, 503, 504), "transient")
_NEXT_HEADER = re.compile(
    r"(?i)(x-)?([a-z]+-)?(next|continuation)(-?(page|cursor|token|link|url))*"
)
_HEADERS_FOR_NO_BODY = ("Location", "ETag", "Last-Modified")
_HEADERS_FOR_HEAD = (*_HEADERS_FOR_NO_BODY, "Content-Type", "Content-Length")
_TEXT_TYPE = re.compile(r"text/.*|.*(xml|yaml|json|jsonl|javascript|urlencoded)")
_MAX_ERROR_BYTES = 64 << 10


class Response(NamedTuple):
    status: int
    headers: Mapping[str, str]
    media_type: str
    charset: str | None
    next_url: str | None
    data: bytes
    is_cut: bool
    """The body went past the size limit."""


class HttpStatus(Exception):
    """The cause of a failure, from which the classifier reads the status."""

    def __init__(self, status: int) -> None:
        super().__init__(f"HTTP {status}")
        self.status = status


def raise_for_status(response: Response, masker: Masker) -> None:
    status = response.status
    if status < 300 or status == 304:
        return
    details: dict[str, Any] = {"status": status}
    if response.data:
        start = response._replace(data=response.data[:_MAX_ERROR_BYTES])
        details["body"] = _data_or_text(start, masker)
    if response.is_cut or len(response.data) > _MAX_ERROR_BYTES:
        details["note"] = "This is only the start of the body."
    if status < 400:
        details["location"] = masker.error(response.headers.get("Location", ""))
        details["note"] = "Redirects are not followed."
    error_type: type[ToolError] = ReturnedError
    if 400 <= status < 500:  # the server refused the request, whatever words it used
        error_type = ToolError
    elif status in (302, 303):  # how some servers answer a write that they have carried out
        error_type = OutcomeUnknown
    retry_after = response.headers.get("Retry-After")
    error = error_type(details, kind=_KINDS.get(status, "failed"), retry_after=retry_after)
    raise error from HttpStatus(status)


def value_of(response: Response, arguments: Arguments, masker: Masker) -> Any:
    """What a successful response gives the model."""
    if response.is_cut:
        note = f"The response is over the limit of {len(response.data)} bytes, and was discarded."
        if arguments.operation.is_read:
            raise ToolError(note, hint="Ask for less, with a filter or a smaller page.")
        return {"status": response.status, "note": f"The call succeeded. {note}"}
    body = _body(response, arguments.operation.method, masker)
    next_page = _next_page(response, arguments, masker)
    return {"body": body, "next_page": next_page} if next_page else body


def output_schema(body: Schema, headers: list[str]) -> Schema:
    """The schema of what `value_of` gives, for a response with this body and these headers."""
    names = [str(name).lower() for name in headers]
    is_paged = "link" in names or any(map(_NEXT_HEADER.fullmatch, names))
    if not is_paged:
        return body
    properties = {"body": body, "next_page": {"type": "object"}}
    return {
        "anyOf": [body, {"type": "object", "properties": properties, "required": [*properties]}]
    }


def _body(response: Response, method: str, masker: Masker) -> Any:
    if not response.data:
        names = _HEADERS_FOR_HEAD if method == "HEAD" else _HEADERS_FOR_NO_BODY
        headers = {n.lower(): response.headers[n] for n in names if n in response.headers}
        return {"status": response.status} | {n: masker.values(v) for n, v in headers.items()}
    if media := Media.recognise(response.data):
        if not _TEXT_TYPE.fullmatch(response.media_type):
            return media
    if _TEXT_TYPE.fullmatch(response.media_type) or _is_text(response.data):
        return _data_or_text(response, masker)
    return Media(response.data, response.media_type)


def _is_text(data: bytes) -> bool:
    try:
        return "\0" not in data.decode()
    except UnicodeDecodeError:
        return False


def _data_or_text(response: Response, masker: Masker) -> Any:
    try:
        text = response.data.decode(response.charset or "utf-8-sig", errors="replace")
    except LookupError:
        text = response.data.decode(errors="replace")
    if is_json(response.media_type):
        with contextlib.suppress(ValueError, RecursionError):
            data = msgspec.json.decode(text)
            text = encode(data).decode()  # in the one spelling that the masker knows
            masked = masker.values(text)
            return data if masked == text else msgspec.json.decode(masked)
    return masker.values(text)


def _next_page(response: Response, arguments: Arguments, masker: Masker) -> dict[str, Any]:
    found: dict[str, Any] = {
        name.lower(): masker.values(value)
        for name, value in response.headers.items()
        if value and _NEXT_HEADER.fullmatch(name)
    }
    if response.next_url:
        names = {p.name: name for name, p in arguments.parameters.items() if p.place == "query"}
        values: dict[str, list[str]] = {}
        for key, value in parse_qsl(urlsplit(response.next_url).query):
            if key in names:
                values.setdefault(names[key], []).append(masker.values(value))
        found["url"] = masker.values(response.next_url)
        found["arguments"] = {
            name: each if len(each) > 1 else each[0] for name, each in values.items()
        }
    return found
