"""`SQLStore`: journals, leases and fencing, in the SQL that SQLite and PostgreSQL share."""

import functools
import time
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar, cast

from toolturn._util.options import check_number
from toolturn.core.events import Entry, RunStarted
from toolturn.errors import RunBusy, UsageError
from toolturn.store import deleting, journals, listing, records
from toolturn.store.base import ConversationSummary, Lease, RunSummary, Store
from toolturn.store.leases import LeaseRenewer, SQLLease, busy, is_held, new_holder
from toolturn.store.parts import Place
from toolturn.store.summaries import Tally
from toolturn.store.tables import Execute, check_id, damaged, run_row

T = TypeVar("T")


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

    @abstractmethod
    def transact(self, work: Callable[[Execute], T], *, write: bool) -> T:
        """Run `work` in one durable transaction, raising the database's errors as `StoreError`.

        `work` may be run again, even after a commit whose acknowledgement was lost. A read sees
        one snapshot. Others may commit between the statements of a write, so each change is
        conditional on what was read.
        """

    def reclaim(self, *, much: bool) -> None:
        """Give back the space of erased rows. `much` says that there may be many."""

    def reconnect_if_replaced(self) -> None:
        """Drop a connection that no longer leads to the store's location."""

    def create(self, start: RunStarted) -> Lease | None:
        check_id("run", start.id)
        if start.conversation is not None:
            check_id("conversation", start.conversation)
        journals.check_readable(start)
        holder, tally = new_holder(), Tally.of([start])
        fields = {**journals.start_columns(start), "holder": holder}
        fields |= {"status": "running", "length": 1, "unsettled": len(tally.unsettled)}
        query = (
            f"INSERT INTO toolturn_runs (created, updated, fencing, expires, {', '.join(fields)}) "
            f"VALUES ({self.now}, {self.now}, 1, {self.now} + ?{', ?' * len(fields)}) "
            "ON CONFLICT DO NOTHING"
        )

        def insert(execute: Execute) -> SQLLease | None:
            if execute(query, (self.lease_seconds, *fields.values())).rowcount:
                _check_turn_before(execute, start)
                place = journals.write_start(execute, start)
                return SQLLease(start.id, 1, holder=holder, tally=tally, place=place)
            used = execute("SELECT holder FROM toolturn_runs WHERE id = ?", (start.id,)).fetchone()
            if used is None:
                raise RunBusy(
                    f"Conversation {start.conversation!r} has just been given another prompt."
                )
            if used[0] != holder:  # ours, if this is a retry
                return None
            place = Place.after(execute, start.conversation, start.turn)
            return SQLLease(start.id, 1, holder=holder, tally=tally, place=place)

        lease = self.transact(insert, write=True)
        return lease and self._renewer.add(lease)

    def acquire(self, run_id: str) -> tuple[Lease, list[Entry]]:
        ours = new_holder()
        columns = f"holder, expires > {self.now}, fencing, length, conversation, turn"

        def take(execute: Execute) -> tuple[SQLLease, list[Entry]]:
            holder, unexpired, fence, length, conversation, turn = run_row(execute, run_id, columns)
            if holder != ours and is_held(holder, unexpired):  # ours, if this is a retry
                raise busy(run_id)
            acquired = execute(
                f"UPDATE toolturn_runs SET fencing = ?, holder = ?, expires = {self.now} + ? "
                "WHERE id = ? AND fencing = ? AND length = ?",
                (fence + 1, ours, self.lease_seconds, run_id, fence, length),
            ).rowcount
            if not acquired:
                raise busy(run_id)
            entries = journals.read(execute, run_id)
            # A journal that was read short would hide calls that have run.
            if journals.row_at(execute, run_id, length) is not None:
                raise damaged(run_id, "it has more entries than its run records")
            tally, place = Tally.of(entries), Place.after(execute, conversation, turn)
            return SQLLease(run_id, fence + 1, holder=ours, tally=tally, place=place), entries

        lease, entries = self.transact(take, write=True)
        return self._renewer.add(lease), entries

    def append(self, lease: Lease, entries: Sequence[Entry], *, release: bool = False) -> None:
        lease = cast(SQLLease, lease)  # it came from `create` or `acquire`
        run_id, tally = lease.run_id, lease.tally
        position = tally.length
        written: list[bytes] | None = None

        def write(execute: Execute) -> Place | None:
            nonlocal written
            if execute(query, values).rowcount:
                written, place = journals.write(execute, run_id, position, entries, lease.place)
                return place
            # On a retry, our own release may have committed and let the next holder in.
            if release and written is not None:
                if not written or journals.row_at(execute, run_id, tally.length - 1) == written[-1]:
                    return None
            raise RunBusy(f"Run {run_id!r} has been taken over by another worker.")

        try:
            changes = tally.add(entries)
            if release:
                changes["holder"] = None
            query = (
                f"UPDATE toolturn_runs SET {''.join([f'{name} = ?, ' for name in changes])}"
                f"updated = {self.now if entries else 'updated'}, expires = {self.now} + ? "
                "WHERE id = ? AND fencing = ?"
            )
            values = *changes.values(), self.lease_seconds, run_id, lease.fence
            lease.place = self.transact(write, write=True)
        except BaseException:
            lease.given_up = True  # the renewing thread releases it once it can
            raise
        lease.renewed = time.monotonic()
        if release:
            self._renewer.remove(lease)

    def read(self, run_id: str, start: int = 0) -> list[Entry]:
        check_number("start", start, 0)
        return self.transact(lambda execute: journals.read(execute, run_id, start), write=False)

    def turns(self, conversation: str) -> list[list[Entry]]:
        check_id("conversation", conversation)
        return self.transact(lambda execute: journals.turns(execute, conversation), write=False)

    def summary(self, run_id: str) -> RunSummary:
        return self.transact(
            lambda execute: listing.summary(execute, self.now, run_id), write=False
        )

    def runs(
        self,
        *,
        status: str | None = None,
        conversation: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        parent: str | None = None,
        text: str | None = None,
        unsettled: bool = False,
        limit: int = 100,
        before: str | None = None,
    ) -> list[RunSummary]:
        check_number("limit", limit, 0)
        search = listing.Search(status, conversation, metadata, parent, text, unsettled)
        found: list[RunSummary] = []
        while True:  # a transaction for each batch, so that a long search holds up no run
            batch = functools.partial(search.batch, self.now, before, limit - len(found))
            page, before = self.transact(batch, write=False)
            found += page
            if before is None or len(found) >= limit:
                return found[:limit]

    def conversations(
        self, *, prefix: str = "", limit: int = 100, before: str | None = None
    ) -> list[ConversationSummary]:
        check_number("limit", limit, 0)
        return self.transact(
            lambda execute: listing.conversations(execute, self.now, prefix, limit, before),
            write=False,
        )

    def delete(self, run_id: str, *, force: bool = False) -> None:
        self.transact(lambda execute: deleting.check_is_run(execute, run_id), write=False)
        self.transact(
            lambda execute: deleting.delete_run(execute, self.now, run_id, force), write=True
        )
        self.reclaim(much=False)

    def delete_conversation(self, conversation: str) -> int:
        check_id("conversation", conversation)

        def delete(execute: Execute) -> int:
            records.clear(execute, f"toolbox:{conversation}")
            return deleting.delete_conversation(execute, self.now, conversation)

        count = self.transact(delete, write=True)
        self.reclaim(much=False)
        return count

    def prune(self, seconds: float, *, conversations: bool = False) -> int:
        check_number("The age to prune at, in seconds,", seconds, 0)
        count = deleting.prune(self.transact, self.now, seconds, conversations)
        self.reclaim(much=True)
        return count

    def records(self, space: str) -> dict[str, bytes]:
        return self.transact(lambda execute: records.read(execute, space), write=False)

    def update_records(self, space: str, changes: Mapping[str, bytes | None]) -> None:
        if not all(isinstance(value, bytes | None) for value in changes.values()):
            raise UsageError("A record's value is bytes, or None to delete it.")
        self.transact(lambda execute: records.update(execute, space, changes), write=True)

    def record_spaces(self, prefix: str) -> list[str]:
        return self.transact(lambda execute: records.spaces(execute, prefix), write=False)

    def _extend(self, renewals: list[tuple[SQLLease, float]]) -> None:
        query = f"UPDATE toolturn_runs SET expires = {self.now} + ? WHERE id = ? AND fencing = ?"

        def extend(execute: Execute) -> None:
            for lease, seconds in renewals:
                execute(query, (seconds, lease.run_id, lease.fence))

        self.transact(extend, write=True)


def _check_turn_before(execute: Execute, start: RunStarted) -> None:
    """Refuse a history that a deletion has outdated. The update's lock keeps the next one out."""
    query = (
        "UPDATE toolturn_runs SET revision = revision "
        "WHERE id = ? AND revision = ? AND status <> 'deleted'"
    )
    if start.follows and not execute(query, (start.follows, start.revision)).rowcount:
        raise RunBusy(f"A turn of conversation {start.conversation!r} has just been deleted.")
