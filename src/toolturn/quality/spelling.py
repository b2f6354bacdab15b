"""Reading names as people type them."""

import difflib
import re
from collections.abc import Iterable

from toolturn._util.text import truncate


def key_name(key: object) -> str:
    """`Expected Tool` and `expected-tool` are both `expected_tool`."""
    return re.sub(r"[\s_-]+", "_", str(key).strip().lower())


def suggestion(word: object, known: Iterable[str], kind: str) -> str:
    """A sentence with the nearest known name, or else with all of them."""
    names = list(known)
    close = difflib.get_close_matches(str(word)[:200].lower(), names, 1)
    if close:
        return f"Did you mean {close[0]!r}?"
    return f"The {kind}: {truncate(', '.join(names), 300) or 'none'}."
