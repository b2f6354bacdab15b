"""`toolturn serve`: a chat, an inbox and the viewer, on one local page."""

import asyncio
import contextlib
import dataclasses
import hashlib
import os
import socket
from typing import Annotated

import typer

from toolturn import web
from toolturn.cli.agent_spec import AgentOptions, AgentSpec, SpecOptions, deps_option
from toolturn.cli.ask import os_user
from toolturn.cli.options import AgentOption, DepsOption, StoreOption
from toolturn.cli.view import BrowseOption, PortOption, announce
from toolturn.errors import UsageError, missing_extra

app = typer.Typer(add_completion=False)


@app.command()
@dataclasses.dataclass(kw_only=True)
class Serve(SpecOptions):
    """Chat with an agent in a browser, decide its calls, and step through its runs."""

    target: Annotated[
        str | None,
        typer.Argument(metavar="[FILE_OR_MODULE:NAME]", help="Your agent, in place of --tools."),
    ] = None
    agent: AgentOption = None
    deps: DepsOption = None
    store: StoreOption = None
    port: PortOption = 0
    browse: BrowseOption = True

    def __post_init__(self) -> None:
        try:
            import uvicorn

            from toolturn.viewer.serving import ServedPage
        except ImportError:
            raise missing_extra("web", "toolturn serve") from None
        from toolturn.cli.suggestions import Suggestions
        from toolturn.viewer.source import Source
        from toolturn.web.chats import Chats

        if self.target and self.agent:
            raise UsageError("Name the agent once, with or without --agent.")
        options = AgentOptions(**self.given(), agent=self.target or self.agent, store=self.store)
        agent, user, name = options.make_agent(), os_user(), _name(options.spec)
        deps = deps_option(self.deps).get("deps")
        chat_app = web.app(agent, user=lambda _: user, deps=lambda *_: deps, name=name)
        source = Source(
            agent.store, agent=agent, suggest=Suggestions(agent.store, self.store, None)
        )
        source.index()  # a wrong store is told here, not on the page
        page = ServedPage(source, chat_app, Chats(agent, name).prefix(user))
        # Without a log of requests, since each address holds the token.
        config = uvicorn.Config(
            page, lifespan="off", ws="none", access_log=False, log_level="warning"
        )

        async def serve(listener: socket.socket) -> None:
            async with agent:
                await uvicorn.Server(config).serve([listener])

        with _listen(self.port) as listener, contextlib.suppress(KeyboardInterrupt):
            announce(page.access.url(listener.getsockname()[1]), self.browse)
            asyncio.run(serve(listener))


def _name(spec: AgentSpec) -> str:
    """Its own for each agent, so that none runs a call that was approved for another's tool."""
    tools = spec.agent, spec.tools, spec.mcp, spec.openapi, spec.api_url, spec.code
    digest = hashlib.sha256(repr((os.getcwd(), tools)).encode()).hexdigest()
    return f"serve-{digest[:8]}"


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise UsageError(
            f"Cannot listen on port {port}: {os.strerror(error.errno or 0)}."
        ) from None
