"""Responses whose runs do not depend on the client staying."""

import asyncio
import contextlib
from collections.abc import AsyncIterable, Coroutine
from typing import Any, TypeVar

from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from toolturn._util.text import encode
from toolturn.events import Event
from toolturn.web.errors import for_client
from toolturn.web.stream import Chunk, Stream, frame

T = TypeVar("T")

_KEEP_ALIVE_SECONDS = 15  # proxies close a connection that is silent while a tool runs
_JSON_HEADERS = {"cache-control": "no-store", "x-content-type-options": "nosniff"}

_running: set[asyncio.Task[Any]] = set()


def detached(work: Coroutine[Any, Any, T]) -> asyncio.Future[T]:
    """Start work that continues if whoever waits for it is cancelled."""
    task = asyncio.create_task(work)
    _running.add(task)  # the loop keeps only a weak reference
    task.add_done_callback(_running.discard)
    return asyncio.shield(task)


def json_response(data: Any, status: int = 200) -> Response:
    return Response(encode(data), status, _JSON_HEADERS, "application/json")


def error_response(error: Exception) -> Response:
    if isinstance(error, HTTPException):  # the application's own answer
        response = json_response({"error": error.detail}, error.status_code)
        response.headers.update(error.headers or {})
        return response
    shown = for_client(error)
    return json_response({"error": str(shown)}, shown.status)


class RunResponse(Response):
    """Streams a run. A slow client does not hold the run up, and one that leaves does not end it.

    An error before the first event is an HTTP error. A later one is the stream's last chunk.
    """

    def __init__(self, events: AsyncIterable[Event], stream: Stream) -> None:
        self._events, self._stream = events, stream
        self._unsent: list[bytes] = []
        self._has_output = asyncio.Event()
        self._began = self._ended = False
        self._refusal: Response | None = None
        self.status_code, self.background = 200, None
        self.init_headers(stream.headers)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        run = detached(self._follow_run())
        with contextlib.suppress(OSError):  # the client has gone
            await self._has_output.wait()
            if self._refusal:
                await self._refusal(scope, receive, send)
            else:
                await self._send_stream(send)
        await run  # a server that shuts down waits for its requests, and so for this run

    async def _follow_run(self) -> None:
        try:
            async for event in self._events:
                self._began = True
                self._add(self._stream.translate(event))
        except Exception as error:
            if self._began:
                self._add(self._stream.fail(error))
            else:
                self._refusal = error_response(error)
        finally:
            self._unsent.append(self._stream.trailer)
            self._ended = True
            self._has_output.set()

    def _add(self, chunks: list[Chunk]) -> None:
        if chunks:
            self._unsent += map(frame, chunks)
            self._has_output.set()

    async def _send_stream(self, send: Send) -> None:
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        self._keep_alive_later()
        try:
            more = True
            while more:
                await self._has_output.wait()
                self._has_output.clear()
                body, more = b"".join(self._unsent), not self._ended
                self._unsent.clear()
                await send({"type": "http.response.body", "body": body, "more_body": more})
        finally:
            self._timer.cancel()

    def _keep_alive_later(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(_KEEP_ALIVE_SECONDS, self._keep_alive)

    def _keep_alive(self) -> None:
        self._unsent.append(b": keep-alive\n\n")
        self._has_output.set()
        self._keep_alive_later()
