"""What `SQLStore` adds to the protocol. Each test runs on SQLite and on PostgreSQL."""

import asyncio
import dataclasses
import os
import sys
import threading
import time

import psutil
import pytest
from store.shop import ONCE_ONLY, store_at
from support.servers import until

from toolturn import Agent, RunBusy, StoreError, UsageError
from toolturn.store import open_store
from toolturn.store.contract import add_run, note, started
from toolturn.testing import Scripted


@pytest.fixture
def store(location):
    opened = open_store(location)
    yield opened
    opened.close()


def sql(store, statement):
    return store.transact(lambda execute: execute(statement, ()).rowcount, write=True)


def test_a_change_of_the_clock_does_not_make_a_live_holder_dead(store, monkeypatch):
    store.create(started("r"))
    booted = psutil.boot_time()  # which moves with the clock
    monkeypatch.setattr(psutil, "boot_time", lambda: booted + 3600)
    with pytest.raises(RunBusy):
        store.acquire("r")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells two uses of a pid apart")
def test_a_holder_is_dead_once_its_pid_is_reused(store):
    holder, _, started_at = store.create(started("r")).holder.rpartition(" ")
    sql(store, f"UPDATE toolturn_runs SET holder = '{holder} {int(started_at) - 1}'")
    assert store.summary("r").status == "interrupted"


@pytest.mark.parametrize("option", ["metadata", "scopes"])
def test_a_run_that_could_not_be_read_back_is_never_begun(store, option):
    with pytest.raises(UsageError, match=option):
        Agent(Scripted("Hi."), store=store).run("Hello.", **{option: [7]})
    assert store.runs() == []


def test_an_expired_lease_is_taken_over(store, location):
    stale = store.create(started("r"))
    sql(store, "UPDATE toolturn_runs SET expires = 0")
    other = store_at(location)
    other.acquire("r")
    with pytest.raises(RunBusy, match="taken over"):
        store.append(stale, [note("stale")])


@pytest.mark.slow
def test_a_lease_is_renewed_until_it_is_given_up(location, store):
    holder = store_at(location, lease_seconds=1)
    lease = holder.create(started("r"))
    time.sleep(1.3)
    with pytest.raises(RunBusy):
        store.acquire("r")
    lease.given_up = True
    until(lambda: sql(store, f"UPDATE toolturn_runs SET turn = 0 WHERE expires < {store.now}"))


def test_a_transaction_that_is_repeated_after_its_commit_does_no_harm(shop, location):
    class Repeating(type(open_store(location))):
        def transact(self, work, *, write):
            super().transact(work, write=write)
            return super().transact(work, write=write)

    agent = shop.agent()
    agent.store = Repeating(location)
    paused = agent.run("Settle order A7.", run_id="r")
    done = agent.resume("r", approve=paused.pending)
    assert agent.store.read("r") == done.journal.entries
    assert [len(shop.keys("r", name)) for name in ONCE_ONLY] == [1, 1, 1]
    agent.store.delete("r")
    assert agent.store.runs() == []


def test_an_unacknowledged_release_counts_although_the_run_has_a_new_holder(store, location):
    class Overtaken(type(store)):
        def transact(self, work, *, write):
            super().transact(work, write=write)
            store.acquire("r")
            return super().transact(work, write=write)

    Overtaken(location).append(store.create(started("r")), [note("last")], release=True)
    assert store.read("r")[1:] == [note("last")]


def test_prune_removes_the_entries_of_old_runs(store):
    add_run(store, "old", "completed")
    sql(store, "UPDATE toolturn_runs SET updated = updated - 100")
    add_run(store, "new", "completed")
    assert store.prune(50) == 1
    rows = "SELECT run FROM toolturn_entries"
    assert store.transact(lambda run: {row[0] for row in run(rows, ())}, write=False) == {"new"}


def test_prune_goes_through_many_runs(store):
    columns = "id, conversation, turn, created, updated, status, model, prompt, length, "
    columns += "holder, fencing, expires"
    rows = (f"('r{n}', NULL, 0, 0, 0, 'completed', '', '', 0, NULL, 1, 0)" for n in range(450))
    sql(store, f"INSERT INTO toolturn_runs ({columns}) VALUES {', '.join(rows)}")
    assert (store.prune(1), store.runs()) == (450, [])


@pytest.mark.parametrize(
    "harm",
    [
        "UPDATE toolturn_entries SET checksum = checksum + 1 WHERE position = 2",
        "DELETE FROM toolturn_entries WHERE position = 2",
        "UPDATE toolturn_runs SET length = 2",
        "UPDATE toolturn_runs SET length = 0",
    ],
)
def test_a_damaged_journal_is_refused_and_left_as_it_is(shop, store, harm):
    def contents(execute):
        tables = "toolturn_runs", "toolturn_entries"
        return [sorted(execute(f"SELECT * FROM {table}", ())) for table in tables]

    shop.agent().run("Settle order A7.", run_id="r")
    assert sql(store, harm) == 1
    before = store.transact(contents, write=False), shop.ledger.read_text()
    with pytest.raises(StoreError, match="damaged"):
        shop.agent().resume("r")
    assert (store.transact(contents, write=False), shop.ledger.read_text()) == before


def test_bad_input_is_a_usage_error(store, location):
    attempts = [
        *(lambda bad=bad: store.read(bad) for bad in ("", "a\0", "\ud800", 7)),
        lambda: store.create(started("r", conversation="x" * 5000)),
        lambda: store.runs(conversation=7),
        lambda: store.runs(status="done"),
        lambda: store.runs(limit=-1),
        lambda: store.prune(float("nan")),
        lambda: store_at(location, lease_seconds=0),
    ]
    for attempt in attempts:
        with pytest.raises(UsageError):
            attempt()


async def test_the_event_loop_runs_while_the_store_waits(shop):
    loop, answered = asyncio.get_running_loop(), []

    def wait_for_the_loop(place):
        if place == "before a commit":
            turned = threading.Event()
            loop.call_soon_threadsafe(turned.set)
            answered.append(turned.wait(10))

    agent = shop.agent(wait_for_the_loop)
    await agent.aresume("r", approve=(await agent.arun("Settle order A7.", run_id="r")).pending)
    assert set(answered) == {True}


async def test_many_runs_share_one_store(shop):
    agent = dataclasses.replace(shop, script=(("charge",),)).agent()
    results = await asyncio.gather(*(agent.arun("Go.", run_id=f"r{n}") for n in range(20)))
    for result in results:
        assert agent.store.read(result.id) == result.journal.entries
        assert len(shop.keys(result.id, "charge")) == 1


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_and_its_parent_both_keep_the_store(store):
    lease = store.create(started("parent"))
    if not (child := os.fork()):
        status = 1
        try:
            with pytest.raises(RunBusy):
                store.acquire("parent")
            for number in range(20):
                add_run(store, f"child{number}", "completed")
            store.close()
            status = 0
        finally:
            os._exit(status)
    for number in range(20):
        store.append(lease, [note(str(number))])
    assert os.waitpid(child, 0)[1] == 0
    assert (len(store.read("parent")), len(store.runs(status="completed"))) == (21, 20)
