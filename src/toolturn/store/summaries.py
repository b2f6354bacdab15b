"""What a listing says of a journal, and whether a search finds it. Any store can use these."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec

from toolturn._util.text import encode, truncate
from toolturn.core.calls import REPEATABLE
from toolturn.core.events import (
    CallFinished,
    CallHeld,
    CallStarted,
    Entry,
    InnerUsage,
    MessageAdded,
    ModelReplied,
    RunEnded,
    RunResumed,
    RunStarted,
)
from toolturn.core.history import unsettled_in
from toolturn.core.messages import Note, User
from toolturn.core.transcript import start_of
from toolturn.store.base import Charge, RunSummary

_JSON_ESCAPES = re.compile(r'(?:\\u[0-9a-fA-F]{4}|\\["\\/nrt])+')


class Tally:
    """A journal's totals, kept up as it grows. An entry of any other type only adds to `length`."""

    def __init__(self) -> None:
        self.status = "running"
        self.length = 0
        self.failed_calls = 0
        self.charges: list[Charge] = []
        self.unsettled: set[str] = set()
        self.writing: set[str] = set()
        """Writes that have started and have no result. They are unknown once nobody is at work."""

    @classmethod
    def of(cls, entries: Iterable[Entry]) -> "Tally":
        tally = cls()
        for entry in entries:
            tally._count(entry)
        return tally

    def add(self, entries: Sequence[Entry]) -> dict[str, Any]:
        """Count more entries, and give the columns that they change."""
        before, replies = self._counts(), len(self.charges)
        for entry in entries:
            self._count(entry)
        changes = {name: value for name, value in self._counts().items() if value != before[name]}
        if len(self.charges) > replies:
            changes["charges"] = encode(self.charges).decode()
        return changes

    def columns(self) -> dict[str, Any]:
        """The totals, as a run's row has them."""
        return {**self._counts(), "charges": encode(self.charges).decode()}

    def _counts(self) -> dict[str, Any]:
        return {
            "status": self.status,
            "length": self.length,
            "failed_calls": self.failed_calls,
            "unsettled": len(self.unsettled),
            "writing": len(self.writing),
        }

    def _count(self, entry: Entry) -> None:
        self.length += 1
        match entry:
            case ModelReplied(reply=reply) if reply.model:  # a Toolbox's caller pays for its own
                self.charges.append(Charge(reply.model, entry.time, reply.usage))
            case InnerUsage():
                self.charges.append(Charge(entry.model, entry.time, entry.usage))
            case CallStarted() if entry.effect not in REPEATABLE:
                self.writing.add(entry.id)
            case CallFinished(result=result):
                self.writing.discard(entry.id)
                self.failed_calls += result.error is not None
                if result.unsettled:
                    self.unsettled.add(result.unsettled.id)
                self.unsettled.difference_update(result.settles)
            case RunEnded():
                self.status = entry.status
            case RunStarted():
                self.unsettled.update(unsettled_in(entry.messages))
            case RunResumed():
                self.status = "running"
            case CallHeld() if entry.inner is not None:  # the tool itself has paused
                self.writing.discard(entry.id)
            case MessageAdded(message=Note(settles=str(settled))):
                self.unsettled.discard(settled)


def short_prompt(start: RunStarted) -> str:
    """The value of `RunSummary.prompt`."""
    prompts = (m.text for m in reversed(start.messages) if isinstance(m, User))
    return truncate(next(prompts, ""), 200).replace("\0", " ")


def status_and_unsettled(
    status: str, unsettled: int, writing: int, *, held: bool
) -> tuple[str, int]:
    """A run's status and its number of unknown outcomes, which depend on whether it is held."""
    if status == "running" and held:
        return status, unsettled
    stopped_as = "interrupted" if status == "running" else status
    return stopped_as, unsettled + writing


def summarise(
    entries: Sequence[Entry], *, created: float, updated: float, held: bool
) -> RunSummary:
    """The summary of a whole journal."""
    start, tally = start_of(entries), Tally.of(entries)
    status, unsettled = status_and_unsettled(
        tally.status, len(tally.unsettled), len(tally.writing), held=held
    )
    return RunSummary(
        id=start.id,
        conversation=start.conversation,
        created=created,
        updated=updated,
        status=status,
        model=start.model,
        prompt=short_prompt(start),
        length=tally.length,
        turn=start.turn,
        revision=start.revision,
        parent=start.parent,
        metadata=start.metadata,
        failed_calls=tally.failed_calls,
        unsettled=unsettled,
        charges=tuple(tally.charges),
    )


def mentions(entries: Sequence[Entry], text: str) -> bool:
    """Whether a run's own prompt, replies, tool names, arguments or results have this text.

    Case is ignored, and JSON's escapes count as what they stand for.
    """
    wanted = text.casefold()
    for found in _texts(entries):
        if wanted in found.casefold():
            return True
        if "\\" in found and wanted in unescaped(found).casefold():
            return True
    return False


def unescaped(text: str) -> str:
    return _JSON_ESCAPES.sub(_characters, text)


def _characters(escapes: re.Match[str]) -> str:
    try:
        return msgspec.json.decode(f'"{escapes[0]}"', type=str)
    except msgspec.DecodeError:  # half of a surrogate pair
        return escapes[0]


def _texts(entries: Sequence[Entry]) -> Iterator[str]:
    for entry in entries:
        match entry:
            case RunStarted():
                own = entry.messages[entry.inherited :]
                yield from (message.text for message in own if isinstance(message, User))
            case ModelReplied(reply=reply):
                yield reply.text
                for call in reply.calls:
                    yield from (call.name, call.arguments)
            case CallStarted():  # a person may have edited the arguments
                yield from (entry.name, encode(entry.arguments).decode())
            case CallFinished(result=result):
                yield result.full or result.text
            case RunEnded(answer=str(answer)):
                yield answer
