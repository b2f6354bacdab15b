"""A small assistant, built cell by cell in a real Jupyter kernel."""

import pytest
from support import need_module
from support.server import HANG, call, chunk, sse, streamed

pytestmark = pytest.mark.slow

NOTES = """
from toolturn import tool

@tool
def save(text: str) -> str:
    return f"saved {text}"
"""

FIRST_CELL = """
import os, signal, sys, time
from toolturn import Agent, Model, events, tool
from toolturn.mcp import connect

paid = []

@tool(approval=True)
def refund(cents: int) -> str:
    if cents == 13:  # what the stop button does
        os.kill(os.getpid(), signal.SIGINT)
        time.sleep(0.3)
    paid.append(cents)
    return "refunded"

model = Model("compatible:m", base_url=URL)
"""


@pytest.fixture
def cell(tmp_path, server, monkeypatch):
    """Runs code, and gives what the notebook would show."""
    need_module("ipykernel")
    from jupyter_client.manager import start_new_kernel

    for variable in "IPYTHONDIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR":
        monkeypatch.setenv(variable, str(tmp_path))
    manager, client = start_new_kernel(cwd=tmp_path)

    def cell(code, typed=""):
        shown = []

        def show(message):
            content = message["content"]
            shown.append(content.get("text", "") + content.get("ename", ""))
            shown.append(content.get("data", {}).get("text/plain", ""))

        client.execute_interactive(
            code,
            output_hook=show,
            stdin_hook=lambda _: client.input(typed),
            stop_on_error=False,
            timeout=60,
        )
        return "".join(shown)

    try:
        assert cell(f"URL = {server.url!r}\n{FIRST_CELL}") == ""
        yield cell
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def test_an_assistant_with_a_server_and_an_approval(cell, server, tmp_path):
    need_module("mcp")
    (tmp_path / "notes.py").write_text(NOTES)
    cell("notes = connect([sys.executable, '-m', 'toolturn', 'mcp', 'serve', 'notes.py'])")
    cell("agent = Agent(model, tools=[refund, notes])")

    server.says(streamed(call("save", {"text": "tea"})), streamed("Noted."))
    shown = cell("paused = agent.run('Note tea')\npaused")
    assert "status='paused'" in shown and "{'text': 'tea'}" in shown
    shown = cell("(await agent.aresume(paused, approve=paused.pending)).calls[0].result.text")
    assert shown == "'saved tea'"

    cell("chat = Agent(model, tools=[refund], approver=lambda _: input() == 'y').conversation()")
    for form, cents, typed in ("chat.run", 5, "y"), ("await chat.arun", 6, "n"):
        server.says(streamed(call("refund", {"cents": cents})), streamed("Done."))
        assert "text='Done.'" in cell(f"{form}('Refund')", typed)
    assert cell("paid") == "[5]"


def test_a_conversation_outlives_interrupted_cells(cell, server):
    cell("chat = Agent(model, tools=[refund], approver=lambda _: True).conversation()")
    for form, error in ("chat.run", "KeyboardInterrupt"), ("await chat.arun", "CancelledError"):
        server.says(streamed(call("refund", {"cents": 13})))
        assert cell(f"{form}('Refund')") == error
        assert cell("paid.pop(), chat.messages[-1].results[0].text") == "(13, 'refunded')"

    first_word = "\n    if isinstance(e, events.TextDelta): print(e.text); break\n"
    server.says(*[sse(chunk(content="Once"), HANG)] * 2, streamed("Hello."))
    assert cell(f"for e in chat.stream('Tell'):{first_word}") == "Once\n"
    # This stream is left open on the very loop that `run` then blocks.
    shown = cell(f"async for e in chat.astream('Tell'):{first_word}chat.run('Hi').text")
    assert shown == "Once\n'Hello.'"
    server.says(streamed("Again."))
    assert cell("(await chat.arun('Hi')).text") == "'Again.'"
