"""Cases in CSV, as people and spreadsheets save it."""

import csv
import difflib
import io
import logging
import re
from collections.abc import Iterator
from pathlib import Path

from toolturn._util.text import truncate
from toolturn._util.textfile import at_line, bad_line
from toolturn.quality.evaluating.keys import KNOWN, REQUIRED, case_key, case_keys
from toolturn.quality.files import Record
from toolturn.quality.spelling import key_name

log = logging.getLogger("toolturn")

_DELIMITERS = ",;\t|"
_LONGEST_TITLE = 100
_RULE = re.compile(r"[-=:]{3,}")
_ABOUT_ARGUMENTS = re.compile(r"(?<![a-z])(arg|argument|param|parameter)s?(?![a-z])")


def table_records(path: Path, text: str) -> list[Record]:
    if not text.strip():
        return []
    lines = io.StringIO(text).readlines()
    start, delimiter = _find_header(path, lines)
    (line, titles), *rows = _rows(path, lines, start, delimiter)
    header = [key_name(title) for title in titles]
    columns = _columns(path, line, header)
    # Unnamed columns before the first named one are row numbers.
    first = next(index for index, name in enumerate(header) if name)
    records = []
    for line, cells in rows:
        is_blank = all(not cell or _RULE.fullmatch(cell) for cell in cells[first:])
        if is_blank or [key_name(cell) for cell in cells] == header:
            continue
        for index, cell in enumerate(cells[first:], first):
            if cell and not (index < len(header) and header[index]):
                mend = f"Quote a cell that holds {delimiter!r}."
                raise bad_line(path, line, f"{truncate(cell, 60)!r} is under no column. {mend}")
        row = {name: cell for name, cell in zip(header, cells, strict=False) if name in columns}
        records.append(Record(at_line(path, line), row))
    return records


def _find_header(path: Path, lines: list[str]) -> tuple[int, str]:
    """The header's index and delimiter. A row with both columns beats a title such as "Input"."""
    most, found = 0, None
    for index, line in enumerate(lines[:_LONGEST_TITLE]):
        for delimiter in _DELIMITERS:
            names = {case_key(cell.strip(' "\n')) for cell in line.split(delimiter)}
            if (count := len(names.intersection(REQUIRED))) > most:
                most, found = count, (index, delimiter)
    if found is None:
        raise bad_line(path, 1, "there is no header row with the columns input and expect.")
    return found


def _rows(
    path: Path, lines: list[str], start: int, delimiter: str
) -> Iterator[tuple[int, list[str]]]:
    """Each row from `start` on, with the line that it begins on."""
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
    # A lax reader drops a stray quotation mark, or swallows rows up to the next one. A strict
    # one refuses a space after a quoted cell, so it only checks, and is shown no spaces.
    unspaced = (line.replace(" ", "") for line in lines[start:])
    checker = csv.reader(unspaced, delimiter=delimiter, strict=True)
    line = start + 1
    try:
        for _, cells in zip(checker, reader, strict=False):
            yield line, [cell.strip() for cell in cells]
            line = start + reader.line_num + 1
    except csv.Error as error:
        cause = (
            "a quotation mark is never closed, or is closed in mid-cell. "
            "Quote the whole cell, and double each mark inside it."
        )
        if "field limit" in str(error):
            most = csv.field_size_limit()
            cause = f"a cell is over {most:,} characters, or a quotation mark is never closed."
        raise bad_line(path, line, cause) from None


def _columns(path: Path, line: int, header: list[str]) -> list[str]:
    """The columns to read. A sheet may have its own, but one that looks like ours is an error."""
    ours, own = [], []
    for name in filter(None, header):
        if difflib.get_close_matches(name, KNOWN, 1, 0.7) or _ABOUT_ARGUMENTS.search(name):
            ours.append(name)
        else:
            own.append(name)
    try:
        case_keys(ours)
    except ValueError as error:
        raise bad_line(path, line, str(error)) from None
    if own:
        log.warning("%s: these columns are not read: %s.", path, ", ".join(map(repr, own)))
    return ours
