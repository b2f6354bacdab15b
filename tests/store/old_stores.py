"""The format-1 fixture in either database, and processes that migrate it."""

import contextlib
import itertools
import os
import signal
import sqlite3
import sys
from pathlib import Path

from toolturn.store import migration, open_store

SCRIPT = (Path(__file__).with_name("format_1") / "store.sql").read_text("utf-8")


@contextlib.contextmanager
def connected(location):
    """A function that runs one statement on a plain connection, and gives its rows."""
    if "://" in location:
        import psycopg

        # Its own prepared statements would stay in a pooler's sessions, and pass for the store's.
        connection, mark = psycopg.connect(location, autocommit=True, prepare_threshold=None), "%s"
    else:
        connection, mark = sqlite3.connect(location, isolation_level=None), "?"

    def run(statement, values=()):
        cursor = connection.execute(statement.replace("?", mark), values)
        return cursor.description and cursor.fetchall()

    with contextlib.closing(connection):
        yield run


def make_format_1(location):
    postgres = "://" in location
    with contextlib.closing(sqlite3.connect(":memory:" if postgres else location)) as fixture:
        fixture.execute("PRAGMA journal_mode = WAL")
        fixture.executescript(SCRIPT)
        if not postgres:
            return
        with connected(location) as run:
            for (sql,) in fixture.execute("SELECT sql FROM sqlite_master WHERE sql NOT NULL"):
                run(sql.replace("BLOB", "BYTEA"))
            run("CREATE TABLE toolturn_format AS SELECT 1 AS version")
            for table in "toolturn_runs", "toolturn_entries":
                for row in fixture.execute(f"SELECT * FROM {table}"):
                    run(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", row)


def migrate_and_die(location, last_statement):
    """Die before that statement of the migration, before its commit, or else just after it."""
    statements = itertools.count()

    def step():
        if next(statements) == last_statement:
            os.kill(os.getpid(), signal.SIGKILL)

    def set_up(execute, *arguments):
        migration.set_up(lambda *statement: step() or execute(*statement), *arguments)
        step()

    store = open_store(location)
    sys.modules[type(store).__module__].set_up = set_up
    store.runs()
    os._exit(0)


def migrate_together(location, barrier):
    barrier.wait()
    assert len(open_store(location).turns("chat")) == 2
