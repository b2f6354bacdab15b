"""The SDK's transports, and repairs to replies that the SDK would refuse whole for one flaw."""

import asyncio
import contextlib
import logging
import os
import sys
import threading
from collections.abc import AsyncIterator, Callable
from typing import Any

import httpx2
from anyio.abc import ObjectReceiveStream
from mcp.client.sse import sse_client
from mcp.client.stdio import StdioServerParameters, get_default_environment, stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage
from mcp.types import PARSE_ERROR, ContentBlock, ErrorData, JSONRPCError
from mcp.types.methods import validate_server_result
from pydantic import TypeAdapter, ValidationError

from toolturn._util import green
from toolturn._util.hosts import is_loopback
from toolturn._util.limits import MAX_REPLY_BYTES
from toolturn._util.text import encode, preview
from toolturn.errors import UsageError
from toolturn.mcp.base import log
from toolturn.mcp.client.limits import TOO_LARGE, limit_body, limited_encoding
from toolturn.mcp.client.target import Target, current_request

if sys.platform != "win32":
    from toolturn._util.supervisor import EXIT_NOTICE, supervised

MAX_STDERR_BYTES = 64 << 10
MAX_STDERR_SHOWN = 1500

_HINTS = ("readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint")
_ANNOTATIONS: dict[str, type] = {"title": str, **dict.fromkeys(_HINTS, bool)}
_ONLY_AS_TASK = {"taskSupport": "required"}

_block: TypeAdapter[Any] = TypeAdapter(ContentBlock)


class Child:
    """A server that runs as a child process."""

    def __init__(
        self, target: Target, on_message: Callable[[], None], on_exit: Callable[[], None]
    ) -> None:
        self._target, self._on_message, self._on_exit = target, on_message, on_exit
        self._sent_too_much = False
        self._loop = asyncio.get_running_loop()
        self._stderr = bytearray()
        self._drained = asyncio.Event()

    @contextlib.asynccontextmanager
    async def transport(self) -> AsyncIterator[Any]:
        if green.is_patched():  # gevent starts processes only on the main thread
            raise UsageError("Under gevent, an MCP server cannot be started. Connect by its URL.")
        target = self._target
        env = get_default_environment() | target.env
        command = list(target.command)
        if sys.platform != "win32":  # there the SDK's job object ends the tree
            command = supervised(command, env)
        server = StdioServerParameters(
            command=command[0],
            args=command[1:],
            env=env,
            cwd=target.cwd,
            encoding=limited_encoding(self._line_too_long),
        )
        ours, theirs = os.pipe()
        with open(theirs, "w") as stderr:
            threading.Thread(
                target=self._drain, args=[ours], name="toolturn-mcp-stderr", daemon=True
            ).start()
            async with stdio_client(server, stderr) as (reading, writing):
                stderr.close()
                yield Incoming(reading, self._on_message), writing

    def _line_too_long(self) -> None:
        self._sent_too_much = True
        self._on_exit()

    def _drain(self, descriptor: int) -> None:
        with open(descriptor, "rb") as stderr:
            while line := stderr.readline(MAX_STDERR_BYTES):
                self._stderr += line
                del self._stderr[:-MAX_STDERR_BYTES]
                if sys.platform != "win32" and line.startswith(EXIT_NOTICE.encode()):
                    self._loop.call_soon_threadsafe(self._on_exit)
                if log.isEnabledFor(logging.DEBUG) and line.strip():
                    log.debug("%s: %s", self._target, self._readable(line))
        self._loop.call_soon_threadsafe(self._drained.set)
        self._loop.call_soon_threadsafe(self._on_exit)

    def _readable(self, output: bytes) -> str:
        return self._target.masker.error(output.decode(errors="replace")).strip()

    async def explain_end(self) -> str:
        """What is known of why the connection ended, to follow an error's text."""
        if self._sent_too_much:
            return f" {TOO_LARGE}"
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._drained.wait(), 0.5)
        # Masked before it is cut, so that no part of a secret is left at the edge.
        tail = self._readable(bytes(self._stderr))[-MAX_STDERR_SHOWN:]
        return f" The end of its stderr:\n{tail}" if tail else ""


