"""Where journals are kept: SQLite, PostgreSQL, or any object with the `Store` protocol."""

import functools
import os
import pkgutil
import weakref

from toolturn.core.events import Entry
from toolturn.core.transcript import own_part
from toolturn.errors import UsageError
from toolturn.store.base import ConversationSummary, Lease, RunSummary, Store
from toolturn.store.erasing import check_settled, without_run
from toolturn.store.sql import SQLStore
from toolturn.store.summaries import mentions, summarise

__all__ = [
    "ConversationSummary",
    "Entry",
    "Lease",
    "RunSummary",
    "SQLStore",
    "Store",
    "StoreLocation",
    "check_settled",
    "mentions",
    "open_store",
    "own_part",
    "summarise",
    "without_run",
]

StoreLocation = str | os.PathLike[str] | Store
"""What `store=` accepts: a SQLite file's path, a `postgresql://` URL, or a store."""


def open_store(location: StoreLocation) -> Store:
    """Return the store for a path or a `postgresql://` URL. It connects on first use.

    A process has one store for each location, so all of its users share connections and threads.

    A store object is checked against the `Store` protocol, and returned as it is.
    """
    if not isinstance(location, str | os.PathLike):
        _check_store(location)
        return location
    text = os.fsdecode(location)
    if text.startswith(("postgresql://", "postgres://")):
        return _kept_open(_shared("postgres:PostgresStore", text))
    from toolturn.store.sqlite import file_path

    store = _shared("sqlite:SQLiteStore", str(file_path(text)))
    store.reconnect_if_replaced()
    return _kept_open(store)


_in_use: "weakref.WeakValueDictionary[str, SQLStore]" = weakref.WeakValueDictionary()


def _shared(kind: str, location: str) -> SQLStore:
    if store := _in_use.get(location):
        return store
    return _in_use.setdefault(location, pkgutil.resolve_name(f"toolturn.store.{kind}")(location))


@functools.lru_cache(maxsize=8)
def _kept_open(store: SQLStore) -> SQLStore:
    """Keeps the latest few stores alive between the requests that each make an agent."""
    return store


def _check_store(store: object) -> None:
    if isinstance(store, type):
        raise UsageError(f"A store is an instance, not the class {store.__name__}.")
    name = type(store).__name__
    methods = sorted(Store.__abstractmethods__)
    missing = [f"{method}()" for method in methods if not callable(getattr(store, method, None))]
    connections = getattr(store, "connections", None)
    if not (isinstance(connections, int) and connections >= 1):
        missing.append("connections (a whole number, at least 1)")
    if missing:
        raise UsageError(
            "A store is a path, a postgresql:// URL or an object with the toolturn.store.Store "
            f"protocol. This {name} lacks: {', '.join(missing)}."
        )
    # An empty store that is false would be taken for no store, and its runs would not be kept.
    if hasattr(store, "__len__") or hasattr(store, "__bool__"):
        raise UsageError(f"{name} cannot be a store while it defines __len__ or __bool__.")
    try:
        hash(weakref.ref(store))  # an agent finds a store's threads by a weak reference to it
    except TypeError:
        raise UsageError(
            f"{name} must be hashable and allow weak references to be a store. "
            "For a dataclass, use eq=False and no slots."
        ) from None
