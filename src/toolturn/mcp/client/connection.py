"""`connect`: an MCP server as a toolset."""

import functools
import os
import weakref
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar, get_args

from toolturn import Context, Tool, tool
from toolturn._toolsets.headers import Headers, checked_headers, computed_headers
from toolturn._toolsets.pins import Pins
from toolturn._toolsets.rules import CONTEXT_KEYWORD, SCREENSHOT_TOOLS, ToolRules
from toolturn._util.blocking import Closing, block
from toolturn._util.options import check_limit
from toolturn.errors import (
    NoEffect,
    OutcomeUnknown,
    ReturnedError,
    ToolDefinitionError,
    ToolError,
    UsageError,
)
from toolturn.mcp.base import log, need_sdk
from toolturn.mcp.client import content
from toolturn.mcp.client.listing import Kind, ToolList, list_all
from toolturn.mcp.client.reconnector import Reconnector
from toolturn.mcp.client.target import (
    Elicitation,
    Protocol,
    Target,
    checked_env,
    current_request,
    default_name,
    locate,
    make_masker,
)
from toolturn.mcp.errors import ConnectionLost, ErrorReply, NotRun, ServerError
from toolturn.messages import Media, Message
from toolturn.tools.validation import SchemaValidator

if TYPE_CHECKING:
    from toolturn.store import StoreLocation

T = TypeVar("T")


def connect(
    command_or_url: str | Sequence[str | os.PathLike[str]],
    *,
    name: str | None = None,
    env: Mapping[str, str] | None = None,
    cwd: str | os.PathLike[str] | None = None,
    headers: Mapping[str, str] | Callable[[], Headers] | None = None,
    call_headers: Callable[[Context], Headers] | None = None,
    auth: Any = None,
    allow: Iterable[str] | None = None,
    deny: Iterable[str] = (),
    prefix: str = "",
    screenshots: Iterable[str] = SCREENSHOT_TOOLS,
    resources: bool = False,
    elicit: Callable[[Elicitation], Any] | None = None,
    protocol: Protocol = "auto",
    start_timeout: float = 60,
    secrets: Iterable[str] = (),
    store: "StoreLocation | None" = None,
    **options: Any,
) -> "Connection":
    """A toolset for an MCP server, which starts on first use.

    A tool needs approval unless the server marks it with `readOnlyHint`. For a server that you do
    not trust, pass `approval=True`.

    Args:
        command_or_url: A command as a list, spoken to over stdio, or an http or https URL.
        name: What errors and logs call the server.
        env: For a command: its environment, besides the SDK's minimum, such as `PATH`.
        cwd: For a command: its working folder.
        headers: For a URL: a dict, or a function that is called for each call or listing.
        call_headers: For a URL: a function of the call's `Context`, for headers that vary by user.
        auth: For a URL: an `httpx2.Auth`, such as those in `mcp.client.oauth`.
        allow: Names or patterns of the tools to mount. By default, all.
        deny: Names or patterns of the tools to leave out. It wins over `allow`.
        prefix: Put before each tool's name: `"fs"` makes `read` into `fs_read`.
        screenshots: Names or patterns of the tools whose old images are dropped from the history.
        resources: Add the tools `list_resources` and `read_resource`.
        elicit: Answers a server's `Elicitation`: a dict fills in the form, True accepts, False
            declines and None cancels.
        protocol: `"auto"`; `"handshake"`, which skips the probe for the stateless revision; or
            `"sse"`, the deprecated HTTP+SSE transport.
        start_timeout: Seconds for starting, and for a listing, a resource or a prompt.
        secrets: More values to mask in errors and logs.
        store: Pin the tools' definitions there, under `name`. One that changes is left out until
            the change is accepted.
        **options: Those of `tool`, such as `approval` and `untrusted`. Each takes one value for the
            whole server, or a dict of values by tool name or pattern.

    Raises:
        UsageError: An option is invalid, or the `mcp` extra is not installed.
    """
    need_sdk()
    command, url = locate(command_or_url)
    if url and (env or cwd):
        raise UsageError("env and cwd are for a command. A URL takes headers and auth.")
    if command and (headers or call_headers or auth or protocol == "sse"):
        raise UsageError("Headers, auth and SSE are for a URL. A command takes env and cwd.")
    if protocol not in get_args(Protocol):
        raise UsageError(f"protocol is 'auto', 'handshake' or 'sse', not {protocol!r}.")
    if cwd and not os.path.isdir(cwd):
        raise UsageError(f"cwd must be a folder, and {os.fspath(cwd)} is not.")
    if auth is not None and not hasattr(auth, "async_auth_flow"):
        raise UsageError("auth takes an httpx2.Auth, such as mcp.client.oauth.BearerAuth(token).")
    check_limit("start_timeout", start_timeout or 0, 0.001)
    env = checked_env(env or {})
    masker = make_masker(env, url, secrets)
    target = Target(
        name=name or masker.error(default_name(command, url)),
        command=command,
        url=url,
        env=env,
        cwd=os.path.abspath(cwd) if cwd else None,
        auth=auth,
        protocol=protocol,
        elicit=elicit,
        start_timeout=start_timeout,
        masker=masker,
    )
    general = headers if callable(headers) else checked_headers(headers or {})
    rules = ToolRules(allow, deny, prefix, screenshots, options)
    pins = None if store is None else Pins(store, target.name)
    return Connection(target, rules, general, call_headers, resources, pins)