@contextlib.asynccontextmanager
async def http_transport(target: Target) -> AsyncIterator[Any]:
    """Streamable HTTP or SSE, with each request's own headers."""
    url = httpx2.URL(target.url)

    def is_ours(request: httpx2.Request) -> bool:
        """An OAuth flow may send requests elsewhere through the same client."""
        return (request.url.scheme, request.url.netloc) == (url.scheme, url.netloc)

    async def add_headers(request: httpx2.Request) -> None:
        if is_ours(request):
            request.headers.update(current_request.get().headers)
            if target.auth and (token := request.headers.get("authorization")):
                target.masker.add_credential(token.rpartition(" ")[2])

    async def note_status(response: httpx2.Response) -> None:
        if is_ours(response.request) and response.request.method == "POST":
            current_request.get().status = response.status_code

    def make_client(*args: Any, **options: Any) -> httpx2.AsyncClient:
        return httpx2.AsyncClient(
            auth=target.auth,
            timeout=httpx2.Timeout(target.start_timeout, read=None),  # calls have their own limit
            limits=httpx2.Limits(max_connections=None),
            trust_env=not is_loopback(url.host),
            event_hooks={"request": [add_headers], "response": [note_status, limit_body]},
        )

    if target.protocol == "sse":
        async with sse_client(
            target.url, httpx_client_factory=make_client, max_sse_event_size=MAX_REPLY_BYTES
        ) as streams:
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


class Incoming(ObjectReceiveStream[Any]):
    """A child's messages. It reports signs of life, and turns a malformed reply into an error.

    The SDK skips such a reply, and its request would wait until its timeout.
    """

    def __init__(self, messages: Any, on_message: Callable[[], None]) -> None:
        self._messages, self._on_message = messages, on_message

    async def receive(self) -> Any:
        message = await self._messages.receive()
        if isinstance(message, SessionMessage):
            is_log = getattr(message.message, "method", None) == "notifications/message"
            if not is_log:  # another thread of a stuck server may keep logging
                self._on_message()
        for problem in message.errors() if isinstance(message, ValidationError) else ():
            match problem:
                case {"loc": (_, "method"), "type": "missing", "input": {"jsonrpc": _, "id": key}}:
                    if type(key) in (int, str):
                        error = ErrorData(code=PARSE_ERROR, message="its reply is not valid MCP")
                        return SessionMessage(JSONRPCError(jsonrpc="2.0", id=key, error=error))
        return message

    async def aclose(self) -> None:
        await self._messages.aclose()


async def repair(message: Any, send: Any) -> Any:
    """Middleware that drops a malformed tool, and turns a malformed content block into text."""
    result = await send(message)
    if message.method == "tools/list" and isinstance(result.get("tools"), list):
        version = message.context.protocol_version
        result = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private", **result}
        tools = (_tool(declared, result, version) for declared in result["tools"])
        return {**result, "tools": [tool for tool in tools if tool]}
    if message.method == "tools/call" and result.get("resultType", "complete") == "complete":
        return _call_result(result)
    return result


def _tool(declared: Any, page: dict[str, Any], version: str) -> dict[str, Any] | None:
    """Only what is used, so that a flaw elsewhere does no harm."""
    name = declared.get("name") if isinstance(declared, dict) else declared
    try:
        schema = {k: v for k, v in (declared.get("inputSchema") or {}).items() if v is not None}
        tool = {
            "name": name,
            "description": declared.get("description") or declared.get("title") or "",
            "inputSchema": {"type": "object", **(schema or {"properties": {}})},
            "annotations": _well_typed(declared.get("annotations"), _ANNOTATIONS),
            **_well_typed(declared, {"title": str}),
        }
        if _well_typed(declared.get("execution"), {"taskSupport": str}) == _ONLY_AS_TASK:
            caller = current_request.get()
            message = "%s: the tool %s is left out. It runs only as a task, which is not supported."
            log.warning(message, caller.target, caller.mask(preview(name)))
            return None
        validate_server_result("tools/list", version, {**page, "tools": [tool]})
    except (AttributeError, ValidationError):
        caller = current_request.get()
        shown = caller.mask(preview(name))
        log.warning("%s: the tool %s is malformed, and is left out.", caller.target, shown)
        return None
    return tool


def _well_typed(given: Any, kinds: dict[str, type]) -> dict[str, Any]:
    fields = given if isinstance(given, dict) else {}
    return {key: fields[key] for key, kind in kinds.items() if isinstance(fields.get(key), kind)}


def _call_result(result: dict[str, Any]) -> dict[str, Any]:
    content = result.get("content") or []
    blocks = [
        _block_or_text(block) for block in (content if isinstance(content, list) else [content])
    ]
    repaired = {**result, "content": blocks, "isError": bool(result.get("isError"))}
    repaired["resultType"] = "complete"
    # The handshake era allows only an object here.
    if not isinstance(structured := result.get("structuredContent"), dict | None):
        repaired["structuredContent"] = {"result": structured}
    return repaired


def _block_or_text(block: Any) -> Any:
    try:
        _block.validate_python(block, by_name=False)
        if "type" in block:
            return block
    except ValidationError:
        pass
    return {"type": "text", "text": block if isinstance(block, str) else encode(block).decode()}
