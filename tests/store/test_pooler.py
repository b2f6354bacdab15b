"""PostgreSQL behind pgbouncer in transaction mode, with two server connections for everyone."""

import asyncio
import os
import signal

import pytest
from store.old_stores import connected, make_format_1
from store.shop import ONCE_ONLY, Shop
from support import need_program
from support.servers import PASSWORD, _Server

from toolturn.store import open_store

pytestmark = pytest.mark.slow

SETTINGS = """
[databases]
* = host=127.0.0.1 port={server}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = scram-sha-256
auth_file = users
pool_mode = transaction
default_pool_size = 2
server_round_robin = 1
"""


class Pooler(_Server):
    crash_signal = signal.SIGKILL

    def __init__(self, postgres):
        self._postgres = postgres

    def prepare(self):
        self.folder.chmod(0o755)
        (self.folder / "users").write_text(f'"toolturn" "{PASSWORD}"\n')
        (self.folder / "ini").write_text(
            SETTINGS.format(server=self._postgres.port, port=self.port)
        )

    def start(self):
        user = {"user": "nobody"} if os.geteuid() == 0 else {}  # it refuses to run as root
        self.launch([need_program("pgbouncer"), "ini"], **user)

    def answers(self):
        return "process up" in (self.folder / "log").read_text()


@pytest.fixture
def url(postgres):
    with Pooler(postgres) as pooler, connected(postgres.url()) as run:
        run(f"CREATE DATABASE pooled{pooler.port}")
        yield postgres.url(f"pooled{pooler.port}").replace(f":{postgres.port}/", f":{pooler.port}/")


async def test_many_runs_work_and_leave_nothing_in_the_sessions(url, tmp_path):
    make_format_1(url)
    shop = Shop(url, tmp_path / "ledger")

    async def settle(run_id):
        agent = Shop(open_store(url), shop.ledger).agent()
        paused = await agent.conversation(run_id).arun("Settle order A7.", run_id=run_id)
        return await agent.aresume(run_id, approve=paused.pending)

    for result in await asyncio.gather(*(settle(f"r{n}") for n in range(20))):
        assert open_store(url).read(result.id) == result.journal.entries
        assert [len(shop.keys(result.id, name)) for name in ONCE_ONLY] == [1, 1, 1]
    assert open_store(url).prune(0, conversations=True) == 20
    with connected(url) as run:
        for _ in range(2):
            assert run("SHOW lock_timeout") == [("0",)]
            assert run("SELECT name FROM pg_prepared_statements") == []
