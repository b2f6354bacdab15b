"""A scripted model, for testing an agent with no provider."""

import re
from collections import deque
from collections.abc import AsyncGenerator, Callable, Sequence
from typing import Any

from msgspec.structs import replace

from toolturn.core.events import ArgumentsDelta, TextDelta
from toolturn.core.messages import Assistant, CallReady, Part, Reply, Request, Text, ToolCall
from toolturn.errors import UsageError
from toolturn.providers.backend import Backend
from toolturn.providers.decoder import Delta
from toolturn.providers.quirks import Quirks
from toolturn.runtime.model import Model
from toolturn.tools.serialization import as_json

Line = str | ToolCall | Sequence[str | ToolCall] | Reply | BaseException


def calls(name: str, /, **arguments: Any) -> ToolCall:
    """A call for a script. Put several in a list to have them in one reply."""
    if not isinstance(name, str):
        raise UsageError(f"calls takes a tool's name as a string, not {type(name).__name__}.")
    return ToolCall("", name, as_json(arguments))


class Scripted(Model):
    """Gives its replies in order: text, a call, a list of these, or an exception to raise.

    A function in the script is given the `Request`, and returns any of those.
    """

    is_real = False

    def __init__(self, *replies: Line | Callable[[Request], Line], **quirks: Any) -> None:
        self.requests: list[Request] = []
        """Every request so far."""
        script = _Script(deque(replies), self.requests, Quirks(**quirks))
        super().__init__("scripted", backend=script, retries=0)


class _Script(Backend):
    def __init__(self, lines: deque[Any], requests: list[Request], quirks: Quirks) -> None:
        self._lines, self._requests, self.quirks = lines, requests, quirks

    async def respond(self, request: Request) -> AsyncGenerator[Sequence[Delta | Reply]]:
        self._requests.append(replace(request, messages=list(request.messages)))
        if not self._lines:
            raise UsageError(f"The script has no reply for request {len(self._requests)}.")
        line = self._lines.popleft()
        line = line(self._requests[-1]) if callable(line) else line
        if isinstance(line, BaseException):
            raise line
        if not isinstance(line, Reply):
            items = line if isinstance(line, list | tuple) else [line]
            line = Reply(Assistant(tuple(map(_part, items))))
        for word in re.findall(r"\s*\S+|\s+", line.text):
            yield [TextDelta(word)]
        for index, call in enumerate(made := line.calls):
            if request.stream_arguments:
                for piece in re.findall(r"(?s).{1,8}", call.arguments):
                    yield [ArgumentsDelta(index, call.name, piece)]
            if index < len(made) - 1:
                yield [CallReady(index, call)]
        yield [line]


def _part(item: object) -> Part:
    if isinstance(item, str):
        return Text(item)
    if isinstance(item, Part):
        return item
    raise UsageError(
        f"A scripted reply is text, calls(...) or a list of these, not {type(item).__name__}. "
        "For a JSON answer, give its text."
    )
