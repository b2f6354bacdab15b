"""Reading what is lazy in a tool's value, on a thread where that works."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from toolturn.tools.lazy import loaded
from toolturn.tools.structure import SCALARS, entry_for, objects_within

_BOUND_TO_THEIR_THREAD = {"sqlite3.Cursor": True}


class Loaded(NamedTuple):
    """A tool's value, with nothing in it left to read."""

    value: Any
    original: Any = None
    """What the tool returned, if that was lazy and can be used again, as a query can."""


def load(value: Any) -> Loaded | Any:
    """Read a blocking tool's value. What has yet to be awaited is given back as it is."""
    kind = type(value)
    if kind in SCALARS:
        return Loaded(value)
    if hasattr(kind, "__await__") or hasattr(kind, "__anext__"):
        return value
    read = loaded(value)
    if read is value or any(map(_is_used_up, objects_within(value))):
        return Loaded(read)
    return Loaded(read, value)


def is_bound_to_its_thread(value: Any) -> bool:
    """Whether only the thread that made a lazy value can read it."""
    return any(entry_for(type(part), _BOUND_TO_THEIR_THREAD) for part in objects_within(value))


def _is_used_up(part: Any) -> bool:
    kind = type(part)
    return issubclass(kind, Iterator) or hasattr(kind, "fetchall")
