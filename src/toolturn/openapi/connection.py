"""`connect`: a REST API as a toolset."""

import asyncio
import functools
import os
import re
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urljoin, urlsplit

from toolturn import Context, Tool
from toolturn._toolsets.headers import Headers, checked_headers
from toolturn._toolsets.pins import Pins
from toolturn._toolsets.rules import CONTEXT_KEYWORD, ToolRules
from toolturn._util.blocking import Closing, block
from toolturn._util.masking import Masker
from toolturn._util.options import as_list, check_each, check_number
from toolturn._util.text import truncate
from toolturn.errors import UsageError
from toolturn.openapi.arguments import Arguments
from toolturn.openapi.client import Client, checked_url
from toolturn.openapi.credentials import Auth, Credentials, check_auth
from toolturn.openapi.describing import describing_tool
from toolturn.openapi.document import Document, origin
from toolturn.openapi.errors import Malformed, log
from toolturn.openapi.operations import Operation, operations
from toolturn.openapi.routes import Routes
from toolturn.openapi.scalars import text_of
from toolturn.openapi.schemas import Converter
from toolturn.openapi.tools import (
    Handler,
    OperationTool,
    OperationValidator,
    description_of,
)
from toolturn.tools.registry import SEARCH_ABOVE

if TYPE_CHECKING:
    from toolturn.store import StoreLocation

Spec = str | os.PathLike[str] | Mapping[str, Any]


def connect(
    spec: Spec,
    *,
    base_url: str | None,
    name: str | None = None,
    auth: Auth | None = None,
    headers: Mapping[str, str] | Callable[[], Headers] | None = None,
    call_headers: Callable[[Context], Headers] | None = None,
    hidden: Iterable[str] = (),
    allow: Iterable[str] | None = None,
    deny: Iterable[str] = (),
    prefix: str = "",
    max_response_bytes: int = 10 << 20,
    start_timeout: float = 60,
    secrets: Iterable[str] = (),
    store: "StoreLocation | None" = None,
    **options: Any,
) -> "Connection":
    """A toolset with a tool for each operation of a REST API.

    GET and HEAD are reads. Every other operation is a write that needs approval.

    Args:
        spec: An OpenAPI 3 or Swagger 2.0 description, in JSON or YAML: a path, a dict, or a URL,
            which is fetched on first use.
        base_url: What each operation's path is appended to. With None, it is the server that a
            fetched description names on its own origin; any other can be listed but not called.
        name: What errors, logs and the model call the API.
        auth: An API key or a bearer token, a tuple of a user's name and password, or a dict of
            those by the names of the description's security schemes.
        headers: A dict, or a function that is called for each request.
        call_headers: A function of the call's `Context`, for headers that vary by user.
        hidden: Headers that such a function sets, and that the model is not to be asked for.
        allow: The operations to mount, as names or patterns. `tag:orders`, `method:GET` and
            `path:/orders/*` select too. By default, all.
        deny: The operations to leave out, in the same forms. It wins over `allow`.
        prefix: Put before each tool's name: `"shop"` makes `refund` into `shop_refund`.
        max_response_bytes: A larger response is discarded, and the model is told so.
        start_timeout: Seconds for fetching each file of the description, and for computing headers.
        secrets: More values to mask in results, errors and logs.
        store: Pin the tools' definitions there, under `name`. One that changes is left out until
            the change is accepted.
        **options: Those of `tool`, such as `approval`, `effect` and `untrusted`. Each takes one
            value for the whole API, or a dict of values by the forms that `allow` takes.

    Raises:
        UsageError: An option is invalid, or the description cannot be read.
    """
    if base_url is not None:
        base_url = checked_url("base_url", base_url).rstrip("/")
        if re.search("[?#]", base_url):
            raise UsageError("base_url cannot have a query. Pass a key as auth.")
    check_auth(auth)
    check_number("max_response_bytes", max_response_bytes, 1, whole=True)
    check_number("start_timeout", start_timeout, 0.001)
    if not (call_headers is None or callable(call_headers)):
        raise UsageError("call_headers is a function of the call's Context.")
    general = headers if callable(headers) else checked_headers(headers or {})
    hidden_headers = [hidden] if isinstance(hidden, str) else list(hidden)
    check_each("hidden", hidden_headers, str, "the names of headers")
    hidden_headers += [] if callable(general) else list(general)
    client = Client(
        base_url, auth, general, call_headers, Masker(secrets), max_response_bytes, start_timeout
    )
    rules = ToolRules(allow, deny, prefix, (), options)
    return Connection(spec, name, client, rules, hidden_headers, store)


