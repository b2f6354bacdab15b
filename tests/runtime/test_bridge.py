import os
import signal
import subprocess
import sys
import textwrap

import pytest
from support.server import completion

from toolturn import Agent, tool
from toolturn.testing import Scripted, calls

PRELUDE = """
import asyncio, os, sys, threading, time
from toolturn import Agent, Model, tool
from toolturn.testing import Scripted, calls
"""


def start(code, *arguments):
    script = PRELUDE + textwrap.dedent(code)
    command = [sys.executable, "-X", "dev", "-W", "ignore:This process", "-c", script, *arguments]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def output(process):
    out, err = process.communicate(timeout=60)
    err = "\n".join(line for line in err.splitlines() if not line.startswith("Executing <"))
    assert (process.returncode, err) == (0, "")
    return out.split()


def nested(depth, is_async):
    if not depth:
        return "bottom"

    def blocking():
        return nested(depth - 1, is_async)

    async def on_loop():
        return nested(depth - 1, is_async)

    inner = tool(on_loop if is_async(depth) else blocking, name="inner")
    return Agent(Scripted(calls("inner"), "done"), tools=[inner]).run("go").calls[0].value


@pytest.mark.parametrize(
    "is_async", [lambda n: False, lambda n: True, lambda n: n % 2], ids=["sync", "async", "mixed"]
)
def test_100_agents_nest_through_blocking_runs(is_async):
    assert nested(100, is_async) == "bottom"


@pytest.mark.slow
def test_repeated_loops_and_no_close_give_no_warning(server):
    server.fallback = completion("ok")
    code = """
        agent = Agent(Model("compatible:m", base_url=sys.argv[1]))
        for _ in range(3):
            print(asyncio.run(agent.arun("hi")).text)
        print(agent.run("hi").text)
        with agent:
            print(agent.run("hi").text)
        kept = agent.stream("hi")
        print(agent.run("hi").text, bool(next(kept)))
    """
    assert output(start(code, server.url)) == ["ok"] * 6 + ["True"]


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_runs_and_leaves_the_parent_working(server, tmp_path):
    server.fallback = completion("ok")
    code = """
        agent = Agent(Model("compatible:m", base_url=sys.argv[1]), store=sys.argv[2])
        def work():
            ask = tool(lambda: agent.run("hi").text, name="ask")
            inner = Agent(Scripted(calls("ask"), "done"), tools=[ask])
            print(inner.run("go").calls[0].value, flush=True)
        work()
        if not (pid := os.fork()):
            work()
            os._exit(0)
        assert os.waitpid(pid, 0)[1] == 0
        work()
    """
    assert output(start(code, server.url, str(tmp_path / "runs.db"))) == ["ok"] * 3


@pytest.mark.slow
def test_a_hung_tool_does_not_keep_the_process_alive():
    code = """
        import logging; logging.disable()
        hang = tool(lambda: threading.Event().wait(), name="hang", timeout=0.01)
        print(Agent(Scripted(calls("hang"), "done"), tools=[hang]).run("go").calls[0].error)
        print(asyncio.run(Agent(Scripted(calls("hang"), "done"), tools=[hang]).arun("go")).text)
    """
    assert output(start(code)) == ["timeout", "done"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "error"), [("", "failed"), ("effect='write'", "None"), ("inline=True", "failed")]
)
def test_ctrl_c_cancels_and_the_conversation_goes_on(options, error):
    process = start(f"""
        import logging, signal; logging.disable()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        @tool({options})
        def work():
            print("started", flush=True)
            time.sleep(1 if "write" in {options!r} else 600)
        chat = Agent(Scripted(calls("work"), "next"), tools=[work]).conversation()
        try:
            chat.run("go")
        except KeyboardInterrupt as interrupt:
            print(interrupt.result.status, chat.messages[-1].results[0].error)
        print(chat.run("go on").text)
    """)
    assert process.stdout.readline() == "started\n"
    process.send_signal(signal.SIGINT)
    assert output(process) == ["cancelled", error, "next"]


@pytest.mark.slow
def test_a_started_write_finishes_before_the_process_exits():
    code = """
        from toolturn.events import CallStarted
        @tool(effect="write")
        def pay():
            time.sleep(3)
            print("paid")
        stream = Agent(Scripted(calls("pay")), tools=[pay]).stream("go")
        next(event for event in stream if isinstance(event, CallStarted))
    """
    assert output(start(code)) == ["paid"]


@pytest.mark.slow
def test_the_exit_waits_for_a_write_of_a_daemon_thread():
    code = """
        import threading
        started = threading.Event()
        @tool(effect="write")
        def pay():
            started.set()
            time.sleep(0.5)
            print("paid")
        agent = Agent(Scripted(calls("pay")), tools=[pay])
        threading.Thread(target=agent.run, args=["go"], daemon=True).start()
        started.wait()
    """
    assert output(start(code)) == ["paid"]


@pytest.mark.slow
@pytest.mark.parametrize("lives_on", [False, True])
def test_a_second_ctrl_c_gives_up_only_on_the_writes_of_that_moment(lives_on):
    code = f"""
        import signal
        from toolturn.events import CallStarted
        signal.signal(signal.SIGINT, signal.default_int_handler)
        @tool(effect="write")
        def hang():
            for _ in range(2):
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
                time.sleep(0.5)
            time.sleep(600)
        @tool(effect="write")
        def pay():
            time.sleep(3)
            print("paid")
        try:
            with Agent(Scripted(calls("hang")), tools=[hang]) as agent:
                agent.run("go")
        except KeyboardInterrupt:
            print("left")
        if {lives_on}:
            stream = Agent(Scripted(calls("pay")), tools=[pay]).stream("go")
            next(event for event in stream if isinstance(event, CallStarted))
    """
    assert output(start(code)) == ["left"] + ["paid"] * lives_on
