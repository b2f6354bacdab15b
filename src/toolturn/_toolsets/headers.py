"""The headers that a user gives for a server, and the secrets in them."""

import functools
import re
from collections.abc import Awaitable, Callable, Iterator, Mapping
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from toolturn._util.calling import invoke, is_async
from toolturn._util.text import describe
from toolturn.errors import UsageError

Headers = Mapping[str, str] | Awaitable[Mapping[str, str]]

_SECRET_NAME = re.compile("(?i)key|token|secret|pass|auth|credential|cookie")
MIN_SECRET_LENGTH = 8  # under any other name, shorter values are settings such as "debug"
HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_HEADER_VALUE = re.compile(r"[\t -~]*")


async def call_callback(
    function: Callable[..., Any], *arguments: Any, timeout: float | None = None
) -> tuple[Any, BaseException | None]:
    """Call a function of the user's, blocking or async. Returns its value and its error."""
    call = functools.partial(function, *arguments)
    return await invoke(call, is_async=is_async(function), timeout=timeout)


def checked_headers(headers: Any) -> dict[str, str]:
    """Checked here, since the HTTP client's own error would quote the value."""
    if not isinstance(headers, Mapping):
        raise UsageError(f"Headers are a dict of strings, not {type(headers).__name__}.")
    for name, value in headers.items():
        if not (isinstance(name, str) and HEADER_NAME.fullmatch(name)):
            raise UsageError("A header's name may hold only letters, digits and hyphens.")
        if not (isinstance(value, str) and _HEADER_VALUE.fullmatch(value.strip())):
            raise UsageError(f"The header {name} must be one line of ASCII text.")
    return {name: value.strip() for name, value in headers.items()}


async def computed_headers(
    function: Callable[[], Headers], timeout: float, failure: Callable[[str], Exception]
) -> dict[str, str]:
    """What a user's function gives. If it fails, `failure` masks the cause and makes the error."""
    headers, error = await call_callback(function, timeout=timeout)
    if error is None:
        try:
            return checked_headers(headers)
        except UsageError as invalid:
            error = invalid
    raise failure(describe(error))  # outside the handler, so that no unmasked error is attached


def secrets_in(values: Mapping[str, str]) -> Iterator[str]:
    """The values that may be credentials, judged by name and length."""
    for name, value in values.items():
        min_length = 4 if _SECRET_NAME.search(name) else MIN_SECRET_LENGTH
        token = re.sub(r"(?i)^(bearer|basic|token) +", "", value)
        if len(token) >= min_length:
            yield token


def secrets_in_url(url: str) -> Iterator[str]:
    parts = urlsplit(url)
    return secrets_in({**dict(parse_qsl(parts.query)), "password": parts.password or ""})
