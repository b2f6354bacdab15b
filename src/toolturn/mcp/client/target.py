"""Which server to talk to, and what must be kept out of errors and logs."""

import dataclasses
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal
from urllib.parse import parse_qsl, urlsplit

from toolturn.core.masking import Masker
from toolturn.errors import UsageError

Protocol = Literal["auto", "handshake", "sse"]

_SECRET_NAME = re.compile("(?i)key|token|secret|pass|auth|credential|cookie")
_SHORTEST_SECRET = 8  # under any other name, shorter values are settings such as "1" and "debug"
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_HEADER_VALUE = re.compile(r"[\t -~]*")


@dataclasses.dataclass(frozen=True, slots=True)
class Elicitation:
    """A server's question for the user: a form to fill in, or a page to visit."""

    server: str
    message: str
    schema: dict[str, Any] | None = None
    url: str | None = None


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class Target:
    name: str
    command: tuple[str, ...]
    url: str
    env: dict[str, str]
    cwd: str | None
    auth: Any
    protocol: Protocol
    elicit: Callable[[Elicitation], Any] | None
    start_timeout: float
    masker: Masker

    def __str__(self) -> str:
        return f"MCP server {self.name!r}"


def locate(command_or_url: Any) -> tuple[tuple[str, ...], str]:
    """The command and the URL, of which one is empty."""
    if isinstance(command_or_url, str):
        try:
            parts = urlsplit(command_or_url.strip())
            if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
                return (), parts.geturl()
        except ValueError:
            pass
    elif isinstance(command_or_url, Sequence) and command_or_url:
        words = [os.fspath(w) if isinstance(w, os.PathLike) else w for w in command_or_url]
        if words[0] and all(isinstance(word, str) and "\0" not in word for word in words):
            return tuple(words), ""
    raise UsageError(
        "An MCP server is an http or https URL, or a command as a list of strings, "
        'such as ["uvx", "mcp-server-time"].'
    )


def default_name(command: Sequence[str], url: str) -> str:
    """Without options, paths and queries, where keys are often put."""
    if url:
        return urlsplit(url).netloc.rpartition("@")[2]
    script = [word for word in command[1:3] if word not in ("-y", "-m", "-u")][:1]
    shown = [command[0], *(word for word in script if re.fullmatch(r"[\w@./][\w@./-]*", word))]
    return " ".join(map(os.path.basename, shown))


def checked_env(env: Mapping[str, Any]) -> dict[str, str]:
    checked = {k: os.fspath(v) if isinstance(v, os.PathLike) else v for k, v in env.items()}
    for name, value in checked.items():
        if not (isinstance(name, str) and re.fullmatch("[^=\0]+", name)):
            raise UsageError("env maps the names of variables to their values.")
        if not isinstance(value, str) or "\0" in value:
            raise UsageError(f"env: the value of {name} must be a string.")
    return checked


def checked_headers(headers: Any) -> dict[str, str]:
    """Checked here, since the HTTP client's own error would quote the value."""
    if not isinstance(headers, Mapping):
        raise UsageError(f"Headers are a dict of strings, not {type(headers).__name__}.")
    for name, value in headers.items():
        if not (isinstance(name, str) and _HEADER_NAME.fullmatch(name)):
            raise UsageError("A header's name may hold only letters, digits and hyphens.")
        if not (isinstance(value, str) and _HEADER_VALUE.fullmatch(value.strip())):
            raise UsageError(f"The header {name} must be one line of ASCII text.")
    return {name: value.strip() for name, value in headers.items()}


def secrets_in(values: Mapping[str, str]) -> Iterator[str]:
    for name, value in values.items():
        shortest = 4 if _SECRET_NAME.search(name) else _SHORTEST_SECRET
        token = re.sub(r"(?i)^(bearer|basic|token) +", "", value)
        if len(token) >= shortest:
            yield token


def secrets_in_url(url: str) -> Iterator[str]:
    parts = urlsplit(url)
    return secrets_in({**dict(parse_qsl(parts.query)), "password": parts.password or ""})
