"""`toolturn probe`."""

import functools
import json
import logging
from pathlib import Path
from typing import Annotated

import typer

from toolturn._util.text import truncate
from toolturn.cli.loading import make_model
from toolturn.cli.options import BaseUrlOption, JsonOption, ModelOption
from toolturn.cli.terminal import one_line, print_json
from toolturn.quality import Probe, probe

app = typer.Typer(add_completion=False)

_COLOURS = {"works": "green", "refused": "red", "ignored": "yellow"}


@app.command()
def main(
    model: ModelOption,
    base_url: BaseUrlOption = None,
    max_tokens: Annotated[
        int, typer.Option(min=1, metavar="N", help="The most for each reply.")
    ] = 1024,
    timeout: Annotated[
        float,
        typer.Option(min=0.001, metavar="SECONDS", help="How long the server may stay silent."),
    ] = 120,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Save the profile here.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Find out what an endpoint really supports, with about 20 small requests."""
    make = functools.partial(make_model, model, base_url)
    logging.disable(logging.WARNING)  # the warnings would repeat the findings
    try:
        found = probe(make, max_tokens=max_tokens, timeout=timeout)
    finally:
        logging.disable(logging.NOTSET)
    if as_json:
        print_json(found)
    else:
        _show(found)
    if output:
        found.save(output)


def _show(found: Probe) -> None:
    typer.secho(f"{one_line(found.model)}, after {found.requests} requests", bold=True)
    for feature, check in found.checks.items():
        verdict = typer.style(f"{check!s:<9}", fg=_COLOURS.get(check.verdict))
        typer.echo(f"  {feature:<22}{verdict}{one_line(truncate(check.evidence, 200))}")
    if any(str(check).endswith("?") for check in found.checks.values()):
        typer.echo("A ? marks what the model's own behaviour could explain.")
    typer.echo("\nThe profile. Save it with -o FILE, and load it with --quirks or Model(quirks=):")
    typer.echo(json.dumps(found.profile, indent=2))
