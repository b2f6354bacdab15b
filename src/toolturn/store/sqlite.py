"""The journal in one SQLite file."""

import contextlib
import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from toolturn._util.options import check_number
from toolturn.errors import StoreError, UsageError
from toolturn.store.migration import MIGRATION_SECONDS, set_up
from toolturn.store.sql import SQLStore
from toolturn.store.tables import FORMAT_VERSION, Execute, check_version

T = TypeVar("T")

_APPLICATION_ID = 0x746F6F6C  # "tool"
_MAX_FULL_CHECK_BYTES = 32 << 20  # a larger file is checked entry by entry, as it is read
_TYPES = {"bytes": "BLOB", "name": "TEXT", "serial": "INTEGER PRIMARY KEY"}
_INCREMENTAL = 2
_stores: "weakref.WeakSet[SQLiteStore]" = weakref.WeakSet()
_creating = threading.Lock()


def file_path(path: str | os.PathLike[str]) -> Path:
    """The absolute path of a store's file."""
    text = os.fspath(path)
    if "://" in text or "\0" in text or text in ("", ":memory:"):
        raise UsageError("A store is the path of a file, or a postgresql:// URL.")
    return Path(os.path.expanduser(text)).absolute()


class SQLiteStore(SQLStore):
    """A store in one SQLite file, which the processes of one machine can share.

    Args:
        path: The file. It is made on first use, with its folders, for its owner only.
        lease_seconds: How long a silent worker keeps its runs.
        lock_timeout: How long a write waits while another process has the file locked.
    """

    now = "((julianday('now') - 2440587.5) * 86400)"

    def __init__(
        self, path: str | os.PathLike[str], *, lease_seconds: float = 20, lock_timeout: float = 10
    ) -> None:
        super().__init__(lease_seconds)
        check_number("lock_timeout", lock_timeout, 0)
        self.path = file_path(path)
        self._file: os.stat_result | None = None
        self._lock_timeout = lock_timeout
        self._lock = threading.Lock()
        self._connection: sqlite3.Connection | None = None
        with _forking:
            _stores.add(self)

    def transact(self, work: Callable[[Execute], T], *, write: bool) -> T:
        try:
            with self._lock:
                connection = self._connection = self._connection or self._connect()
                with connection:
                    connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                    return work(connection.execute)
        except (sqlite3.Error, OSError) as error:
            raise StoreError(f"The store {self.path} cannot be used: {error}.") from None

    def _connect(self) -> sqlite3.Connection:
        self.path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        # Only ever a new file: closing any descriptor of one in use would drop SQLite's locks.
        with _creating, contextlib.suppress(FileExistsError):
            os.close(os.open(self.path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
        if self.path.is_file() and self.path.stat().st_size == 1:  # SQLite would overwrite it
            raise sqlite3.DatabaseError("file is not a database")
        connection = sqlite3.connect(
            self.path, timeout=self._lock_timeout, isolation_level=None, check_same_thread=False
        )
        try:
            version = self._version(connection)
            if version and self.path.stat().st_size <= _MAX_FULL_CHECK_BYTES:
                (verdict,) = connection.execute("PRAGMA quick_check(1)").fetchone()
                if verdict != "ok":
                    raise sqlite3.DatabaseError(f"it is damaged ({' '.join(verdict.split())})")
            connection.execute("PRAGMA synchronous = FULL")
            connection.execute("PRAGMA fullfsync = ON")
            connection.execute("PRAGMA secure_delete = ON")
            if version != FORMAT_VERSION:
                self._set_up(connection, version)
            self._file = self.path.stat()
        except BaseException:
            connection.close()
            raise
        return connection

    def _version(self, connection: sqlite3.Connection) -> int:
        """The file's format, or 0 if it is empty."""
        application, version, tables = connection.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) "
            "FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if not (application or version or tables):
            return 0
        if application != _APPLICATION_ID:
            raise StoreError(f"{self.path} is another program's database. Choose another file.")
        check_version(version, str(self.path))
        return int(version)

    def _set_up(self, connection: sqlite3.Connection, version: int) -> None:
        if not version:
            self.path.chmod(0o600)  # it may have been made, empty, by someone else
            for pragma in f"auto_vacuum = {_INCREMENTAL}", "journal_mode = WAL":
                _when_free(connection, f"PRAGMA {pragma}", self._lock_timeout)
        with connection:
            # Another process may be migrating, which takes far longer than a write.
            wait = MIGRATION_SECONDS if version else self._lock_timeout
            _when_free(connection, "BEGIN IMMEDIATE", wait)
            if (version := self._version(connection)) == FORMAT_VERSION:
                return
            set_up(connection.execute, version, _TYPES)
            connection.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
            connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
        if version:
            with contextlib.suppress(sqlite3.OperationalError):  # the next prune tries again
                _shrink(connection, much=True)

    def reclaim(self, *, much: bool) -> None:
        # The rows are erased already, so a file that is busy or full is left for the next time.
        with self._lock, contextlib.suppress(sqlite3.OperationalError):
            if self._connection:
                _shrink(self._connection, much=much)

    def reconnect_if_replaced(self) -> None:
        if self._connection and self._file:
            with contextlib.suppress(OSError):
                if os.path.samestat(self._file, self.path.stat()):
                    return
            self.close()

    def close(self) -> None:
        with self._lock:
            self._disconnect()

    def _disconnect(self) -> None:
        if connection := getattr(self, "_connection", None):
            self._connection = None
            connection.close()

    __del__ = _disconnect

    def __repr__(self) -> str:
        return f"SQLiteStore({str(self.path)!r})"


def _when_free(connection: sqlite3.Connection, statement: str, seconds: float) -> None:
    """Wait for the file's lock, which some pragmas do not do by themselves."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            connection.execute(statement)
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


def _shrink(connection: sqlite3.Connection, *, much: bool) -> None:
    """Cut the free pages off the file, and empty the log, which has copies of erased text."""
    if connection.execute("PRAGMA auto_vacuum").fetchone() == (_INCREMENTAL,):
        connection.executescript("PRAGMA incremental_vacuum")  # `execute` would free one page
    elif much:  # a file that began in format 1 is rebuilt, once
        connection.executescript(f"PRAGMA auto_vacuum = {_INCREMENTAL}; VACUUM")
    connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()


_locked_for_fork: list[SQLiteStore] = []
_forking = threading.Lock()


def _before_fork() -> None:
    # SQLite's locks do not survive a fork, so no connection may be carried across one.
    _forking.acquire()
    for store in list(_stores):
        store._lock.acquire()
        _locked_for_fork.append(store)
        store._disconnect()


def _after_fork() -> None:
    while _locked_for_fork:
        _locked_for_fork.pop()._lock.release()
    _forking.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork
    )
