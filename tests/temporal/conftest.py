import subprocess
import sys

import pytest
from support import ROOT
from support.servers import Postgres, Temporal, until


@pytest.fixture(scope="module")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(scope="module")
def temporal():
    # A low limit, so that workflows are continued as new ones within a test.
    with Temporal("limit.historyCount.suggestContinueAsNew=25") as server:
        yield server


@pytest.fixture
def start_worker(temporal, tmp_path, monkeypatch):
    """Runs `toolturn worker` on the agent in worker_app.py."""
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"))
    monkeypatch.setenv("DESK_LEDGER", str(tmp_path / "ledger"))
    started = []

    def start(store, queue, *options):
        monkeypatch.setenv("DESK_STORE", store)
        log = tmp_path / f"worker{len(started)}.log"
        command = [sys.executable, "-c", "from toolturn.cli.main import main; main()", "worker"]
        command += [
            "temporal.worker_app:agent",
            "--address",
            temporal.address,
            "--task-queue",
            queue,
        ]
        with log.open("w") as output:
            started.append(process := subprocess.Popen([*command, *options], stderr=output))
        until(lambda: process.poll() is not None or "Serving" in log.read_text())
        assert process.poll() is None, log.read_text()
        return process

    yield start
    for process in started:
        process.kill()
        process.wait()
