"""The SDK's transports, with a supervisor for a child and each request's own headers for a URL."""

import asyncio
import contextlib
import logging
import os
import sys
import threading
from collections.abc import AsyncIterator, Callable
from typing import Any

import httpx2
from mcp.client.sse import sse_client
from mcp.client.stdio import StdioServerParameters, get_default_environment, stdio_client
from mcp.client.streamable_http import streamable_http_client

from toolturn._util.limits import MAX_REPLY_BYTES
from toolturn._util.supervisor import EXIT_NOTICE, supervised
from toolturn.mcp.client.repairs import BadRepliesAsErrors
from toolturn.mcp.client.requester import current_requester
from toolturn.mcp.client.target import Target
from toolturn.mcp.shared import is_loopback, log

_KEPT_BYTES = 64 << 10
_SHOWN_CHARACTERS = 1500


class Child:
    """A server that runs as a child process."""

    def __init__(self, target: Target, on_exit: Callable[[], None]) -> None:
        self._target, self._on_exit = target, on_exit
        self._loop = asyncio.get_running_loop()
        self._stderr = bytearray()
        self._drained = asyncio.Event()

    @contextlib.asynccontextmanager
    async def transport(self) -> AsyncIterator[Any]:
        target = self._target
        env = get_default_environment() | target.env
        command = list(target.command)
        if sys.platform != "win32":  # there the SDK's job object ends the tree
            command = supervised(command, env)
        server = StdioServerParameters(
            command=command[0], args=command[1:], env=env, cwd=target.cwd
        )
        ours, theirs = os.pipe()
        with open(theirs, "w") as stderr:
            threading.Thread(
                target=self._drain, args=[ours], name="toolturn-mcp-stderr", daemon=True
            ).start()
            async with stdio_client(server, stderr) as (reading, writing):
                stderr.close()
                yield BadRepliesAsErrors(reading), writing

    def _drain(self, descriptor: int) -> None:
        with open(descriptor, "rb") as stderr:
            while line := stderr.readline(_KEPT_BYTES):
                self._stderr += line
                del self._stderr[:-_KEPT_BYTES]
                if line.startswith(EXIT_NOTICE.encode()):
                    self._loop.call_soon_threadsafe(self._on_exit)
                if log.isEnabledFor(logging.DEBUG) and line.strip():
                    log.debug("%s: %s", self._target, self._readable(line))
        self._loop.call_soon_threadsafe(self._drained.set)
        self._loop.call_soon_threadsafe(self._on_exit)

    def _readable(self, output: bytes) -> str:
        return self._target.masker.error(output.decode(errors="replace")).strip()

    async def last_words(self) -> str:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._drained.wait(), 0.5)
        # Masked before it is cut, so that no part of a secret is left at the edge.
        tail = self._readable(bytes(self._stderr))[-_SHOWN_CHARACTERS:]
        return f" The end of its stderr:\n{tail}" if tail else ""


@contextlib.asynccontextmanager
async def http_transport(target: Target) -> AsyncIterator[Any]:
    url = httpx2.URL(target.url)

    def is_ours(request: httpx2.Request) -> bool:
        """An OAuth flow may send requests elsewhere through the same client."""
        return (request.url.scheme, request.url.netloc) == (url.scheme, url.netloc)

    async def add_headers(request: httpx2.Request) -> None:
        if is_ours(request):
            request.headers.update(current_requester.get().headers)
            if target.auth and (token := request.headers.get("authorization")):
                target.masker.add_credential(token.rpartition(" ")[2])

    async def note_status(response: httpx2.Response) -> None:
        if is_ours(response.request) and response.request.method == "POST":
            current_requester.get().status = response.status_code

    def make_client(*args: Any, **options: Any) -> httpx2.AsyncClient:
        return httpx2.AsyncClient(
            auth=target.auth,
            timeout=httpx2.Timeout(target.start_timeout, read=None),  # calls have their own limit
            limits=httpx2.Limits(max_connections=None),
            trust_env=not is_loopback(url.host),
            event_hooks={"request": [add_headers], "response": [note_status]},
        )

    if target.protocol == "sse":
        async with sse_client(target.url, httpx_client_factory=make_client) as streams:
            yield streams
        return
    async with (
        make_client() as client,
        streamable_http_client(
            target.url,
            http_client=client,
            max_sse_event_size=MAX_REPLY_BYTES,
            keep_open_on_network_error=True,
        ) as streams,
    ):
        yield streams
