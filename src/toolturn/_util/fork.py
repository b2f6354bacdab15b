"""Resetting a module's state in a forked child, which has none of its parent's threads."""

import os
from collections.abc import Callable


def after_fork(reset: Callable[[], object]) -> None:
    """Call `reset` in each forked child. Windows has no fork."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=reset)
