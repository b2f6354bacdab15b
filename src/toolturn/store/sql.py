"""The journal, its leases and their fencing, in the SQL that every database shares.

All methods block. A run has one writer: whoever holds the lease with the run's current fence.
"""

import contextlib
import dataclasses
import os
import threading
import time
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import msgspec

from toolturn.core.errors import RunBusy, StoreError, UsageError
from toolturn.core.events import Entry, RunEnded, RunResumed, RunStarted
from toolturn.core.jsontext import clip, encode
from toolturn.core.messages import User
from toolturn.store.liveness import is_dead, this_worker

FORMAT_VERSION = 1
TABLES = (
    """CREATE TABLE toolturn_runs (
        id TEXT PRIMARY KEY, conversation TEXT, turn INTEGER NOT NULL,
        created DOUBLE PRECISION NOT NULL, updated DOUBLE PRECISION NOT NULL,
        status TEXT NOT NULL, model TEXT NOT NULL, prompt TEXT NOT NULL, length INTEGER NOT NULL,
        holder TEXT, fence INTEGER NOT NULL, expires DOUBLE PRECISION NOT NULL)""",
    """CREATE UNIQUE INDEX toolturn_turns ON toolturn_runs (conversation, turn)
        WHERE conversation IS NOT NULL""",
    """CREATE TABLE toolturn_entries (
        run TEXT NOT NULL, position INTEGER NOT NULL, checksum BIGINT NOT NULL,
        data {bytes} NOT NULL, PRIMARY KEY (run, position))""",
)

T = TypeVar("T")
Execute = Callable[[str, Sequence[Any]], Any]
"""Runs one statement with `?` placeholders, and returns a DB-API cursor."""

_decode_entry = msgspec.json.Decoder(Entry).decode


class RunSummary(msgspec.Struct, frozen=True):
    id: str
    conversation: str | None
    created: float
    updated: float
    status: str
    """A run's status, or `interrupted` where it is running and nobody holds it."""
    model: str
    prompt: str
    length: int


@dataclasses.dataclass(eq=False)
class Lease:
    run_id: str
    fence: int
    length: int
    status: str
    given_up: bool = False


