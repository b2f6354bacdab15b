"""Reading what is lazy in a value, which often works only on the thread that made it."""

import copy
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from operator import is_, methodcaller
from typing import Any

import msgspec

from toolturn._util.calling import drained
from toolturn.tools import orm
from toolturn.tools.structure import (
    MAX_DEPTH,
    SCALARS,
    by_type,
    entry_for,
    field_names,
    objects_within,
    parts,
)

Reader = Callable[[Any], Any]


@dataclass(frozen=True)
class Generated:
    """The value of a generator that both yielded items and returned something."""

    yielded: list[Any]
    returned: Any


def _generated(generator: Generator[Any, None, Any]) -> Any:
    returned = None

    def items() -> Iterator[Any]:
        nonlocal returned
        returned = yield from generator

    yielded = drained(items())
    if returned is None:
        return yielded
    return Generated(yielded, returned) if yielded else returned


def _django_wrapped(proxy: Any) -> Any:
    proxy.__class__  # noqa: B018 (any use sets it up)
    return proxy._wrapped


_READERS: dict[str, Reader] = {
    "builtins.generator": _generated,
    "django.QuerySet": orm.queryset_rows,
    "django.RawQuerySet": list,
    "django.BaseManager": methodcaller("all"),
    "django.Page": list,
    "django.Promise": str,  # text in the thread's language
    "django.SimpleLazyObject": _django_wrapped,
    "werkzeug.LocalProxy": methodcaller("_get_current_object"),
    "sqlalchemy.Result": orm.result_rows,
    "sqlalchemy.ScalarResult": orm.result_rows,
    "sqlalchemy.MappingResult": orm.result_rows,
    "sqlalchemy.Query": methodcaller("all"),
    "peewee.SelectBase": methodcaller("execute"),
    "peewee.RawQuery": methodcaller("execute"),
    "peewee.CursorWrapper": orm.peewee_rows,
    "polars.LazyFrame": methodcaller("collect"),
    "narwhals.LazyFrame": methodcaller("collect"),
    "pyarrow.RecordBatchReader": methodcaller("read_all"),
}


@by_type
def reader_for(kind: type) -> Reader | None:
    """What reads a value of this type, if it is a lazy one."""
    if reader := entry_for(kind, _READERS):
        return reader
    if hasattr(kind, "fetchall") and hasattr(kind, "description"):
        return None if hasattr(kind, "__aiter__") else orm.cursor_rows
    return drained if issubclass(kind, Iterator) else None


def _reader(value: Any) -> Reader | None:
    kind = type(value)
    if hasattr(kind, "_sa_class_manager"):
        return orm.refreshed if orm.can_refresh(value) else None
    return reader_for(kind)


def is_lazy(value: Any) -> bool:
    """Whether anything in a value, at any depth, has yet to be read. This reads nothing."""
    return type(value) not in SCALARS and any(map(_reader, objects_within(value)))


def loaded(value: Any) -> Any:
    """The value with its queries, cursors, generators and lazy frames read, at any depth.

    A value with none is returned itself. Otherwise the containers around them are copied, and ORM
    objects stay what they are. Raises whatever a query or a generator does.
    """
    return _load(value, {}, 0) if is_lazy(value) else value


def _load(value: Any, done: dict[int, tuple[Any, Any]], depth: int) -> Any:
    if type(value) in SCALARS or depth > MAX_DEPTH:
        return value
    if id(value) in done:
        return done[id(value)][1]
    done[id(value)] = value, value  # for a cycle, and so that the id is not used again
    if reader := _reader(value):
        result = _load(reader(value), done, depth + 1)
    else:
        old = list(parts(value))
        new = [_load(part, done, depth + 1) for part in old]
        result = value if all(map(is_, old, new)) else _with_parts(value, new)
    done[id(value)] = value, result
    return result


def _with_parts(value: Any, new: list[Any]) -> Any:
    if isinstance(value, dict):
        return dict(zip(dict.keys(value), new, strict=True))
    if isinstance(value, list | tuple | set | frozenset):
        return value._make(new) if hasattr(value, "_make") else new
    fields = dict(zip(field_names(type(value)), new, strict=True))
    if isinstance(value, msgspec.Struct):
        return msgspec.structs.replace(value, **fields)
    changed = copy.copy(value)
    for name, part in fields.items():
        object.__setattr__(changed, name, part)  # it may be frozen
    return changed
