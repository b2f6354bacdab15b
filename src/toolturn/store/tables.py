"""The stored format: its version, its tables, and the checks on what goes into them."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from toolturn._util.text import truncate
from toolturn.errors import StoreError, UsageError

T = TypeVar("T")

FORMAT_VERSION = 2
ENTRIES = """CREATE TABLE toolturn_entries (
    run TEXT NOT NULL, position INTEGER NOT NULL, checksum BIGINT NOT NULL,
    data {bytes} NOT NULL, PRIMARY KEY (run, position))"""
"""The one table that is as it was in format 1."""
STOPPED = "status <> 'running' AND status <> 'completed' AND status <> 'deleted'"
UNSETTLED = "unsettled + writing > 0"
"""The conditions of two indexes that an ordinary run never enters. A query must repeat them."""
TABLES = (
    # Each write of format 1 names a column `fence` or gives a whole row, and so fails on this.
    """CREATE TABLE toolturn_runs (
        number {serial}, id TEXT NOT NULL UNIQUE, conversation {name}, turn INTEGER NOT NULL,
        created DOUBLE PRECISION NOT NULL, updated DOUBLE PRECISION NOT NULL,
        status TEXT NOT NULL, model TEXT NOT NULL, prompt TEXT NOT NULL, length INTEGER NOT NULL,
        holder TEXT, fencing INTEGER NOT NULL, expires DOUBLE PRECISION NOT NULL,
        revision INTEGER NOT NULL DEFAULT 0, parent TEXT, metadata TEXT,
        failed_calls INTEGER NOT NULL DEFAULT 0, unsettled INTEGER NOT NULL DEFAULT 0,
        writing INTEGER NOT NULL DEFAULT 0, charges TEXT NOT NULL DEFAULT '[]', history TEXT)""",
    """CREATE UNIQUE INDEX toolturn_turns ON toolturn_runs (conversation, turn)
        WHERE conversation IS NOT NULL""",
    f"CREATE INDEX toolturn_stopped ON toolturn_runs (status, number) WHERE {STOPPED}",
    f"CREATE INDEX toolturn_unsettled ON toolturn_runs (number) WHERE {UNSETTLED}",
    "CREATE INDEX toolturn_inner ON toolturn_runs (parent) WHERE parent IS NOT NULL",
    """CREATE TABLE toolturn_conversations (
        number {serial}, id {name} NOT NULL UNIQUE, created DOUBLE PRECISION NOT NULL)""",
    """CREATE TABLE toolturn_parts (
        conversation TEXT NOT NULL, number BIGINT NOT NULL, checksum BIGINT NOT NULL,
        data {bytes} NOT NULL, PRIMARY KEY (conversation, number))""",
    """CREATE TABLE toolturn_labels (
        label TEXT NOT NULL, run TEXT NOT NULL, PRIMARY KEY (label, run))""",
    """CREATE TABLE toolturn_records (
        number {serial}, space {bytes} NOT NULL, name {bytes} NOT NULL, data {bytes} NOT NULL,
        UNIQUE (space, name))""",
)

Execute = Callable[[str, Sequence[Any]], Any]
"""Runs one statement with `?` placeholders, and returns a DB-API cursor."""

MAX_ID_LENGTH = 200
_ROWS_PER_STATEMENT = 200


def check_version(found: int, where: str) -> None:
    """Refuse a store in a format that we can neither read nor migrate."""
    if not 1 <= found <= FORMAT_VERSION:
        advice = "Upgrade toolturn" if found > FORMAT_VERSION else "It is damaged"
        raise StoreError(
            f"{where} is in format {found}, and this toolturn reads format {FORMAT_VERSION}. "
            f"{advice}. Nothing was changed."
        )


def damaged(run_id: str, why: object) -> StoreError:
    """The error for a journal that cannot be trusted."""
    return StoreError(f"The journal of run {run_id!r} is damaged: {why}.")


def check_id(kind: str, value: str) -> None:
    """Refuse what cannot be the id of a run or a conversation."""
    if not (isinstance(value, str) and 0 < len(value) <= MAX_ID_LENGTH and value.isprintable()):
        raise UsageError(
            f"A {kind}'s id is printable text of 1 to {MAX_ID_LENGTH} characters, "
            f"not {truncate(repr(value), 80)}."
        )


def run_row(execute: Execute, run_id: str, columns: str) -> Any:
    """These columns of a run, which must exist and not be deleted."""
    check_id("run", run_id)
    row = execute(f"SELECT status, {columns} FROM toolturn_runs WHERE id = ?", (run_id,)).fetchone()
    if row is None:
        raise UsageError(f"Run {run_id!r} is not in the store.")
    if row[0] == "deleted":
        raise UsageError(f"Run {run_id!r} has been deleted.")
    return row[1:]


def batches(items: Sequence[T]) -> Iterator[Sequence[T]]:
    """As many at a time as one statement takes."""
    for offset in range(0, len(items), _ROWS_PER_STATEMENT):
        yield items[offset : offset + _ROWS_PER_STATEMENT]


def marks(values: Sequence[Any]) -> str:
    """A bracketed placeholder for each value."""
    return f"({', '.join('?' * len(values))})"


def insert_rows(execute: Execute, table: str, rows: Sequence[Sequence[Any]]) -> None:
    """Insert whole rows. One that exists is our own, from an earlier attempt."""
    for batch in batches(rows):
        query = _insert_statement(table, len(batch), len(batch[0]))
        execute(query, list(itertools.chain.from_iterable(batch)))


@functools.cache
def _insert_statement(table: str, rows: int, columns: int) -> str:
    places = ", ".join([marks(range(columns))] * rows)
    return f"INSERT INTO {table} VALUES {places} ON CONFLICT DO NOTHING"
