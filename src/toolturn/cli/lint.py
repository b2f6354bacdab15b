"""`toolturn lint`."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from toolturn._util.blocking import block
from toolturn.cli.apis import ApiKeyOption, ApiUrlOption, OpenApiOption, load_apis
from toolturn.cli.loading import load_tools
from toolturn.cli.options import JsonOption, McpOption, ToolsOption
from toolturn.cli.terminal import one_line, print_json, stdout_to_stderr
from toolturn.errors import ToolDefinitionError, UsageError
from toolturn.quality.declarations import is_json_file
from toolturn.quality.linting import Finding, lint
from toolturn.quality.linting.findings import EVERY_TOOL, finding

app = typer.Typer(add_completion=False)

_COLOURS = {"error": "red", "warning": "yellow", "note": "cyan"}


@app.command()
def main(
    targets: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="TARGET",
            help="Python files or modules, JSON declarations, MCP configs or URLs.",
        ),
    ] = None,
    tools: ToolsOption = None,
    mcp: McpOption = None,
    openapi: OpenApiOption = None,
    api_url: ApiUrlOption = None,
    api_key: ApiKeyOption = None,
    ignore: Annotated[
        list[str] | None, typer.Option(metavar="RULE[:TOOL]", help="Silence a rule.")
    ] = None,
    dialect: Annotated[
        str | None,
        typer.Option(
            "--dialect",
            "-d",
            metavar="NAME",
            help="The dialect that the declarations are meant to be in.",
        ),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Find what makes tools hard for a model to use. Fails on a warning or an error."""
    targets = [*(targets or ()), *(tools or ())]
    if not (targets or mcp or openapi):
        raise UsageError("Name what to lint: a Python or JSON file, a module, --mcp or --openapi.")
    sources: list[Any] = []
    try:
        sources = _sources(targets, mcp) + load_apis(openapi, api_url, api_key)
        with stdout_to_stderr():
            findings = lint(sources, ignore=ignore or (), dialect=dialect)
    except ToolDefinitionError as error:
        named = re.match(r"Tool '([^']+)'", str(error))
        tool = named[1] if named else EVERY_TOOL
        fix = "Fix this, and lint again for the rest."
        findings = [finding("invalid-schema", tool, "definition", str(error), fix)]
    finally:
        for source in sources:
            if hasattr(source, "aclose"):
                block(source.aclose)
    if as_json:
        print_json(findings)
    else:
        _show(findings)
    if any(found.fails for found in findings):
        raise typer.Exit(1)


def _sources(targets: Sequence[str], mcp: Sequence[str] | None) -> list[Any]:
    from toolturn.mcp import connect
    from toolturn.mcp.client.config import lists_servers

    python = []
    configs = list(mcp or ())
    others: list[Any] = []
    for target in targets:
        if target.startswith(("http://", "https://")):
            others.append(connect(target))
        elif target.endswith(".jsonc") or (is_json_file(target) and lists_servers(Path(target))):
            configs.append(target)
        elif is_json_file(target):
            others.append(target)
        else:
            python.append(target)
    return [*others, *load_tools(python, configs)]


def _show(findings: Sequence[Finding]) -> None:
    tool = None
    for found in findings:
        if found.tool != tool:
            tool = found.tool
            typer.secho("All tools" if tool == EVERY_TOOL else one_line(tool), bold=True)
        label = typer.style(f"{found.severity:<7} {found.rule}", fg=_COLOURS[found.severity])
        if found.rule == "token-cost":
            typer.echo(f"  {label}: {found.message}")
        else:
            typer.echo(f"  {label} at {one_line(found.place)}: {one_line(found.message)}")
            typer.secho(f"          {one_line(found.mend)}", dim=True)
    counts = Counter[str](found.severity for found in findings)
    totals = (f"{counts[kind]} {kind}{'s' * (counts[kind] != 1)}" for kind in _COLOURS)
    typer.echo(", ".join(totals))
