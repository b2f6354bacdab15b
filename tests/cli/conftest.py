import os
import subprocess
import sys

import pytest

TOOLS = """
import os
from toolturn import tool

print("loading")

@tool(effect="read")
def look_up(order: str):
    print("noise")
    os.system("echo more noise")
    return "\\x1b[2J[bold]shipped"

@tool(approval=True, preview=lambda cents: f"Pays {cents} cents.")
def refund(cents: int):
    with open("ledger", "a") as ledger:
        ledger.write(f"{cents}\\n")
    if cents == 13:
        os._exit(9)
    return "refunded"
"""


@pytest.fixture
def toolturn(tmp_path, server):
    # As Notepad saves it.
    (tmp_path / "shop.py").write_bytes(TOOLS.replace("\n", "\r\n").encode("utf-8-sig"))

    def run(*arguments, typed="", status=0, cwd=tmp_path, **variables):
        if arguments[0] in ("run", "chat") and not {"--model", "--agent"} & set(arguments):
            arguments += ("--tools", "shop.py", "--model", "compatible:m", "--base-url", server.url)
        home = {"XDG_DATA_HOME": str(tmp_path / "data"), "HOME": str(tmp_path), "GROQ_API_KEY": ""}
        done = subprocess.run(
            [sys.executable, "-m", "toolturn", *arguments],
            input=typed,
            capture_output=True,
            text=isinstance(typed, str),
            cwd=cwd,
            env=os.environ | home | variables,
        )
        assert (done.returncode, "Traceback" in str(done.stderr)) == (status, False), done.stderr
        return done

    return run
