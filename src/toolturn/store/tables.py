"""The stored format: its version, its tables, and entries as rows."""

import zlib
from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from toolturn._util.text import encode
from toolturn.core.events import Entry, RunStarted
from toolturn.errors import StoreError, UsageError

FORMAT_VERSION = 1
TABLES = (
    """CREATE TABLE toolturn_runs (
        id TEXT PRIMARY KEY, conversation TEXT, turn INTEGER NOT NULL,
        created DOUBLE PRECISION NOT NULL, updated DOUBLE PRECISION NOT NULL,
        status TEXT NOT NULL, model TEXT NOT NULL, prompt TEXT NOT NULL, length INTEGER NOT NULL,
        holder TEXT, fence INTEGER NOT NULL, expires DOUBLE PRECISION NOT NULL)""",
    """CREATE UNIQUE INDEX toolturn_turns ON toolturn_runs (conversation, turn)
        WHERE conversation IS NOT NULL""",
    "CREATE INDEX toolturn_newest ON toolturn_runs (created)",
    """CREATE TABLE toolturn_entries (
        run TEXT NOT NULL, position INTEGER NOT NULL, checksum BIGINT NOT NULL,
        data {bytes} NOT NULL, PRIMARY KEY (run, position))""",
)

Execute = Callable[[str, Sequence[Any]], Any]
"""Runs one statement with `?` placeholders, and returns a DB-API cursor."""

_ROWS_PER_STATEMENT = 50
_decode_entry = msgspec.json.Decoder(Entry).decode


def check_version(found: int, where: str) -> None:
    """Refuse a store in any other format than ours."""
    if found != FORMAT_VERSION:
        advice = "Upgrade toolturn" if found > FORMAT_VERSION else "It is damaged"
        raise StoreError(
            f"{where} is in format {found}, and this toolturn reads format {FORMAT_VERSION}. "
            f"{advice}. Nothing was changed."
        )


def damaged(run_id: str, why: object) -> StoreError:
    """The error for a journal that cannot be trusted."""
    return StoreError(f"The journal of run {run_id!r} is damaged: {why}.")


def encode_start(start: RunStarted) -> bytes:
    """Encode a first entry, and check that the caller's values in it can be read back."""
    data = encode(start)
    try:
        _decode_entry(data)
    except ValueError as error:
        raise UsageError(f"A setting of this run has the wrong type: {error}.") from None
    return data


def insert_entries(execute: Execute, run_id: str, start: int, entries: Sequence[bytes]) -> None:
    """Insert from position `start`. A row that exists is our own, from an earlier attempt."""
    for offset in range(0, len(entries), _ROWS_PER_STATEMENT):
        part = entries[offset : offset + _ROWS_PER_STATEMENT]
        values: list[Any] = []
        for position, data in enumerate(part, start + offset):
            values += run_id, position, zlib.crc32(data), data
        rows = ", ".join(["(?, ?, ?, ?)"] * len(part))
        execute(f"INSERT INTO toolturn_entries VALUES {rows} ON CONFLICT DO NOTHING", values)


def entry_at(execute: Execute, run_id: str, position: int) -> bytes | None:
    """The encoded entry at a position, if there is one."""
    query = "SELECT data FROM toolturn_entries WHERE run = ? AND position = ?"
    row = execute(query, (run_id, position)).fetchone()
    return row[0] if row else None


def read_entries(execute: Execute, run_id: str, start: int, length: int) -> list[Entry]:
    """Decode the entries from `start` up to `length`. A gap or a bad checksum is an error."""
    if start >= length > 0:  # a length of 0 is damage
        return []
    rows = execute(
        "SELECT checksum, data FROM toolturn_entries "
        "WHERE run = ? AND position >= ? AND position < ? ORDER BY position",
        (run_id, start, length),
    ).fetchall()
    try:
        if not rows or len(rows) != length - start:
            raise ValueError("entries are missing")
        if any(zlib.crc32(data) != checksum for checksum, data in rows):
            raise ValueError("an entry does not match its checksum")
        return [_decode_entry(data) for _, data in rows]
    except (ValueError, TypeError) as error:
        raise damaged(run_id, error) from None
