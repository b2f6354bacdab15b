"""Tests that any `Store` must pass. This module needs pytest.

Subclass `StoreContract` in a test file, and give it an empty store for each test:

    class TestMyStore(StoreContract):
        @pytest.fixture
        def store(self):
            return MyStore()

The suite runs in one process, so it cannot check durability or the expiry of a dead worker's lease.
"""

import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pytest

from toolturn.core.events import MessageAdded, RunEnded, RunResumed, RunStarted, Status
from toolturn.core.messages import Media, Note, Text, User
from toolturn.errors import RunBusy, UsageError
from toolturn.store import Lease, Store, open_store

__all__ = ["StoreContract", "add_run", "note", "started"]

_RACERS = 8


def started(run_id: str, prompt: str = "Hello", **fields: Any) -> RunStarted:
    """A run's first entry."""
    return RunStarted(1.0, run_id, os.urandom(8).hex(), (User((Text(prompt),)),), **fields)


def note(text: str) -> MessageAdded:
    """An entry that does not change a run's status."""
    return MessageAdded(2.0, Note(text))


def add_run(store: Store, run_id: str, status: Status, **fields: Any) -> None:
    """Store a run that has this status and no holder."""
    ending = [] if status == "running" else [RunEnded(3.0, status)]
    store.append(_create(store, started(run_id, **fields)), ending, release=True)


def _create(store: Store, start: RunStarted) -> Lease:
    lease = store.create(start)
    assert lease is not None, "create() must return a lease for a new id"
    return lease


def _ids(store: Store, **filters: Any) -> list[str]:
    return [run.id for run in store.runs(**filters)]


def _let_the_clock_move() -> None:
    time.sleep(0.02)


def _count_winners(attempt: Callable[[int], object]) -> int:
    """Call `attempt` from many threads at once. A loser gets None or `RunBusy`."""
    barrier = threading.Barrier(_RACERS)

    def wins(number: int) -> bool:
        barrier.wait()
        try:
            return attempt(number) is not None
        except RunBusy:
            return False

    with ThreadPoolExecutor(_RACERS) as threads:
        return sum(threads.map(wins, range(_RACERS)))


