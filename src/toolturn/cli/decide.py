"""`toolturn approve` and `deny`. They record a decision, and run nothing."""

from collections.abc import Callable
from typing import Annotated, Any

import typer

from toolturn.cli.common import RunArgument, StoreOption, existing_store, run_words
from toolturn.cli.show import Screen, call_text
from toolturn.core.errors import ToolError, UsageError
from toolturn.core.jsontext import parse_arguments
from toolturn.core.masking import Masker
from toolturn.core.state import RunState
from toolturn.runtime.bridge import block
from toolturn.runtime.decisions import Decisions
from toolturn.runtime.journal import Journal
from toolturn.tools.validation import SchemaValidator

approve_app = typer.Typer(add_completion=False)
deny_app = typer.Typer(add_completion=False)

IdsArgument = Annotated[
    list[str] | None, typer.Argument(metavar="ID", help="Needed where several calls wait.")
]
AllOption = Annotated[bool, typer.Option("--all", help="Every call that is waiting.")]


@approve_app.command()
def approve(
    run_id: RunArgument,
    ids: IdsArgument = None,
    every: AllOption = False,
    edit: Annotated[
        str | None, typer.Option(metavar="JSON", help="Other arguments to use.")
    ] = None,
    store: StoreOption = None,
) -> None:
    """Approve a paused run's calls. `toolturn resume` then runs them."""

    def decide(state: RunState, chosen: list[str]) -> Decisions:
        if edit is None:
            return Decisions(approve=chosen)
        if len(chosen) > 1:
            raise UsageError("--edit is for one call. Give its id.")
        return Decisions(edit={chosen[0]: _edited(state, chosen[0], edit)})

    _record(store, run_id, ids, every, decide, "Approved")


@deny_app.command()
def deny(
    run_id: RunArgument,
    ids: IdsArgument = None,
    every: AllOption = False,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="What the model is told.")] = "",
    store: StoreOption = None,
) -> None:
    """Deny a paused run's calls. `toolturn resume` then tells the model."""
    _record(
        store,
        run_id,
        ids,
        every,
        lambda _, ids: Decisions(deny=dict.fromkeys(ids, reason)),
        "Denied",
    )


def _edited(state: RunState, pending_id: str, text: str) -> dict[str, Any]:
    """Checked against the declaration now, and by the tool itself on resuming."""
    declared = {tool.name: tool for tool in state.start.tools} | state.added
    try:
        for pending in state.pending:
            if pending.id == pending_id and (tool := declared.get(pending.name)):
                SchemaValidator(tool.name, tool.schema).validate(text)
        return parse_arguments(text)
    except (ValueError, ToolError) as error:
        raise UsageError(f"--edit is not valid: {error}") from None


def _record(
    location: str | None,
    run_id: str,
    ids: list[str] | None,
    every: bool,
    decide: Callable[[RunState, list[str]], Decisions],
    done: str,
) -> None:
    store = existing_store(location)

    async def record() -> list[str]:
        journal = await Journal.acquire(store, run_id)
        try:
            state = journal.state
            waiting = {} if state.final else {pending.id: pending for pending in state.pending}
            if state.final or not (ids or waiting):
                raise UsageError(f"Nothing is pending in run {run_id!r}.")
            if len(waiting) > 1 and not (ids or every):
                raise UsageError(f"Several calls wait. Give --all, or ids: {', '.join(waiting)}.")
            chosen = ids or list(waiting)
            decisions = decide(state, chosen)
            for entry in decisions.entries(state, Masker(), lambda name: None):
                journal.record(entry)
            edits = decisions.edit or {}
            return [
                call_text(pending.name, edits.get(key, pending.arguments))
                for key, pending in waiting.items()
                if key in chosen
            ]
        finally:
            await journal.flush(release=True)

    screen = Screen()
    for call in block(record):
        screen.line(f"{done} {call}")
    screen.line(f"To go on: toolturn resume {run_words(run_id, location)}", "dim")
