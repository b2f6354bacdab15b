import asyncio
import contextlib
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from toolturn import Toolbox
from toolturn.mcp import connect

PROGRAMS = Path(__file__).parent / "programs"


class Kit:
    """What these tests share. Importing a neighbour is not possible in this import mode."""

    programs = PROGRAMS
    toolturn = (sys.executable, "-c", "from toolturn.cli.main import main; main()")

    @staticmethod
    def fake_command(**settings):
        return [sys.executable, "-S", str(PROGRAMS / "fake_server.py"), json.dumps(settings)]

    @staticmethod
    async def acall(source, name, /, **arguments):
        toolbox = source if isinstance(source, Toolbox) else Toolbox([source])
        return await toolbox.acall(name, json.dumps(arguments), approver=lambda _: True)

    def call(self, source, name, /, **arguments):
        return asyncio.run(self.acall(source, name, **arguments))

    def json(self, source, name, /, **arguments):
        call = self.call(source, name, **arguments)
        assert call.error is None, call.result.text
        return json.loads(call.result.text)

    @staticmethod
    def alive(pids):
        found = []
        for pid in pids:
            with contextlib.suppress(psutil.NoSuchProcess):
                found += [pid] * (psutil.Process(pid).status() != psutil.STATUS_ZOMBIE)
        return found

    @staticmethod
    def eventually(holds):
        deadline = time.monotonic() + 30
        while not holds():
            assert time.monotonic() < deadline
            time.sleep(0.01)

    @contextlib.contextmanager
    def served(self, program, *options, **env):
        """The URL of `toolturn mcp serve --http`."""
        command = [*self.toolturn, "mcp", "serve", PROGRAMS / program, "--http", "--port", "0"]
        with subprocess.Popen(
            [*command, *options], stderr=subprocess.PIPE, text=True, env=os.environ | env
        ) as process:
            try:
                yield next(m[0] for line in process.stderr if (m := re.search(r"http:\S+", line)))
            finally:
                process.terminate()
                process.communicate()


@pytest.fixture(scope="session")
def kit():
    return Kit()


@pytest.fixture
def fake(kit):
    """Connects to a fake stdio server with these settings."""
    with contextlib.ExitStack() as opened:
        yield lambda settings=None, **options: opened.enter_context(
            connect(kit.fake_command(**settings or {}), **options)
        )
