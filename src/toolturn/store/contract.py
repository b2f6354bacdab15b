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
from msgspec.structs import replace

from toolturn.core.events import (
    CallFinished,
    CallStarted,
    Entry,
    MessageAdded,
    ModelReplied,
    RunEnded,
    RunResumed,
    RunStarted,
    Status,
)
from toolturn.core.messages import (
    Assistant,
    Media,
    Note,
    Reply,
    Text,
    ToolCall,
    ToolResult,
    Unsettled,
    Usage,
    User,
)
from toolturn.core.state import RunState
from toolturn.errors import RunBusy, UsageError
from toolturn.store import Lease, Store, open_store, own_part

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


def _replied(*parts: Text | ToolCall, cost: float | None = None) -> ModelReplied:
    return ModelReplied(2.0, Reply(Assistant(parts), Usage(7, 3, cost=cost), model="m"), 1.0)


def _add_turn(store: Store, run_id: str, chat: str = "chat") -> list[Entry]:
    """Store a conversation's next turn, whose prompt and answer both name the run."""
    start = started(run_id, f"Prompt {run_id}", model="m", conversation=chat, turn=1)
    for last in store.runs(conversation=chat, limit=1):
        state = RunState.replay(store.read(last.id))
        start = replace(
            start,
            messages=(*state.messages, *start.messages),
            turn=last.turn + 1,
            inherited=len(state.messages),
            follows=last.id,
            unchanged=len(state.start.messages),
            revision=last.revision,
        )
    rest: list[Entry] = [_replied(Text(f"Answer {run_id}")), RunEnded(3.0, "completed")]
    store.append(_create(store, start), rest, release=True)
    return [start, *rest]


