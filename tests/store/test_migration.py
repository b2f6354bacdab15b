"""Moving a store from format 1, on SQLite and on PostgreSQL."""

import itertools
import signal

import msgspec
import pytest
from msgspec.structs import replace
from store.old_stores import connected, make_format_1, migrate_and_die, migrate_together

from toolturn import StoreError
from toolturn.store import Entry, open_store

ENTRIES = "SELECT run, data FROM toolturn_entries ORDER BY run, position"


@pytest.fixture
def old(location):
    """The rows of a format-1 store."""
    make_format_1(location)
    with connected(location) as run:
        return run(ENTRIES)


def assert_whole(location, old):
    store = open_store(location)
    for run_id in "first", "second":
        start, *rest = store.read(run_id)
        expected = [msgspec.json.decode(data, type=Entry) for run, data in old if run == run_id]
        assert [replace(start, inherited=0, follows=None, unchanged=0), *rest] == expected
    assert [run.id for run in store.runs(metadata={"ticket": 7})] == ["first"]
    assert [(run.id, run.status) for run in store.runs(unsettled=True)] == [("second", "paused")]
    assert [chat.latest.id for chat in store.conversations()] == ["second"]
    assert [len(entries[0].messages) for entries in store.turns("chat")] == [1, 1]


def test_every_journal_is_kept_and_can_be_found(location, old):
    assert_whole(location, old)


@pytest.mark.slow
def test_a_kill_at_any_point_leaves_the_old_store_or_the_new_one(location, old, spawn):
    for statement in itertools.count():
        (process := spawn(migrate_and_die, location, statement)).join()
        if process.exitcode == 0:
            break
        assert process.exitcode == -signal.SIGKILL
        with connected(location) as run:
            assert run(ENTRIES) == old
            assert len(run("SELECT fence FROM toolturn_runs")) == 2
    assert statement > 30
    assert_whole(location, old)


@pytest.mark.slow
def test_processes_can_start_it_together(location, old, spawn):
    barrier = spawn.context.Barrier(4)
    for process in [spawn(migrate_together, location, barrier) for _ in range(4)]:
        process.join()
        assert process.exitcode == 0
    assert_whole(location, old)


@pytest.mark.parametrize(
    "first_statement",
    [
        "INSERT INTO toolturn_runs VALUES ('7', NULL, 0, 1, 1, 'running', 'm', 'p', 1, 'h', 1, 9) "
        "ON CONFLICT DO NOTHING",
        "UPDATE toolturn_runs SET status = 'running', length = 5 WHERE id = 'second' AND fence = 1",
        "UPDATE toolturn_runs SET fence = fence + 1, holder = 'h' WHERE id = 'second'",
    ],
    ids=["create", "append", "acquire or erase"],
)
def test_a_format_1_worker_can_no_longer_write(location, old, first_statement):
    with connected(location) as worker:
        worker("BEGIN")
        worker(first_statement)
        worker("ROLLBACK")
        open_store(location).runs()
        with pytest.raises(Exception, match=r"column|type"):
            worker(first_statement)
    assert_whole(location, old)


def test_a_damaged_run_does_not_keep_the_others_from_opening(location, old):
    with connected(location) as run:
        run("UPDATE toolturn_entries SET checksum = 0 WHERE run = 'first' AND position = 2")
    store = open_store(location)
    assert store.read("second")[0].messages[0].text == "Refund 台北"
    with pytest.raises(StoreError, match="damaged"):
        store.read("first")
