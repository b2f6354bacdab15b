"""`SQLStore`: journals, leases and fencing, in the SQL that SQLite and PostgreSQL share."""

import time
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import msgspec

from toolturn._util.options import check_number
from toolturn._util.text import encode, truncate
from toolturn.core.events import Entry, RunEnded, RunResumed, RunStarted
from toolturn.core.messages import User
from toolturn.errors import RunBusy, UsageError
from toolturn.store.base import STATUSES, Lease, RunSummary, Store
from toolturn.store.leases import LeaseRenewer, SQLLease, is_held, new_holder
from toolturn.store.tables import (
    Execute,
    damaged,
    encode_start,
    entry_at,
    insert_entries,
    read_entries,
)

T = TypeVar("T")

_MAX_ID_LENGTH = 200
_PRUNE_BATCH = 200  # so that running agents never wait long for the database
_NO_LIMIT = 2**62


class SQLStore(Store):
    """A `Store` in a SQL database. A subclass supplies `now`, `transact` and `close`.

    Every write is conditional on the run's fence, so only the latest lease can append.

    Args:
        lease_seconds: How long a silent worker keeps its runs.
    """

    now: str
    """SQL for the database's clock in seconds, so that workers' clocks need not agree."""
    connections = 1

    def __init__(self, lease_seconds: float = 20) -> None:
        check_number("lease_seconds", lease_seconds, 0.1)
        self.lease_seconds = lease_seconds
        self._renewer = LeaseRenewer(lease_seconds, self._extend)
        self._lease_columns = f"holder, expires > {self.now}"
        self._summary_columns = (
            "id, conversation, created, updated, status, model, prompt, length, "
            + self._lease_columns
        )

    @abstractmethod
    def transact(self, work: Callable[[Execute], T], *, write: bool) -> T:
        """Run `work` in one durable transaction, raising the database's errors as `StoreError`.

        `work` may be run again, even after a commit whose acknowledgement was lost. Others may
        commit between its statements, so each change is conditional on what was read.
        """

    def create(self, start: RunStarted) -> Lease | None:
        _check_id("run", start.id)
        if start.conversation is not None:
            _check_id("conversation", start.conversation)
        data = encode_start(start)
        prompts = (m.text for m in reversed(start.messages) if isinstance(m, User))
        prompt = truncate(next(prompts, ""), 200).replace("\0", " ")
        lease = SQLLease(start.id, fence=1, holder=new_holder(), length=1, status="running")
        fields = start.id, start.conversation, start.turn, start.model, prompt, lease.holder

        def insert(execute: Execute) -> bool:
            added = execute(
                f"INSERT INTO toolturn_runs VALUES (?, ?, ?, {self.now}, {self.now}, 'running', "
                f"?, ?, 1, ?, 1, {self.now} + ?) ON CONFLICT DO NOTHING",
                (*fields, self.lease_seconds),
            ).rowcount
            if added:
                insert_entries(execute, start.id, 0, [data])
                return True
            if execute("SELECT 1 FROM toolturn_runs WHERE id = ?", (start.id,)).fetchone():
                return entry_at(execute, start.id, 0) == data  # ours, if this is a retry
            raise RunBusy(
                f"Conversation {start.conversation!r} has just been given another prompt."
            )

        return self._renewer.add(lease) if self.transact(insert, write=True) else None

    def acquire(self, run_id: str) -> tuple[Lease, list[Entry]]:
        ours = new_holder()

        def take(execute: Execute) -> tuple[SQLLease, list[Entry]]:
            holder, unexpired, fence, length, status = _row(
                execute, run_id, f"{self._lease_columns}, fence, length, status"
            )
            if holder != ours and is_held(holder, unexpired):  # ours, if this is a retry
                raise _busy(run_id)
            entries = read_entries(execute, run_id, 0, length)
            acquired = execute(
                f"UPDATE toolturn_runs SET fence = fence + 1, holder = ?, expires = {self.now} + ? "
                "WHERE id = ? AND fence = ? AND length = ?",
                (ours, self.lease_seconds, run_id, fence, length),
            ).rowcount
            if not acquired:
                raise _busy(run_id)
            # A journal that was read short would hide calls that have run.
            if entry_at(execute, run_id, length) is not None:
                raise damaged(run_id, "it has more entries than its run records")
            return SQLLease(run_id, fence + 1, holder=ours, length=length, status=status), entries

        lease, entries = self.transact(take, write=True)
        return self._renewer.add(lease), entries

    def append(self, lease: Lease, entries: Sequence[Entry], *, release: bool = False) -> None:
        lease = cast(SQLLease, lease)  # it came from `create` or `acquire`
        status = lease.status
        for entry in entries:
            if isinstance(entry, RunEnded):
                status = entry.status
            elif isinstance(entry, RunResumed):
                status = "running"
        run_id, length = lease.run_id, lease.length + len(entries)
        holder = None if release else lease.holder
        written = False

        def write(execute: Execute) -> None:
            nonlocal written
            still_ours = execute(
                f"UPDATE toolturn_runs SET status = ?, length = ?, holder = ?, "
                f"updated = {self.now if entries else 'updated'}, expires = {self.now} + ? "
                "WHERE id = ? AND fence = ?",
                (status, length, holder, self.lease_seconds, run_id, lease.fence),
            ).rowcount
            if still_ours:
                insert_entries(execute, run_id, lease.length, [encode(e) for e in entries])
                written = True
                return
            # On a retry, our own release may have committed and let the next holder in.
            already_released = release and written and _ends_with(execute, run_id, length, entries)
            if not already_released:
                raise RunBusy(f"Run {run_id!r} has been taken over by another worker.")

        try:
            self.transact(write, write=True)
        except BaseException:
            lease.given_up = True  # the renewing thread releases it once it can
            raise
        lease.length, lease.status, lease.renewed = length, status, time.monotonic()
        if release:
            self._renewer.remove(lease)

    def read(self, run_id: str, start: int = 0) -> list[Entry]:
        check_number("start", start, 0)

        def select(execute: Execute) -> list[Entry]:
            (length,) = _row(execute, run_id, "length")
            return read_entries(execute, run_id, start, length)

        return self.transact(select, write=False)

    def summary(self, run_id: str) -> RunSummary:
        row = self.transact(
            lambda execute: _row(execute, run_id, self._summary_columns), write=False
        )
        return _summarise(row)

    def runs(
        self, *, status: str | None = None, conversation: str | None = None, limit: int = 100
    ) -> list[RunSummary]:
        check_number("limit", limit, 0)
        if status not in (None, *STATUSES):
            raise UsageError(f"There is no status {status!r}. Use one of: {', '.join(STATUSES)}.")
        if conversation is not None:
            _check_id("conversation", conversation)
        # The database cannot tell running from interrupted, so it must not apply the limit.
        unfinished = status in ("running", "interrupted")
        filters = {"status": "running" if unfinished else status, "conversation": conversation}
        given = {column: value for column, value in filters.items() if value is not None}
        conditions = "".join(f"AND {column} = ? " for column in given)
        query = (
            f"SELECT {self._summary_columns} FROM toolturn_runs WHERE status <> 'deleted' "
            f"{conditions}ORDER BY {'turn' if conversation else 'created'} DESC LIMIT ?"
        )
        values = *given.values(), _NO_LIMIT if unfinished else min(limit, _NO_LIMIT)
        rows = self.transact(lambda execute: execute(query, values).fetchall(), write=False)
        return [run for run in map(_summarise, rows) if status in (None, run.status)][:limit]

    def delete(self, run_id: str) -> None:
        holder, unexpired, fence = self.transact(
            lambda execute: _row(execute, run_id, f"{self._lease_columns}, fence"), write=False
        )
        if is_held(holder, unexpired):
            raise _busy(run_id)
        not_acquired_since = "(fence = ? OR status = 'deleted')"
        erased = self.transact(
            lambda execute: _erase(execute, [run_id], not_acquired_since, fence), write=True
        )
        if not erased:
            raise _busy(run_id)

    def prune(self, seconds: float) -> int:
        check_number("The age to prune at", seconds, 0)
        old = f"status IN ('completed', 'abandoned') AND updated < {self.now} - ?"
        query = f"SELECT id FROM toolturn_runs WHERE id > ? AND {old} ORDER BY id LIMIT ?"
        count = 0
        after = ""

        def select(execute: Execute) -> list[str]:
            return [row[0] for row in execute(query, (after, seconds, _PRUNE_BATCH))]

        while ids := self.transact(select, write=False):
            count += self.transact(lambda execute: _erase(execute, ids, old, seconds), write=True)
            after = ids[-1]
        return count

    def _extend(self, renewals: list[tuple[SQLLease, float]]) -> None:
        def extend(execute: Execute) -> None:
            query = f"UPDATE toolturn_runs SET expires = {self.now} + ? WHERE id = ? AND fence = ?"
            for lease, seconds in renewals:
                execute(query, (seconds, lease.run_id, lease.fence))

        self.transact(extend, write=True)