def _add_unknown(store: Store, run_id: str, **fields: Any) -> None:
    """Store a completed run in which the outcome of a write is unknown."""
    start = started(run_id, **{"model": "m", **fields})
    call_id, arguments = f"{start.nonce}-1-1", '{"to": "\\u53f0\\u5317"}'
    unknown = Unsettled(call_id, "pay", arguments)
    entries: list[Entry] = [
        _replied(ToolCall("c", "pay", arguments), cost=0.5),
        CallFinished(
            2.0, call_id, ToolResult("c", "pay", "No reply", error="x", unsettled=unknown)
        ),
        RunEnded(3.0, "completed"),
    ]
    store.append(_create(store, start), entries, release=True)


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

    def test_a_summary_has_the_totals(self, store: Store) -> None:
        _add_unknown(store, "r", parent="outer", metadata={"user": 7})
        run = store.summary("r")
        assert (run.parent, run.metadata) == ("outer", {"user": 7})
        assert (run.tokens, run.cost, run.failed_calls, run.unsettled) == (10, 0.5, 1, 1)
        store.append(store.acquire("r")[0], [_replied(Text("Unpriced"))], release=True)
        assert (store.summary("r").tokens, store.summary("r").cost) == (20, None)

    def test_a_page_stays_the_same_while_runs_come_and_go(self, store: Store) -> None:
        for run_id in "dbeac":
            _add_turn(store, run_id)
        assert _ids(store, limit=2) == ["c", "a"]
        add_run(store, "newer", "completed")
        store.delete("a")
        assert _ids(store, limit=2, before="a") == ["e", "b"]
        assert _ids(store, conversation="chat", before="b") == ["d"]

    def test_runs_are_found_by_metadata_and_parent(self, store: Store) -> None:
        add_run(store, "a", "paused", metadata={"user": 7, "tags": {"x": 1, "y": None}})
        add_run(store, "b", "paused", metadata={"user": "7"}, parent="a")
        assert _ids(store, metadata={"user": 7.0, "tags": {"y": None, "x": 1}}) == ["a"]
        assert _ids(store, metadata={"user": "7"}) == _ids(store, parent="a") == ["b"]
        assert _ids(store, metadata={"user": 7, "other": None}) == []

    def test_runs_are_found_by_their_own_text(self, store: Store) -> None:
        _add_unknown(store, "paid")
        _add_turn(store, "one")
        _add_turn(store, "two")
        for text in "台北", "PAY", "no reply":
            assert _ids(store, text=text) == ["paid"]
        assert _ids(store, text="Prompt one") == _ids(store, text="answer one") == ["one"]
        assert _ids(store, text="run_started") == _ids(store, text="%") == []

    def test_runs_are_found_by_their_unknown_outcomes(self, store: Store) -> None:
        _add_unknown(store, "alone")
        _add_unknown(store, "inner", parent="alone")
        _add_unknown(store, "toolbox", model="")
        _add_unknown(store, "earlier", conversation="chat")
        _add_turn(store, "latest")
        lease = _create(store, started("crashed", model="m"))
        store.append(lease, [CallStarted(2.0, "c", "pay", {}, "write")])
        assert _ids(store, unsettled=True) == ["latest", "alone"]
        lease.given_up = True
        assert _ids(store, unsettled=True) == ["crashed", "latest", "alone"]

    def test_conversations_are_listed_by_prefix_in_pages(self, store: Store) -> None:
        for number, chat in enumerate(["a_/1", "ab/1", "A_/1", "a_/台", "a_/2", "a_/1"]):
            _add_turn(store, f"r{number}", chat)
        page = store.conversations(prefix="a_/", limit=2)
        assert [chat.id for chat in page] == ["a_/2", "a_/台"]
        (oldest,) = store.conversations(prefix="a_/", before=page[-1].id)
        assert (oldest.id, oldest.prompt, oldest.latest.id) == ("a_/1", "Prompt r0", "r5")
        assert len(store.conversations()) == 5

    def test_turns_come_back_whole_or_without_what_they_inherited(self, store: Store) -> None:
        journals = [_add_turn(store, run_id) for run_id in "abc"]
        assert [store.read(run_id) for run_id in "abc"] == journals
        assert store.turns("chat") == [own_part(entries) for entries in journals]
        assert store.turns("unknown") == []

    @pytest.mark.parametrize("deleted", "abc")
    def test_a_deleted_turn_leaves_the_later_ones(self, store: Store, deleted: str) -> None:
        for run_id in "abc":
            _add_turn(store, run_id)
        add_run(store, "inner", "completed", parent=deleted)
        store.delete(deleted)
        assert set(_ids(store)) == set("abc") - {deleted}
        with pytest.raises(RunBusy):  # from a worker that still has the old history
            store.create(replace(started("x"), conversation="chat", turn=4, follows="c"))
        _add_turn(store, "d")
        history = RunState.replay(store.read("d")).messages
        kept = [f"{kind} {n}" for n in "abcd" if n != deleted for kind in ("Prompt", "Answer")]
        assert [m.text for m in history if isinstance(m, User | Assistant)] == kept

    def test_a_deletion_waits_for_the_later_turns(self, store: Store) -> None:
        journals = [_add_turn(store, run_id) for run_id in "ab"]
        store.acquire("b")
        for attempt in lambda: store.delete("a"), lambda: store.delete_conversation("chat"):
            with pytest.raises(RunBusy):
                attempt()
        assert [store.read(run_id) for run_id in "ab"] == journals

    def test_a_deletion_forgets_an_unknown_outcome_only_by_force(self, store: Store) -> None:
        _add_unknown(store, "paid", conversation="chat")
        _add_turn(store, "later")
        _add_turn(store, "latest")
        store.delete("latest")
        with pytest.raises(UsageError, match="unknown"):
            store.delete("paid")
        assert store.summary("later").unsettled == 1
        store.delete("paid", force=True)
        assert store.summary("later").unsettled == 0

    def test_a_conversation_is_deleted_whole(self, store: Store) -> None:
        for run_id, chat in ("a", "chat"), ("b", "chat"), ("kept", "chat2"):
            _add_turn(store, run_id, chat)
            store.update_records(f"toolbox:{chat}", {"key": b"value"})
        add_run(store, "inner", "completed", parent="a")
        assert store.delete_conversation("chat") == 2
        assert (_ids(store), store.record_spaces("")) == (["kept"], ["toolbox:chat2"])
        assert [chat.id for chat in store.conversations()] == ["chat2"]
        assert _add_turn(store, "anew") == store.read("anew")

    def test_prune_keeps_conversations_unknown_outcomes_and_records(self, store: Store) -> None:
        _add_turn(store, "idle1", "idle")
        _add_turn(store, "idle2", "idle")
        _add_unknown(store, "in doubt", conversation="doubt")
        _add_unknown(store, "alone")
        _add_unknown(store, "toolbox", model="")
        add_run(store, "waiting", "paused", conversation="waiting")
        add_run(store, "inner", "completed", parent="waiting")
        store.update_records("toolbox:idle", {"key": b"value"})
        _let_the_clock_move()
        assert (store.prune(0), store.prune(3600, conversations=True)) == (1, 0)
        assert store.prune(0, conversations=True) == 2
        assert set(_ids(store)) == {"in doubt", "alone", "waiting", "inner"}
        assert store.records("toolbox:idle") == {"key": b"value"}

    def test_records_keep_the_order_of_their_first_writes(self, store: Store, other: Store) -> None:
        store.update_records("a%:台", {"z": b"1", "\0": b"", "m": b"\xff"})
        store.update_records("a%:台", {"a": b"4", "z": b"2", "m": None, "absent": None})
        store.update_records("ab", {"z": b"other"})
        assert list(other.records("a%:台").items()) == [("z", b"2"), ("\0", b""), ("a", b"4")]
        assert other.record_spaces("a%") == ["a%:台"]
        store.update_records("ab", {"z": None})
        assert (other.record_spaces(""), other.records("ab")) == (["a%:台"], {})

    def test_it_can_be_used_after_it_is_closed(self, store: Store) -> None:
        lease = _create(store, started("r"))
        store.close()
        store.append(lease, [note("later")], release=True)
        assert store.read("r")[1:] == [note("later")]
