"""Reasoning that a server leaves at the start of the answer, between `<think>` tags."""

from collections.abc import Sequence
from typing import Literal, get_args

from msgspec.structs import replace

from toolturn.core.messages import Assistant, Part, Reasoning, Text

ThinkTag = Literal["think", "thinking"]
"""The tag's name, which is also the `opaque` of such reasoning."""


class ThinkSplitter:
    """Sorts a reply's text into reasoning and answer, wherever its pieces are cut."""

    def __init__(self, tag: ThinkTag) -> None:
        self._open, self._close = f"<{tag}>", f"</{tag}>"
        self.state: Literal["start", "thinking", "after", "answer"] = "start"
        self.found = False
        """The text opened with the tag."""
        self._leading_space: list[str] = []
        self._held = ""
        """What may be the start of a tag."""

    def feed(self, piece: str) -> tuple[str, str]:
        """The reasoning and the answer that this piece adds."""
        text, thought, self._held = self._held + piece, "", ""
        if self.state == "start":
            text = self._start(text)
        if self.state == "thinking":
            thought, text = self._think(text)
        if self.state == "after" and (text := text.lstrip()):
            self.state = "answer"
        return thought, text

    def rest(self) -> tuple[str, str]:
        """What was held back, now that the text has ended."""
        if self.state == "start":
            return "", "".join(self._leading_space) + self._held
        return self._held, ""

    def _start(self, text: str) -> str:
        head = text.lstrip()
        if head.startswith(self._open):
            self.state, self.found = "thinking", True
            return head.removeprefix(self._open)
        if self._open.startswith(head):
            self._leading_space.append(text.removesuffix(head))
            self._held = head
            return ""
        self.state = "answer"
        return "".join(self._leading_space) + text

    def _think(self, text: str) -> tuple[str, str]:
        thought, closed, answer = text.partition(self._close)
        if closed:
            self.state = "after"
        elif (start := text.rfind("<")) >= 0 and self._close.startswith(text[start:]):
            thought, self._held = text[:start], text[start:]
        return thought, answer


def with_reasoning_apart(parts: Sequence[Part], tag: ThinkTag) -> list[Part]:
    """The parts of a reply whose text opens with the tag."""
    splitter = ThinkSplitter(tag)
    thoughts: list[str] = []
    kept: list[Part] = []
    for part in parts:
        if isinstance(part, Text):
            thought, answer = splitter.feed(part.text)
            thoughts.append(thought)
            if answer or part.opaque:
                kept.append(replace(part, text=answer))
        else:
            kept.append(part)
    return [Reasoning("".join(thoughts) + splitter.rest()[0], tag), *kept]


def as_sent_back(turn: Assistant) -> Assistant:
    """Models that think between calls need the tags back. A finished answer goes without them."""
    first = turn.parts[0] if turn.parts else None
    if not (isinstance(first, Reasoning) and first.opaque in get_args(ThinkTag)):
        return turn
    tagged = [Text(f"<{first.opaque}>{first.text}</{first.opaque}>\n\n")] if turn.calls else []
    return replace(turn, parts=(*tagged, *turn.parts[1:]))
