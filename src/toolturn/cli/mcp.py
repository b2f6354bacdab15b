"""`toolturn mcp serve`, and `diff` and `accept` for the definitions that it pins."""

import os
import re
from pathlib import Path
from typing import Annotated

import typer

from toolturn.cli.apis import ApiKeyOption, ApiUrlOption, OpenApiOption, load_apis
from toolturn.cli.loading import is_file, load_tools
from toolturn.cli.options import (
    McpOption,
    ScopesOption,
    StoreOption,
    existing_store,
    run_words,
    store_option,
)
from toolturn.cli.terminal import one_line, safe
from toolturn.errors import UsageError

app = typer.Typer(add_completion=False, no_args_is_help=True)

_SECRET_PARTS = re.compile(r"(?<=//)[^/]*@|\?.*")  # of a URL


@app.callback()
def mcp() -> None:
    """Serve your own tools over MCP, or guard those of other servers."""


@app.command()
def serve(
    targets: Annotated[list[str] | None, typer.Argument(metavar="FILE_OR_MODULE")] = None,
    http: Annotated[bool, typer.Option("--http", help="Streamable HTTP, and not stdio.")] = False,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Any but loopback needs a token.")
    ] = "127.0.0.1",
    port: Annotated[
        int, typer.Option(min=0, max=65535, metavar="N", help="0 takes a free one.")
    ] = 8000,
    token: Annotated[
        str | None,
        typer.Option(
            metavar="TEXT",
            envvar="TOOLTURN_MCP_TOKEN",
            help="The bearer token that clients must send.",
        ),
    ] = None,
    origin: Annotated[
        list[str] | None, typer.Option(metavar="URL", help="A web origin that may call.")
    ] = None,
    scope: ScopesOption = None,
    mask: Annotated[
        list[str] | None,
        typer.Option(metavar="VARIABLE", help="An environment variable whose value is masked."),
    ] = None,
    store: Annotated[str | None, store_option("For the journal, paused calls and pins.")] = None,
    name: Annotated[
        str | None, typer.Option(metavar="TEXT", help="What the server calls itself.")
    ] = None,
    timeout: Annotated[
        float, typer.Option(min=0.001, metavar="SECONDS", help="The limit on one call.")
    ] = 120,
    search: Annotated[
        bool, typer.Option("--search", help="Declare only a search tool and a call tool.")
    ] = False,
    mcp: McpOption = None,
    openapi: OpenApiOption = None,
    api_url: ApiUrlOption = None,
    api_key: ApiKeyOption = None,
) -> None:
    """Serve the module-level tools of Python files or modules, and those of other servers."""
    from toolturn.mcp import serve
    from toolturn.mcp.server.stdio import claim_stdio

    if not (targets or mcp or openapi):
        raise UsageError("Give a FILE_OR_MODULE, --mcp or --openapi to serve.")
    if not http and (origin or (host, port) != ("127.0.0.1", 8000)):
        raise UsageError("--host, --port and --origin need --http.")
    if not http:
        claim_stdio()  # before the user's code is imported
    tools = load_tools(targets, mcp) + load_apis(openapi, api_url, api_key)
    if unset := [variable for variable in mask or () if not os.environ.get(variable)]:
        raise UsageError(f"--mask names an environment variable, and {unset[0]} is not set.")
    serve(
        tools,
        http=http,
        host=host,
        port=port,
        token=token,
        origins=origin or (),
        name=name or _default_name(targets),
        scopes=scope or (),
        secrets=[os.environ[variable] for variable in mask or ()],
        store=store,
        search=search,
        server_id=_server_id([*(targets or ()), *(mcp or ()), *(openapi or ()), *(api_url or ())]),
        tool_timeout=timeout,
    )


def _server_id(sources: list[str]) -> str:
    """So that an approval for one project's tools cannot release a call of another's."""
    places = (
        os.path.abspath(s) if os.path.isfile(s) else _SECRET_PARTS.sub("", s) for s in sources
    )
    return ", ".join(sorted(places))


def _default_name(targets: list[str] | None) -> str:
    if not targets:
        return "toolturn"
    return Path(targets[0]).stem if is_file(targets[0]) else targets[0]


@app.command()
def diff(store: StoreOption = None) -> None:
    """Show the tools that are withheld because their definitions have changed."""
    from toolturn.mcp import tool_changes

    changes = tool_changes(existing_store(store))
    if not changes:
        return print("No tool has changed.")
    for change in changes:
        print(one_line(f"{change.id}: {change.tool} of {change.server}"))
        print(safe(change.diff), end="\n\n")
    *others, last = (change.id for change in changes)
    print("To accept: toolturn mcp accept", *others, run_words(last, store))


@app.command()
def accept(
    ids: Annotated[list[str], typer.Argument(metavar="ID", help="From `toolturn mcp diff`.")],
    store: StoreOption = None,
) -> None:
    """Accept changed definitions, so that their tools are served again."""
    from toolturn.mcp import accept_changes

    for change in accept_changes(existing_store(store), ids):
        print(one_line(f"Accepted {change.tool} of {change.server}"))
    print("The client sees the change when it next lists the tools.")
