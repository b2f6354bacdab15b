"""Taking type annotations apart."""

import contextlib
from collections.abc import Iterator
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin


def types_within(annotation: Any) -> Iterator[Any]:
    """The annotation and its arguments, at any depth."""
    yield annotation
    for argument in get_args(annotation):
        yield from types_within(argument)


def alternatives(annotation: Any) -> list[Any]:
    """The members of a union, or else the one type, beneath named aliases and `Annotated`."""
    with contextlib.suppress(AttributeError, NameError):  # not an alias, or not yet resolvable
        return alternatives(annotation.__value__)
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return alternatives(arguments[0])
    if origin in (Union, UnionType):
        return [found for member in arguments for found in alternatives(member)]
    return [annotation]
