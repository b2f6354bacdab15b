"""A recording's file: a JSON list of requests, each with what came back."""

import os
import threading
from pathlib import Path
from typing import Any

import msgspec

from toolturn._util.private import make_private
from toolturn._util.textfile import read_text
from toolturn.core.events import ArgumentsDelta, ReasoningDelta, TextDelta
from toolturn.core.messages import Reply
from toolturn.errors import ContextOverflow, FailureKind, ProviderError, UsageError
from toolturn.testing.requests import Outline

Shown = TextDelta | ReasoningDelta | ArgumentsDelta

_END = b"\n]\n"
_writing = threading.Lock()


class Failure(msgspec.Struct):
    """A `ProviderError`."""

    message: str
    kind: FailureKind
    status: int | None

    def error(self, path: Path) -> ProviderError:
        message = f"{self.message} (as recorded in {path})"
        if self.kind == "context_overflow":
            return ContextOverflow(message, status=self.status)
        return ProviderError(message, kind=self.kind, status=self.status)


class Exchange(msgspec.Struct, omit_defaults=True):
    """A request, with either its reply or its failure."""

    request: Outline
    reply: Reply | None = None
    failure: Failure | None = None
    deltas: list[Shown] = []

    def __post_init__(self) -> None:
        if (self.reply is None) == (self.failure is None):
            raise ValueError("a request needs either a reply or a failure")


def read(path: Path) -> list[Exchange]:
    try:
        return msgspec.json.decode(read_text(path), type=list[Exchange])
    except (msgspec.DecodeError, RecursionError) as error:
        raise UsageError(f"{path} is not a recording: {error}. Delete it to record.") from None


def append(path: Path, exchange: Any) -> None:
    """The file is whole JSON after each, and what it holds already is not written again."""
    item = msgspec.json.format(msgspec.json.encode(exchange))
    with _writing:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            make_private(path)
            with path.open("r+b") as file:
                if is_begun := file.seek(0, os.SEEK_END) > 0:
                    file.seek(-len(_END), os.SEEK_END)
                file.write((b",\n" if is_begun else b"[\n") + item + _END)
        except OSError as error:
            raise UsageError(f"Cannot write {path}: {error.strerror}.") from None
