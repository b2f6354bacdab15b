"""`toolturn runs`: looking into the store and clearing it."""

import datetime
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from toolturn._util.text import truncate
from toolturn.cli.options import JsonOption, RunArgument, StoreOption, existing_store
from toolturn.cli.terminal import one_line, print_json, safe
from toolturn.errors import UsageError
from toolturn.store.base import STATUSES, Store

if TYPE_CHECKING:
    from toolturn.events import Entry, Event

app = typer.Typer(add_completion=False, help="List, show, delete and prune stored runs.")

_LIMIT = 50
_MAX_INNER_RUNS = 10_000

StatusOption = Annotated[
    str | None, typer.Option("--status", metavar="NAME", help=f"One of {', '.join(STATUSES)}.")
]
LimitOption = Annotated[int, typer.Option(min=1, metavar="N", help="How many runs to list.")]
ConversationOption = Annotated[
    str | None, typer.Option("--conversation", metavar="ID", help="Only this conversation's runs.")
]
SearchOption = Annotated[
    str | None,
    typer.Option("--search", metavar="TEXT", help="Look in prompts, calls, results and answers."),
]
UnsettledOption = Annotated[
    bool, typer.Option("--unsettled", help="Only runs with an unknown outcome to settle.")
]
BeforeOption = Annotated[
    str | None, typer.Option("--before", metavar="RUN", help="List the page after this run.")
]


@app.callback(invoke_without_command=True)
def runs(
    ctx: typer.Context,
    status: StatusOption = None,
    conversation: ConversationOption = None,
    search: SearchOption = None,
    unsettled: UnsettledOption = False,
    before: BeforeOption = None,
    limit: LimitOption = _LIMIT,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    command = ctx.invoked_subcommand
    if command is None:
        return list_runs(**ctx.params)
    given = {name: value for name, value in ctx.params.items() if value}
    if limit == _LIMIT:
        del given["limit"]
    filters = [f"--{name}" for name in given if name not in ("store", "as_json")]
    if filters and command != "list":
        raise UsageError(f"{filters[0]} goes with `runs list`, not before `{command}`.")
    ctx.default_map = {command: given}  # options may come before the subcommand too


@app.command("list")
def list_runs(
    status: StatusOption = None,
    conversation: ConversationOption = None,
    search: SearchOption = None,
    unsettled: UnsettledOption = False,
    before: BeforeOption = None,
    limit: LimitOption = _LIMIT,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """The newest runs."""
    found = existing_store(store).runs(
        status=status,
        conversation=conversation,
        text=search,
        unsettled=unsettled,
        limit=limit,
        before=before,
    )
    if as_json:
        return print_json([run.to_dict() for run in found])
    for run in found:
        when = datetime.datetime.fromtimestamp(run.created)
        prompt = truncate(one_line(run.prompt), 60)
        print(f"{safe(run.id)}  {when:%Y-%m-%d %H:%M}  {run.status:<11}  {prompt}")
    if not found:
        print("No runs.")
    elif len(found) == limit:
        print(f"(the newest {limit}; --limit lists more)", file=sys.stderr)


@app.command()
def show(
    run_id: RunArgument,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """One run: its calls, decisions, results, text and what is pending."""
    from toolturn import Result
    from toolturn.cli.advice import next_step
    from toolturn.cli.show import Screen
    from toolturn.messages import User
    from toolturn.runtime.journal import MemoryJournal

    opened = existing_store(store)
    status = opened.summary(run_id).status  # the journal alone cannot say `interrupted`
    journal = MemoryJournal(opened.read(run_id))
    result, start, end = Result(journal), journal.state.start, journal.state.end
    if as_json:
        return print_json({**result.to_dict(), "status": status, "error": end and end.error})
    screen = Screen()
    chat = f"  conversation {start.conversation}" if start.conversation else ""
    screen.line(safe(f"{result.id}  {status}  {start.model}{chat}"), "bold")
    if start.messages and isinstance(prompt := start.messages[-1], User):
        screen.line(f"> {safe(prompt.text)}")
    for event in _with_inner_runs(opened, run_id, journal.entries):
        screen.entry(event)
    for pending in result.pending:
        screen.pending(pending)
    for call in result.unsettled:
        screen.line(safe(f"? The outcome of {call.name} is unknown. Its id: {call.id}"), "yellow")
    if end and end.error:
        screen.line(one_line(end.error), "red")
    if status != "running" and (step := next_step(journal.state, store)):
        screen.line(step, "dim")


def _with_inner_runs(store: Store, run_id: str, entries: Iterable["Entry"]) -> Iterator["Event"]:
    """A run's entries, with those of each inner agent in the store after the call that ran it."""
    from toolturn.events import CallStarted, InnerEvent, RunStarted

    inner: dict[str | None, list[tuple[str, Sequence[Entry]]]] = {}
    for run in reversed(store.runs(parent=run_id, limit=_MAX_INNER_RUNS)):
        theirs = store.read(run.id)
        if isinstance(start := theirs[0], RunStarted):
            inner.setdefault(start.parent_call, []).append((run.id, theirs))
    for entry in entries:
        yield entry
        if isinstance(entry, CallStarted):
            for inner_id, inner_entries in inner.pop(entry.id, ()):
                for event in _with_inner_runs(store, inner_id, inner_entries):
                    yield InnerEvent(entry.id, inner_id, event)


@app.command()
def delete(
    ids: Annotated[list[str], typer.Argument(metavar="RUN", help="Ids from `toolturn runs`.")],
    conversation: Annotated[
        bool, typer.Option("--conversation", help="The ids are conversations: erase them whole.")
    ] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Erase a run even if it has an unknown outcome.")
    ] = False,
    store: StoreOption = None,
) -> None:
    """Erase runs, from later turns too. Their ids stay used."""
    opened = existing_store(store)
    for name in ids:
        if not conversation:
            opened.delete(name, force=force)
        elif not opened.delete_conversation(name):
            raise UsageError(f"Conversation {name!r} has no runs in the store.")
        print(f"Deleted {safe(name)}")


@app.command()
def prune(
    days: Annotated[
        float, typer.Option(min=0, metavar="N", help="Keep runs that changed in the last N days.")
    ] = 30,
    conversations: Annotated[
        bool, typer.Option("--conversations", help="Erase idle conversations too.")
    ] = False,
    store: StoreOption = None,
) -> None:
    """Erase old finished runs. Conversations and unknown outcomes are kept."""
    count = existing_store(store).prune(days * 86400, conversations=conversations)
    print(f"Deleted {count} {'run' if count == 1 else 'runs'}.")
