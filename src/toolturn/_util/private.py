"""Files that hold prompts, results or replies are for their owner alone."""

import os
import stat
from pathlib import Path

from toolturn.errors import UsageError


def make_private(path: Path) -> None:
    """Call it before writing. It creates the file, or takes others' access to it away."""
    try:
        if not path.exists():
            os.close(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600))
        elif stat.S_ISREG(mode := path.stat().st_mode):  # not a pipe or a terminal
            path.chmod(mode & 0o700)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}.") from None
