"""The journal, kept in SQLite or PostgreSQL."""

import os
import pkgutil

from toolturn.errors import UsageError
from toolturn.store.sql import RunSummary, Store

__all__ = ["RunSummary", "Store", "StoreLocation", "open_store"]

StoreLocation = str | os.PathLike[str] | Store


def open_store(location: StoreLocation) -> Store:
    """A store for a file's path or a `postgresql://` URL. It connects on first use."""
    if isinstance(location, Store):
        return location
    text = os.fspath(location) if isinstance(location, os.PathLike) else location
    if not isinstance(text, str):
        raise UsageError(f"A store is a path or a postgresql:// URL, not {type(text).__name__}.")
    postgres = text.startswith(("postgresql://", "postgres://"))
    kind = "postgres:PostgresStore" if postgres else "sqlite:SQLiteStore"
    store: Store = pkgutil.resolve_name(f"toolturn.store.{kind}")(text)
    return store
