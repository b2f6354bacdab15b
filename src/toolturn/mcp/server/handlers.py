"""A toolbox behind the SDK's low-level server."""

import asyncio
import contextlib
import importlib.metadata
import secrets
from collections.abc import AsyncIterator, Iterable
from typing import Any

from mcp import types
from mcp.server import Server, ServerRequestContext
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from toolturn import Toolbox, Tools, Toolset
from toolturn._toolsets.pins import PinnedToolset, Pins, store_option
from toolturn._util.options import check_limit
from toolturn.errors import (
    ApprovalRequired,
    OutcomeUnknown,
    ToolError,
    ToolturnError,
    UsageError,
)
from toolturn.mcp.base import LAST_ANSWERS_SECONDS
from toolturn.mcp.server.call import QUESTION, ServedCall
from toolturn.mcp.server.catalog import Catalog
from toolturn.mcp.server.results import failure, paused
from toolturn.runtime.paused_calls import CallPaused, Pausing
from toolturn.runtime.toolbox_memory import Client, digest

_MAX_WAITING = 1024


class ToolServer:
    """The handlers for every transport. `serve` describes the options."""

    def __init__(
        self,
        tools: Tools | Toolbox,
        *,
        name: str = "toolturn",
        instructions: str | None = None,
        deps: Any = None,
        search: bool = False,
        approval_ttl: float = 600,
        pause_ttl: float | None = 86400,
        server_id: str | None = None,
        unknown_ttl: float | None = 3600,
        **options: Any,
    ) -> None:
        if isinstance(tools, Toolbox) and options:
            raise UsageError(f"Give {', '.join(options)} to the Toolbox, or serve plain tools.")
        check_limit("approval_ttl", approval_ttl, 0)
        check_limit("unknown_ttl", unknown_ttl, 0)
        check_limit("pause_ttl", pause_ttl, 0)
        self._pausing = Pausing(server_id or name, pause_ttl)
        self._pins: list[Pins] = []
        if options.get("store") is not None:
            tools = self._pinned(tools, options["store"])
        self.toolbox = tools if isinstance(tools, Toolbox) else Toolbox(tools, **options)
        self._deps, self._approval_ttl, self._unknown_ttl = deps, approval_ttl, unknown_ttl
        self._search = search
        self._catalog = Catalog((), searched=search)
        self._running: set[ServedCall] = set()
        self._waiting: dict[str, ServedCall] = {}
        self._responses: set[asyncio.Task[None]] = set()
        self.stopping = False
        self.sdk: Server[Any] = Server(
            name,
            version=importlib.metadata.version("toolturn"),
            instructions=instructions,
            lifespan=self._lifespan,
            get_tool_input_schema=self._input_schema,
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
        )

    def _pinned(self, source: Any, store: Any) -> Any:
        """The same tools, with each upstream server checked against its pinned definitions."""
        if isinstance(source, Toolset):
            if not hasattr(source, "name"):
                return source  # the user's own, which changes with their code
            self._pins.append(Pins(store, source.name))
            return PinnedToolset(source, self._pins[-1])
        if isinstance(source, Iterable) and not isinstance(source, str | bytes | dict):
            return [self._pinned(item, store) for item in source]
        return source

    @contextlib.asynccontextmanager
    async def _lifespan(self, server: object) -> AsyncIterator[None]:
        try:
            await self.refresh()
            yield
        finally:
            await asyncio.shield(self._finish())

    async def _finish(self) -> None:
        await self.stop()
        await self.toolbox.aclose()

    async def stop(self) -> None:
        """Take no more calls, let the writes that have started answer, and cancel the rest."""
        self.stopping = True
        writes = {tool.name for tool in self._catalog.granted if tool.must_finish}
        for call in self._running:
            if not (call.started and call.name in writes):
                call.cancel()
        if ending := {call.task for call in self._running} | self._responses:
            await asyncio.wait(ending)

    async def refresh(self) -> None:
        granted = await self.toolbox.list_tools()
        if granted is not self._catalog.granted:
            self._catalog = Catalog(granted, searched=self._search)

    def _input_schema(self, name: str) -> dict[str, Any] | None:
        declared = self._catalog.declared
        return declared[name].input_schema if name in declared else None

    async def _list_tools(self, request: object, params: object) -> types.ListToolsResult:
        await self.refresh()
        return types.ListToolsResult(tools=list(self._catalog.declared.values()))

    async def _call_tool(
        self, request: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> types.CallToolResult | types.InputRequiredResult:
        try:
            await self.refresh()
            if self.stopping:
                raise ToolError("Not run: the server is stopping.", kind="transient")
            catalog = self._catalog
            if catalog.is_search(params):
                return await catalog.search(self.toolbox, params)
            params = catalog.unwrapped(params)
            self._refuse_changed(params.name)
            call = self._resumed(request, params) or self._started(request, params)
            if question := await call.next_question():
                return types.InputRequiredResult(
                    input_requests={QUESTION: question}, request_state=self._park(call)
                )
            if call.task.cancelled():
                raise OutcomeUnknown("The server stopped before the call ended.")
            return catalog.writer(call.name).write(call.task.result(), self.toolbox.config.masker)
        except ToolError as refusal:
            return failure(refusal)
        except CallPaused as pause:
            return paused(pause, self.toolbox.store, self.toolbox.config.masker)
        except ApprovalRequired:
            return failure(ToolError("This tool's results come from outside, so it is not served."))
        except ToolturnError as error:  # the journal's, whose message may name the database
            self.toolbox.config.log_exception(f"Serving {params.name!r} failed.", error)
            return failure(OutcomeUnknown("The server failed. Its log has the cause."))

    def _refuse_changed(self, name: str) -> None:
        if any(name in pins.withheld for pins in self._pins):
            command = f"toolturn mcp diff {store_option(self.toolbox.store)}"
            raise ToolError(
                f"Not run: the definition of {name} has changed, and nobody has accepted that.",
                kind="permission",
                hint=f"Tell the user to review the change with `{command}`.",
            )

    def _park(self, call: ServedCall) -> str:
        """Keep a call while its client asks the user, and return the handle that resumes it."""
        handle = secrets.token_urlsafe(32)
        self._waiting[handle] = call
        call.task.add_done_callback(lambda _: self._waiting.pop(handle, None))
        if len(self._waiting) > _MAX_WAITING:
            oldest = next(iter(self._waiting))
            self._waiting.pop(oldest).cancel()
        return handle

    def _resumed(
        self, request: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> ServedCall | None:
        if params.request_state is None:
            return None
        call = self._waiting.pop(params.request_state, None)
        if call is None:
            why = "Not run: this request for approval has expired or has already been answered."
            raise ToolError(why, kind="permission")
        if (call.name, call.arguments) != (params.name, params.arguments or {}):
            call.cancel()
            raise ToolError("Not run: the approval was for another call.", kind="permission")
        call.resume(request, (params.input_responses or {}).get(QUESTION))
        return call

    def _started(
        self, request: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> ServedCall:
        call = ServedCall(
            self.toolbox,
            request,
            params,
            deps=self._deps,
            client=self._client_of(request),
            approval_ttl=self._approval_ttl,
            pausing=self._pausing_for(params.name),
        )
        self._running.add(call)
        call.task.add_done_callback(lambda _: self._running.discard(call))
        if request.request and request.protocol_version not in MODERN_PROTOCOL_VERSIONS:
            self._follow_response(request.request, call)
        return call

    def _pausing_for(self, name: str) -> Pausing:
        """An approval is for the tool as it was defined then, and releases no later version."""
        version = self._catalog.fingerprint(name) if self.toolbox.store else ""
        return self._pausing._replace(server=digest(self._pausing.server, version))

    def _follow_response(self, http: Any, call: ServedCall) -> None:
        """The SDK does not say when a session's response is sent, or has nobody to go to."""

        async def follow() -> None:
            while (await http.receive())["type"] != "http.disconnect":
                pass
            call.cancel()

        following = asyncio.create_task(follow())
        self._responses.add(following)
        following.add_done_callback(self._responses.discard)
        later = following.get_loop().call_later
        call.task.add_done_callback(lambda _: later(LAST_ANSWERS_SECONDS, following.cancel))

    def _client_of(self, request: ServerRequestContext[Any]) -> Client:
        """Whom an unknown outcome concerns: the stdio peer, or a program on a host.

        Another session of that program, as after a restart, is stopped only from repeating it.
        """
        http = request.request
        if http is None:
            return Client("mcp stdio", "", None, self._unknown_ttl)
        params = request.session.client_params
        host = http.client.host if http.client else ""
        program = params.client_info.name if params else ""
        has_sessions = request.protocol_version not in MODERN_PROTOCOL_VERSIONS
        session = http.headers.get("mcp-session-id", "") if has_sessions else ""
        return Client(f"mcp {digest(host, program)}", digest(session), None, self._unknown_ttl)