class Store(ABC):
    now: str
    """SQL for the database's clock in seconds, so that workers' clocks need not agree."""
    for_update = ""
    connections = 1

    def __init__(self, lease_seconds: float = 20) -> None:
        self.lease_seconds = lease_seconds
        self._leases: dict[str, Lease] = {}
        self._renewing = threading.Lock()
        self._pid = os.getpid()

    @abstractmethod
    def transact(self, work: Callable[[Execute], T], *, write: bool) -> T:
        """Run `work` in one durable transaction, raising the database's errors as `StoreError`.

        `work` may be run again, even after a commit whose acknowledgement was lost.
        """

    @abstractmethod
    def close(self) -> None:
        """Close the connections. The store reconnects if it is used again."""

    def create(self, start: RunStarted) -> Lease | None:
        """Record a new run and hold it. None if its id has been used."""
        prompts = (m.text for m in reversed(start.messages) if isinstance(m, User))
        prompt = clip(next(prompts, ""), 200).replace("\0", " ")
        lease = Lease(start.id, 1, 1, "running")

        def insert(execute: Execute) -> bool:
            added = execute(
                f"INSERT INTO toolturn_runs VALUES (?, ?, ?, {self.now}, {self.now}, 'running', "
                f"?, ?, 1, ?, 1, {self.now} + ?) ON CONFLICT DO NOTHING",
                (start.id, start.conversation, start.turn, start.model, prompt, *self._holding()),
            ).rowcount
            if added:
                _insert(execute, start.id, 0, [start])
                return True
            first = "SELECT data FROM toolturn_entries WHERE run = ? AND position = 0"
            if row := execute(first, (start.id,)).fetchone():
                return start.nonce.encode() in bytes(row[0])  # our own, from a lost commit
            if execute("SELECT 1 FROM toolturn_runs WHERE id = ?", (start.id,)).fetchone():
                return False
            raise RunBusy(
                f"Conversation {start.conversation!r} has just been given another prompt."
            )

        return self._keep(lease) if self.transact(insert, write=True) else None

    def acquire(self, run_id: str) -> tuple[Lease, list[Entry]]:
        """Become the run's one writer, and read its journal."""
        taken: list[int] = []

        def take(execute: Execute) -> tuple[Lease, list[Entry]]:
            holder, fence, live, length, status = self._row(
                execute, run_id, f"holder, fence, expires > {self.now}, length, status", lock=True
            )
            ours = self._leases.get(run_id)
            left = holder == this_worker() and (
                fence in taken or (ours and ours.given_up and ours.fence == fence)
            )
            if holder and live and not left and not is_dead(holder):
                raise RunBusy(
                    f"Run {run_id!r} is held by another worker. Try again once it is done."
                )
            entries = _read(execute, run_id, 0, length)
            taken.append(fence + 1)
            execute(
                f"UPDATE toolturn_runs SET fence = ?, holder = ?, expires = {self.now} + ? "
                "WHERE id = ?",
                (fence + 1, *self._holding(), run_id),
            )
            return Lease(run_id, fence + 1, length, status), entries

        lease, entries = self.transact(take, write=True)
        return self._keep(lease), entries

    def append(self, lease: Lease, entries: Sequence[Entry], *, release: bool = False) -> None:
        status = lease.status
        for entry in entries:
            if isinstance(entry, RunEnded | RunResumed):
                status = entry.status if isinstance(entry, RunEnded) else "running"
        length = lease.length + len(entries)
        holder, seconds = self._holding()

        def write(execute: Execute) -> None:
            held = execute(
                f"UPDATE toolturn_runs SET status = ?, length = ?, updated = {self.now}, "
                f"holder = ?, expires = {self.now} + ? WHERE id = ? AND fence = ?",
                (status, length, None if release else holder, seconds, lease.run_id, lease.fence),
            ).rowcount
            if not held:
                raise RunBusy(f"Run {lease.run_id!r} has been taken over by another worker.")
            _insert(execute, lease.run_id, lease.length, entries)

        try:
            self.transact(write, write=True)
        except BaseException:
            lease.given_up = True  # the renewing thread releases it once it can
            raise
        lease.length, lease.status = length, status
        if release:
            self._forget(lease)

    def read(self, run_id: str, start: int = 0) -> list[Entry]:
        """The journal from position `start` on. It needs no lease."""

        def select(execute: Execute) -> list[Entry]:
            return _read(execute, run_id, start, self._row(execute, run_id, "length, status")[0])

        return self.transact(select, write=False)

    def runs(
        self, *, status: str | None = None, conversation: str | None = None, limit: int = 100
    ) -> list[RunSummary]:
        """The newest first."""
        filters = {
            "status": "running" if status == "interrupted" else status,
            "conversation": conversation,
        }
        given = {column: value for column, value in filters.items() if value is not None}
        query = (
            "SELECT id, conversation, created, updated, status, model, prompt, length, holder, "
            f"expires > {self.now} FROM toolturn_runs WHERE status <> 'deleted' "
            f"{''.join(f'AND {column} = ? ' for column in given)}"
            f"ORDER BY {'turn' if conversation else 'created'} DESC LIMIT ?"
        )
        rows = self.transact(
            lambda run: run(query, (*given.values(), limit)).fetchall(), write=False
        )
        found = []
        for *fields, holder, live in rows:
            if fields[4] == "running" and not (holder and live and not is_dead(holder)):
                fields[4] = "interrupted"
            found.append(RunSummary(*fields))
        return [run for run in found if status in (None, run.status)]

    def delete(self, run_id: str) -> None:
        """Erase a run. Its id stays, so that it can never run again."""

        def erase(execute: Execute) -> None:
            holder, live, _ = self._row(
                execute, run_id, f"holder, expires > {self.now}, status", lock=True
            )
            if holder and live and not is_dead(holder):
                raise RunBusy(f"Run {run_id!r} is running.")
            _erase(execute, "id = ?", run_id)

        self.transact(erase, write=True)

    def prune(self, seconds: float) -> int:
        """Erase the finished runs older than this, and count them."""
        old = f"status IN ('completed', 'abandoned') AND updated < {self.now} - ?"
        return self.transact(lambda execute: _erase(execute, old, seconds), write=True)

    def _row(self, execute: Execute, run_id: str, columns: str, *, lock: bool = False) -> Any:
        """`columns` ends with the status."""
        query = f"SELECT {columns} FROM toolturn_runs WHERE id = ?{self.for_update if lock else ''}"
        row = execute(query, (run_id,)).fetchone()
        if row is None or row[-1] == "deleted":
            raise UsageError(
                f"Run {run_id!r} {'has been deleted' if row else 'is not in the store'}."
            )
        return row

    def _holding(self) -> tuple[str, float]:
        return this_worker(), self.lease_seconds

    def _keep(self, lease: Lease) -> Lease:
        if self._pid != os.getpid():  # a forked child holds none of its parent's leases
            self._pid, self._leases, self._renewing = os.getpid(), {}, threading.Lock()
        self._leases[lease.run_id] = lease
        if self._renewing.acquire(blocking=False):
            threading.Thread(target=self._renew, name="toolturn-leases", daemon=True).start()
        return lease

    def _forget(self, lease: Lease) -> None:
        if self._leases.get(lease.run_id) is lease:
            self._leases.pop(lease.run_id, None)

    def _renew(self) -> None:
        """On its own thread, so that a blocked event loop does not lose its runs."""
        while True:
            time.sleep(self.lease_seconds / 4)
            if leases := sorted(self._leases.copy().values(), key=lambda lease: lease.run_id):
                with contextlib.suppress(StoreError):  # fencing covers a missed renewal
                    self._renew_once(leases)
                continue
            self._renewing.release()
            if not (self._leases and self._renewing.acquire(blocking=False)):
                return

    def _renew_once(self, leases: list[Lease]) -> None:
        plan = [(lease, -1 if lease.given_up else self.lease_seconds) for lease in leases]

        def extend(execute: Execute) -> None:
            query = f"UPDATE toolturn_runs SET expires = {self.now} + ? WHERE id = ? AND fence = ?"
            for lease, seconds in plan:
                execute(query, (seconds, lease.run_id, lease.fence))

        self.transact(extend, write=True)
        for lease, seconds in plan:
            if seconds < 0:
                self._forget(lease)


