"""Writing to the terminal, where other people's text must stay text."""

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import Any

import msgspec

from toolturn._util.text import spelt_out


def safe(text: object) -> str:
    """The text, with anything that a terminal would act on spelt out."""
    return spelt_out(str(text).replace("\r\n", "\n"))


def one_line(text: object) -> str:
    return safe(" ".join(str(text).split()))


def complain(message: object) -> None:
    print(f"toolturn: {one_line(message)}", file=sys.stderr)


@contextlib.contextmanager
def stdout_to_stderr() -> Iterator[None]:
    """By descriptor too, so that child processes and C code follow."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)


def print_json(value: Any) -> None:
    """UTF-8, whatever the locale. The escapes that `safe` writes are JSON's own."""
    text = safe(msgspec.json.format(msgspec.json.encode(value)).decode())
    sys.stdout.flush()
    sys.stdout.buffer.write(f"{text}\n".encode())
    sys.stdout.buffer.flush()
