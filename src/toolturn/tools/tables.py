"""Tables, rows and arrays as labelled Python data, through their libraries' own exports."""

from collections.abc import Callable
from operator import methodcaller
from typing import Any

from toolturn.tools import orm
from toolturn.tools.structure import records


def _label(names: list[Any], key: Any) -> str:
    """A pandas column's label, from each of its levels: "price / mean", or "year=2026"."""
    levels = zip(names, key if len(names) > 1 else [key], strict=True)
    shown = [(name, str(part)) for name, part in levels]
    return " / ".join(part if name is None else f"{name}={part}" for name, part in shown if part)


def _only_counts_rows(index: Any) -> bool:
    unnamed_numbers = index.names == [None] and index.dtype.kind in "iu"
    return bool(unnamed_numbers and index.tolist() == list(range(len(index))))


def _pandas_frame(frame: Any) -> Any:
    labels = [_label(frame.columns.names, key) for key in frame.columns]
    columns = [column.tolist() for _, column in frame.items()]
    if not _only_counts_rows(index := frame.index):
        labels = ["index" if name is None else str(name) for name in index.names] + labels
        columns = [index.get_level_values(n).tolist() for n in range(index.nlevels)] + columns
    return records(labels, zip(*columns, strict=True))


def _pandas_series(series: Any) -> Any:
    index, name = series.index, series.name
    if _only_counts_rows(index):
        return series.tolist()
    if index.names == [None] and index.is_unique:  # such as one row, or `frame.mean()`
        values = dict(zip(index.tolist(), series.tolist(), strict=True))
        return {name: values} if isinstance(name, str) else values
    return _pandas_frame(series.to_frame("value" if name is None else name))


def _pandas_index(index: Any) -> Any:
    return _pandas_frame(index.to_frame(False, allow_duplicates=True))


def _arrow_table(table: Any) -> Any:
    columns = [column.to_pylist() for column in table.columns]
    return records(table.schema.names, zip(*columns, strict=True))


def _numpy_array(array: Any) -> Any:
    """`tolist` would drop the names of fields, and give some dates as counts of nanoseconds."""
    if array.dtype.kind in "mM" or array.dtype.names:
        return list(array) if array.ndim else array[()]
    return array.tolist()


def _numpy_record(record: Any) -> Any:
    names = record.dtype.names
    return {name: record[name] for name in names} if names else record.tolist()


def _numpy_time(time: Any) -> str | None:
    return None if str(time) == "NaT" else str(time)


def _flask_page(page: Any) -> Any:
    return {"items": page.items, "page": page.page, "per_page": page.per_page, "total": page.total}


def named_row(row: Any) -> Any:
    return records(row._fields, [row])[0]


EXPORTS: dict[str, Callable[[Any], Any]] = {
    "pandas.DataFrame": _pandas_frame,
    "pandas.Series": _pandas_series,
    "pandas.MultiIndex": _pandas_index,
    "pandas.NaTType": lambda _: None,
    "pandas.NAType": lambda _: None,
    "pandas.Timestamp": methodcaller("isoformat"),
    "pandas.Timedelta": methodcaller("isoformat"),
    "polars.DataFrame": methodcaller("to_dicts"),
    "polars.Series": methodcaller("to_list"),
    "pyarrow.Table": _arrow_table,
    "pyarrow.RecordBatch": _arrow_table,
    "pyarrow.Array": methodcaller("to_pylist"),
    "pyarrow.ChunkedArray": methodcaller("to_pylist"),
    "pyarrow.Scalar": methodcaller("as_py"),
    "narwhals.DataFrame": methodcaller("to_native"),
    "narwhals.Series": methodcaller("to_native"),
    "numpy.ndarray": _numpy_array,
    "numpy.void": _numpy_record,
    "numpy.datetime64": _numpy_time,
    "numpy.timedelta64": _numpy_time,
    "numpy.longdouble": str,
    "sqlalchemy.Row": named_row,
    "sqlalchemy.RowMapping": lambda row: records(map(str, row), [row._data])[0],
    "sqlalchemy.Executable": orm.statement,
    "peewee._WriteQuery": orm.statement,
    "flask_sqlalchemy.Pagination": _flask_page,
    "types.SimpleNamespace": vars,
    "sqlite3.Row": lambda row: records(row.keys(), [row])[0],
}
"""By class, what gives a value in simpler terms."""
