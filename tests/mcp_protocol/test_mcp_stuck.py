"""A stuck child is restarted, and a slow one is not."""

import asyncio
import json
import sys

import pytest
from support import told

from toolturn.mcp import connect

pytestmark = pytest.mark.slow

SHORT = {"sleep": 0.2, "echo": 1.6}  # two calls of echo outlast the silence that is allowed


def blocking(kit, modern=False):
    program = kit.programs / "blocking_server.py"
    command = [sys.executable, "-S", "-B", program, json.dumps({"modern": modern})]
    return connect(command, timeout=SHORT)


async def time_out_three_calls(kit, server, seconds=600):
    for name in "sleep", "echo", "echo":
        assert (await kit.acall(server, name, seconds=seconds)).error == "timeout"


async def test_a_stuck_server_is_replaced_and_its_process_ends(kit, caplog):
    async with blocking(kit) as server:
        first = told(await kit.acall(server, "pids"))
        await time_out_three_calls(kit, server)
        assert told(await kit.acall(server, "pids")) != first
        await asyncio.to_thread(kit.eventually, lambda: not kit.alive(first))
    assert "stopped answering" in caplog.text


async def test_one_slow_call_restarts_nothing(kit):
    async with blocking(kit) as server:
        first = told(await kit.acall(server, "pids"))
        assert (await kit.acall(server, "sleep", seconds=4)).error == "timeout"
        assert told(await kit.acall(server, "pids")) == first


@pytest.mark.parametrize("modern", [False, True])
async def test_a_server_that_answers_pings_is_kept(fake, kit, modern):
    server = fake({"modern": modern}, timeout=SHORT)
    first = told(await kit.acall(server, "pids"))
    await time_out_three_calls(kit, server)
    assert told(await kit.acall(server, "pids")) == first


async def test_a_server_that_is_busy_with_another_runs_write_is_kept(kit):
    async with blocking(kit) as server:
        first = told(await kit.acall(server, "pids"))
        write = asyncio.create_task(kit.acall(server, "write", seconds=5))
        await asyncio.sleep(0.3)
        await time_out_three_calls(kit, server, seconds=0)
        assert told(await write) == ["write", {"seconds": 5}]
        assert told(await kit.acall(server, "pids")) == first


async def test_a_write_that_a_replaced_server_already_has_may_still_finish(kit):
    async with blocking(kit) as server:
        first = told(await kit.acall(server, "pids"))
        await kit.acall(server, "sleep", seconds=6)
        await kit.acall(server, "echo")
        write = asyncio.create_task(kit.acall(server, "write"))
        await kit.acall(server, "echo")
        assert told(await kit.acall(server, "pids")) != first
        assert told(await write) == ["write", {}]


async def test_an_endless_line_fails_its_call_and_the_next_starts_afresh(kit):
    async with blocking(kit) as server:
        first = told(await kit.acall(server, "pids"))
        flooded = await kit.acall(server, "write", flood=True)
        assert flooded.result.unsettled and "more than 128 MiB" in flooded.result.text
        assert told(await kit.acall(server, "pids")) != first
        await asyncio.to_thread(kit.eventually, lambda: not kit.alive(first))
