"""Ruling runs out of a search by their stored bytes, which is much cheaper than decoding them.

The sieve lets through every run that `mentions` accepts, and a few others.
"""

import re
from collections.abc import Sequence
from typing import Any

import msgspec

from toolturn.store.journals import is_skeleton, own_references
from toolturn.store.parts import is_of_turn, written_by
from toolturn.store.summaries import unescaped
from toolturn.store.tables import Execute

_MAY_BE_ESCAPED = re.compile(r'["\\/\x00-\x1f]')
_ESCAPED_TWICE = re.compile(r"(?:\\\\u[0-9a-fA-F]{4})+")
_TEXT_PART = '{"type":"text"'


class _Start(msgspec.Struct):
    """A first entry without its instructions and tools, whose words every run has."""

    messages: msgspec.Raw


_decode_start = msgspec.json.Decoder(_Start).decode


def may_mention(
    execute: Execute, runs: str, values: Sequence[Any], text: str
) -> tuple[list[str], list[str]]:
    """The ids of some runs, and of those that may have the text. `runs` is a query from FROM on."""
    described = execute(f"SELECT number, id, conversation, turn, history {runs}", values).fetchall()
    links = {number: link for number, *_, link in described if link}
    turns = {number: (chat, turn) for number, _, chat, turn, link in described if link}
    # Messages and results are objects. Instructions are a string, and tools a list.
    said = [part for part in written_by(execute, turns) if part[1].startswith(b"{")]
    kept: set[int] = set()
    for number, position, data in execute(
        f"SELECT number, position, data FROM (SELECT number, id {runs}) AS runs "
        "JOIN toolturn_entries ON run = id",
        values,
    ).fetchall():
        try:
            if number in turns and is_skeleton(data):
                references = own_references(data, None if position else links[number])
                if not is_of_turn(references, turns[number][1]):
                    kept.add(number)  # it repeats an earlier turn's part, which is not read here
            else:
                said.append((number, data if position else bytes(_decode_start(data).messages)))
        except ValueError:
            kept.add(number)  # reading it reports the damage
    kept.update(_having(said, text))
    return [row[1] for row in described], [row[1] for row in described if row[0] in kept]


def _having(rows: Sequence[tuple[int, bytes]], text: str) -> list[int]:
    piece = max(_MAY_BE_ESCAPED.split(text.casefold()), key=len)
    having = []
    for number, data in rows:
        stored = data.decode("utf-8", "replace")
        if "\\\\u" in stored:  # JSON text within JSON
            stored += _ESCAPED_TWICE.sub(_character, stored.replace("\\" * 4, " "))
        # A reply's text parts are read as one, so the text may run across two.
        if piece in stored.casefold() or stored.count(_TEXT_PART) > 1:
            having.append(number)
    return having


def _character(escapes: re.Match[str]) -> str:
    return unescaped(escapes[0].replace("\\\\", "\\"))