def _check_id(kind: str, value: str) -> None:
    if not (isinstance(value, str) and 0 < len(value) <= _MAX_ID_LENGTH and value.isprintable()):
        raise UsageError(
            f"A {kind}'s id is printable text of 1 to {_MAX_ID_LENGTH} characters, "
            f"not {truncate(repr(value), 80)}."
        )


def _row(execute: Execute, run_id: str, columns: str) -> Any:
    """These columns of a run, which must exist and not be deleted."""
    _check_id("run", run_id)
    row = execute(f"SELECT status, {columns} FROM toolturn_runs WHERE id = ?", (run_id,)).fetchone()
    if row is None:
        raise UsageError(f"Run {run_id!r} is not in the store.")
    if row[0] == "deleted":
        raise UsageError(f"Run {run_id!r} has been deleted.")
    return row[1:]


def _busy(run_id: str) -> RunBusy:
    return RunBusy(f"Run {run_id!r} is held by another worker. Try again once it is done.")


def _summarise(row: Any) -> RunSummary:
    *fields, holder, unexpired = row
    summary = RunSummary(*fields)
    if summary.status == "running" and not is_held(holder, unexpired):
        return msgspec.structs.replace(summary, status="interrupted")
    return summary


def _ends_with(execute: Execute, run_id: str, length: int, entries: Sequence[Entry]) -> bool:
    """Whether the journal has the last of `entries` where this write would have put it."""
    return not entries or entry_at(execute, run_id, length - 1) == encode(entries[-1])


def _erase(execute: Execute, ids: list[str], condition: str, value: Any) -> int:
    """Erase and count the runs among `ids` that meet `condition`, whose parameter is `value`."""
    among = f"id IN ({', '.join('?' * len(ids))})"
    # The runs first: once they are fenced, no entry can be added behind the deletion.
    count: int = execute(
        "UPDATE toolturn_runs SET status = 'deleted', prompt = '', conversation = NULL, "
        f"length = 0, holder = NULL, fence = fence + 1 WHERE {among} AND {condition}",
        (*ids, value),
    ).rowcount
    execute(
        "DELETE FROM toolturn_entries WHERE run IN "
        f"(SELECT id FROM toolturn_runs WHERE {among} AND status = 'deleted')",
        ids,
    )
    return count
