"""Finding the database sessions and connections in `deps`, without importing or using any."""

import contextlib
import functools
import inspect
import types
from collections.abc import Iterable
from itertools import islice
from typing import Any, Literal

from toolturn.tools.structure import SCALARS, by_type, entry_for

Role = Literal["connection", "opaque", "container"]

_MAX_DEPTH = 4
_MAX_OBJECTS = 1000
_MAX_ITEMS = 32
"""Of a list. A long one is data."""

_ROLES: dict[str, Role] = {
    "sqlalchemy.Session": "connection",
    "sqlalchemy.scoped_session": "connection",
    "sqlalchemy.Connection": "connection",
    "sqlalchemy.AsyncSession": "connection",
    "sqlalchemy.async_scoped_session": "connection",
    "sqlalchemy.AsyncConnection": "connection",
    "asyncpg.Connection": "connection",
    "asyncpg.PoolConnectionProxy": "connection",
    "pymongo.ClientSession": "connection",
    "pymongo.AsyncClientSession": "connection",
    # These give each user a connection of its own.
    "sqlalchemy.Engine": "opaque",
    "sqlalchemy.AsyncEngine": "opaque",
    "django.ConnectionProxy": "opaque",
    # These lead to far more than the application has put in `deps`.
    "sqlalchemy.InstanceState": "opaque",
    "logging.Logger": "opaque",
    "asyncio.AbstractEventLoop": "opaque",
    "builtins.type": "opaque",
    "builtins.module": "opaque",
    "builtins.function": "opaque",
}
_OF_ONE_THREAD = {"sqlite3.Connection", "sqlite3.Cursor", "sqlalchemy.scoped_session"}


@by_type
def _role(kind: type) -> Role:
    if known := entry_for(kind, _ROLES):
        return known
    is_pool = any(base.__name__.endswith("Pool") for base in kind.__mro__)
    if is_pool or str(kind.__module__).startswith("toolturn."):
        return "opaque"
    is_connection = hasattr(kind, "cursor") and hasattr(kind, "commit")  # the DB-API
    is_cursor = hasattr(kind, "execute") and hasattr(kind, "fetchone")
    return "connection" if is_connection or is_cursor else "container"


def connections_in(deps: Any) -> list[Any]:
    """Itself, or in its items and attributes, nearest first."""
    if type(deps) in SCALARS:
        return []
    found, seen, waiting = [], {id(deps)}, [(deps, 0)]
    for item, depth in waiting:
        role = _role(type(item))
        if role == "connection":
            found.append(item)
        elif role == "container" and depth < _MAX_DEPTH:
            objects = (part for part in _parts(item) if type(part) not in SCALARS)
            for part in islice(objects, _MAX_OBJECTS - len(waiting)):
                if id(part) not in seen:
                    seen.add(id(part))
                    waiting.append((part, depth + 1))
    return found


def _parts(item: Any) -> Iterable[Any]:
    """No property or proxy is run. Copies are made, since a tool may be changing the item."""
    kind = type(item)
    if issubclass(kind, dict):
        return list(islice(dict.values(item), _MAX_OBJECTS))
    if issubclass(kind, list | tuple):
        return item[:_MAX_ITEMS]  # type: ignore[no-any-return]
    parts = []
    for slot in _slots(kind):
        with contextlib.suppress(AttributeError):
            parts.append(slot.__get__(item))
    with contextlib.suppress(AttributeError, RuntimeError):
        parts += list(object.__getattribute__(item, "__dict__").values())
    return parts


@by_type
def _slots(kind: type) -> list[Any]:
    members = (member for base in kind.__mro__ for member in vars(base).values())
    return [member for member in members if type(member) is types.MemberDescriptorType]


def reaches(function: Any, connections: list[Any]) -> bool:
    """Whether a function has one of them through its object, its closure or its globals."""
    roots: list[Any] = []
    while isinstance(function, functools.partial):
        roots += [*function.args, *function.keywords.values()]
        function = function.func
    roots.append(getattr(function, "__self__", function))
    function = inspect.unwrap(function)
    if code := getattr(function, "__code__", None):
        roots += [*(function.__closure__ or ()), *map(function.__globals__.get, code.co_names)]
    wanted = set(map(id, connections))
    return any(id(found) in wanted for root in roots for found in connections_in(_opened(root)))


def _opened(root: Any) -> Any:
    with contextlib.suppress(ValueError):  # a variable that has no value yet
        return root.cell_contents if type(root) is types.CellType else root


def belongs_to_a_thread(connection: Any) -> bool:
    """Whether another thread would be refused, or would find another session or database."""
    if entry_for(type(connection), dict.fromkeys(_OF_ONE_THREAD, True)):
        return True
    if not entry_for(type(connection), {"sqlalchemy.Session": True, "sqlalchemy.Connection": True}):
        return False
    dialect = getattr(getattr(connection, "bind", connection), "dialect", None)
    return dialect is not None and dialect.name == "sqlite"
