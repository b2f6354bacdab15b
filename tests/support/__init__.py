"""What the tests share."""

import importlib.util
import json
import os
import shutil
from pathlib import Path

import pytest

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
