"""One run's journal: its state, its lease, and the events that wait to be streamed."""

import asyncio
import contextlib
import logging
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from toolturn._util.concurrency import T, Threads, settle, start_blocking, unwrap
from toolturn.core.events import Entry, LiveEvent, RunStarted
from toolturn.core.state import RunState
from toolturn.errors import RunBusy, StoreError, ToolturnError

if TYPE_CHECKING:
    from toolturn.store import StoreLocation
    from toolturn.store.sql import Lease, Store

Listener = Callable[[RunState, Entry], object]

_store_threads: "weakref.WeakKeyDictionary[Store, Threads]" = weakref.WeakKeyDictionary()


def store_at(location: "StoreLocation | None") -> "Store | None":
    if location is None:
        return None
    from toolturn.store import open_store

    return open_store(location)


def _threads(store: "Store") -> Threads:
    return _store_threads.get(store) or _store_threads.setdefault(store, Threads(store.connections))


async def in_store(store: "Store", work: Callable[[], T]) -> T:
    """Do a store's blocking work off the event loop."""
    return await _threads(store).run(work)


async def _take(store: "Store", take: Callable[[], T], lease: Callable[[T], "Lease | None"]) -> T:
    """Take a lease. If the caller is cancelled meanwhile, the lease is given up."""
    taking = start_blocking(take, _threads(store).submit)

    def give_up(_: object) -> None:
        taken, error = taking.result()
        if not error and (held := lease(taken)):
            held.given_up = True

    try:
        result: T = unwrap(await asyncio.shield(taking))
    except asyncio.CancelledError:
        taking.add_done_callback(give_up)
        raise
    return result


class Journal:
    """With no store it lives in memory, shared by every `Result` of its run."""

    def __init__(
        self, entries: Sequence[Entry], store: "Store | None" = None, lease: "Lease | None" = None
    ) -> None:
        self.entries = list(entries)
        try:
            self.state = RunState.replay(self.entries)
        except (LookupError, ValueError) as error:
            raise StoreError(f"The journal is damaged: {error!r}") from None
        self.store, self._lease = store, lease
        self.listeners: Sequence[Listener] = ()
        self.copied: set[str] = set()
        """The calls that were open when the journal was saved or loaded with no store."""
        self.outbox: list[Entry | LiveEvent] = []
        self._published = self._written = len(self.entries)
        self._writing = threading.Lock()
        self._holder = threading.Lock()
        self._failure: ToolturnError | None = None
        self._waiter: asyncio.Future[None] | None = None

    @classmethod
    async def create(cls, start: RunStarted, store: "Store | None") -> "Journal | None":
        """A new journal, held by the caller. None if the store already has this run id."""
        lease = None
        if store and not (
            lease := await _take(store, lambda: store.create(start), lambda got: got)
        ):
            return None
        journal = cls([start], store, lease).hold()
        journal._published = 0
        return journal

    @classmethod
    async def acquire(cls, store: "Store", run_id: str) -> "Journal":
        lease, entries = await _take(store, lambda: store.acquire(run_id), lambda got: got[0])
        try:
            return cls(entries, store, lease).hold()
        except StoreError:
            lease.given_up = True
            raise

    @classmethod
    async def read(cls, store: "Store", run_id: str) -> "Journal":
        """The journal as it stands, without holding it."""
        return cls(await in_store(store, lambda: store.read(run_id)), store)

    def hold(self) -> "Journal":
        if not self._holder.acquire(blocking=False):
            raise RunBusy(f"Run {self.state.start.id!r} is already running.")
        self.outbox, self._waiter = [], None
        return self

    def mark_copied(self) -> None:
        if not self.store:
            self.copied.update(call.id for call in self.state.round)

    def record(self, entry: Entry) -> None:
        """Apply an entry. It is durable, and is streamed, from the next `flush`."""
        self.state.apply(entry)
        self.entries.append(entry)

    async def flush(self, *, release: bool = False) -> None:
        count = len(self.entries)
        try:
            if self.store and (release or self._written < count):
                await in_store(self.store, lambda: self._write(count, release))
            self.publish(count)
        finally:
            if release:
                self._holder.release()

    def _write(self, count: int, release: bool) -> None:
        with self._writing:
            # Nothing follows a failed write, so the store never has a journal with a gap.
            if self._failure:
                raise self._failure
            if self.store and self._lease and (release or self._written < count):
                batch = self.entries[self._written :]
                try:
                    self.store.append(self._lease, batch, release=release)
                except Exception as error:
                    known = error if isinstance(error, ToolturnError) else None
                    self._failure = known or StoreError(f"The journal cannot be written: {error!r}")
                    raise self._failure from None
                self._written += len(batch)

    def publish(self, count: int) -> None:
        if count <= self._published:
            return
        fresh = self.entries[self._published : count]
        self._published = count
        self.outbox += fresh
        for listener in self.listeners:
            for entry in fresh:
                try:
                    listener(self.state, entry)
                except Exception:
                    logging.getLogger("toolturn").exception("A listener failed.")
        self.wake()

    def reporter(self) -> Callable[[LiveEvent], None]:
        """A function that streams an event from any thread."""
        loop = asyncio.get_running_loop()

        def add(event: LiveEvent) -> None:
            self.outbox.append(event)
            self.wake()

        def report(event: LiveEvent) -> None:
            if asyncio._get_running_loop() is loop:
                return add(event)
            with contextlib.suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(add, event)

        return report

    def take(self) -> list[Any]:
        events, self.outbox = self.outbox, []
        return events

    def woken(self) -> asyncio.Future[None]:
        self._waiter = asyncio.get_running_loop().create_future()
        return self._waiter

    def wake(self) -> None:
        if waiter := self._waiter:
            self._waiter = None
            settle(waiter, None)
