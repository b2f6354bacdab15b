"""A run's journal, in memory or in a store, and the queue of events that wait to be streamed."""

import asyncio
import contextlib
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from toolturn._util.threads import Threads, settle, start_blocking, unwrap
from toolturn.core.events import Entry, LiveEvent, RunStarted
from toolturn.core.state import RunState
from toolturn.errors import RunBusy, StoreError, ToolturnError, UsageError

if TYPE_CHECKING:
    from toolturn.store import Lease, Store, StoreLocation

T = TypeVar("T")


class Journal(ABC):
    """A run's entries, and the state that they fold to. It has one writer at a time."""

    store: "Store | None" = None
    worker = ""
    """Names this process, where another may have to ask whether it is dead."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self.entries = list(entries)
        try:
            self.state = RunState.replay(self.entries)
        except (LookupError, ValueError) as error:
            raise StoreError(f"The journal is damaged: {error!r}") from None
        self.on_commit: Callable[[list[Entry]], None] | None = None
        """Is given the entries that have become durable."""
        self.copied: set[str] = set()
        """The open calls that a copy of this journal could run too."""
        self.live: dict[str, tuple[Any, BaseException | None]] = {}
        """By call, what it returned and what it raised in this process. Neither is stored."""
        self._published = len(self.entries)

    @property
    def id(self) -> str:
        return self.state.start.id

    def record(self, entry: Entry) -> None:
        """Apply an entry. It is durable, and is streamed, from the next `commit`."""
        self.state.apply(entry)
        self.entries.append(entry)

    @abstractmethod
    async def commit(self) -> None:
        """Make what has been recorded durable."""

    @abstractmethod
    async def release(self) -> None:
        """Commit, and stop being the run's writer."""

    @abstractmethod
    async def acquire(self) -> "Journal":
        """Become the run's writer, and get its journal as it stands. Raises `RunBusy`."""

    @abstractmethod
    async def reacquire(self) -> bool:
        """Become the writer again after `release`, unless another has written meanwhile."""

    @abstractmethod
    async def if_completed(self) -> "Journal | None":
        """The journal as it stands, if the run has completed. Any number may read that."""

    def mark_copied(self) -> None:  # noqa: B027
        """Note that the entries were saved or loaded. A store makes its copies safe by itself."""

    def _publish(self, count: int) -> None:
        if count > self._published:
            committed = self.entries[self._published : count]
            self._published = count
            if self.on_commit:
                self.on_commit(committed)


class Journals(ABC):
    """Where an agent keeps its runs."""

    store: "Store | None" = None

    @abstractmethod
    async def create(self, start: RunStarted, *, named: bool) -> Journal | None:
        """A new journal, with the caller as its writer. None if its id has been used.

        `named` says that the user chose the id, and so may give it again.
        """

    @abstractmethod
    async def read(self, run_id: str) -> Journal:
        """A run's journal as it stands."""

    async def acquire(self, run_id: str) -> Journal:
        """As `Journal.acquire`."""
        return await (await self.read(run_id)).acquire()

    async def if_completed(self, run_id: str) -> Journal | None:
        """As `Journal.if_completed`."""
        return await (await self.read(run_id)).if_completed()

    async def latest(self, conversation: str, known: Journal | None) -> Journal | None:
        """A conversation's latest run. That is `known`, unless another process has changed it."""
        return known

    async def turns(self, conversation: str) -> list[list[Entry]]:
        """As `Store.turns`. With no store there are none, and a conversation keeps its own."""
        return []

    async def is_interrupted(self, run_id: str) -> bool:
        """Whether a run is unfinished and has lost its worker."""
        return False

    @abstractmethod
    async def records(self, space: str) -> dict[str, bytes]:
        """The values kept in a space, by key, in the order first written."""

    @abstractmethod
    async def update_records(self, space: str, changes: Mapping[str, bytes | None]) -> None:
        """Make all of the changes or none. None deletes a key."""

    @abstractmethod
    async def record_spaces(self, prefix: str) -> list[str]:
        """The spaces that have a record and whose names begin with `prefix`, sorted."""

    async def aclose(self) -> None:  # noqa: B027
        """Release any connections."""


