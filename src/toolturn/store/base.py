"""The `Store` protocol: what toolturn needs from whatever keeps its journals."""

import dataclasses
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Protocol, get_args, runtime_checkable

import msgspec

from toolturn.core.events import Entry, RunStarted, Status
from toolturn.core.messages import Usage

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


class Charge(msgspec.Struct, frozen=True, array_like=True):
    """What one reply is billed for."""

    model: str
    time: float
    usage: Usage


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
    turn: int = 0
    revision: int = 0
    parent: str | None = None
    metadata: dict[str, Any] | None = None
    """These four are those of `RunStarted`."""
    failed_calls: int = 0
    """How many calls gave the model an error."""
    unsettled: int = 0
    """How many outcomes are unknown, with those of earlier turns and of interrupted writes."""
    charges: tuple[Charge, ...] = ()
    """One for each reply. They are priced only on demand, since that loads the table of prices."""

    @property
    def tokens(self) -> int:
        """The input and output tokens of the run's own requests."""
        return sum(charge.usage.total_tokens for charge in self.charges)

    @property
    def cost(self) -> float | None:
        """What those requests cost in US dollars, or None where a price is unknown."""
        from toolturn.providers.prices import cost

        costs = [cost(charge.model, charge.usage, charge.time) for charge in self.charges]
        return None if None in costs else sum(filter(None, costs), 0.0)

    @property
    def duration(self) -> float:
        """The seconds from the first entry to the latest, pauses included."""
        return self.updated - self.created

    def to_dict(self) -> dict[str, Any]:
        """The summary as JSON data, with the totals in place of `charges`."""
        fields = msgspec.structs.asdict(self)
        del fields["charges"]
        return {**fields, "tokens": self.tokens, "cost": self.cost, "duration": self.duration}

    def __hash__(self) -> int:
        return hash((self.id, self.length, self.status))  # `metadata` has no hash


class ConversationSummary(msgspec.Struct, frozen=True):
    """One conversation in a listing."""

    id: str
    created: float
    prompt: str
    """That of its first run."""
    latest: RunSummary
    """Its latest run, which has its status, its turn and when it was last updated."""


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
                Or the run `start.follows` has been deleted, or its `revision` is another.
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
        """List up to `limit` of the runs that match, newest first, without the deleted ones.

        Args:
            status: One of the values of `RunSummary.status`.
            conversation: Only its runs, which are ordered by `RunStarted.turn`, highest first.
            metadata: Each of these keys must have an equal value.
            parent: Only the inner runs of this run.
            text: Only the runs for which `toolturn.store.mentions` is true.
            unsettled: Only the runs in which an unknown outcome can be settled. That leaves out
                a conversation's earlier turns, inner runs of a stored run, and a `Toolbox`'s runs.
            limit: The size of a page.
            before: The id of the last run of the page before, even if it has been deleted.
        """

    @abstractmethod
    def conversations(
        self, *, prefix: str = "", limit: int = 100, before: str | None = None
    ) -> list[ConversationSummary]:
        """List the conversations whose ids begin with `prefix`, the one that began last first.

        `before` is the id of the last conversation of the page before, which must still exist.
        """

    @abstractmethod
    def turns(self, conversation: str) -> list[list[Entry]]:
        """Return a conversation's journals, oldest first, in time linear in their own entries.

        Each but the first is without its inherited history, as `toolturn.store.own_part` gives it.
        """

    @abstractmethod
    def delete(self, run_id: str, *, force: bool = False) -> None:
        """Erase a run and its inner runs. Their ids stay used, so that they never run again.

        Its turn is freed, and the later turns become what `toolturn.store.without_run` gives.

        Raises:
            RunBusy: One of those runs is held.
            UsageError: An unknown outcome would be forgotten, and `force` is not set.
        """

    @abstractmethod
    def delete_conversation(self, conversation: str) -> int:
        """Erase and count its runs, with their inner runs and the space `toolbox:<conversation>`.

        Raises:
            RunBusy: One of those runs is held.
        """

    @abstractmethod
    def prune(self, seconds: float, *, conversations: bool = False) -> int:
        """Erase the completed and abandoned runs not updated for `seconds`, and count them.

        Inner runs go with their parent. Records are kept, and so is a run with an unknown outcome,
        unless it is a `Toolbox`'s (its `model` is empty), which has those in records.

        A conversation's runs are kept too. With `conversations`, an idle one is erased whole,
        unless its latest run is paused, is unfinished or has an unknown outcome.
        """

    @abstractmethod
    def records(self, space: str) -> dict[str, bytes]:
        """Return the values kept in a space, by key, in the order first written."""

    @abstractmethod
    def update_records(self, space: str, changes: Mapping[str, bytes | None]) -> None:
        """Make all of the changes or none. None deletes a key."""

    @abstractmethod
    def record_spaces(self, prefix: str) -> list[str]:
        """List, sorted, the spaces that have a record and whose names begin with `prefix`."""

    @abstractmethod
    def close(self) -> None:
        """Close any connections. Leases stay valid, and the store reconnects on its next use."""
