"""Real PostgreSQL and Temporal servers on loopback, from the programs on PATH."""

import itertools
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

from support import need_module, need_program

PASSWORD = "pw-for-the-test-server"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def until(condition, seconds=60):
    """Poll until the condition gives something true, and return that."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still waiting after {seconds} s"
        time.sleep(0.02)
    return value


class _Server:
    def __enter__(self):
        # Not pytest's folder, which the server's user could not enter.
        self.folder, self.port = Path(tempfile.mkdtemp(prefix="toolturn-")), free_port()
        self.process = None
        try:
            self.prepare()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception):
        self.stop()
        shutil.rmtree(self.folder)

    def launch(self, command, **options):
        log = self.folder / "log"
        with log.open("ab") as output:
            self.process = subprocess.Popen(
                command, cwd=self.folder, stdout=output, stderr=output, **options
            )
        until(lambda: self.process.poll() is not None or self.answers())
        assert self.process.poll() is None, log.read_text()

    def stop(self):
        """As in a crash: nothing is flushed, and no client is waited for."""
        if self.process and self.process.poll() is None:
            self.process.send_signal(self.crash_signal)
            self.process.wait()


class Postgres(_Server):
    crash_signal = signal.SIGQUIT

    def prepare(self):
        need_module("psycopg")
        self._names, self._user = itertools.count(1), {}
        (self.folder / "password").write_text(PASSWORD)
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            self._user = {"user": "nobody"}
            for path in self.folder, self.folder / "password":
                shutil.chown(path, "nobody")
        options = "-D data -U toolturn -A scram-sha-256 --pwfile password -E UTF8 --no-locale -N"
        command = [need_program("initdb"), *options.split()]
        subprocess.run(
            command, cwd=self.folder, check=True, stdout=subprocess.DEVNULL, **self._user
        )

    def start(self):
        options = f"-D data -h 127.0.0.1 -p {self.port} -c unix_socket_directories="
        self.launch([need_program("postgres"), *options.split()], **self._user)

    def url(self, database="postgres"):
        return f"postgresql://toolturn:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def answers(self):
        import psycopg

        try:
            psycopg.connect(self.url()).close()
        except psycopg.OperationalError:
            return False
        return True

    def new_store(self):
        """The URL of an empty schema, which is much quicker to make than a database."""
        import psycopg

        name = f"store{next(self._names)}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE SCHEMA {name}")
        return f"{self.url()}?options=-csearch_path%3D{name}"


class Temporal(_Server):
    crash_signal = signal.SIGKILL

    def __init__(self, *settings):
        self._settings = [f"--dynamic-config-value={setting}" for setting in settings]

    def prepare(self):
        need_module("temporalio")
        self.address = f"127.0.0.1:{self.port}"

    def start(self):
        options = f"server start-dev --headless --ip 127.0.0.1 --port {self.port}"
        # The second variable keeps the server from asking its makers for a newer version.
        quiet = {"HOME": str(self.folder), "TEMPORAL_VERSION_CHECK_DISABLED": "1"}
        self.launch([need_program("temporal"), *options.split(), *self._settings], env=quiet)

    def answers(self):
        return "Metrics:" in (self.folder / "log").read_text()  # the last line of its banner
