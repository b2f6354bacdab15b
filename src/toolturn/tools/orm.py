"""The columns of an ORM's objects, and the rows of its queries. No relationship is followed."""

import contextlib
import functools
import re
from collections.abc import Iterable
from typing import Any

from toolturn.tools.structure import SCALARS, entry_for, is_orm_class, records

HIDDEN = "[hidden]"
NOT_LOADED = "[not loaded: it has expired, and its session cannot read it again]"
_CREDENTIAL = (
    r"(^|_)(pass_?(word|wd|phrase)|pwd?|secret|token|salt|credentials?"
    r"|(api|private|secret|access|session|signing|encryption)_?key)"
    r"(_?(hash|hashed|digest|encrypted))?$"
)


@functools.lru_cache(maxsize=4096)
def _is_credential(column: str) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", column).lower()
    return bool(re.search(_CREDENTIAL, words))


def _without_credentials(row: dict[str, Any]) -> dict[str, Any]:
    """For a row whose columns nobody chose one by one."""
    return {
        name: HIDDEN if _is_credential(name) and not isinstance(value, int | None) else value
        for name, value in row.items()
    }


def columns(instance: Any) -> dict[str, Any]:
    """Those that are loaded. Deferred ones are left out, and no query is made."""
    readers = {"django.Model": _django, "peewee.Model": _peewee, "tortoise.Model": _tortoise}
    read = entry_for(type(instance), readers) or _sqlalchemy
    return _without_credentials(read(instance))


def only_columns(dumped: dict[str, Any], instance: Any) -> dict[str, Any]:
    """The same rules, for what another serialiser made of the object."""
    state = getattr(instance, "_sa_instance_state", None)
    related = state.mapper.relationships if state else ()
    return _without_credentials({key: item for key, item in dumped.items() if key not in related})


def _sqlalchemy(instance: Any) -> dict[str, Any]:
    state, kind = instance._sa_instance_state, type(instance)
    mapper, held = state.mapper, state.dict
    if missing := expired(instance):
        keys = [mapper.get_property_by_column(column).key for column in mapper.primary_key]
        identity = dict(zip(keys, state.identity or (), strict=False))
        held = dict.fromkeys(missing, NOT_LOADED) | identity | held
    found = {column.key: held[column.key] for column in mapper.column_attrs if column.key in held}
    if not hasattr(kind, "model_dump"):
        return found
    # A SQLModel has its own say in what is shown.
    dumped: dict[str, Any] = instance.model_dump(by_alias=True, warnings=False)
    shown = {
        field.serialization_alias or name: found[name]
        for name, field in kind.model_fields.items()
        if name in found and not field.exclude
    }
    return shown | dumped


def _django(instance: Any) -> dict[str, Any]:
    names = [field.attname for field in instance._meta.concrete_fields]
    return _selected(instance, names, vars(instance))


def _peewee(instance: Any) -> dict[str, Any]:
    held = instance.__data__  # where a foreign key is only its id
    return _selected(instance, instance._meta.sorted_field_names, held)


def _tortoise(instance: Any) -> dict[str, Any]:
    return _selected(instance, instance._meta.fields_db_projection, vars(instance))


def _selected(instance: Any, names: Iterable[str], held: dict[str, Any]) -> dict[str, Any]:
    return {name: held[name] for name in names if name in held} | _annotations(instance)


def _annotations(instance: Any) -> dict[str, Any]:
    """What the query selected beside the columns, such as a count."""
    kind = type(instance)
    return {
        name: value
        for name, value in vars(instance).items()
        if not (name.startswith("_") or hasattr(kind, name) or _is_related(value))
    }


def _is_related(value: Any) -> bool:
    """As `Prefetch(to_attr=...)` leaves it."""
    first = value[0] if isinstance(value, list) and value else value
    return type(first) not in SCALARS and (is_orm_class(type(first)) or hasattr(first, "query"))


def expired(instance: Any) -> list[str]:
    """The columns of a SQLAlchemy object that a commit or a flush has left to be read again."""
    state = instance._sa_instance_state
    if not state.expired_attributes:
        return []
    stale = state.expired_attributes - state.dict.keys()
    return [c.key for c in state.mapper.column_attrs if c.key in stale and not c.deferred]


def can_refresh(instance: Any) -> bool:
    state = instance._sa_instance_state
    return bool(expired(instance)) and state.persistent and state.async_session is None


def refreshed(instance: Any) -> Any:
    # The tool's own work is done, so a failure here is shown on the columns and fails no call.
    with contextlib.suppress(Exception):
        getattr(instance, expired(instance)[0])  # which reads them all
    return instance


def queryset_rows(queryset: Any) -> list[Any]:
    rows = list(queryset)
    chosen = getattr(queryset, "_fields", None)
    if chosen is None or not rows:  # whole objects
        return rows
    if type(rows[0]) is tuple:  # from values_list
        query = queryset.query
        first = chosen or [*query.extra_select, *query.values_select]
        names = [*first, *(name for name in query.annotation_select if name not in first)]
        rows = records(names, rows)
    if not chosen and isinstance(rows[0], dict):
        return [_without_credentials(row) for row in rows]
    return rows


def peewee_rows(cursor: Any) -> list[Any]:
    """Of an executed peewee query."""
    rows = list(cursor)
    if rows and isinstance(rows[0], tuple) and hasattr(cursor, "columns"):
        rows = records(cursor.columns, rows)
    return [_without_credentials(row) if isinstance(row, dict) else row for row in rows]


def statement(query: Any) -> dict[str, str]:
    """Its text alone would read as work that was done."""
    return {"statement": str(query), "note": "Returning a statement does not execute it."}


def result_rows(result: Any) -> Any:
    """Of a SQLAlchemy result."""
    return result.all() if getattr(result, "returns_rows", True) else {"rowcount": result.rowcount}


def cursor_rows(cursor: Any) -> Any:
    """Of a DB-API cursor."""
    if cursor.description is None:
        return {"rowcount": cursor.rowcount}
    rows = list(cursor.fetchall())
    if rows and type(rows[0]) is tuple:
        return records([column[0] for column in cursor.description], rows)
    return rows
