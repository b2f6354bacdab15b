"""Files that hold prompts, results or replies are for their owner alone."""

from toolturn._util.private import make_private

__all__ = ["make_private"]
