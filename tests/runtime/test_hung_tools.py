import asyncio
import functools
import sys
import threading
import traceback

import pytest
from support import call_once
from support.servers import until

from toolturn import Agent, tool
from toolturn.testing import Scripted, calls

CAP = 32


@pytest.fixture
def release():
    event = threading.Event()
    yield event
    event.set()


def logged(function):
    @functools.wraps(function)
    def wrapper():
        return function()

    return wrapper


@pytest.mark.parametrize("effect", ["read", "write", None])
def test_a_tool_made_for_each_request_is_refused_until_its_threads_end(effect, release, caplog):
    entered = []

    def made_anew(timeout):
        @logged
        def fetch():
            entered.append(True)
            release.wait()
            return "fetched"

        return tool(fetch, name=f"fetch_{effect}", effect=effect, timeout=timeout)

    assert {call_once(made_anew(0.002)).error for _ in range(CAP)} == {"timeout"}
    until(lambda: len(entered) == CAP)
    refused = call_once(made_anew(60))
    assert "was not run" in refused.result.text
    assert "unknown" not in refused.result.text
    assert "32 of its calls are hung" in caplog.text
    assert len(entered) == CAP

    @logged
    def other():
        return "fine"

    assert call_once(other).value == "fine"
    release.set()
    until(lambda: call_once(made_anew(60)).value == "fetched")
    until(lambda: not any(frame.f_code.co_name == "fetch" for frame in stacks()))


def stacks():
    tops = sys._current_frames().values()
    return [frame for top in tops for frame, _ in traceback.walk_stack(top)]


async def test_calls_within_their_time_limit_are_not_capped_even_if_cancelled(release):
    entered = []

    @tool(effect="read")
    def slow(wait: bool):
        entered.append(True)
        return release.wait() if wait else "quick"

    def run(wait):
        return Agent(Scripted(calls("slow", wait=wait), "done"), tools=[slow]).arun("go")

    running = [asyncio.create_task(run(True)) for _ in range(2 * CAP)]
    await asyncio.to_thread(until, lambda: len(entered) == 2 * CAP)
    for task in running:
        task.cancel()
    await asyncio.wait(running)
    assert (await run(False)).calls[0].value == "quick"
