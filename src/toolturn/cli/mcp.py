"""`toolturn mcp serve`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from toolturn.cli.loading import is_file, load_tools
from toolturn.cli.options import McpOption, ScopesOption
from toolturn.errors import UsageError

app = typer.Typer(add_completion=False, no_args_is_help=True)


@app.callback()
def mcp() -> None:
    """Serve your tools over MCP."""


@app.command()
def serve(
    targets: Annotated[list[str], typer.Argument(metavar="FILE_OR_MODULE")],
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
    store: Annotated[
        str | None, typer.Option(metavar="PATH_OR_URL", help="Keep an audit journal there.")
    ] = None,
    name: Annotated[
        str | None, typer.Option(metavar="TEXT", help="What the server calls itself.")
    ] = None,
    timeout: Annotated[
        float, typer.Option(min=0.001, metavar="SECONDS", help="The limit on one call.")
    ] = 120,
    mcp: McpOption = None,
) -> None:
    """Serve the module-level tools of Python files or modules."""
    from toolturn.mcp import serve
    from toolturn.mcp.server.stdio import claim_stdio

    if not http and (origin or (host, port) != ("127.0.0.1", 8000)):
        raise UsageError("--host, --port and --origin need --http.")
    if not http:
        claim_stdio()  # before the user's code is imported
    tools = load_tools(targets, mcp)
    if unset := [variable for variable in mask or () if not os.environ.get(variable)]:
        raise UsageError(f"--mask names an environment variable, and {unset[0]} is not set.")
    serve(
        tools,
        http=http,
        host=host,
        port=port,
        token=token,
        origins=origin or (),
        name=name or (Path(targets[0]).stem if is_file(targets[0]) else targets[0]),
        scopes=scope or (),
        secrets=[os.environ[variable] for variable in mask or ()],
        store=store,
        tool_timeout=timeout,
    )
