"""Making a reply's `ArgumentsDelta`s add up to its calls, whatever the back end streamed."""

import re
from collections.abc import Sequence

import msgspec

from toolturn.core.events import ArgumentsDelta, ReasoningDelta, ReplyRestarted, TextDelta
from toolturn.core.messages import Reasoning, Reply, ToolCall
from toolturn.providers.decoder import Delta

_OPENS_OBJECT = re.compile(r'\s*+\{\s*+"')
_BEFORE_A_VALUE = (":", "[", ",")


class _Shown:
    """What listeners have been given of one call."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.pieces: list[str] = []
        self._size = 0
        self._last_character = ""
        self._held = False

    def accepts(self, piece: str) -> bool:
        """Add a piece. Once a server starts the arguments over, the rest waits for the reply."""
        self._held = self._held or self._starts_over(piece)
        if not self._held:
            self.pieces.append(piece)
            self._size += len(piece)
            self._last_character = piece.rstrip()[-1:] or self._last_character
        return not self._held

    def _starts_over(self, piece: str) -> bool:
        if not self._last_character:
            return False
        if len(piece) >= self._size and piece.startswith("".join(self.pieces)):
            return True
        return self._last_character not in _BEFORE_A_VALUE and bool(_OPENS_OBJECT.match(piece))

    def missing_from(self, call: ToolCall) -> str | None:
        """The rest of the call's arguments, or None if what was shown is not their start."""
        shown = "".join(self.pieces)
        if call.name != self.name:
            return None
        if call.arguments.startswith(shown):
            return call.arguments[len(shown) :]
        return "" if _same_but_for_spacing(shown, call.arguments) else None


class LiveArguments:
    """Follows one attempt at a reply."""

    def __init__(self) -> None:
        self._shown: dict[int, _Shown] = {}

    def follow(
        self, batch: Sequence[Delta | ReplyRestarted | Reply]
    ) -> list[Delta | ReplyRestarted | Reply]:
        """The batch to pass on, which may be empty."""
        items: list[Delta | ReplyRestarted | Reply] = []
        for item in batch:
            if isinstance(item, ArgumentsDelta):
                if item.index not in self._shown:
                    self._shown[item.index] = _Shown(item.name)
                if not self._shown[item.index].accepts(item.text):
                    continue
            elif isinstance(item, ReplyRestarted):
                self._shown.clear()
            elif isinstance(item, Reply) and not item.discarded:
                items += self._rest(item)
            items.append(item)
        return items

    def _rest(self, reply: Reply) -> Sequence[Delta | ReplyRestarted]:
        calls = reply.calls
        if any(index >= len(calls) for index in self._shown):
            return _shown_afresh(reply)
        rest = []
        for index, call in enumerate(calls):
            shown = self._shown.get(index)
            text = shown.missing_from(call) if shown else call.arguments
            if text is None:
                return _shown_afresh(reply)
            if text or not shown:
                rest.append(ArgumentsDelta(index, call.name, text))
        return rest


def _shown_afresh(reply: Reply) -> list[Delta | ReplyRestarted]:
    items: list[Delta | ReplyRestarted] = [ReplyRestarted("The server revised a call.")]
    items += [ReasoningDelta(p.text) for p in reply.message.parts if isinstance(p, Reasoning)]
    if reply.text:
        items.append(TextDelta(reply.text))
    items += [ArgumentsDelta(i, call.name, call.arguments) for i, call in enumerate(reply.calls)]
    return items


def _same_but_for_spacing(one: str, other: str) -> bool:
    try:
        return msgspec.json.format(one, indent=-1) == msgspec.json.format(other, indent=-1)
    except (ValueError, RecursionError):
        return False
