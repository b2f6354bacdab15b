"""Real web servers with two workers stay flat under disconnects and hung tools."""

import asyncio
import contextlib
import functools
import itertools
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import aiohttp
import pytest
from support import need_module
from support.server import call, chunk, sse, streamed
from support.servers import Postgres

pytestmark = [pytest.mark.long, pytest.mark.timeout(900)]

WORKERS, USERS = 2, 16
VISITS = int(os.environ.get("TOOLTURN_SOAK_VISITS", 20))
"""For each user in each of the three periods. The first period fills the pools and the cap."""
SLACK = {"threads": 16, "descriptors": 24, "connections": 16, "megabytes": 24}
"""What pools may still grow by, over all workers. A leak for each visit would be far more."""

COMMANDS = {
    "uvicorn": "uvicorn soak_app:asgi --fd {fd} --workers {workers} --log-level warning",
    "gunicorn": "gunicorn soak_app:wsgi --bind fd://{fd} --workers {workers} --threads 8 "
    "--preload --no-control-socket --log-level warning",
}


def reply(received):
    last = received.body["messages"][-1]
    if last["role"] == "tool":
        return streamed("Done.")
    if last["content"].endswith("story"):
        pause = functools.partial(time.sleep, 0.02)
        return sse(*[chunk(content="On and on. "), pause] * 500)
    return streamed(call("fetch"), call("note"))


@pytest.fixture(params=["sqlite", "postgres"])
def store(request, tmp_path):
    if request.param == "sqlite":
        yield str(tmp_path / "runs.db")
    else:
        with Postgres() as postgres:
            yield postgres.new_store()


@contextlib.contextmanager
def serving(name, model, store, log):
    settings = {"SOAK_MODEL": model, "SOAK_STORE": store, "PYTHONDONTWRITEBYTECODE": "1"}
    with socket.create_server(("127.0.0.1", 0)) as listening, log.open("w") as output:
        command = COMMANDS[name].format(fd=listening.fileno(), workers=WORKERS)
        process = subprocess.Popen(
            [sys.executable, "-m", *command.split()],
            cwd=Path(__file__).parent,
            env=os.environ | settings,
            pass_fds=[listening.fileno()],
            stderr=output,
        )
        try:
            yield process.pid, f"http://127.0.0.1:{listening.getsockname()[1]}"
        finally:
            process.terminate()
            process.wait(60)  # hung tools must not hold up the exit


def usage(pid):
    import psutil

    workers = psutil.Process(pid).children(recursive=True)
    return {
        "threads": sum(worker.num_threads() for worker in workers),
        "descriptors": sum(worker.num_fds() for worker in workers),
        "connections": sum(len(worker.net_connections("tcp")) for worker in workers),
        "megabytes": sum(worker.memory_info().rss for worker in workers) >> 20,
    }


async def visit(client, chat, path):
    """Leave in the middle of a story, then go on, through whichever worker answers."""
    response = await client.get(path, params={"chat": chat, "prompt": "story"})
    assert (await response.content.readany()).startswith(b"On and on.")
    response.close()
    async with client.get("/ask", params={"chat": chat, "prompt": "work"}) as response:
        assert response.status == 200
        answer = await response.json()
    assert answer["text"] == "Done."
    hung, healthy = answer["errors"]
    assert hung and not healthy


@pytest.mark.parametrize("name", COMMANDS)
async def test_a_server_stays_flat(name, store, server, tmp_path):
    for module in name, "flask", "starlette", "psutil":
        need_module(module)
    server.fallback = reply
    paths = ["/stream", "/astream"] if name == "uvicorn" else ["/stream"]
    numbers, log, periods = itertools.count(), tmp_path / "server.log", []

    async def user(client):
        for path in itertools.islice(itertools.cycle(paths), VISITS):
            await visit(client, f"chat-{next(numbers)}", path)

    with serving(name, server.url, store, log) as (pid, url):
        connector, timeout = aiohttp.TCPConnector(force_close=True), aiohttp.ClientTimeout(60)
        async with aiohttp.ClientSession(url, connector=connector, timeout=timeout) as client:
            for _ in range(3):
                await asyncio.gather(*(user(client) for _ in range(USERS)))
                periods.append(usage(pid))
                server.requests.clear()
    print(*periods, sep="\n")
    growth = {key: periods[-1][key] - periods[0][key] for key in SLACK}
    assert all(growth[key] <= SLACK[key] for key in SLACK), periods
    assert "Traceback" not in log.read_text()