def connect_as_described(file: str) -> "Connection":
    """Calls go to the first server that the file names, and so they carry no credentials."""
    api = connect(file, base_url=None)
    api._client.base_url, api._client.described_server = api._named_server, api._named_server or ""
    return api


class Connection(Closing):
    """A REST API's tools. Any thread and any loop may use it. Make one with `connect`."""

    def __init__(
        self,
        spec: Spec,
        name: str | None,
        client: Client,
        rules: ToolRules,
        hidden: list[str],
        store: "StoreLocation | None",
    ) -> None:
        self.name = name or _default_name(spec, client.base_url)
        """What errors, logs and pins call the API."""
        self._given_name = name
        self._pins = None if store is None else Pins(store, self.name)
        self._client, self._rules, self._hidden_headers = client, rules, hidden
        self._url = ""
        self._named_server: str | None = None
        self._tools: Sequence[Tool] | None = None
        self._fetching = threading.Lock()
        if isinstance(spec, Mapping):
            self._tools = self._mount(Document.from_data(spec))
        elif isinstance(spec, str) and re.match("(?i)https?://", spec):
            self._url = checked_url("spec", spec).partition("#")[0]
        elif isinstance(spec, str) and ("\n" in spec or spec.startswith('{"')):
            raise UsageError("spec is a path, a URL or a dict, not a description's text.")
        elif isinstance(spec, str | os.PathLike):
            document = Document.from_file(Path(spec).expanduser())
            self._tools, self._named_server = self._mount(document), _servers(document)[0]
        else:
            raise UsageError(f"spec is a path, a URL or a dict, not {type(spec).__name__}.")

    def __repr__(self) -> str:
        return f"API {self.name!r}"

    async def list_tools(self) -> Sequence[Tool]:
        """The mounted tools. Raises `UsageError` if the description cannot be fetched."""
        tools = await asyncio.to_thread(self._fetch_tools) if self._tools is None else self._tools
        return await self._pins.unchanged(tools) if self._pins else tools

    def tools(self) -> Sequence[Tool]:
        """The mounted tools. The blocking form of `list_tools`."""
        return block(self.list_tools)

    def _fetch_tools(self) -> Sequence[Tool]:
        with self._fetching:
            if self._tools is None:
                source = self._url.partition("?")[0]
                document = Document.from_url(self._url, source, self._fetch)
                if self._client.base_url is None:
                    # It may not choose where credentials go, unless that is where it came from.
                    own = (u for u in _servers(document) if u and origin(u) == origin(self._url))
                    self._client.base_url = next(own, None)
                    self._client.described_server = urlsplit(self._client.base_url or "").path
                self._tools = self._mount(document)
            return self._tools

    async def aclose(self) -> None:
        """Close this loop's idle connections. The toolset stays usable."""
        from toolturn.providers import transport

        await transport.release()

    def _fetch(self, url: str) -> bytes:
        return block(lambda: self._client.fetch(url))

    def _mount(self, document: Document) -> Sequence[Tool]:
        info = document.root.get("info")
        title = text_of(info, "title") if isinstance(info, dict) else ""
        title = self._given_name or truncate(" ".join(title.split()), 60) or "API"
        described = []
        for found in operations(document):
            if isinstance(found, Malformed):
                log.warning("%s: %s.", self, found)
            else:
                described.append(found)
        if not described:
            log.warning("%s has no operations under `paths`.", self)
        labels = [label for each in described for label in each.labels]
        if unmatched := self._rules.unmatched([each.name for each in described], labels):
            log.warning("%s has no operation that matches %s.", self, ", ".join(unmatched))
        allowed = [each for each in described if self._rules.allows(each.name, each.labels)]
        usable = [each for each in allowed if self._read_inputs(each)]

        searched = len(usable) > SEARCH_ABOVE
        tools = self._tools_for(usable, document, Routes(described), searched)
        if not searched and all(item.validator.declared.is_whole for item in tools):
            return tuple(tools)
        return (*tools, describing_tool(self._describing_name(title, tools), title, tools))

    def _read_inputs(self, operation: Operation) -> bool:
        try:
            operation.read_inputs()
        except Malformed as error:
            log.warning("%s: %s (%s) is left out: %s.", self, operation.name, operation, error)
            return False
        return True

    def _tools_for(
        self, usable: list[Operation], document: Document, routes: Routes, searched: bool
    ) -> list[OperationTool]:
        credentials = Credentials(document, self._client.auth)
        hidden = {(scheme.place, scheme.name.lower()) for scheme in credentials.schemes.values()}
        hidden |= {("header", name.lower()) for name in self._hidden_headers}
        converters = functools.cache(functools.partial(Converter, document))
        tools = []
        for operation in usable:
            arguments = Arguments(operation, hidden, converters, routes)
            description = description_of(arguments, searched)
            handler = Handler(arguments, self._client, credentials, converters("response"))
            validator = OperationValidator(arguments, description, searched)
            # Strict mode has the model write null for what it leaves out, which would clear it.
            options: dict[str, Any] = {"strict": False, **self._options(operation)}
            if options.get("approval") or not operation.is_read:
                options.setdefault("preview", handler.preview)
            name = self._rules.prefix + operation.name
            tools.append(OperationTool(handler, name, description, validator, **options))
            tools[-1].context_names = [CONTEXT_KEYWORD]
        return tools

    def _options(self, operation: Operation) -> dict[str, Any]:
        options = self._rules.options(
            operation.name,
            read_only=operation.is_read,
            idempotent=operation.method in ("PUT", "DELETE"),
            labels=operation.labels,
        )
        if operation.is_read and options["effect"] is None:  # HTTP's promise, and no mere hint
            options["effect"] = "read"
        return options

    def _describing_name(self, title: str, tools: Sequence[Tool]) -> str:
        """With the API's name in it, so that two APIs can stand side by side."""
        words = re.findall("[a-z0-9]+", title.lower())[:4]
        name = self._rules.prefix + "_".join(["describe", *words, "tool"])
        taken = {item.name for item in tools}
        while name in taken:
            name += "_"
        return name


def _default_name(spec: Spec, base_url: str | None) -> str:
    """Never the title: a description that changed its own would escape its pins."""
    if isinstance(spec, str | os.PathLike):
        return Masker().error(os.fspath(spec).partition("?")[0])
    return base_url or "API"


def _servers(document: Document) -> list[str | None]:
    """The addresses that a description gives for its server, with None for an unusable one."""
    root = document.root
    servers = as_list(root.get("servers"))
    addresses = [text_of(server, "url") for server in servers if isinstance(server, dict)] or ["/"]
    if document.is_swagger:
        host, path = text_of(root, "host"), text_of(root, "basePath") or "/"
        address = f"//{host}{path}" if host else path
        schemes = [name for name in ("https", "http") if name in as_list(root.get("schemes"))]
        addresses = [*(f"{name}:{address}" for name in schemes), address]
    return [_resolved(document, address) for address in addresses]


def _resolved(document: Document, address: str) -> str | None:
    try:
        url = urljoin(document.uri, address)
        return None if re.search("[{?#]", url) else checked_url("its server", url).rstrip("/")
    except ValueError:
        return None
