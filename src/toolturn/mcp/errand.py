"""What travels with a request through the SDK's tasks, and keeps its secrets out of their logs."""

import asyncio
import contextvars
import dataclasses
import logging

from toolturn.core.masking import Masker
from toolturn.mcp.target import Target, secrets_in

_SDK_LOGGERS = (
    *("client", "mcp.client.stdio", "mcp.client.streamable_http", "mcp.client.sse"),
    *("mcp.shared.jsonrpc_dispatcher", "httpx2", "httpcore2.http11"),
)
# A banner on stdout and a session that has already gone are routine.
_ROUTINE = ("Failed to parse JSONRPC message", "Session termination")


@dataclasses.dataclass(eq=False, repr=False)
class Errand:
    target: Target
    headers: dict[str, str]
    loop: asyncio.AbstractEventLoop
    """The caller's."""
    status: int = 0
    """Of the latest HTTP response."""

    def mask(self, text: str) -> str:
        return Masker(secrets_in(self.headers), [self.target.masker]).error(text)


current: contextvars.ContextVar[Errand] = contextvars.ContextVar("toolturn_mcp_errand")


def _mask_record(record: logging.LogRecord) -> bool:
    errand = current.get(None)
    if errand is None:  # somebody else's use of the SDK
        return True
    text = record.getMessage()
    if record.exc_info and record.exc_info[0]:  # its message quotes parts of what the server sent
        text += f" ({record.exc_info[0].__name__})"
    record.msg, record.args, record.exc_info = errand.mask(text), (), None
    if text.startswith(_ROUTINE):
        record.levelno, record.levelname = logging.DEBUG, "DEBUG"
    return logging.getLogger(record.name).isEnabledFor(record.levelno)


for _name in _SDK_LOGGERS:
    logging.getLogger(_name).addFilter(_mask_record)
