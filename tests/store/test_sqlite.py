import contextlib
import os
import sqlite3

import pytest
from store.shop import Shop

from toolturn import Agent, StoreError, UsageError
from toolturn.store.sqlite import SQLiteStore
from toolturn.testing import Scripted


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data" / "runs.db"


@pytest.fixture
def shop(path, tmp_path):
    return Shop(str(path), tmp_path / "ledger", script=(("charge",),))


def change(path, statement):
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as connection:
        connection.execute(statement)


def test_the_files_are_for_their_owner_only(path):
    mask = os.umask(0)
    try:
        agent = Agent(Scripted("Hi."), store=path)
        agent.run("Hello.")
    finally:
        os.umask(mask)
    modes = {file.name: file.stat().st_mode & 0o777 for file in path.parent.iterdir()}
    assert modes == {"runs.db": 0o600, "runs.db-wal": 0o600, "runs.db-shm": 0o600}
    assert path.parent.stat().st_mode & 0o777 == 0o700


def test_commits_are_synced_to_a_write_ahead_log(path):
    settings = "SELECT * FROM pragma_journal_mode, pragma_synchronous"
    found = SQLiteStore(path).transact(lambda run: run(settings, ()).fetchone(), write=False)
    assert found == ("wal", 2)


def scribble(path):
    data = path.read_bytes()
    path.write_bytes(data[:4096] + b"\xff" * (len(data) - 4096))


def make_foreign(path):
    path.unlink()
    change(path, "CREATE TABLE customers (name)")


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (lambda path: change(path, "PRAGMA user_version = 3"), "Upgrade toolturn"),
        (make_foreign, "another program's"),
        (lambda path: path.write_text("Dear diary, " * 50), "not a database"),
        (lambda path: path.write_text("\n"), "not a database"),
        (lambda path: os.truncate(path, 6000), "damaged|malformed"),
        (scribble, "damaged|malformed"),
    ],
    ids=["newer", "foreign", "text", "one byte", "cut short", "overwritten"],
)
def test_a_file_that_will_not_do_is_refused_and_left_untouched(shop, path, harm, message):
    shop.finish("earlier")
    harm(path)
    before = path.read_bytes()
    with pytest.raises(StoreError, match=message):
        shop.finish("r")
    assert shop.keys("r", "charge") == []
    assert (path.read_bytes(), os.listdir(path.parent)) == (before, ["runs.db"])


def test_a_database_that_is_locked_mid_run_lets_no_tool_start(shop, path):
    agent = shop.agent()
    agent.store = SQLiteStore(path, lock_timeout=0.02)
    agent.store.runs()
    with contextlib.closing(sqlite3.connect(path, check_same_thread=False)) as other:
        agent.listeners[:] = [lambda *_: other.in_transaction or other.execute("BEGIN IMMEDIATE")]
        with pytest.raises(StoreError, match="locked"):
            agent.run("Settle order A7.", run_id="r")
        assert shop.keys("r", "charge") == []
    assert shop.agent().resume("r").status == "completed"
    assert len(shop.keys("r", "charge")) == 1


def test_a_full_database_is_a_store_error(shop):
    agent = shop.agent()
    agent.store.transact(lambda run: run("PRAGMA max_page_count = 1", ()).fetchall(), write=False)
    with pytest.raises(StoreError, match="full"):
        agent.run("Settle order A7. " * 1000, run_id="r")
    assert (shop.keys("r", "charge"), agent.store.runs()) == ([], [])


def test_a_deleted_run_leaves_no_text_in_the_file(path):
    with Agent(Scripted("Noted."), store=path) as agent:
        run_id = agent.run("My card is 4242-4242. " * 500).id
    assert b"4242-4242" in path.read_bytes()
    with agent:
        agent.store.delete(run_id)
    assert b"4242-4242" not in path.read_bytes()


def test_a_place_that_cannot_hold_a_file_is_refused(tmp_path):
    for location in "", ":memory:", "a\0b", "mysql://user:secret@127.0.0.1/db":
        with pytest.raises(UsageError, match="path of a file"):
            SQLiteStore(location)
    with pytest.raises(StoreError):
        SQLiteStore(tmp_path).runs()
