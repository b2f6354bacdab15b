"""A conversation's messages, results and declarations, each stored once as a numbered part.

A run's history is a `Link`: some of the history of the turn before, then references to parts.
References lead only to the same turn or an earlier one, so the later turns can be rewritten.
"""

import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from toolturn._util.text import encode
from toolturn.core.messages import Message, Results
from toolturn.store.tables import Execute, insert_rows

Reference = int | list[int]
"""The part that is a message, or the parts that are the results in a `Results`."""

_PER_TURN = 1 << 24
_GAP_TO_SKIP = 8 * _PER_TURN  # fewer unwanted turns than this cost less than another query


class Link(msgspec.Struct, array_like=True, gc=False):
    """A history: the first `kept` messages of that of turn `base`, and then `added`."""

    base: int
    kept: int
    added: list[Reference]


class Place(NamedTuple):
    """Where a run's next part goes."""

    conversation: str
    number: int

    @property
    def turn(self) -> int:
        return self.number // _PER_TURN

    @classmethod
    def first(cls, conversation: str, turn: int) -> "Place":
        return cls(conversation, turn * _PER_TURN)

    @classmethod
    def after(cls, execute: Execute, conversation: str | None, turn: int) -> "Place | None":
        """After the parts that a run has. None outside a conversation, where there are none."""
        if conversation is None:
            return None
        first = turn * _PER_TURN
        (last,) = execute(
            "SELECT max(number) FROM toolturn_parts "
            "WHERE conversation = ? AND number >= ? AND number < ?",
            (conversation, first, first + _PER_TURN),
        ).fetchone()
        return cls(conversation, first if last is None else last + 1)


decode_link = msgspec.json.Decoder(Link).decode
_decode_links = msgspec.json.Decoder(list[tuple[int, Link]]).decode
_decode_messages = msgspec.json.Decoder(tuple[Message, ...]).decode


def history_of(execute: Execute, conversation: str, turn: int) -> list[Reference]:
    """The history that a turn began with. It is empty for a run that was stored whole."""
    rows = execute(
        "SELECT '[' || turn || ',' || history || ']' FROM toolturn_runs "
        "WHERE conversation = ? AND turn <= ? AND history IS NOT NULL",
        (conversation, turn),
    ).fetchall()
    links = dict(_decode_links(f"[{','.join([row for (row,) in rows])}]"))
    chain = [links.pop(turn)] if turn in links else []
    while chain and chain[-1].kept:
        chain.append(links.pop(chain[-1].base))
    history: list[Reference] = []
    for link in reversed(chain):
        history[link.kept :] = link.added
    return history


def numbers_in(references: Iterable[Reference]) -> list[int]:
    numbers: list[int] = []
    for reference in references:
        if isinstance(reference, int):
            numbers.append(reference)
        else:
            numbers += reference
    return numbers


def is_of_turn(references: Iterable[Reference], turn: int) -> bool:
    """Whether this turn wrote all of these parts itself."""
    numbers = numbers_in(references)
    return not numbers or min(numbers) >= turn * _PER_TURN


def written_by(execute: Execute, turns: Mapping[int, tuple[str, int]]) -> list[tuple[int, bytes]]:
    """The parts that these turns of conversations wrote, unchecked, each with its turn's key."""
    if not turns:
        return []
    # Not a join with the runs: their column has another collation, which rules out the index.
    listed = ", ".join(f"({key}, ?, {turn * _PER_TURN})" for key, (_, turn) in turns.items())
    query = (
        f"SELECT column1, data FROM (VALUES {listed}) AS turns JOIN toolturn_parts "
        "ON conversation = column2 "
        f"AND number >= column3 AND number < CAST(column3 AS BIGINT) + {_PER_TURN}"
    )
    return list(execute(query, [conversation for conversation, _ in turns.values()]).fetchall())


class Parts:
    """The parts of one conversation that a transaction has read."""

    def __init__(self, execute: Execute, conversation: str) -> None:
        self._execute, self._conversation = execute, conversation
        self.data: dict[int, bytes] = {}

    def fetch(self, references: Iterable[Reference]) -> None:
        """Read these parts, and any others that lie close among them."""
        numbers = sorted(set(numbers_in(references)).difference(self.data))
        if not numbers:
            return
        first = last = numbers[0]
        for number in numbers:
            if number - last > _GAP_TO_SKIP:
                self.fetch_between(first, last + 1)
                first = number
            last = number
        self.fetch_between(first, last + 1)

    def fetch_between(self, first: int, end: int) -> None:
        rows = self._execute(
            "SELECT number, checksum, data FROM toolturn_parts "
            "WHERE conversation = ? AND number >= ? AND number < ?",
            (self._conversation, first, end),
        ).fetchall()
        # A damaged part counts as missing, so that only the runs which need it are refused.
        self.data.update({n: data for n, checksum, data in rows if zlib.crc32(data) == checksum})

    def messages(self, references: Sequence[Reference]) -> tuple[Message, ...]:
        data = self.data
        encoded = [
            data[reference]
            if isinstance(reference, int)
            else b'{"role":"results","results":[%b]}' % b",".join([data[n] for n in reference])
            for reference in references
        ]
        return _decode_messages(b"[%b]" % b",".join(encoded))


class PartWriter:
    """Numbers a run's new parts, and refers to an equal one that it has been shown instead."""

    def __init__(self, execute: Execute, place: Place) -> None:
        self._execute = execute
        self.place = place
        self._known: dict[bytes, int] = {}
        self._rows: list[tuple[str, int, int, bytes]] = []

    def reuse(self, turn: int, references: Iterable[Reference]) -> None:
        """Look among the parts that a turn has written so far, and among these."""
        conversation, end = self.place
        parts = Parts(self._execute, conversation)
        parts.fetch_between(turn * _PER_TURN, min(end, (turn + 1) * _PER_TURN))
        parts.fetch(references)
        self._known.update({data: number for number, data in sorted(parts.data.items())})

    def part(self, value: Any) -> int:
        data = encode(value)
        conversation, number = self.place
        if self._known.setdefault(data, number) == number:
            self._rows.append((conversation, number, zlib.crc32(data), data))
            self.place = Place(conversation, number + 1)
        return self._known[data]

    def message(self, message: Message) -> Reference:
        # Results are journalled one by one, so those are the parts that exist already.
        if isinstance(message, Results) and message == Results(message.results):
            return [self.part(result) for result in message.results]
        return self.part(message)

    def save(self) -> Place:
        insert_rows(self._execute, "toolturn_parts", self._rows)
        return self.place