class StoreContract:
    """The promises of `Store`, as tests. A subclass supplies the `store` fixture."""

    @pytest.fixture
    def other(self, store: Store) -> Store:
        """Another worker's view of the same runs. Override it if two objects can share them."""
        return store

    def test_it_has_the_protocol(self, store: Store) -> None:
        assert open_store(store) is store

    def test_entries_come_back_exactly_from_any_position(self, store: Store) -> None:
        odd = "nul \0, quote ', marks ? %s %(x)s, 😀"
        first = RunStarted(1.0, "'?%s", "n", (User((Text(odd), Media(bytes(range(256)), "a/b"))),))
        rest = [note(f"{odd} {number}") for number in range(130)]
        store.append(_create(store, first), rest, release=True)
        store.read(first.id).clear()  # the list is the caller's own
        assert store.read(first.id) == [first, *rest]
        assert store.read(first.id, 129) == rest[-2:]
        assert store.read(first.id, 131) == store.read(first.id, 999) == []

    def test_a_used_id_is_not_created_again(self, store: Store, other: Store) -> None:
        first = started("r", conversation="chat")
        _create(store, first)
        assert other.create(started("r", "Another prompt", conversation="chat")) is None
        assert store.read("r") == [first]

    def test_a_turn_of_a_conversation_is_taken_once(self, store: Store, other: Store) -> None:
        _create(store, started("a", conversation="chat", turn=1))
        with pytest.raises(RunBusy):
            other.create(started("b", conversation="chat", turn=1))
        _create(other, started("b", conversation="another chat", turn=1))

    def test_a_held_run_can_be_read_but_not_taken(self, store: Store, other: Store) -> None:
        lease = _create(store, started("r"))
        store.append(lease, [note("one")])
        for attempt in other.acquire, store.acquire, other.delete:
            with pytest.raises(RunBusy):
                attempt("r")
        assert other.read("r")[1:] == [note("one")]
        store.append(lease, [], release=True)
        next_lease, entries = other.acquire("r")
        assert entries == store.read("r")
        assert next_lease.fence > lease.fence
        with pytest.raises(RunBusy):
            store.acquire("r")

    def test_a_stale_holder_writes_nothing(self, store: Store, other: Store) -> None:
        stale = _create(store, started("r"))
        stale.given_up = True
        assert store.summary("r").status == "interrupted"
        fresh, _ = store.acquire("r")
        for release in False, True:
            stale.given_up = False  # as a worker that never knew of its loss
            with pytest.raises(RunBusy):
                store.append(stale, [note("stale")], release=release)
            assert stale.given_up
        assert other.summary("r").status == "running"
        store.append(fresh, [note("fresh")])
        assert other.read("r")[1:] == [note("fresh")]

    def test_a_race_has_one_winner(self, store: Store, other: Store) -> None:
        workers = [store, other] * _RACERS
        add_run(store, "paused", "paused")
        assert _count_winners(lambda n: workers[n].acquire("paused")) == 1
        assert _count_winners(lambda n: workers[n].create(started("new"))) == 1
        turns = [started(f"turn{n}", conversation="chat") for n in range(_RACERS)]
        assert _count_winners(lambda n: workers[n].create(turns[n])) == 1

    def test_a_summary_follows_the_journal(self, store: Store) -> None:
        lease = _create(store, started("r", "x" * 1000, model="m", conversation="chat"))
        new = store.summary("r")
        assert (new.id, new.conversation, new.model, new.length) == ("r", "chat", "m", 1)
        assert (new.status, new.prompt[:3], len(new.prompt)) == ("running", "xxx", 200)
        _let_the_clock_move()
        store.append(lease, [RunEnded(3.0, "paused"), note("after the end")], release=True)
        paused = store.summary("r")
        assert (paused.status, paused.length, paused.created) == ("paused", 3, new.created)
        assert paused.updated > new.updated
        _let_the_clock_move()
        store.append(store.acquire("r")[0], [], release=True)
        assert store.runs() == [paused]  # looking makes it no newer
        store.append(store.acquire("r")[0], [RunResumed(4.0)])
        assert store.summary("r").status == "running"

    def test_runs_are_listed_newest_first_and_filtered_before_the_limit(self, store: Store) -> None:
        add_run(store, "b", "running")
        _let_the_clock_move()
        add_run(store, "c", "paused")
        _let_the_clock_move()
        _create(store, started("a"))
        assert _ids(store) == ["a", "c", "b"]
        assert (_ids(store, limit=2), _ids(store, limit=0)) == (["a", "c"], [])
        for status, run_id in ("interrupted", "b"), ("paused", "c"), ("running", "a"):
            assert _ids(store, status=status, limit=1) == [run_id]

    def test_a_conversation_is_listed_by_turn(self, store: Store) -> None:
        for turn in 1, 2, 0:
            add_run(store, f"turn{turn}", "completed", conversation="chat", turn=turn)
        add_run(store, "elsewhere", "completed", conversation="another chat", turn=9)
        assert _ids(store, conversation="chat") == ["turn2", "turn1", "turn0"]
        assert _ids(store, conversation="chat", limit=1) == ["turn2"]

    def test_a_deleted_run_keeps_its_id_and_frees_its_turn(self, store: Store) -> None:
        stale = _create(store, started("r", conversation="chat"))
        stale.given_up = True
        store.delete("r")
        with pytest.raises(RunBusy):
            store.append(stale, [note("stale")])
        assert store.create(started("r")) is None
        assert store.runs() == []
        _create(store, started("next", conversation="chat"))

    @pytest.mark.parametrize("method", ["acquire", "read", "summary", "delete"])
    def test_an_unknown_or_deleted_run_is_a_usage_error(self, store: Store, method: str) -> None:
        add_run(store, "deleted", "completed")
        store.delete("deleted")
        for run_id in "unknown", "deleted":
            with pytest.raises(UsageError):
                getattr(store, method)(run_id)

    def test_prune_erases_only_old_finished_runs(self, store: Store) -> None:
        kept: list[Status] = ["running", "paused", "failed", "cancelled"]
        finished: list[Status] = ["completed", "abandoned"]
        for status in kept + finished:
            add_run(store, status, status)
        _let_the_clock_move()
        assert store.prune(3600) == 0
        assert store.prune(0) == 2
        assert set(_ids(store)) == set(kept)
        assert store.create(started("completed")) is None

    def test_it_can_be_used_after_it_is_closed(self, store: Store) -> None:
        lease = _create(store, started("r"))
        store.close()
        store.append(lease, [note("later")], release=True)
        assert store.read("r")[1:] == [note("later")]