class Connection(Closing):
    """An MCP server's tools, resources and prompts. Any thread and any loop may use it.

    Make one with `connect` or `load`.
    """

    def __init__(
        self,
        target: Target,
        rules: ToolRules,
        headers: dict[str, str] | Callable[[], Headers],
        call_headers: Callable[[Context], Headers] | None,
        resources: bool,
        pins: Pins | None,
    ) -> None:
        self.name = target.name
        """What errors and logs call the server."""
        self._rules, self._pins = rules, pins
        self._headers, self._call_headers = headers, call_headers
        self._listed = ToolList()
        self._server = Reconnector(target, self._listed.changed, self._listed.forget)
        self._resource_functions = self._make_resource_functions() if resources else []
        self._mounted: tuple[list[Any] | None, Sequence[Tool]] = None, ()
        """A list from the server and the tools made of it, which threads must see together."""
        weakref.finalize(self, self._server.end_soon).atexit = False

    def __repr__(self) -> str:
        return str(self._server.target)

    async def list_tools(self) -> Sequence[Tool]:
        """The mounted tools. Starts the server if needed, and raises `ServerError` if it fails."""
        listed = self._listed.if_fresh(self._server)
        if listed is None:
            listed = await self._run(lambda: self._listed.fetch(self._server))
        source, tools = self._mounted
        if listed is not source:
            tools = self._mount(listed)
            self._mounted = listed, tools
        return await self._pins.unchanged(tools) if self._pins else tools

    def tools(self) -> Sequence[Tool]:
        """The mounted tools. The blocking form of `list_tools`."""
        return block(self.list_tools)

    def _mount(self, listed: list[Any]) -> Sequence[Tool]:
        allowed = [item for item in listed if self._rules.allows(item.name)]
        self._check_targets(allowed)
        tools = [made for item in allowed if (made := self._tool(item))]
        names = [item.name for item in listed]
        names += [function.__name__ for function in self._resource_functions]
        if unmatched := self._rules.unmatched(names):
            log.warning("%s has no tool that matches %s.", self, ", ".join(unmatched))
        taken = {item.name for item in tools}
        return (*tools, *(own for own in self._resource_tools(listed) if own.name not in taken))

    def _check_targets(self, allowed: list[Any]) -> None:
        """A pattern may cover tools that lack a target, but one that all of them lack is a typo."""
        given: set[str] = set()
        found: set[str] = set()
        for item in allowed:
            targets = self._rules.chosen(item.name).get("targets") or ()
            given.update(targets)
            found.update(_parameters_among(targets, item))
        if missing := ", ".join(sorted(given - found)):
            raise UsageError(f"{self}: targets names {missing}, which its tools do not take.")

    def _resource_tools(self, listed: list[Any]) -> Iterator[Tool]:
        # Resources have no hints, so they are taken to come from where the tools' results do.
        open_world = any(item.annotations.open_world_hint for item in listed)
        for function in self._resource_functions:
            if self._rules.allows(name := function.__name__):
                options = self._options(name, read_only=True, open_world=open_world)
                if options.get("targets"):
                    options["targets"] = ["uri"] if name == "read_resource" else None
                yield tool(function, name=self._rules.prefix + name, **options)

    def _options(
        self, name: str, *, read_only: bool, open_world: bool, idempotent: bool = False
    ) -> dict[str, Any]:
        options = self._rules.options(name, read_only=read_only, idempotent=idempotent)
        if open_world and "untrusted" not in self._rules.chosen(name):
            options["untrusted"] = True
        return options

    def _tool(self, item: Any) -> Tool | None:
        name = self._rules.prefix + item.name
        try:
            validator = SchemaValidator(name, item.input_schema)
            if not item.name.strip():
                raise ToolDefinitionError("It has no name")
        except ToolDefinitionError as error:
            log.warning("%s: a tool is left out. %s", self, error)
            return None
        hints = item.annotations
        options = self._options(
            item.name,
            read_only=bool(hints.read_only_hint),
            idempotent=bool(hints.idempotent_hint),
            open_world=bool(hints.open_world_hint),
        )
        if targets := options.get("targets"):
            options["targets"] = _parameters_among(targets, item) or None
        made = Tool(_Handler(self, item), name, item.description, validator, **options)
        made.context_names = [CONTEXT_KEYWORD]
        return made

    async def _run(self, work: Callable[[], Awaitable[T]], context: Context | None = None) -> T:
        """Headers are computed here, where the caller's loop and context variables are."""
        general = self._headers
        headers = await self._compute_headers(general) if callable(general) else general
        own = {}
        if context and self._call_headers:
            own = await self._compute_headers(functools.partial(self._call_headers, context))
        return await self._server.run(work, headers, own)

    async def _compute_headers(self, function: Callable[[], Headers]) -> dict[str, str]:
        target = self._server.target

        def failure(why: str) -> NotRun:
            return NotRun(
                f"The headers for {target} cannot be computed: {target.masker.error(why)}"
            )

        return await computed_headers(function, target.start_timeout, failure)

    async def _call(self, name: str, arguments: dict[str, Any], context: Context | None) -> Any:
        async def report(progress: float, total: float | None, message: str | None) -> None:
            if context:
                shown = current_request.get().mask(message or "")
                context.progress(shown, done=progress, total=total)

        async def call() -> Any:
            result = await self._server.request(
                lambda client: client.call_tool(name, arguments, progress_callback=report)
            )
            value = content.result_value(result)
            if result.is_error:
                words = current_request.get().mask(content.as_text(value))
                raise content.result_error(result, words)
            if context and context.record and context.record.parent:  # a program wants data
                return content.result_data(result)
            return content.as_screenshots(value) if self._rules.takes_screenshots(name) else value

        return await self._with_tool_errors(self._run(call, context))

    @staticmethod
    async def _with_tool_errors(request: Awaitable[T]) -> T:
        try:
            return await request
        except NotRun as refusal:
            failure: ToolError = NoEffect(str(refusal), kind=refusal.kind)
        except ErrorReply as reply:
            failure = ReturnedError(reply.words, kind=reply.kind)
        except ConnectionLost:
            raise  # as any broken connection: a write's outcome is unknown, and a read is retried
        except ServerError as unreadable:
            failure = OutcomeUnknown(str(unreadable))
        raise failure from None  # outside the handler, so our own words are not classified

    async def _request(
        self, send: Callable[[Any], Awaitable[T]], context: Context | None = None
    ) -> T:
        return await self._run(lambda: self._server.timed_request(send), context)

    async def _list(self, kind: Kind, context: Context | None = None) -> list[dict[str, Any]]:
        items, _ = await self._request(lambda client: list_all(client, kind), context)
        return [content.as_data(item) for item in items]

    async def aresources(self, context: Context | None = None) -> list[dict[str, Any]]:
        """The resources, which have a `uri`, and then the templates, with a `uriTemplate`."""
        fixed = await self._list("resources", context)
        return fixed + await self._list("resource_templates", context)

    def resources(self) -> list[dict[str, Any]]:
        """The resources and then the templates. The blocking form of `aresources`."""
        return block(self.aresources)

    async def aread(self, uri: str, context: Context | None = None) -> list[str | Media]:
        """A resource's contents."""
        found = await self._request(lambda client: client.read_resource(uri), context)
        return [content.resource_piece(item) for item in found.contents]

    def read(self, uri: str) -> list[str | Media]:
        """A resource's contents, as text and `Media`. The blocking form of `aread`."""
        return block(lambda: self.aread(uri))

    async def aprompts(self) -> list[dict[str, Any]]:
        """The prompts, as dicts with a `name` and `arguments`."""
        return await self._list("prompts")

    def prompts(self) -> list[dict[str, Any]]:
        """The prompts. The blocking form of `aprompts`."""
        return block(self.aprompts)

    async def aprompt(self, name: str, /, **arguments: object) -> list[Message]:
        """A prompt's messages, which suit `history=`."""
        texts = {key: str(value) for key, value in arguments.items()}
        found = await self._request(lambda client: client.get_prompt(name, texts))
        return content.prompt_messages(found)

    def prompt(self, name: str, /, **arguments: object) -> list[Message]:
        """A prompt's messages, which suit `history=`. The blocking form of `aprompt`."""
        return block(lambda: self.aprompt(name, **arguments))

    def _make_resource_functions(self) -> list[Callable[..., Any]]:
        async def list_resources(ctx: Context) -> Any:
            """List the documents and data that can be read by URI, and templates for more URIs."""
            return await self._with_tool_errors(self.aresources(ctx))

        async def read_resource(ctx: Context, uri: str) -> Any:
            """Read a document or other data by its URI.

            Args:
                uri: A URI from the list of resources, or one made from a template.
            """
            return content.joined(await self._with_tool_errors(self.aread(uri, ctx)))

        return [list_resources, read_resource]

    async def aclose(self) -> None:
        """Wait for the writes in flight, then disconnect. A later use starts the server again."""
        await self._server.aclose()


def _parameters_among(targets: Iterable[str], item: Any) -> list[str]:
    taken = item.input_schema.get("properties") or {}
    return [target for target in targets if target in taken or target.split(".")[0] in taken]


class _Handler:
    """A tool's handler. It names its server where two tools clash."""

    def __init__(self, connection: Connection, item: Any) -> None:
        self._connection, self._item = connection, item
        self._name: str = item.name

    @property
    def mcp_definition(self) -> dict[str, Any]:
        """All of the server's declaration that a model or a host acts on."""
        fields = {"name", "title", "description", "input_schema", "annotations"}
        definition: dict[str, Any] = self._item.model_dump(
            mode="json", by_alias=True, exclude_none=True, include=fields
        )
        return definition

    async def __call__(self, /, **arguments: Any) -> Any:
        context = arguments.pop(CONTEXT_KEYWORD, None)
        return await self._connection._call(self._name, arguments, context)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Handler) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash(self._name)

    def __str__(self) -> str:
        return f"{self._name} of {self._connection}"
