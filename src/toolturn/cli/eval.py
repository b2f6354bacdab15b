"""`toolturn eval`."""

import contextlib
import json
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from rich.table import Table
from rich.text import Text

from toolturn import Tool
from toolturn._util.blocking import block
from toolturn._util.text import truncate
from toolturn.cli.apis import ApiKeyOption, ApiUrlOption, OpenApiOption, load_apis
from toolturn.cli.loading import load_tools, make_model, read_settings
from toolturn.cli.options import (
    BaseUrlOption,
    InstructionsOption,
    JsonOption,
    McpOption,
    ModelOption,
    QuirksOption,
    SettingsOption,
    ToolsOption,
    existing_store,
)
from toolturn.cli.terminal import complain, one_line, print_json, safe, stdout_to_stderr
from toolturn.errors import UsageError
from toolturn.quality import Report, cases_from_runs, evaluate, load_cases
from toolturn.quality._internal import ToolRegistry
from toolturn.quality.declarations import is_json_file, read_declarations

app = typer.Typer(add_completion=False)

_LISTED = 30
_WIDEST_GRID = 6


def _option(about: str, *names: str, **more: Any) -> Any:
    return typer.Option(*names, help=about, **more)


@app.command()
def main(
    cases: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="CASES", help="YAML, JSON Lines, CSV or BFCL files. With --from-runs, run ids."
        ),
    ] = None,
    tools: ToolsOption = None,
    mcp: McpOption = None,
    openapi: OpenApiOption = None,
    api_url: ApiUrlOption = None,
    api_key: ApiKeyOption = None,
    model: ModelOption = "",
    base_url: BaseUrlOption = None,
    quirks: QuirksOption = None,
    settings: SettingsOption = None,
    instructions: InstructionsOption = "",
    repeats: Annotated[int, _option("Tries for each case.", min=1, metavar="N")] = 1,
    concurrency: Annotated[
        int | None, _option("Requests at once. Usually 4.", min=1, metavar="N")
    ] = None,
    sample: Annotated[
        int | None, _option("Take this many cases from each file.", min=1, metavar="N")
    ] = None,
    seed: Annotated[int, _option("Chooses the sample.", metavar="N")] = 0,
    baseline: Annotated[
        Path | None, _option("An earlier report to compare with.", metavar="FILE")
    ] = None,
    no_worse: Annotated[bool, _option("Fail if any case got worse.", "--no-worse")] = False,
    min_accuracy: Annotated[
        float, _option("Fail under this accuracy.", min=0, max=1, metavar="SHARE")
    ] = 0,
    run_tools: Annotated[bool, _option("Run real tools between steps.", "--run-tools")] = False,
    output: Annotated[
        Path | None, _option("Save the report here.", "--output", "-o", metavar="FILE")
    ] = None,
    from_runs: Annotated[
        str | None, _option("Print this store's runs as cases, and stop.", metavar="STORE")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Measure how often a model picks the right tool, with the right arguments."""
    if from_runs is not None:
        return _print_cases(from_runs, cases or ())
    if not cases:
        raise UsageError("Name a file of cases: toolturn eval CASES --tools FILE --model SPEC")
    if not model:
        raise UsageError("Give the model to measure: --model service:model, or --model local:")
    if no_worse and not baseline:
        raise UsageError("--no-worse needs a --baseline.")
    if output:
        _check_output(output, [*cases, *(tools or ()), *(mcp or ()), *(openapi or ())])
    loaded = load_cases(cases, sample=sample, seed=seed)
    sources = _tools(tools or (), mcp) + load_apis(openapi, api_url, api_key)
    chosen = make_model(model, base_url, quirks=quirks, **read_settings(settings))
    catalog = ToolRegistry(sources)
    with stdout_to_stderr(), chosen as asked, _bar() as bar:
        try:
            report = evaluate(
                loaded,
                asked,
                sources,
                instructions=instructions,
                repeats=repeats,
                concurrency=concurrency,
                baseline=baseline,
                run_tools=run_tools,
                progress=bar,
            )
        finally:
            block(catalog.aclose)
    try:
        if as_json:
            print_json(report)
        else:
            _show(report)
    finally:  # a closed pipe must not lose what was paid for
        if output:
            _save(report, output, baseline)
    shortfalls = report.shortfalls(min_accuracy, no_worse=no_worse)
    for shortfall in shortfalls:
        complain(shortfall)
    if shortfalls:
        raise typer.Exit(1)


def _check_output(output: Path, inputs: Sequence[str]) -> None:
    if output.is_dir() or not output.parent.is_dir():
        raise UsageError(f"Cannot write {output}: name a file in a folder that exists.")
    if any(output.resolve() == Path(given).resolve() for given in inputs):
        raise UsageError(f"The report would replace {output}, which the eval reads.")


def _save(report: Report, output: Path, baseline: Path | None) -> None:
    """A trial that ended in an error measured nothing, so it must not replace one that did."""
    if report.errors and baseline and output.exists() and output.samefile(baseline):
        output = output.with_stem(f"{output.stem}.errors")
        complain(f"There were errors, so the baseline stays. The report is in {output}.")
    report.save(output)


def _tools(targets: Sequence[str], mcp: Sequence[str] | None) -> list[Any]:
    files = [target for target in targets if is_json_file(target)]
    declared = [item for file in files for item in read_declarations(Path(file))]
    python = load_tools([target for target in targets if target not in files], mcp)
    return [*python, *(Tool.from_declaration(item, external=True) for item in declared)]


def _print_cases(store: str, run_ids: Sequence[str]) -> None:
    with contextlib.closing(existing_store(store)) as opened:
        found = cases_from_runs(opened, run_ids)
    if not found:
        raise UsageError("The store has no completed run with a prompt in text.")
    for case in found:
        sys.stdout.buffer.write(f"{safe(json.dumps(case, ensure_ascii=False))}\n".encode())


@contextlib.contextmanager
def _bar() -> Iterator[Callable[[int, int], None]]:
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("Evaluating", total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def _show(report: Report) -> None:
    console = Console(highlight=False, markup=False, emoji=False)

    def say(text: str, style: str = "") -> None:
        console.print(text, style=style, soft_wrap=True)

    for case in report.failures[:_LISTED]:
        trial = case.first_fault
        share = f" (right {case.tally.right} of {report.repeats})" if report.repeats > 1 else ""
        say(f"{_words(trial.outcome):<14}{one_line(truncate(case.input, 100))}{share}", "red")
        say(f"{'':<14}{one_line(truncate(trial.why, 300))}")
    if len(report.failures) > _LISTED:
        say(f"and {len(report.failures) - _LISTED} more cases; --json lists them all")
    if (confusion := _confusion(report)).rows:
        console.print(confusion)
    low, high = report.interval
    trials = f"{report.outcomes['right']} of {len(report.cases) * report.repeats} right"
    say(f"Accuracy  {report.accuracy:.1%} ({trials}; 95% interval {low:.1%} to {high:.1%})", "bold")
    faults = (f"{_words(name)}: {n}" for name, n in report.outcomes.items() if name != "right")
    say(f"Faults    {', '.join(faults)}")
    for tag, score in report.tags.items():
        say(f"  {one_line(tag)}: {score['accuracy']:.1%} of {score['cases']}")
    cost = "" if report.cost is None else f", ${report.cost:.4f}"
    say(f"Tokens    {report.tokens['input']:,} in, {report.tokens['output']:,} out{cost}")
    say(f"Latency   median {report.latency['p50']:.2f} s, p95 {report.latency['p95']:.2f} s")
    if change := report.baseline:
        say(f"Baseline  {change}", "bold")
        inputs = {case.id: one_line(truncate(case.input, 100)) for case in report.cases}
        for label, ids in ("worse", change.worse), ("better", change.better):
            for case_id in ids[:_LISTED]:
                say(f"  {label:<8}{inputs[case_id]}")
        if change.unpaired:
            say(f"  {change.unpaired} cases are new or had only errors, and are not compared")


def _words(outcome: str) -> str:
    return outcome.replace("_", " ")


def _confusion(report: Report) -> Table:
    """A grid where it fits; otherwise the confusions alone, the commonest first."""
    rows = report.confusion
    called = sorted({name for row in rows.values() for name in row})
    if len(called) <= _WIDEST_GRID:
        lines = [["expected \\ called", *called]]
        lines += [[want, *(str(row.get(got, ".")) for got in called)] for want, row in rows.items()]
    else:
        cells = [(n, want, got) for want, row in rows.items() for got, n in row.items()]
        mixed = sorted((cell for cell in cells if cell[1] != cell[2]), reverse=True)[:_LISTED]
        lines = [["expected", "called", "times"], *([want, got, str(n)] for n, want, got in mixed)]
    table = Table(title="Confusion", title_justify="left")
    for heading in lines[0]:
        table.add_column(Text(one_line(heading)), overflow="fold")
    for line in lines[1:]:
        table.add_row(*(Text(one_line(cell)) for cell in line))
    return table
