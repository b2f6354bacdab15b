"""Reading a text file that a person wrote, with errors that name the line."""

import re
from pathlib import Path

from toolturn.errors import UsageError

_MAX_BYTES = 64 << 20
# The first is what Python's csv module writes on Windows.
_LINE_END = re.compile(r"\r\r\n|\r\n?")


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    if len(data) > _MAX_BYTES:
        raise UsageError(f"{path} is over {_MAX_BYTES >> 20} MB. Split it.")
    is_table = path.suffix.lower() in (".csv", ".tsv", ".txt")
    save_as = (
        'Save it as UTF-8 ("CSV UTF-8" in a spreadsheet).' if is_table else "Save it as UTF-8."
    )
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = len(error.object[: error.start + 1].splitlines())
        raise bad_line(path, line, f"this is not UTF-8. {save_as}") from None
    if "\0" in text:
        raise UsageError(f"{path} is not UTF-8 text. {save_as}")
    return _LINE_END.sub("\n", text)


def at_line(path: Path, line: int) -> str:
    return f"{path}, line {line}"


def bad_line(path: Path, line: int, cause: str) -> UsageError:
    return UsageError(f"{at_line(path, line)}: {cause}")
