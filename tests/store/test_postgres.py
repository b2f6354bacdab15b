import contextlib
import socket
import threading
import traceback

import pytest
from store.shop import Shop
from support import need_module
from support.servers import PASSWORD, until

from toolturn import Agent, StoreError, UsageError
from toolturn.core.messages import Note
from toolturn.events import MessageAdded
from toolturn.store import open_store
from toolturn.testing import Scripted

need_module("psycopg")
import psycopg  # noqa: E402

from toolturn.store.postgres import PostgresStore  # noqa: E402

pytestmark = pytest.mark.slow


@pytest.fixture
def url(postgres):
    return postgres.new_store()


@pytest.fixture
def shop(url, tmp_path):
    return Shop(url, tmp_path / "ledger", script=(("charge",),))


def sql(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.description and cursor.fetchall()


@contextlib.contextmanager
def relay(postgres, url, forward):
    """A URL that leads through `forward(data, server)`, which returns False to hang up."""

    def pump(source, target, send):
        with contextlib.suppress(OSError), source:
            while (data := source.recv(65536)) and send(data, target) is not False:
                pass
            target.shutdown(socket.SHUT_RDWR)

    def serve():
        with contextlib.suppress(OSError):
            while client := listener.accept()[0]:
                server = socket.create_connection(("127.0.0.1", postgres.port))
                back = server, client, lambda data, target: target.sendall(data)
                for arguments in (client, server, forward), back:
                    threading.Thread(target=pump, args=arguments, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield url.replace(f":{postgres.port}/", f":{listener.getsockname()[1]}/")
        listener.shutdown(socket.SHUT_RDWR)


def test_a_run_outlives_a_crash_of_the_server(shop, postgres):
    restart = threading.Timer(0.3, postgres.start)

    def at(place):
        if place == "after charge":
            postgres.stop()
            restart.start()

    result = shop.finish("r", at)
    restart.join()
    assert (result.status, result.calls[0].attempts) == ("completed", 1)
    assert open_store(shop.location).read("r") == result.journal.entries


def test_a_server_that_stays_away_is_a_store_error_and_no_tool_runs(shop, postgres):
    agent = shop.agent()
    agent.store = PostgresStore(shop.location, retry_seconds=0.2)
    agent.listeners[:] = [lambda *_: postgres.stop()]
    try:
        with pytest.raises(StoreError, match="cannot be used"):
            agent.run("Settle order A7.", run_id="r")
    finally:
        postgres.start()
    assert shop.keys("r", "charge") == []
    agent.listeners[:] = []
    assert agent.resume("r").status == "completed"


def test_commits_whose_acknowledgement_is_lost_are_made_once(shop, postgres):
    direct, commits = open_store(shop.location), []
    direct.runs()
    writing = set()

    def lose_every_other(data, server):
        if b"toolturn_runs SET" in data or b"INTO toolturn_runs" in data:
            writing.add(server)
        if b"COMMIT" in data and server in writing:
            commits.append(data)
            if len(commits) % 2:
                server.sendall(data)
                server.shutdown(socket.SHUT_RD)  # so that the answer is never passed on
                return False
        return server.sendall(data)

    with relay(postgres, shop.location, lose_every_other) as shop.location:
        result = shop.finish("r")
    assert len(commits) >= 8
    assert direct.read("r") == result.journal.entries
    assert len(shop.keys("r", "charge")) == 1


def test_a_worker_that_stalls_halfway_through_a_statement_loses_its_locks(url, postgres):
    stalled, let_go = threading.Event(), threading.Event()

    def stall(data, server):
        if b"x" * 1000 in data:
            server.sendall(data[: data.index(b"x" * 1000)])
            stalled.set()
        if stalled.is_set():  # its renewals too, as in a frozen process
            let_go.wait()
            return False
        return server.sendall(data)

    def write():
        with contextlib.suppress(StoreError):
            first.append(lease, [MessageAdded(1.0, Note("x" * 5000))])

    run_id = Agent(Scripted("Hi."), store=url).run("Hello.").id
    second = PostgresStore(url, lease_seconds=1)
    with relay(postgres, url, stall) as through:
        first = PostgresStore(through, lease_seconds=1, retry_seconds=0)
        lease, entries = first.acquire(run_id)
        (writer := threading.Thread(target=write)).start()
        try:
            assert stalled.wait(30)
            until(lambda: sql(url, f"SELECT 1 FROM toolturn_runs WHERE expires < {second.now}"))
            assert second.acquire(run_id)[1] == entries
        finally:
            let_go.set()
            writer.join()


def test_a_result_is_kept_when_a_failover_leaves_a_connection_read_only(shop):
    def at(place):
        if place == "after charge":
            demote = "SET default_transaction_read_only = on"
            agent.store.transact(lambda execute: execute(demote, ()), write=False)

    agent = shop.agent(at)
    result = agent.run("Settle order A7.", run_id="r")
    assert open_store(shop.location).read("r") == result.journal.entries


def test_a_locked_table_is_a_store_error(shop):
    agent = shop.agent()
    agent.store = PostgresStore(shop.location, lease_seconds=0.5, retry_seconds=0.5)
    agent.store.runs()
    with psycopg.connect(shop.location) as other:
        other.execute("LOCK toolturn_entries")
        with pytest.raises(StoreError, match="lock timeout"):
            agent.run("Settle order A7.", run_id="r")
    assert shop.keys("r", "charge") == []


def test_connections_are_reused_and_bounded(url):
    store, seen = PostgresStore(url, connections=2), set()

    def ask():
        query = "SELECT pg_backend_pid(), pg_sleep(0.01)::text"
        seen.add(store.transact(lambda run: run(query, ()).fetchone()[0], write=False))

    threads = [threading.Thread(target=ask) for _ in range(20)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert 1 <= len(seen) <= 3


def test_commits_are_synchronous_whatever_the_default(url):
    store = open_store(f"{url}%20-csynchronous_commit%3Doff")
    query = "SHOW synchronous_commit"
    assert store.transact(lambda run: run(query, ()).fetchone(), write=False) == ("on",)


def test_a_newer_format_is_refused(shop, url):
    open_store(url).runs()
    sql(url, "UPDATE toolturn_format SET version = 3")
    with pytest.raises(StoreError, match="Upgrade toolturn"):
        shop.finish("r")
    assert sql(
        url, "SELECT version, (SELECT count(*) FROM toolturn_runs) FROM toolturn_format"
    ) == [(3, 0)]


def test_another_programs_table_is_refused(shop, url):
    sql(url, "CREATE TABLE toolturn_runs (distance INTEGER)")
    with pytest.raises(StoreError, match="another program's"):
        shop.finish("r")
    tables = sql(url, "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()")
    assert tables == [("toolturn_runs",)]


@pytest.mark.parametrize(
    "form",
    [
        "toolturn:{0}@{1}/postgres",
        "toolturn@{1}/postgres?password={0}",
        "toolturn:{0}%zz@{1}/postgres",
        "toolturn:a@{0}@{1}/postgres",
        "toolturn:1/{0}@{1}/postgres",
        "toolturn:{0}@{1}/postgres?nonsense=1",
        "127.0.0.1:{0}",
    ],
)
def test_no_error_shows_the_password(postgres, form):
    secret = "hunter" + "2"
    with pytest.raises((StoreError, UsageError)) as caught:
        open_store("postgresql://" + form.format(secret, f"127.0.0.1:{postgres.port}")).runs()
    assert secret not in "".join(traceback.format_exception(caught.value))
    assert caught.value.__context__ is None


def test_a_wrong_password_is_named_and_the_right_one_is_not_shown(postgres):
    with pytest.raises(StoreError, match="password authentication failed"):
        open_store(postgres.url().replace(PASSWORD, "wrong")).runs()
    expected = f"PostgresStore('postgresql://toolturn@127.0.0.1:{postgres.port}/postgres')"
    assert repr(open_store(postgres.url())) == expected
