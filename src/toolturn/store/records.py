"""Records in SQL: small values by key, in named spaces, kept apart from any run."""

from collections.abc import Mapping

from toolturn.errors import UsageError
from toolturn.store.tables import Execute

_MAX_NAME_BYTES = 1000  # a space and a key must fit in one entry of PostgreSQL's index


def _name(text: str) -> bytes:
    """Names are stored as bytes, so that they can be any text, and sort alike everywhere."""
    if not isinstance(text, str):
        raise UsageError(f"A record's space and key are text, not {type(text).__name__}.")
    name = text.encode("utf-8", "surrogatepass")
    if len(name) > _MAX_NAME_BYTES:
        raise UsageError(f"A record's space and key have at most {_MAX_NAME_BYTES} bytes each.")
    return name


def _text(name: bytes) -> str:
    return name.decode("utf-8", "surrogatepass")


def read(execute: Execute, space: str) -> dict[str, bytes]:
    query = "SELECT name, data FROM toolturn_records WHERE space = ? ORDER BY number"
    return {_text(name): data for name, data in execute(query, (_name(space),))}


def update(execute: Execute, space: str, changes: Mapping[str, bytes | None]) -> None:
    for key, value in changes.items():
        where = _name(space), _name(key)
        if value is None:
            execute("DELETE FROM toolturn_records WHERE space = ? AND name = ?", where)
        else:
            execute(
                "INSERT INTO toolturn_records (space, name, data) VALUES (?, ?, ?) "
                "ON CONFLICT (space, name) DO UPDATE SET data = excluded.data",
                (*where, value),
            )


def clear(execute: Execute, space: str) -> None:
    execute("DELETE FROM toolturn_records WHERE space = ?", (_name(space),))


def spaces(execute: Execute, prefix: str) -> list[str]:
    query = "SELECT DISTINCT space FROM toolturn_records WHERE space >= ? AND space < ? ORDER BY 1"
    first = _name(prefix)
    return [_text(space) for (space,) in execute(query, (first, first + b"\xff"))]
