"""Making the tables, and moving a store from format 1. The caller makes it one transaction."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from toolturn.core.events import RunStarted
from toolturn.core.messages import Message, User
from toolturn.core.state import RunState
from toolturn.core.transcript import shared_start
from toolturn.errors import StoreError
from toolturn.store import journals
from toolturn.store.tables import ENTRIES, TABLES, Execute

MIGRATION_SECONDS = 3600
"""How long a process waits for another one's migration."""

_KEPT = "id, conversation, turn, created, updated, status, model, prompt, length"


def set_up(execute: Execute, version: int, types: Mapping[str, str]) -> None:
    """Bring a store to today's format from `version`, which is 0 for an empty one."""
    if version:
        execute("DROP INDEX toolturn_turns", ())
        execute("ALTER TABLE toolturn_runs RENAME TO toolturn_runs_1", ())
    for statement in TABLES if version else (*TABLES, ENTRIES):
        execute(statement.format(**types), ())
    if version:
        _migrate(execute)


def _migrate(execute: Execute) -> None:
    # The leases stay: a worker that can no longer write may still be inside a tool.
    execute(
        f"INSERT INTO toolturn_runs ({_KEPT}, holder, expires, fencing) "
        f"SELECT {_KEPT}, holder, expires, fence FROM toolturn_runs_1 ORDER BY created, turn",
        (),
    )
    execute("DROP TABLE toolturn_runs_1", ())
    execute(
        "INSERT INTO toolturn_conversations (id, created) SELECT conversation, min(created) "
        "FROM toolturn_runs WHERE conversation IS NOT NULL GROUP BY conversation ORDER BY 2",
        (),
    )
    query = "SELECT id FROM toolturn_runs WHERE status <> 'deleted' ORDER BY conversation, turn"
    before: RunState | None = None
    for (run_id,) in execute(query, ()).fetchall():
        try:
            entries = journals.read(execute, run_id)
            state = RunState.replay(entries)
        except (StoreError, LookupError, ValueError):
            continue  # a damaged run stays as it is, and is refused when it is read
        start = state.start
        if journals.row_at(execute, run_id, len(entries)) is not None:
            continue  # so does one with more entries than it records
        if start.conversation is None:
            journals.write_labels(execute, start)
            journals.update_row(execute, start, entries[1:])
            continue
        if before and before.start.conversation == start.conversation:
            start = _following(before, start)
        journals.rewrite(execute, start, entries[1:])
        before = state


def _following(before: RunState, start: RunStarted) -> RunStarted:
    inherited = _inherited(before.history(), start.messages)
    unchanged = shared_start(before.start.messages, start.messages[:inherited])
    return replace(start, inherited=inherited, follows=before.start.id, unchanged=unchanged)


def _inherited(history: Sequence[Message], messages: Sequence[Message]) -> int:
    """What a turn took over. The messages of erased turns in between count as its own."""
    if shared_start(history, messages) == len(history):
        return len(history)
    has_prompt = bool(messages) and isinstance(messages[-1], User)
    return len(messages) - 1 if has_prompt else len(messages)
