"""The command line as a person meets it: at a terminal, and with files from Windows."""

import json
import os
import select
import shlex
import subprocess
import sys
import threading

import psutil
import pytest
from support import need_module
from support.server import call, chunk, sse, streamed
from support.servers import until

pytestmark = pytest.mark.slow

TOOLS = """
import os, time
from toolturn import tool

@tool(effect="write")
def ship() -> str:
    open("begun", "w").close()
    while not os.path.exists("gate"):
        time.sleep(0.01)
    return "shipped"

@tool(approval=True)
def refund(cents: int) -> str:
    return f"refunded {cents}"
"""
COMMAND = [sys.executable, "-m", "toolturn"]
LEFT, UP, CTRL_C, CTRL_D = "\x1b[D", "\x1b[A", "\x03", "\x04"


@pytest.fixture
def options(tmp_path, server, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TERM", "xterm")
    (tmp_path / "my shop.py").write_text(TOOLS)
    return ["-t", "my shop.py", "-m", "compatible:m", "--base-url", server.url, "--store", "my.db"]


@pytest.fixture
def terminal(options):
    """Starts a command on a terminal. Gives its process, and a function that types and waits."""
    need_module("termios")
    keyboard, device = os.openpty()
    login = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"
    started = []

    def start(*arguments):
        command = [sys.executable, "-c", login, *COMMAND, *arguments, *options]
        started.append(subprocess.Popen(command, stdin=device))
        return started[-1], converse

    def converse(typed, awaited):
        os.write(keyboard, typed.encode())
        seen = b""
        while not seen.endswith(awaited.encode()):
            assert select.select([keyboard], [], [], 30)[0], seen
            seen += os.read(keyboard, 1)
        return seen.decode()

    yield start
    for process in started:
        process.kill()
        process.wait()
    os.close(keyboard)
    os.close(device)


def toolturn(*arguments, **options):
    return subprocess.run([*COMMAND, *arguments], capture_output=True, text=True, **options)


def test_chat_edits_lines_and_outlives_ctrl_c(terminal, server):
    need_module("readline")
    server.says(streamed("One."), streamed("Two."))
    process, converse = terminal("chat")
    converse("", "> ")
    converse(f"hllo{LEFT * 3}e\r", "One.")
    converse("", "> ")
    converse(f"{UP}!\r", "Two.")
    converse("", "> ")
    converse("half", "half")
    # Python's readline notices a signal only while it waits for a key.
    until(lambda: psutil.Process(process.pid).status() == psutil.STATUS_SLEEPING)
    converse(CTRL_C, "> ")
    converse(CTRL_D, "")
    assert process.wait(30) == 0
    prompts = [request.body["messages"][-1]["content"] for request in server.requests]
    assert prompts == ["hello", "hello!"]


def test_what_was_typed_ahead_approves_nothing(terminal, server):
    typed = threading.Event()
    rest = streamed(call("refund", {"cents": 5})).pieces
    server.says(sse(chunk(content="Wait."), lambda: typed.wait(30), *rest), streamed("Done."))
    _, converse = terminal("run", "Refund")
    converse("", "Wait.")
    converse("y\r", "y\r\n")
    typed.set()
    converse("", "to deny] ")
    converse("too much\r", "Done.")
    assert "too much" in server.requests[1].body["messages"][-1]["content"]


def test_ctrl_c_waits_for_a_write_and_says_how_to_go_on(terminal, server, tmp_path):
    server.says(streamed(call("ship")), streamed("It is shipped."))
    process, converse = terminal("run", "Ship it")
    converse("", "ship()")
    converse("", "\n")
    until((tmp_path / "begun").exists)
    converse(CTRL_C, "letting ship finish")
    (tmp_path / "gate").touch()
    assert "ship: shipped" in converse("", "To resume: toolturn ")
    suggested = shlex.split(converse("", "my.db"))
    assert process.wait(30) == 130
    assert "It is shipped." in toolturn(*suggested).stdout


def test_a_paused_run_is_found_edited_and_resumed(options, server):
    server.says(streamed(call("refund", {"cents": 5})), streamed("Done."))
    toolturn("run", "Refund", *options, input="")
    (run,) = json.loads(toolturn("runs", "--status", "paused", "--store", "my.db", "--json").stdout)
    approved = toolturn("approve", run["id"], "--edit", '{"cents": 3}', "--store", "my.db").stdout
    assert "Approved refund(cents=3)" in approved
    assert "refunded 3" in toolturn(*shlex.split(approved.partition("toolturn")[2])).stdout


@pytest.mark.parametrize(
    ("name", "text", "command"),
    [
        ("shop.py", TOOLS, "tools --tools"),
        ("tools.json", '[\n{"name": "ship", "input_schema": {"type": "object"}}]', "lint --json"),
    ],
    ids=["python", "declarations"],
)
def test_files_as_windows_saves_them(tmp_path, name, text, command):
    def saved_as(encoding):
        path = tmp_path / f"My {encoding} {name}"
        path.write_text(text, encoding=encoding, newline="\r\n")
        return toolturn(*command.split(), path)

    assert '"ship"' in saved_as("utf-8-sig").stdout
    (line,) = saved_as("utf-16").stderr.splitlines()
    assert "Save it as UTF-8" in line
