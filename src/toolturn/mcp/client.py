"""`connect`: an MCP server as a toolset."""

import functools
import logging
import os
import weakref
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar, get_args

from toolturn.core.errors import ToolDefinitionError, ToolError, UsageError
from toolturn.core.masking import Masker
from toolturn.core.messages import Media, Message
from toolturn.mcp import content, errand
from toolturn.mcp.errors import NotRun, need_sdk
from toolturn.mcp.link import Link
from toolturn.mcp.mounting import Mounting
from toolturn.mcp.target import (
    Elicitation,
    Protocol,
    Target,
    checked_env,
    checked_headers,
    default_name,
    locate,
    secrets_in,
    secrets_in_url,
)
from toolturn.runtime.bridge import block
from toolturn.runtime.closing import Closing
from toolturn.runtime.faults import describe
from toolturn.runtime.invoke import invoke
from toolturn.runtime.policy import at_least
from toolturn.tools.callbacks import is_async
from toolturn.tools.context import Context
from toolturn.tools.tool import Tool, tool
from toolturn.tools.validation import SchemaValidator

T = TypeVar("T")
Headers = Mapping[str, str] | Awaitable[Mapping[str, str]]

log = logging.getLogger("toolturn.mcp")

_CONTEXT = "toolturn context"  # a keyword that no server's parameter has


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
    resources: bool = False,
    elicit: Callable[[Elicitation], Any] | None = None,
    protocol: Protocol = "auto",
    start_timeout: float = 60,
    secrets: Iterable[str] = (),
    **options: Any,
) -> "Connection":
    """A toolset for an MCP server, which starts on first use. See docs/mcp.md.

    `options` are those of `tool`, such as `approval` and `effect`. Each takes one value for the
    whole server, or a dict of values by tool name or pattern.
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
    at_least("start_timeout", start_timeout or 0, 0.001)
    env = checked_env(env or {})
    masker = Masker([*secrets_in(env), *secrets_in_url(url)], [Masker(secrets)])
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
    mounting = Mounting(allow, deny, prefix, options)
    return Connection(target, mounting, general, call_headers, resources)


class Connection(Closing):
    """An MCP server's tools, resources and prompts. Any thread and any loop may use it."""

    def __init__(
        self,
        target: Target,
        mounting: Mounting,
        headers: dict[str, str] | Callable[[], Headers],
        call_headers: Callable[[Context], Headers] | None,
        resources: bool,
    ) -> None:
        self.name = target.name
        self._link, self._mounting = Link(target), mounting
        self._headers, self._call_headers = headers, call_headers
        self._own = self._resource_tools() if resources else []
        self._mounted: tuple[list[Any] | None, Sequence[Tool]] = None, ()
        weakref.finalize(self, self._link.end_soon).atexit = False

    def __repr__(self) -> str:
        return str(self._link.target)

    async def list_tools(self) -> Sequence[Tool]:
        listed = self._link.known_tools()
        if listed is None:
            listed = await self._run(self._link.tools)
        mounted = self._mounted
        if listed is not mounted[0]:
            mounted = self._mounted = listed, self._mount(listed)
        return mounted[1]

    def tools(self) -> Sequence[Tool]:
        return block(self.list_tools)

    def _mount(self, listed: list[Any]) -> Sequence[Tool]:
        mounting, tools = self._mounting, []
        for item in filter(lambda item: mounting.admits(item.name), listed):
            name, hints = mounting.prefix + item.name, item.annotations
            try:
                validator = SchemaValidator(name, item.input_schema)
                if not item.name.strip():
                    raise ToolDefinitionError("It has no name")
            except ToolDefinitionError as error:
                log.warning("%s: a tool is left out. %s", self, error)
                continue
            options = mounting.options(
                item.name, read_only=hints.read_only_hint, idempotent=hints.idempotent_hint
            )
            made = Tool(_Remote(self, item.name), name, item.description, validator, **options)
            made.context_names = [_CONTEXT]
            tools.append(made)
        names = [item.name for item in listed] + [own.function.__name__ for own in self._own]
        if unmatched := mounting.unmatched(names):
            log.warning("%s has no tool that matches %s.", self, ", ".join(unmatched))
        taken = {made.name for made in tools}
        return (*tools, *(own for own in self._own if own.name not in taken))

    async def _run(self, work: Callable[[], Awaitable[T]], context: Context | None = None) -> T:
        """Headers are computed here, where the caller's loop and context variables are."""
        general = self._headers
        headers = await self._computed(general) if callable(general) else general
        own = {}
        if context and self._call_headers:
            own = await self._computed(functools.partial(self._call_headers, context))
        return await self._link.run(work, headers, own)

    async def _computed(self, function: Callable[[], Headers]) -> dict[str, str]:
        target = self._link.target
        headers, error = await invoke(
            function, is_async=is_async(function), timeout=target.start_timeout
        )
        try:
            if error is None:
                return checked_headers(headers)
        except UsageError as unfit:
            error = unfit
        why = target.masker.error(describe(error))
        raise NotRun(f"The headers for {target} cannot be computed: {why}")

    async def _call(self, name: str, arguments: dict[str, Any], context: Context | None) -> Any:
        async def report(progress: float, total: float | None, message: str | None) -> None:
            if context:
                shown = errand.current.get().mask(message or "")
                context.progress(shown, done=progress, total=total)

        async def call() -> Any:
            result = await self._link.request(
                lambda client: client.call_tool(name, arguments, progress_callback=report)
            )
            value = content.result_value(result)
            if result.is_error:
                why = errand.current.get().mask(content.as_text(value))
                raise ToolError(why or "The server gave no reason.")
            return value

        return await self._for_model(self._run(call, context))

    @staticmethod
    async def _for_model(request: Awaitable[T]) -> T:
        try:
            return await request
        except NotRun as refusal:
            raise ToolError(str(refusal), kind=refusal.kind) from None

    async def _list(self, feature: str, what: str, context: Context | None = None) -> list[Any]:
        found = await self._run(lambda: self._link.every(feature, what), context)
        return [content.as_data(item) for item in found]

    async def aresources(self, context: Context | None = None) -> list[dict[str, Any]]:
        """The resources, which have a `uri`, and then the templates, with a `uriTemplate`."""
        fixed = await self._list("resources", "resources", context)
        return fixed + await self._list("resources", "resource_templates", context)

    def resources(self) -> list[dict[str, Any]]:
        return block(self.aresources)

    async def aread(self, uri: str, context: Context | None = None) -> list[str | Media]:
        """A resource's contents."""
        found = await self._run(lambda: self._link.ask(lambda c: c.read_resource(uri)), context)
        return [content.resource_piece(item) for item in found.contents]

    def read(self, uri: str) -> list[str | Media]:
        return block(lambda: self.aread(uri))

    async def aprompts(self) -> list[dict[str, Any]]:
        return await self._list("prompts", "prompts")

    def prompts(self) -> list[dict[str, Any]]:
        return block(self.aprompts)

    async def aprompt(self, name: str, /, **arguments: object) -> list[Message]:
        """A prompt's messages, which suit `history=`."""
        texts = {key: str(value) for key, value in arguments.items()}
        found = await self._run(lambda: self._link.ask(lambda c: c.get_prompt(name, texts)))
        return content.prompt_messages(found)

    def prompt(self, name: str, /, **arguments: object) -> list[Message]:
        return block(lambda: self.aprompt(name, **arguments))

    def _resource_tools(self) -> list[Tool]:
        async def list_resources(ctx: Context) -> Any:
            """List the documents and data that can be read by URI, and templates for more URIs."""
            return await self._for_model(self.aresources(ctx))

        async def read_resource(ctx: Context, uri: str) -> Any:
            """Read a document or other data by its URI.

            Args:
                uri: A URI from the list of resources, or one made from a template.
            """
            return content.joined(await self._for_model(self.aread(uri, ctx)))

        mounting = self._mounting
        functions: list[Callable[..., Any]] = [list_resources, read_resource]
        return [
            tool(f, name=mounting.prefix + name, **mounting.options(name, read_only=True))
            for f in functions
            if mounting.admits(name := f.__name__)
        ]

    async def aclose(self) -> None:
        await self._link.aclose()


class _Remote:
    """A tool's handler. It names its server where two tools clash."""

    def __init__(self, connection: Connection, name: str) -> None:
        self._connection, self._name = connection, name

    async def __call__(self, /, **arguments: Any) -> Any:
        context = arguments.pop(_CONTEXT, None)
        return await self._connection._call(self._name, arguments, context)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Remote) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash(self._name)

    def __str__(self) -> str:
        return f"{self._name} of {self._connection}"
