"""The journal in PostgreSQL, which workers on many machines can share."""

import contextlib
import functools
import random
import re
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from toolturn._util.fork import after_fork
from toolturn._util.options import check_number
from toolturn.errors import StoreError, UsageError, missing_extra
from toolturn.store.migration import MIGRATION_SECONDS, set_up
from toolturn.store.sql import SQLStore
from toolturn.store.tables import FORMAT_VERSION, Execute, check_version

try:
    import psycopg
    from psycopg.conninfo import conninfo_to_dict
except ImportError:
    raise missing_extra("postgres", "A PostgreSQL store") from None

T = TypeVar("T")
_Connection = psycopg.Connection[Any]

_SET_UP_LOCK = 0x746F6F6C  # "tool"
_DEFAULTS: dict[str, Any] = {
    "application_name": "toolturn",
    "connect_timeout": 10,
    # Without these, a server that vanishes holds a statement up for hours.
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 25_000,
}
# A stray "@", "/" or "?" would turn part of a password into a host, which errors then quote.
_UNAMBIGUOUS_URL = re.compile(r"postgres(ql)?://([^@/?]*@)?[^@]*")
_TYPES = {
    "bytes": "BYTEA",
    "name": 'TEXT COLLATE "C"',
    "serial": "BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY",
}
# Nothing is set for the session, which a pooler lends to another client after each transaction.
_BEGIN = """BEGIN ISOLATION LEVEL {isolation}; SELECT
    set_config('lock_timeout', '{milliseconds:.0f}', true),
    set_config('idle_in_transaction_session_timeout', '{milliseconds:.0f}', true),
    set_config('synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'on'),
        true)"""
# The idle limit misses a worker that froze halfway through sending a statement.
_END_STALLED_WRITERS = """SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE usename = current_user AND datname = current_database()
    AND application_name = current_setting('application_name') AND state = 'active'
    AND wait_event_type = 'Client'
    AND xact_start < now() - current_setting('lock_timeout')::interval
    AND pid IN (SELECT pid FROM pg_locks
        WHERE relation = 'toolturn_runs'::regclass AND mode = 'RowExclusiveLock')"""

_stores: "weakref.WeakSet[PostgresStore]" = weakref.WeakSet()
_inherited: list[_Connection] = []


