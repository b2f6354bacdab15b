"""Where journals are kept: SQLite, PostgreSQL, or any object with the `Store` protocol."""

import os
import pkgutil
import weakref

from toolturn.core.events import Entry
from toolturn.errors import UsageError
from toolturn.store.base import Lease, RunSummary, Store
from toolturn.store.sql import SQLStore

__all__ = ["Entry", "Lease", "RunSummary", "SQLStore", "Store", "StoreLocation", "open_store"]

StoreLocation = str | os.PathLike[str] | Store
"""What `store=` accepts: a SQLite file's path, a `postgresql://` URL, or a store."""


def open_store(location: StoreLocation) -> Store:
    """Return the store for a path or a `postgresql://` URL. It connects on first use.

    A store object is checked against the `Store` protocol, and returned as it is.
    """
    if not isinstance(location, str | os.PathLike):
        _check_store(location)
        return location
    text = os.fsdecode(location)
    postgres = text.startswith(("postgresql://", "postgres://"))
    kind = "postgres:PostgresStore" if postgres else "sqlite:SQLiteStore"
    store: Store = pkgutil.resolve_name(f"toolturn.store.{kind}")(text)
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
