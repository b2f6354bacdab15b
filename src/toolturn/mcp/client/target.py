"""Which server to talk to, whom a request is for, and what is masked in errors and logs."""

import asyncio
import contextvars
import dataclasses
import logging
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal
from urllib.parse import urlsplit

from toolturn._toolsets.headers import secrets_in, secrets_in_url
from toolturn._util.masking import Masker
from toolturn.errors import UsageError

Protocol = Literal["auto", "handshake", "sse"]


_SDK_LOGGERS = (
    "client",
    "mcp.client.stdio",
    "mcp.client.streamable_http",
    "mcp.client.sse",
    "mcp.shared.jsonrpc_dispatcher",
    "httpx2",
    "httpcore2.http11",
)
# A banner on stdout and a session that has already gone are routine.
_ROUTINE_MESSAGES = ("Failed to parse JSONRPC message", "Session termination")


@dataclasses.dataclass(frozen=True, slots=True)
class Elicitation:
    """A server's question for the user: a form to fill in, or a page to visit."""

    server: str
    """The name of the server that asks."""
    message: str
    """The question, in the server's words."""
    schema: dict[str, Any] | None = None
    """The form's JSON Schema, if it is a form."""
    url: str | None = None
    """The page to visit, if it is not a form."""


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class Target:
    """A server, and the options of `connect` that say how to talk to it."""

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


def make_masker(env: Mapping[str, str], url: str, secrets: Iterable[str]) -> Masker:
    """Masks the credentials in a server's environment and URL, and the given secrets."""
    return Masker([*secrets_in(env), *secrets_in_url(url)], [Masker(secrets)])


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
    paths = [word for word in script if re.fullmatch(r"[\w@./][\w@./-]*", word)]
    shown = [command[0], *paths]
    return " ".join(map(os.path.basename, shown))


def checked_env(env: Mapping[str, Any]) -> dict[str, str]:
    checked = {k: os.fspath(v) if isinstance(v, os.PathLike) else v for k, v in env.items()}
    for name, value in checked.items():
        if not (isinstance(name, str) and re.fullmatch("[^=\0]+", name)):
            raise UsageError("env maps the names of variables to their values.")
        if not isinstance(value, str) or "\0" in value:
            raise UsageError(f"env: the value of {name} must be a string.")
    return checked


@dataclasses.dataclass(eq=False, repr=False)
class RequestContext:
    """Whom a request is for. It follows the request through the SDK's tasks, and masks logs."""

    target: Target
    headers: dict[str, str]
    loop: asyncio.AbstractEventLoop
    """Where a question for the user is asked."""
    must_finish: bool = False
    """It is a write, which closing waits for."""
    status: int = 0
    """Of the latest HTTP response."""

    def mask(self, text: str) -> str:
        return Masker(secrets_in(self.headers), [self.target.masker]).error(text)


current_request: contextvars.ContextVar[RequestContext] = contextvars.ContextVar("toolturn_mcp")


def _mask_record(record: logging.LogRecord) -> bool:
    caller = current_request.get(None)
    if caller is None:  # somebody else's use of the SDK
        return True
    text = record.getMessage()
    if record.exc_info and record.exc_info[0]:  # its message quotes parts of what the server sent
        text += f" ({record.exc_info[0].__name__})"
    record.msg = caller.mask(text)
    record.args = ()
    record.exc_info = None
    if text.startswith(_ROUTINE_MESSAGES):
        record.levelno = logging.DEBUG
        record.levelname = "DEBUG"
    return logging.getLogger(record.name).isEnabledFor(record.levelno)


for _name in _SDK_LOGGERS:
    logging.getLogger(_name).addFilter(_mask_record)
