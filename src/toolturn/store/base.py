"""The `Store` protocol: what toolturn needs from whatever keeps its journals."""

import dataclasses
from abc import abstractmethod
from collections.abc import Sequence
from typing import Protocol, get_args, runtime_checkable

import msgspec

from toolturn.core.events import Entry, RunStarted, Status

STATUSES = (*get_args(Status), "interrupted")
"""Every value of `RunSummary.status`."""


@dataclasses.dataclass(eq=False)
class Lease:
    """The right to append to one run. A store may subclass it to carry more."""

    run_id: str
    fence: int
    """Rises with each new holder of the run, so that a store can refuse an earlier one."""
    given_up: bool = False
    """Set by toolturn, from any thread, when it will write no more but cannot release the lease.

    From then on the run counts as not held: at once in this process, and elsewhere no later than
    when the lease would expire.
    """


class RunSummary(msgspec.Struct, frozen=True):
    """One run in a listing."""

    id: str
    conversation: str | None
    created: float
    """In seconds since the epoch, by the store's clock."""
    updated: float
    """When the latest entry was stored, by the same clock."""
    status: str
    """That of the latest `RunEnded`, or `running` if there is none or a `RunResumed` follows it.

    A running run that nobody holds is `interrupted`.
    """
    model: str
    prompt: str
    """The text of the last `User` message in `RunStarted.messages`, cut to 200 characters."""
    length: int
    """The number of entries in the journal."""


@runtime_checkable
class Store(Protocol):
    """Keeps each run's journal, and lets one worker at a time append to it.

    A journal is a list of entries that begins with `RunStarted` and only grows. An entry is a
    msgspec struct: `msgspec.json.encode(entry)` stores it, and `decode(data, type=Entry)` reads it.

    A run is held from `create` or `acquire` until its lease is released, given up or expired.
    A store that processes share must expire the leases of a dead one, and renew those of a live
    one by itself: toolturn may write nothing for as long as a tool runs.

    Every method blocks, is atomic, and may be called from several threads. A write is durable
    when it returns, since a tool starts only after that. A method that takes a `run_id` raises
    `UsageError` if the run is unknown or deleted. A failure of the storage is a `StoreError`.

    `toolturn.store.contract.StoreContract` tests an implementation.
    """

    connections: int
    """How many threads an agent uses to call this store."""

    @abstractmethod
    def create(self, start: RunStarted) -> Lease | None:
        """Store a new run with `start` as its first entry, and return a lease on it.

        Returns None, and changes nothing, if `start.id` was ever used, even by a deleted run.

        Raises:
            RunBusy: The id is new, but `start.conversation` already has a run for `start.turn`.
        """

    @abstractmethod
    def acquire(self, run_id: str) -> tuple[Lease, list[Entry]]:
        """Return a lease with a higher fence, and the whole journal. Any status will do.

        Raises:
            RunBusy: The run is held, even by this process.
        """

    @abstractmethod
    def append(self, lease: Lease, entries: Sequence[Entry], *, release: bool = False) -> None:
        """Add all of the entries or none. There may be none to add.

        With `release`, the same write ends the lease. If this method fails for any reason, it
        sets `lease.given_up`, because toolturn does not use the lease again.

        Raises:
            RunBusy: The run has been acquired or deleted since this lease was issued.
        """

    @abstractmethod
    def read(self, run_id: str, start: int = 0) -> list[Entry]:
        """Return a new list of the entries from position `start` on. It needs no lease."""

    @abstractmethod
    def summary(self, run_id: str) -> RunSummary:
        """Describe one run. It needs no lease."""

    @abstractmethod
    def runs(
        self, *, status: str | None = None, conversation: str | None = None, limit: int = 100
    ) -> list[RunSummary]:
        """List up to `limit` of the runs that match, newest first, without the deleted ones.

        The runs of one `conversation` are ordered by `RunStarted.turn`, highest first.
        """

    @abstractmethod
    def delete(self, run_id: str) -> None:
        """Erase a run, which frees its turn. Its id stays used, so that it never runs again.

        Raises:
            RunBusy: The run is held.
        """

    @abstractmethod
    def prune(self, seconds: float) -> int:
        """Erase the completed and abandoned runs not updated for `seconds`, and count them."""

    @abstractmethod
    def close(self) -> None:
        """Close any connections. Leases stay valid, and the store reconnects on its next use."""
