"""This process's stdin and stdout, kept for the protocol alone."""

import asyncio
import contextlib
import functools
import os
import sys
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Any

import msgspec

from toolturn._util import threads
from toolturn.mcp.base import LAST_ANSWERS_SECONDS

if TYPE_CHECKING:
    from toolturn.mcp.server.handlers import ToolServer


class _Envelope(msgspec.Struct):
    id: int | str | None = None
    method: str | None = None


_envelope = msgspec.json.Decoder(_Envelope).decode


class Stdio:
    """The text files that the SDK's transport reads and writes."""

    def __init__(self, source: int, sink: int) -> None:
        self._source, self._sink = os.fdopen(source, "rb"), sink
        self._unanswered: set[int | str] = set()

    async def serve(self, server: "ToolServer") -> None:
        """Until the input ends, or this is cancelled."""
        self._input_ended = asyncio.get_running_loop().create_future()
        running = asyncio.create_task(self._run(server.sdk))
        try:
            await asyncio.wait([running, self._input_ended], return_when=asyncio.FIRST_COMPLETED)
            await self._last_answers()
        finally:
            await server.stop()
            await self._last_answers()
            running.cancel()
            await asyncio.wait([running])
        if not running.cancelled():
            running.result()

    async def _run(self, sdk: Any) -> None:
        from anyio import BrokenResourceError
        from mcp.server.stdio import stdio_server

        files: Any = self
        try:
            async with stdio_server(files, files) as (reading, writing):
                await sdk.run(reading, writing, sdk.create_initialization_options())
        except* BrokenResourceError:
            pass  # a message came while the server was stopping

    async def _last_answers(self) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(LAST_ANSWERS_SECONDS):
                while self._unanswered:
                    await asyncio.sleep(0.01)

    async def __aiter__(self) -> AsyncIterator[str]:
        # On a daemon thread, since a read cannot be cancelled and would hold up Ctrl-C.
        while data := await threads.shared.run(self._source.readline):
            line = data.decode("utf-8-sig", "replace")
            with contextlib.suppress(msgspec.DecodeError, RecursionError):
                if (sent := _envelope(line)).method and sent.id is not None:
                    self._unanswered.add(sent.id)
                elif sent.method == "notifications/cancelled":
                    self._forget_cancelled(msgspec.json.decode(line))
            yield line
        self._input_ended.set_result(None)
        await asyncio.Future()  # the SDK would drop what is in flight, so it is never told

    def _forget_cancelled(self, notification: Any) -> None:
        match notification:
            case {"params": {"requestId": int() | str() as request_id}}:
                self._unanswered.discard(request_id)

    async def write(self, line: str) -> None:
        with contextlib.suppress(BrokenPipeError):  # the client has gone, so its input will end
            await threads.shared.run(functools.partial(self._write_all, line.encode()))
        with contextlib.suppress(msgspec.DecodeError, RecursionError):
            if not (sent := _envelope(line)).method and sent.id is not None:
                self._unanswered.discard(sent.id)

    def _write_all(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[os.write(self._sink, rest) :]

    async def flush(self) -> None:
        """Nothing is buffered."""


@functools.cache
def claim_stdio() -> Stdio:
    """From now on, what this process and its children print goes to stderr, and they read nothing.

    It is never undone, since exit handlers and stray threads print too.
    """
    claimed = Stdio(os.dup(0), os.dup(1))
    os.dup2(2, 1)
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    sys.stdout.flush()  # only now, so that earlier prints that are still buffered go to stderr
    sys.stdout = sys.stderr
    return claimed
