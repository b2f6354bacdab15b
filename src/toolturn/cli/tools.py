"""`toolturn tools`: the declarations that a provider would be sent."""

from typing import Annotated

import typer

from toolturn import Toolbox
from toolturn.cli.apis import ApiKeyOption, ApiUrlOption, OpenApiOption, load_apis
from toolturn.cli.loading import load_tools
from toolturn.cli.options import JsonOption, McpOption, ToolsOption
from toolturn.cli.terminal import print_json
from toolturn.errors import UsageError
from toolturn.providers.services import DIALECTS

app = typer.Typer(add_completion=False)

_DIALECTS = (*DIALECTS, "mcp")


@app.command()
def tools(
    targets: Annotated[
        list[str] | None, typer.Argument(metavar="FILE_OR_MODULE", help="The same as --tools.")
    ] = None,
    dialect: Annotated[
        str, typer.Option("--dialect", "-d", metavar="NAME", help=f"One of {', '.join(_DIALECTS)}.")
    ] = "openai-chat",
    scope: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Only what this grant allows. By default, every tool."),
    ] = None,
    files: ToolsOption = None,
    mcp: McpOption = None,
    openapi: OpenApiOption = None,
    api_url: ApiUrlOption = None,
    api_key: ApiKeyOption = None,
    as_json: JsonOption = False,  # the output is JSON either way
) -> None:
    """Print, as JSON, the `tools` value that a provider would be sent."""
    if dialect not in _DIALECTS:
        raise UsageError(f"There is no dialect {dialect!r}. Use {', '.join(_DIALECTS)}.")
    targets = [*(targets or ()), *(files or ())]
    if not (targets or mcp or openapi):
        raise UsageError("Name a file or a module that has tools, or give --mcp or --openapi.")
    with Toolbox(load_tools(targets, mcp) + load_apis(openapi, api_url, api_key)) as toolbox:
        toolbox.declare("mcp")  # starts the toolsets, whose tools may need scopes too
        needed = [name for tool in toolbox.config.registry.all() for name in tool.scopes]
        print_json(Toolbox(toolbox, scopes=scope or needed).declare(dialect))