class PostgresStore(SQLStore):
    """A store in PostgreSQL, which workers on many machines can share.

    Args:
        url: `postgresql://user:password@host/database`, with any of libpq's parameters.
        lease_seconds: How long a silent worker keeps its runs.
        connections: The most that runs use at once. One more is for renewing leases.
        retry_seconds: How long a transaction is retried while the server is away or locked.
    """

    now = "date_part('epoch', statement_timestamp())"

    def __init__(
        self,
        url: str,
        *,
        lease_seconds: float = 20,
        connections: int = 8,
        retry_seconds: float = 30,
    ) -> None:
        super().__init__(lease_seconds)
        check_number("connections", connections, 1)
        check_number("retry_seconds", retry_seconds, 0)
        self.connections = int(connections)
        self._retry_seconds = retry_seconds
        self._settings: dict[str, Any] = _DEFAULTS | _parse(url) | {"client_encoding": "utf8"}
        self._has_connected = False
        self._reset_pool()
        _stores.add(self)

    def _reset_pool(self) -> None:
        # Not psycopg_pool: it reports a wrong password as a timeout, and its threads cannot fork.
        self._idle: list[_Connection] = []
        self._slots = threading.Semaphore(self.connections + 1)

    def transact(self, work: Callable[[Execute], T], *, write: bool) -> T:
        deadline = time.monotonic() + self._retry_seconds
        wait = 0.02
        blocked = False
        while True:
            try:
                with self._slots:
                    return self._attempt(work, write, blocked)
            except psycopg.Error as error:
                blocked = isinstance(error, psycopg.errors.LockNotAvailable)
                # A server that has never answered is more likely misnamed than restarting.
                transient = blocked or (self._has_connected and _is_transient(error))
                reason = " ".join((error.diag.message_primary or str(error)).split()).rstrip(".")
            if not transient or time.monotonic() + wait > deadline:
                raise StoreError(f"The store {self._name} cannot be used: {reason}.")
            if not blocked:
                self.close()  # whatever broke this connection has broken the idle ones
            time.sleep(wait * random.uniform(0.5, 1))
            wait = min(wait * 2, 1)

    def _attempt(self, work: Callable[[Execute], T], write: bool, blocked: bool) -> T:
        connection = self._take_idle() or self._connect()
        try:
            # A worker that freezes in a transaction loses its locks before it loses its lease.
            with _transaction(connection, self.lease_seconds / 2, write=write):
                if blocked:
                    connection.execute(_END_STALLED_WRITERS)
                return work(functools.partial(_execute, connection))
        finally:
            if connection.pgconn.transaction_status == psycopg.pq.TransactionStatus.IDLE:
                self._idle.append(connection)
            else:
                connection.close()

    def _take_idle(self) -> _Connection | None:
        try:
            return self._idle.pop()
        except IndexError:
            return None

    def _connect(self) -> _Connection:
        # A pooler in transaction mode would lose prepared statements.
        connection = psycopg.connect(autocommit=True, prepare_threshold=None, **self._settings)
        try:
            with _transaction(connection, MIGRATION_SECONDS, write=True):
                self._set_up(connection)
        except BaseException:
            connection.close()
            raise
        self._has_connected = True
        return connection

    def _set_up(self, connection: _Connection) -> None:
        if self._version(connection) == FORMAT_VERSION:
            return
        connection.execute("SELECT pg_advisory_xact_lock(%s)", (_SET_UP_LOCK,))
        version = self._version(connection)
        if version == FORMAT_VERSION:
            return
        if version:
            connection.execute("LOCK toolturn_runs, toolturn_entries")
            connection.execute("UPDATE toolturn_format SET version = %s", (FORMAT_VERSION,))
        else:
            connection.execute("CREATE TABLE toolturn_format (version INTEGER NOT NULL)")
            connection.execute("INSERT INTO toolturn_format VALUES (%s)", (FORMAT_VERSION,))
        set_up(functools.partial(_execute, connection), version, _TYPES)

    def _version(self, connection: _Connection) -> int:
        """The schema's format, or 0 if it has none of our tables."""
        if not (tables := _our_tables(connection)):
            return 0
        if "toolturn_format" not in tables:
            raise StoreError(
                f"{self._name} has a table {tables[0]} and no toolturn_format, so it is damaged "
                "or another program's. Choose another database or schema. Nothing was changed."
            )
        (version,) = connection.execute("SELECT version FROM toolturn_format").fetchone() or (0,)
        check_version(version, self._name)
        return int(version)

    def reclaim(self, *, much: bool) -> None:
        if much:  # autovacuum sees to the rest, and to this too if it fails
            with self._slots, contextlib.suppress(psycopg.Error), self._connect() as connection:
                connection.execute("VACUUM (SKIP_LOCKED) toolturn_entries, toolturn_parts")

    def close(self) -> None:
        while connection := self._take_idle():
            connection.close()

    def __del__(self) -> None:
        if hasattr(self, "_idle"):
            self.close()

    @property
    def _name(self) -> str:
        user, host, port, database = (
            self._settings.get(key, "") for key in ("user", "host", "port", "dbname")
        )
        return f"postgresql://{user and f'{user}@'}{host}{port and f':{port}'}/{database}"

    def __repr__(self) -> str:
        return f"PostgresStore({self._name!r})"


@contextlib.contextmanager
def _transaction(connection: _Connection, timeout: float, *, write: bool) -> Iterator[None]:
    isolation = "READ COMMITTED" if write else "REPEATABLE READ"
    connection.execute(_BEGIN.format(isolation=isolation, milliseconds=timeout * 1000))
    try:
        yield
    except BaseException:
        with contextlib.suppress(psycopg.Error):  # the first error is the one to raise
            connection.rollback()
        raise
    connection.commit()


def _execute(connection: _Connection, query: str, values: Any) -> Any:
    return connection.execute(query.replace("?", "%s"), values, binary=True)


def _parse(url: str) -> dict[str, Any]:
    try:
        settings = conninfo_to_dict(url) if _UNAMBIGUOUS_URL.fullmatch(url) else None
    except (psycopg.Error, ValueError):  # its message quotes the URL
        settings = None
    if settings is None or not re.fullmatch(r"[\d,]*", str(settings.get("port", ""))):
        raise UsageError(
            "The store's URL cannot be read. Write postgresql://user:password@host:port/database, "
            "with only libpq's parameters, and percent-encode any of @ / ? % in its parts."
        )
    return settings


def _is_transient(error: psycopg.Error) -> bool:
    if error.sqlstate is None:
        return isinstance(error, psycopg.OperationalError)
    # A lost connection, a deadlock, a shutdown, our own transaction ended for idling, or a
    # server that a failover has made read-only.
    return error.sqlstate.startswith(("08", "40", "57P", "25P03", "25006"))


def _our_tables(connection: _Connection) -> list[str]:
    rows = connection.execute(
        "SELECT tablename FROM pg_tables WHERE schemaname = current_schema() "
        "AND tablename IN ('toolturn_format', 'toolturn_runs', 'toolturn_entries')"
    )
    return [name for (name,) in rows]


def _reset_in_child() -> None:
    for store in _stores:
        _inherited.extend(store._idle)  # kept, since closing them would end the parent's sessions
        store._reset_pool()


after_fork(_reset_in_child)
