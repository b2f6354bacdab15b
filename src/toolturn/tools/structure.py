"""What a value is made of. Other libraries' types are known by name, so that none is imported."""

import dataclasses
import datetime
import decimal
import functools
import uuid
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

import msgspec

from toolturn._util.limits import MAX_NESTING

T = TypeVar("T")

MAX_DEPTH = 2 * MAX_NESTING
SCALARS = frozenset(
    {str, int, float, bool, type(None), bytes, decimal.Decimal, uuid.UUID}
    | {datetime.date, datetime.time, datetime.datetime, datetime.timedelta}
)


def by_type(function: Callable[[type], T]) -> Callable[[type], T]:
    """Remember a function's answer for each type."""
    return functools.lru_cache(maxsize=1024)(function)


def entry_for(kind: type, table: Mapping[str, T]) -> T | None:
    """The entry of the nearest base class, from a table with keys such as "pandas.Series"."""
    names = (f"{str(base.__module__).partition('.')[0]}.{base.__name__}" for base in kind.__mro__)
    return next((table[name] for name in names if name in table), None)


def is_a(kind: type, *names: str) -> bool:
    """Whether it is or derives from a class with such a name as "pandas.Series"."""
    return bool(entry_for(kind, dict.fromkeys(names, True)))


@by_type
def is_orm_class(kind: type) -> bool:
    """Whether SQLAlchemy, Django, peewee or Tortoise maps it to a table."""
    bases = "django.Model", "peewee.Model", "tortoise.Model"
    return hasattr(kind, "_sa_class_manager") or is_a(kind, *bases)


@by_type
def field_names(kind: type) -> tuple[str, ...]:
    """Of a dataclass or the like. An ORM class has none, since relationships are among them."""
    if is_orm_class(kind):
        return ()
    if dataclasses.is_dataclass(kind):
        return tuple(field.name for field in dataclasses.fields(kind))
    if issubclass(kind, msgspec.Struct):
        return kind.__struct_fields__
    if hasattr(kind, "__attrs_attrs__"):
        return tuple(field.name for field in kind.__attrs_attrs__ if field.name[0] != "_")
    return tuple(getattr(kind, "__pydantic_fields__", ()))


def parts(value: Any) -> Iterable[Any]:
    """What is directly in a container or a record. Nothing lazy is read."""
    kind = type(value)
    if issubclass(kind, dict):
        return dict.values(value)
    if issubclass(kind, (list, tuple, set, frozenset)):
        return value  # type: ignore[no-any-return]
    return [getattr(value, name, None) for name in field_names(kind)]


def objects_within(value: Any) -> list[Any]:
    """Each thing in a value, itself included, that is not a scalar or a plain container."""
    found, seen, waiting = [], set(), [value]
    for item in waiting:
        kind = type(item)
        if kind is dict:
            inner = item.values()
        elif kind is list or kind is tuple:
            inner = item
        else:
            found.append(item)
            inner = parts(item)
        if not SCALARS.issuperset(map(type, inner)) and id(item) not in seen:
            seen.add(id(item))
            waiting += [part for part in inner if type(part) not in SCALARS]
    return found


def distinct(labels: Iterable[str]) -> list[str]:
    """A repeated label gets a number, as in "id (2)", so that no value takes another's place."""
    given = list(labels)
    taken = set(given)
    if len(taken) == len(given):
        return given
    counts: dict[str, int] = {}
    for position, label in enumerate(given):
        if label not in counts:
            counts[label] = 1
            continue
        while given[position] in taken:
            counts[label] += 1
            given[position] = f"{label} ({counts[label]})"
        taken.add(given[position])
    return given


def records(labels: Iterable[str], rows: Iterable[Iterable[Any]]) -> list[dict[str, Any]]:
    keys = distinct(labels)
    return [dict(zip(keys, row, strict=True)) for row in rows]
