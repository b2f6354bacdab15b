"""`toolturn approve` and `deny`. They record a decision, and run nothing."""

import json
import time
from collections.abc import Callable
from typing import Annotated, Any

import typer
from msgspec.structs import replace

from toolturn import Pending
from toolturn._util.blocking import block
from toolturn._util.masking import Masker
from toolturn._util.text import parse_arguments
from toolturn.cli.advice import next_step
from toolturn.cli.ask import os_user
from toolturn.cli.options import RunArgument, StoreOption, existing_store
from toolturn.cli.show import Screen, call_text
from toolturn.cli.terminal import complain, safe
from toolturn.errors import ToolError, ToolturnError, UsageError
from toolturn.events import TEMPORAL_ROUTE, RunState
from toolturn.runtime.decisions import Decisions
from toolturn.runtime.journal import StoredJournals
from toolturn.tools.validation import SchemaValidator

approve_app = typer.Typer(add_completion=False)
deny_app = typer.Typer(add_completion=False)

IdsArgument = Annotated[
    list[str] | None,
    typer.Argument(metavar="ID", help="From `toolturn runs show`. Needed where several wait."),
]
AllOption = Annotated[bool, typer.Option("--all", help="Every call that is waiting.")]

_Decided = tuple[Decisions, list[str]]
"""What to record, and the lines that report it."""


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
    """Approve a paused run's calls. `toolturn resume` or a Temporal worker then runs them."""

    def decide(state: RunState) -> _Decided:
        approvals = [pending for pending in state.pending if pending.is_approval]
        # Where none of the waiting calls can be approved, the check says what they need.
        chosen = _choose(state, ids, every, approvals or state.pending)
        for pending in chosen:
            _check_approvable(pending)
        if edit is None:
            lines = [f"Approved {call_text(p.name, p.arguments)}" for p in chosen]
            return Decisions(approve=chosen), lines
        if len(chosen) > 1:
            raise UsageError("--edit is for one call. Give its id.")
        (pending,) = chosen
        arguments = _edited(state, pending, edit)
        lines = [f"Approved {call_text(pending.name, arguments)}"]
        return Decisions(edit={pending.id: arguments}), lines

    _record(store, run_id, decide)


@deny_app.command()
def deny(
    run_id: RunArgument,
    ids: IdsArgument = None,
    every: AllOption = False,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="What the model is told.")] = "",
    store: StoreOption = None,
) -> None:
    """Deny a paused run's calls. `toolturn resume` or a Temporal worker then tells the model."""

    def decide(state: RunState) -> _Decided:
        denied = {key for key, decision in state.decided.items() if decision.verdict == "deny"}
        # With --all, an approval that has not been used is withdrawn too.
        unused = [
            pending
            for pending in _questions(state).values()
            if pending.id not in denied and (pending in state.pending or pending.is_approval)
        ]
        chosen = _choose(state, ids, every, unused if every else state.pending or unused)
        lines = [f"Denied {call_text(p.name, p.arguments)}" for p in chosen]
        return Decisions(deny={pending.id: reason for pending in chosen}), lines

    _record(store, run_id, decide)


def _questions(state: RunState) -> dict[str, Pending]:
    return {pending.id: pending for call in state.open_calls for pending in call.questions}


def _choose(
    state: RunState, ids: list[str] | None, every: bool, waiting: list[Pending]
) -> list[Pending]:
    """An id may name a call that is decided and not yet run, to repeat or withdraw that."""
    questions = _questions(state)
    if state.final or not (ids or waiting):
        raise UsageError(f"Nothing is pending in run {state.start.id!r}.")
    listed = ", ".join(pending.id for pending in waiting) or "nothing"
    if unknown := [key for key in ids or () if key not in questions]:
        raise UsageError(f"{unknown[0]!r} is not pending in this run. Pending: {listed}.")
    if len(waiting) > 1 and not (ids or every):
        raise UsageError(f"Several calls wait. Give --all, or ids: {listed}.")
    return [questions[key] for key in ids] if ids else waiting


def _check_approvable(pending: Pending) -> None:
    supply = f"`toolturn resume` with --result {pending.id}=TEXT"
    if pending.reason == "external":
        raise UsageError(f"{pending.name} needs its result, not approval. Use {supply}.")
    if pending.reason == "outcome_unknown":
        raise UsageError(
            f"{pending.name} may have taken effect. If it did, use {supply}; "
            f"if not, with --rerun {pending.id}."
        )
    if pending.expires is not None and time.time() > pending.expires:
        raise UsageError(f"The request for {pending.id} has expired, so it can only be denied.")


def _edited(state: RunState, pending: Pending, text: str) -> dict[str, Any]:
    """Checked against the declaration now, and by the tool itself on resuming."""
    declared = {tool.name: tool for tool in state.start.tools} | state.added
    try:
        json.loads(text)  # first, since the others word a syntax error for a model
        if tool := declared.get(pending.name):
            SchemaValidator(tool.name, tool.schema).validate(text)
        arguments = parse_arguments(text)
    except (ValueError, RecursionError, ToolError) as error:
        raise UsageError(f"--edit is not valid: {error}") from None
    # The store has no declaration of an inner tool, and a failed call would use up the approval.
    left_out = [name for name in pending.arguments if name not in arguments]
    if left_out and not tool:
        raise UsageError(f"--edit replaces all the arguments. Give {', '.join(left_out)} too.")
    return arguments


def _record(location: str | None, run_id: str, decide: Callable[[RunState], _Decided]) -> None:
    store = existing_store(location)

    async def record() -> tuple[RunState, list[str]]:
        journal = await StoredJournals(store).acquire(run_id)
        try:
            decisions, lines = decide(journal.state)
            signed = replace(decisions, by=os_user())
            for entry in signed.entries(journal.state, Masker(), lambda name: None):
                journal.record(entry)
            return journal.state, lines
        finally:
            await journal.release()

    state, lines = block(record)
    Screen().line("\n".join(lines))
    _say_next(state, location)


def _say_next(state: RunState, location: str | None) -> None:
    """Wake a run that waits in Temporal. For any other, say what comes next."""
    metadata = state.start.metadata or {}
    screen = Screen()
    if undecided := [pending.id for pending in state.pending if pending.is_approval]:
        screen.line(safe(f"Still waiting: {', '.join(undecided)}"), "yellow")
    if TEMPORAL_ROUTE not in metadata or state.status != "paused":
        if step := next_step(state, location):
            screen.line(step, "dim")
    elif not undecided:  # or a worker would have the lease just as the next decision comes
        try:
            from toolturn.temporal.connection import wake

            block(lambda: wake(state.start))
        except ToolturnError as error:
            complain(f"The decision is recorded, and waits for the run's next recheck. {error}")
        else:
            screen.line("A Temporal worker resumes the run.", "dim")
