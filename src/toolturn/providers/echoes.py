"""Telling a call with no arguments from a call's name that a stream only said again.

Run as a call, such an echo would get the tool's default arguments, which the model never chose.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple


class Streamed(NamedTuple):
    """What a stream has said of one call."""

    place: Hashable
    """Its index in the stream, and its name."""
    has_arguments: bool
    closed: bool
    """The stream marked its end."""


def find_echoes(calls: Sequence[Streamed]) -> set[int]:
    """The positions of those that have no arguments and only repeat another in the same place."""
    by_place: dict[Hashable, list[int]] = defaultdict(list)
    for position, call in enumerate(calls):
        by_place[call.place].append(position)
    echoes: set[int] = set()
    for positions in by_place.values():
        if all(calls[position].closed for position in positions):
            continue  # some gateways give every call the same index
        empty = [position for position in positions if not calls[position].has_arguments]
        echoes.update(empty if len(empty) < len(positions) else empty[:-1])
    return echoes