def _insert(execute: Execute, run_id: str, start: int, entries: Sequence[Entry]) -> None:
    for position, entry in enumerate(entries, start):
        data = encode(entry)
        execute(
            "INSERT INTO toolturn_entries VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING",
            (run_id, position, zlib.crc32(data), data),
        )


def _read(execute: Execute, run_id: str, start: int, length: int) -> list[Entry]:
    rows = execute(
        "SELECT checksum, data FROM toolturn_entries "
        "WHERE run = ? AND position >= ? AND position < ? ORDER BY position",
        (run_id, start, length),
    ).fetchall()
    try:
        if len(rows) != max(length - start, 0):
            raise ValueError("entries are missing")
        if any(zlib.crc32(data) != checksum for checksum, data in rows):
            raise ValueError("an entry does not match its checksum")
        return [_decode_entry(data) for _, data in rows]
    except (ValueError, TypeError) as error:
        raise StoreError(f"The journal of run {run_id!r} is damaged: {error}.") from None


def _erase(execute: Execute, where: str, value: Any) -> int:
    execute(
        f"DELETE FROM toolturn_entries WHERE run IN (SELECT id FROM toolturn_runs WHERE {where})",
        (value,),
    )
    count: int = execute(
        "UPDATE toolturn_runs SET status = 'deleted', prompt = '', conversation = NULL, "
        f"length = 0, holder = NULL, fence = fence + 1 WHERE {where}",
        (value,),
    ).rowcount
    return count


def check_version(found: int, where: str) -> None:
    if found != FORMAT_VERSION:
        raise StoreError(
            f"{where} is in format {found}, and this toolturn reads format {FORMAT_VERSION}. "
            "It is from a newer release: upgrade toolturn. Nothing was changed."
        )
