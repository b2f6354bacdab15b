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
from toolturn.store.sql import SQLStore
from toolturn.store.tables import FORMAT_VERSION, TABLES, Execute, check_version

T = TypeVar("T")

_APPLICATION_ID = 0x746F6F6C  # "tool"
_MAX_FULL_CHECK_BYTES = 32 << 20  # a larger file is checked entry by entry, as it is read
_stores: "weakref.WeakSet[SQLiteStore]" = weakref.WeakSet()
_creating = threading.Lock()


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
        text = os.fspath(path)
        if "://" in text or "\0" in text or text in ("", ":memory:"):
            raise UsageError("A store is the path of a file, or a postgresql:// URL.")
        self.path = Path(os.path.expanduser(text)).absolute()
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
            if self._is_new(connection):
                self._set_up(connection)
            elif self.path.stat().st_size <= _MAX_FULL_CHECK_BYTES:
                (verdict,) = connection.execute("PRAGMA quick_check(1)").fetchone()
                if verdict != "ok":
                    raise sqlite3.DatabaseError(f"it is damaged ({' '.join(verdict.split())})")
            connection.execute("PRAGMA synchronous = FULL")
            connection.execute("PRAGMA fullfsync = ON")
            connection.execute("PRAGMA secure_delete = ON")
        except BaseException:
            connection.close()
            raise
        return connection

    def _is_new(self, connection: sqlite3.Connection) -> bool:
        application, version, tables = connection.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) "
            "FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if not (application or version or tables):
            return True
        if application != _APPLICATION_ID:
            raise StoreError(f"{self.path} is another program's database. Choose another file.")
        check_version(version, str(self.path))
        return False

    def _set_up(self, connection: sqlite3.Connection) -> None:
        self.path.chmod(0o600)  # it may have been made, empty, by someone else
        deadline = time.monotonic() + self._lock_timeout
        while True:
            try:
                connection.execute("PRAGMA journal_mode = WAL")
                break
            except sqlite3.OperationalError as error:  # this pragma ignores the busy timeout
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)
        with connection:
            connection.execute("BEGIN IMMEDIATE")
            if self._is_new(connection):
                for statement in TABLES:
                    connection.execute(statement.format(bytes="BLOB"))
                connection.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
                connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")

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
