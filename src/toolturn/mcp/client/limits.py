"""The size limit on one message from a server, where the SDK has none of its own."""

import codecs
import contextvars
from collections.abc import AsyncIterator, Callable
from encodings import utf_8
from typing import Any

import anyio
import httpx2

from toolturn._util.limits import MAX_REPLY_BYTES

TOO_LARGE = f"It sent a message of more than {MAX_REPLY_BYTES >> 20} MiB."

_ENCODING = "toolturn_mcp_lines"
_on_long_line: contextvars.ContextVar[Callable[[], None]] = contextvars.ContextVar("on_long_line")


def limited_encoding(on_long_line: Callable[[], None]) -> str:
    """A name for UTF-8 that ends the stream at a line past the limit, for the current task.

    The SDK's stdio transport buffers a line of any length, and the encoding is its only hook.
    """
    _on_long_line.set(on_long_line)
    return _ENCODING


class _LineDecoder(utf_8.IncrementalDecoder):
    _line_bytes = 0

    def decode(self, chunk: Any, final: bool = False) -> str:
        first_part, newline, _ = chunk.partition(b"\n")
        self._line_bytes += len(first_part)
        if self._line_bytes > MAX_REPLY_BYTES:
            _on_long_line.get()()
            raise anyio.ClosedResourceError
        if newline:  # a chunk is far smaller than the limit, so its inner lines fit
            self._line_bytes = len(chunk.rpartition(b"\n")[2])
        return super().decode(chunk, final)


_codec = codecs.CodecInfo(utf_8.encode, utf_8.decode, incrementaldecoder=_LineDecoder)
codecs.register({_ENCODING: _codec}.get)


async def limit_body(response: httpx2.Response) -> None:
    """A response hook. It counts bytes after decompression. The SDK limits a stream's events."""
    media_type = response.headers.get("content-type", "").lower()
    if response.is_success and media_type.startswith("text/event-stream"):
        return
    read = response.aiter_bytes

    async def limited(chunk_size: int | None = None) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in read(chunk_size):
            size += len(chunk)
            if size > MAX_REPLY_BYTES:
                raise httpx2.ReadError(TOO_LARGE, request=response.request)
            yield chunk

    response.aiter_bytes = limited  # type: ignore[method-assign, assignment]
