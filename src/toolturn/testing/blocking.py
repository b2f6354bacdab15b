"""The switch that keeps a test suite from real models.

It is an environment variable, so that it holds in every thread, and in child processes.
"""

import contextlib
import os

from toolturn.runtime.model import BLOCK_VARIABLE


def block_real_models() -> contextlib.AbstractContextManager[object]:
    """From now on, a request to a real model raises `UsageError`. With `with`, until its end."""
    return _switched("1")


def allow_real_models() -> contextlib.AbstractContextManager[object]:
    """Lift the block. With `with`, until its end."""
    return _switched("0")


def _switched(value: str) -> contextlib.ExitStack:
    undo = contextlib.ExitStack()
    undo.callback(os.environ.__setitem__, BLOCK_VARIABLE, os.environ.get(BLOCK_VARIABLE, "0"))
    os.environ[BLOCK_VARIABLE] = value
    return undo
