"""Checking the options that users give."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from toolturn.errors import UsageError

T = TypeVar("T", bound=Mapping[str, Any])


def check_number(name: str, value: Any, least: float, *, whole: bool = False) -> None:
    kind = int if whole else int | float
    if isinstance(value, bool) or not (isinstance(value, kind) and least <= value < math.inf):
        number = "a whole number" if whole else "a number"
        raise UsageError(f"{name} must be {number} of at least {least:g}, not {value!r}.")


def check_limit(name: str, value: Any, least: float, *, whole: bool = False) -> None:
    """None and infinity mean no limit."""
    if value is not None and value != math.inf:
        check_number(name, value, least, whole=whole)


def check_each(name: str, values: Iterable[Any], kind: Any, wanted: str) -> None:
    for value in values:
        if not isinstance(value, kind):  # its type alone, since it may be a secret
            raise UsageError(f"{name} takes {wanted}, not {type(value).__name__}.")


def as_list(given: Any) -> list[Any]:
    """Lets an option take one item or several."""
    if given is None:
        return []
    return list(given) if isinstance(given, list | tuple | set | frozenset) else [given]


def checked(options: T, known: Any) -> T:
    """Keyword options, all of which the `TypedDict` knows."""
    for name in options.keys() - known.__optional_keys__:
        raise UsageError(
            f"Unknown option {name!r}. The options: {', '.join(known.__annotations__)}."
        )
    return options