def open_journals(location: "StoreLocation | None") -> Journals:
    if location is None:
        return MemoryJournals()
    from toolturn.store import open_store

    return StoredJournals(open_store(location))


class MemoryJournal(Journal):
    """Shared by every `Result` of its run."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        super().__init__(entries)
        self._writer = threading.Lock()

    async def commit(self) -> None:
        self._publish(len(self.entries))

    async def release(self) -> None:
        try:
            self._publish(len(self.entries))
        finally:
            self.on_commit = None
            self._writer.release()

    async def acquire(self) -> Journal:
        if not self._writer.acquire(blocking=False):
            raise RunBusy(f"Run {self.id!r} is already running.")
        return self

    async def reacquire(self) -> bool:
        await self.acquire()  # any other writer wrote to this very object
        return True

    async def if_completed(self) -> Journal | None:
        return self if self.state.status == "completed" else None

    def mark_copied(self) -> None:
        self.copied.update(call.id for call in self.state.open_calls)


class MemoryJournals(Journals):
    def __init__(self) -> None:
        self._named: dict[str, weakref.ref[MemoryJournal]] = {}
        self._records: dict[str, dict[str, bytes]] = {}
        self._recording = threading.Lock()

    async def create(self, start: RunStarted, *, named: bool) -> Journal | None:
        journal = MemoryJournal([start])
        journal._published = 0
        await journal.acquire()
        if named:
            reference = weakref.ref(journal)
            if self._named.setdefault(start.id, reference) is not reference:
                return None
        return journal

    async def read(self, run_id: str) -> Journal:
        if run_id not in self._named:
            raise UsageError("resume takes a Result, or a run's id where the agent has a store.")
        journal = self._named[run_id]()
        if journal is None:
            raise UsageError(
                f"The run id {run_id!r} has been used, and with no store its run is gone. "
                "Choose a new one."
            )
        return journal

    async def records(self, space: str) -> dict[str, bytes]:
        with self._recording:
            return dict(self._records.get(space, {}))

    async def update_records(self, space: str, changes: Mapping[str, bytes | None]) -> None:
        with self._recording:
            records = self._records.setdefault(space, {})
            for key, value in changes.items():
                if value is None:
                    records.pop(key, None)
                else:
                    records[key] = value
            if not records:
                del self._records[space]

    async def record_spaces(self, prefix: str) -> list[str]:
        with self._recording:
            return sorted(space for space in self._records if space.startswith(prefix))


class StoredJournal(Journal):
    def __init__(
        self, entries: Sequence[Entry], journals: "StoredJournals", lease: "Lease | None" = None
    ) -> None:
        from toolturn.store.liveness import this_worker

        super().__init__(entries)
        self.store, self.worker = journals.store, this_worker()
        self._journals, self._lease = journals, lease
        self._written = len(self.entries)
        self._writing = threading.Lock()
        self._failure: ToolturnError | None = None

    async def commit(self) -> None:
        count = len(self.entries)
        if self._written < count:
            await self._journals.run(lambda store: self._write(store, count, release=False))
        self._publish(count)

    async def release(self) -> None:
        count = len(self.entries)
        try:
            await self._journals.run(lambda store: self._write(store, count, release=True))
            self._publish(count)
        finally:
            self.on_commit = None

    def _write(self, store: "Store", count: int, *, release: bool) -> None:
        with self._writing:
            # Nothing follows a failed write, so the store never has a journal with a gap.
            if self._failure:
                raise self._failure
            if self._lease and (release or self._written < count):
                batch = self.entries[self._written :]
                try:
                    store.append(self._lease, batch, release=release)
                except Exception as error:
                    known = error if isinstance(error, ToolturnError) else None
                    self._failure = known or StoreError(f"The journal cannot be written: {error!r}")
                    raise self._failure from None
                self._written += len(batch)

    async def acquire(self) -> Journal:
        return await self._journals.acquire(self.id)  # another worker may have moved it on

    async def reacquire(self) -> bool:
        stored = await self._journals.acquire(self.id)
        if len(stored.entries) != len(self.entries):
            await stored.release()
            return False
        self._lease = stored._lease
        return True

    async def if_completed(self) -> Journal | None:
        return await self._journals.if_completed(self.id)


_store_threads: "weakref.WeakKeyDictionary[Store, Threads]" = weakref.WeakKeyDictionary()


class StoredJournals(Journals):
    store: "Store"

    def __init__(self, store: "Store") -> None:
        self.store = store
        self._threads = _store_threads.setdefault(store, Threads(store.connections))

    async def run(self, work: Callable[["Store"], T]) -> T:
        """Do the store's blocking work off the event loop."""
        return await self._threads.run(lambda: work(self.store))

    async def create(self, start: RunStarted, *, named: bool) -> Journal | None:
        lease, _ = await self._take_lease(lambda: (self.store.create(start), []))
        if lease is None:
            return None
        journal = StoredJournal([start], self, lease)
        journal._published = 0
        return journal

    async def acquire(self, run_id: str) -> StoredJournal:
        lease, entries = await self._take_lease(lambda: self.store.acquire(run_id))
        try:
            return StoredJournal(entries, self, lease)
        except StoreError:
            lease.given_up = True
            raise

    async def _take_lease(self, take: Callable[[], tuple[T, list[Entry]]]) -> tuple[T, list[Entry]]:
        """If the caller is cancelled meanwhile, the lease is given up."""
        taking = start_blocking(take, self._threads.submit)

        def give_up(_: object) -> None:
            taken, error = taking.result()
            if not error and (lease := taken[0]):
                lease.given_up = True

        try:
            taken: tuple[T, list[Entry]] = unwrap(await asyncio.shield(taking))
        except asyncio.CancelledError:
            taking.add_done_callback(give_up)
            raise
        return taken

    async def read(self, run_id: str) -> Journal:
        return StoredJournal(await self.run(lambda store: store.read(run_id)), self)

    async def if_completed(self, run_id: str) -> Journal | None:
        summary = await self.run(lambda store: store.summary(run_id))
        return await self.read(run_id) if summary.status == "completed" else None

    async def latest(self, conversation: str, known: Journal | None) -> Journal | None:
        runs = await self.run(lambda store: store.runs(conversation=conversation, limit=1))
        if not runs:  # a run that was in this store has been deleted
            return None if known and known.store is self.store else known
        (run,) = runs
        if known and (known.id, len(known.entries)) == (run.id, run.length):
            if known.state.start.revision == run.revision:
                return known
        return await self.read(run.id)

    async def turns(self, conversation: str) -> list[list[Entry]]:
        return await self.run(lambda store: store.turns(conversation))

    async def is_interrupted(self, run_id: str) -> bool:
        summary = await self.run(lambda store: store.summary(run_id))
        return summary.status == "interrupted"

    async def records(self, space: str) -> dict[str, bytes]:
        return await self.run(lambda store: store.records(space))

    async def update_records(self, space: str, changes: Mapping[str, bytes | None]) -> None:
        await self.run(lambda store: store.update_records(space, changes))

    async def record_spaces(self, prefix: str) -> list[str]:
        return await self.run(lambda store: store.record_spaces(prefix))

    async def aclose(self) -> None:
        await self.run(lambda store: store.close())


class EventQueue:
    """The events of one run that its consumer has not been given yet."""

    def __init__(self) -> None:
        self.waiting: list[Entry | LiveEvent] = []
        self._loop = asyncio.get_running_loop()
        self._waiter: asyncio.Future[None] | None = None

    def put(self, events: Sequence[Entry | LiveEvent]) -> None:
        self.waiting += events
        self.wake()

    def put_threadsafe(self, event: LiveEvent) -> None:
        if asyncio._get_running_loop() is self._loop:
            return self.put([event])
        with contextlib.suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self.put, [event])

    def take(self) -> list[Any]:
        events, self.waiting = self.waiting, []
        return events

    async def next(self) -> list[Any]:
        """Wait for events, or for `wake`."""
        if not self.waiting:
            self._waiter = self._loop.create_future()
            await self._waiter
        return self.take()

    def wake(self) -> None:
        if waiter := self._waiter:
            self._waiter = None
            settle(waiter, None)
