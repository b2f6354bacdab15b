"""`toolturn runs`: looking into the store and clearing it."""

import datetime
from typing import Annotated

import typer

from toolturn.cli.common import JsonOption, RunArgument, StoreOption, existing_store, print_json
from toolturn.cli.terminal import one_line, safe
from toolturn.core.errors import UsageError
from toolturn.core.jsontext import clip

app = typer.Typer(add_completion=False, help="List, show, delete and prune stored runs.")

_LIMIT = 50
_STATUSES = ("running", "interrupted", "paused", "completed", "failed", "cancelled", "abandoned")

StatusOption = Annotated[
    str | None, typer.Option("--status", metavar="NAME", help=f"One of {', '.join(_STATUSES)}.")
]
LimitOption = Annotated[int, typer.Option(min=1, metavar="N", help="How many runs to list.")]


@app.callback(invoke_without_command=True)
def runs(
    ctx: typer.Context,
    status: StatusOption = None,
    limit: LimitOption = _LIMIT,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    if ctx.invoked_subcommand is None:
        return list_runs(status, limit, store, as_json)
    if ctx.invoked_subcommand != "list" and (status or limit != _LIMIT):
        raise UsageError(
            f"--status and --limit are for `runs list`, not `{ctx.invoked_subcommand}`."
        )
    # Options may come before the subcommand too.
    given = {"status": status, "limit": limit, "store": store, "as_json": as_json}
    ctx.default_map = {ctx.invoked_subcommand: {k: v for k, v in given.items() if v}}


@app.command("list")
def list_runs(
    status: StatusOption = None,
    limit: LimitOption = _LIMIT,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """The newest runs."""
    if status not in (None, *_STATUSES):
        raise UsageError(f"--status is one of {', '.join(_STATUSES)}, not {status!r}.")
    found = existing_store(store).runs(status=status, limit=limit)
    if as_json:
        return print_json(found)
    for run in found:
        when = datetime.datetime.fromtimestamp(run.created)
        prompt = clip(one_line(run.prompt), 60)
        print(f"{safe(run.id)}  {when:%Y-%m-%d %H:%M}  {run.status:<11}  {prompt}")
    if not found:
        print("No runs.")


@app.command()
def show(
    run_id: RunArgument,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """One run: its calls, results, text and what is pending."""
    from toolturn import events
    from toolturn.cli.show import Screen
    from toolturn.core.messages import User
    from toolturn.runtime.journal import Journal
    from toolturn.runtime.result import Result

    journal = Journal(existing_store(store).read(run_id))
    result, start, end = Result(journal), journal.state.start, journal.state.end
    if as_json:
        return print_json({**result.to_dict(), "error": end and end.error})
    screen = Screen()
    chat = f"  conversation {start.conversation}" if start.conversation else ""
    screen.line(safe(f"{result.id}  {result.status}  {start.model}{chat}"), "bold")
    if start.messages and isinstance(prompt := start.messages[-1], User):
        screen.line(f"> {safe(prompt.text)}")
    for entry in journal.entries:
        if isinstance(entry, events.ModelReplied) and entry.reply.text:
            screen.line(safe(entry.reply.text))
        screen.event(entry)
    for pending in result.pending:
        screen.pending(pending)
    if end and end.error:
        screen.line(one_line(end.error), "red")


@app.command()
def delete(
    run_ids: Annotated[list[str], typer.Argument(metavar="RUN")], store: StoreOption = None
) -> None:
    """Erase runs. Their ids stay used."""
    opened = existing_store(store)
    for run_id in run_ids:
        opened.delete(run_id)
        print(f"Deleted {safe(run_id)}")


@app.command()
def prune(
    days: Annotated[
        float, typer.Option(min=0, metavar="N", help="Keep what is newer than this.")
    ] = 30,
    store: StoreOption = None,
) -> None:
    """Erase old finished runs. A run that can be resumed is kept."""
    print(f"Deleted {existing_store(store).prune(days * 86400)} runs.")
