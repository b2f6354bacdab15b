"""What the tests share."""

import importlib.util
import json
import os
import shutil
from pathlib import Path

import pytest

from toolturn import Agent, Tool, tool
from toolturn.core.messages import ToolCall
from toolturn.testing import Scripted

ROOT = Path(__file__).resolve().parents[2]


def missing(what):
    """Skip on a user's machine, and fail in CI."""
    if os.environ.get("CI"):
        pytest.fail(f"{what} is missing, and CI must have it")
    pytest.skip(f"{what} is missing", allow_module_level=True)


def need_program(name):
    return shutil.which(name) or missing(f"the program {name}")


def need_module(name):
    return importlib.util.find_spec(name) or missing(f"the package {name}")


def need_shared(folder):
    path = ROOT.parent / "shared" / folder
    return path if path.exists() else missing(f"../shared/{folder}")


def told(call):
    """What the model was told about a call, parsed."""
    return json.loads(call.result.text)


def call_once(function, arguments="{}", **options):
    """The record of one call to a tool, made through an agent. `arguments` may be raw text."""
    made = function if isinstance(function, Tool) else tool(function)
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    model = Scripted(ToolCall("c", made.name, text), "done")
    result = Agent(model, tools=[made], **options).run("go")
    assert result.text == "done"
    return result.calls[0]
