"""Each call as a line of JSON."""

import datetime
import os
import threading
from typing import Any, TextIO

import msgspec

from toolturn._util.masking import Masker
from toolturn._util.patterns import lazy_pattern
from toolturn._util.text import encode, is_object
from toolturn.core.calls import Call
from toolturn.core.events import CallFinished, Entry, RunEnded
from toolturn.core.state import RunState
from toolturn.errors import UsageError

# JSON allows these as they are, but some end a line for a log reader and others drive a terminal.
_UNSAFE = lazy_pattern("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_PATTERNS_ONLY = Masker()


class CallLog:
    """A listener that writes a line of JSON when a call ends.

    Args:
        target: A file to append to, or an open text stream.
        contents: Include arguments and results, with secrets masked.
    """

    def __init__(self, target: str | os.PathLike[str] | TextIO, *, contents: bool = False) -> None:
        self._contents, self._lock = contents, threading.Lock()
        self._target: str | TextIO
        if isinstance(target, str | os.PathLike):
            self._target = os.path.abspath(os.path.expanduser(target))
        elif hasattr(target, "write"):
            self._target = target
        else:
            raise UsageError(f"CallLog takes a path or a text stream, not {target!r}.")
        try:
            self._write("")
        except (OSError, TypeError, ValueError) as error:
            raise UsageError(f"The call log cannot be written as text: {error}") from None

    def __call__(self, state: RunState, entry: Entry, masker: Masker = _PATTERNS_ONLY) -> None:
        if isinstance(entry, CallFinished):
            calls = [finished_call(state, entry.id)]
        elif isinstance(entry, RunEnded) and entry.status in ("cancelled", "failed"):
            calls = [call for call in state.open_calls if call.attempt and not call.result]
        else:
            return
        for call in calls:
            line = encode(self._fields(state, call, entry.time, masker)).decode()
            self._write(_UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", line) + "\n")

    def _fields(self, state: RunState, call: Call, time: float, masker: Masker) -> dict[str, Any]:
        attempt, result = call.attempt, call.result
        fields: dict[str, Any] = {
            "time": datetime.datetime.fromtimestamp(time, datetime.UTC),
            "run": state.start.id,
            "conversation": state.start.conversation,
            "call": call.id,
            "parent": call.parent,
            "tool": masker.error(call.name),
            "effect": attempt and attempt.effect,
            "ran": attempt is not None,
            "approved": call.approval is not None,
            "error": call.error if result else "interrupted",
            "seconds": round(time - attempt.time, 6) if attempt else 0,
            "result_bytes": len((result.full or result.text).encode()) if result else 0,
        }
        if self._contents:
            arguments = masker.error(arguments_of(call))
            fields["arguments"] = _embedded(arguments) if is_object(arguments) else arguments
            fields["result"] = result and masker.error(result.text)
        return fields

    def _write(self, text: str) -> None:
        with self._lock:
            if not isinstance(self._target, str):
                self._target.write(text)
                self._target.flush()
                return
            # Opened for each line, which survives log rotation and other processes' appends.
            with open(self._target, "ab", buffering=0, opener=_private) as file:
                file.write(text.encode())


def _embedded(text: str) -> msgspec.Raw:
    """On one line, with all its digits."""
    return msgspec.Raw(msgspec.json.format(text, indent=-1))


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def finished_call(state: RunState, call_id: str) -> Call:
    return next(call for call in reversed(state.finished) if call.id == call_id)


def arguments_of(call: Call) -> str:
    """What the tool was given, or what the model wrote where it never ran."""
    return call.request.arguments if call.arguments is None else encode(call.arguments).decode()
