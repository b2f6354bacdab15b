"""Files and piped documents that go with a prompt."""

import contextlib
import mimetypes
import os
import select
import sys
from collections.abc import Sequence
from typing import Any, BinaryIO

from toolturn import Media
from toolturn.cli.ask import NO, YES, at_terminal
from toolturn.cli.terminal import complain
from toolturn.errors import UsageError

STANDARD_INPUT = "-"
_MAX_BYTES = 32 << 20
_PATIENCE_SECONDS = 5
_WORDS_LOOKED_AT = 100


def read_attachments(names: Sequence[str] | None) -> list[Media]:
    """An empty pipe gives nothing."""
    read = (_piped() if name == STANDARD_INPUT else read_file(name) for name in names or ())
    return [media for media in read if media]


def prompt_with(text: str, attached: Sequence[Media]) -> str | list[str | Media]:
    """Plain text where it can be, as an agent's `before_prompt` hook may expect."""
    return [*attached, text] if attached else text


def document_is_piped() -> bool:
    """False for a terminal, for lines of yes and no, and for a pipe that stays silent."""
    if not sys.stdin or at_terminal():
        return False
    # A parent may leave its pipe open for ever. Windows cannot wait for one with a limit.
    if sys.platform != "win32" and not select.select([sys.stdin], [], [], _PATIENCE_SECONDS)[0]:
        complain(
            f"Nothing came on standard input in {_PATIENCE_SECONDS} s, so no document is sent. "
            "`--attach -` waits for one, and --answers does not wait."
        )
        return False
    stream: Any = sys.stdin.buffer
    start = stream.peek().decode("utf-8-sig", "replace")
    words = start.lower().split()[:_WORDS_LOOKED_AT]
    return not words or not set(words) <= {*YES, *NO}


def _piped() -> Media | None:
    data = _read(sys.stdin.buffer, "Standard input") if sys.stdin else b""
    if not data.strip():
        return None
    _return_to_terminal()
    return _media(data, "stdin")


def _return_to_terminal() -> None:
    """The pipe is used up, so that later questions can only be put to whoever is watching."""
    if sys.stderr.isatty():
        terminal = "CON" if sys.platform == "win32" else "/dev/tty"
        with contextlib.suppress(OSError), open(terminal, "rb") as keyboard:
            os.dup2(keyboard.fileno(), sys.stdin.fileno())


def read_file(path: str) -> Media:
    try:
        with open(os.path.expanduser(path), "rb") as file:
            data = _read(file, path)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    if not data:
        raise UsageError(f"{path} is empty.")
    return _media(data, os.path.basename(path))


def _read(file: BinaryIO, name: str) -> bytes:
    data = file.read(_MAX_BYTES + 1)
    if len(data) > _MAX_BYTES:
        raise UsageError(f"{name} is over {_MAX_BYTES >> 20} MB, which is too large to attach.")
    return data


def _media(data: bytes, name: str) -> Media:
    """By its content first, since most kinds of text have no media type that a model takes."""
    if known := Media.recognise(data):
        return Media(data, known.media_type, name)
    if b"\0" not in data:
        with contextlib.suppress(UnicodeDecodeError):
            return Media(data.decode("utf-8-sig").encode(), "text/plain", name)
    media = Media(data, mimetypes.guess_type(name)[0] or "", name)
    if media.is_text or not media.media_type:
        raise UsageError(f"Cannot attach {name}: it is not UTF-8 text, an image or a PDF.")
    return media
