"""What every dialect's decoder shares: framing, bounds, live text and the finished reply."""

import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Protocol

import msgspec
from msgspec.structs import replace

from toolturn.core.errors import ProviderError
from toolturn.core.events import ReasoningDelta, TextDelta
from toolturn.core.exchange import CallReady, Ending, Reply, Usage
from toolturn.core.jsontext import clip, well_formed
from toolturn.core.limits import MAX_CALLS_PER_REPLY, MAX_REPLY_BYTES
from toolturn.core.messages import Assistant, Part, ToolCall
from toolturn.providers.names import Names
from toolturn.providers.sse import EventStream

Delta = TextDelta | ReasoningDelta | CallReady
_UNREADABLE = (ValueError, LookupError, TypeError, AttributeError, RecursionError)


class Framing(Protocol):
    def feed(self, chunk: bytes) -> list[bytes]: ...
    def rest(self) -> list[bytes]: ...


class Decoder(ABC):
    """Reads one reply, streamed or whole. It does no I/O."""

    def __init__(self, producer: str, names: Names, content_type: str) -> None:
        self.producer, self.names = producer, names
        self.complete = False
        """A finish marker has come, so the reply is whole."""
        self.closed = False
        """The stream's last event has come."""
        self.events = 0
        self._framing = self.framing(content_type)
        self._body: list[bytes] = []
        self._size = 0
        self._deltas: list[Delta] = []
        self._rough = False
        self._half_pair = ""

    def framing(self, content_type: str) -> Framing | None:
        return EventStream() if "event-stream" in content_type.lower() else None

    @abstractmethod
    def event(self, data: bytes) -> None:
        """Take one event of a stream."""

    @abstractmethod
    def whole(self, body: bytes) -> None:
        """Take a reply that was not streamed."""

    @abstractmethod
    def reply(self) -> Reply:
        """Put together what was taken, with `build`."""

    def feed(self, chunk: bytes) -> list[Delta]:
        self._size += len(chunk)
        if self._size > MAX_REPLY_BYTES:
            raise ProviderError(
                f"The reply is over {MAX_REPLY_BYTES >> 20} MB.", kind="invalid_reply"
            )
        if self._framing is None:
            self._body.append(chunk)
            self.events += not chunk.isspace()
            return []
        data = chunk
        try:
            events = self._framing.feed(chunk)
            self.events += len(events)
            for data in events:
                if data and not self.closed:
                    self.event(data)
        except _UNREADABLE as error:
            raise _unreadable(error, data) from None
        deltas, self._deltas = self._deltas, []
        return deltas

    def finish(self) -> list[Delta | Reply]:
        """The last deltas, then the reply. Raises unless the reply is whole."""
        body = b"".join(self._body).removeprefix(b"\xef\xbb\xbf")
        try:
            if self._framing is None:
                self.whole(body)
            elif not self.closed:
                self._finish_stream(self._framing)
            reply = self.reply()
        except _UNREADABLE as error:
            raise _unreadable(error, body) from None
        return [*self._deltas, reply]

    def _finish_stream(self, framing: Framing) -> None:
        try:
            for data in framing.rest():
                self.event(data)
        except _UNREADABLE:
            pass  # cut in mid-event
        if not self.complete:
            raise ProviderError("The stream ended before the reply did.", kind="cut_short")

    def load(self, data: bytes, shape: Any = Any) -> Any:
        """Parse JSON, even with the lone surrogates and broken UTF-8 that some servers send."""
        try:
            return msgspec.json.decode(data, type=shape)
        except ValueError:
            self._rough = True
            return msgspec.convert(json.loads(data.decode(errors="replace"), strict=False), shape)

    def say(self, text: str) -> None:
        self._deltas.append(TextDelta(self._whole_characters(text) if self._rough else text))

    def think(self, text: str) -> None:
        self._deltas.append(ReasoningDelta(self._whole_characters(text) if self._rough else text))

    def _whole_characters(self, text: str) -> str:
        text, self._half_pair = self._half_pair + text, ""
        if "\ud800" <= text[-1:] <= "\udbff":
            text, self._half_pair = text[:-1], text[-1]
        return well_formed(text)

    def ready(self, index: int, call: ToolCall) -> None:
        """Announce that the reply's call number `index` is whole and that the next has begun."""
        name = self.names.own(call.name)
        self._deltas.append(
            CallReady(index, call if name == call.name else replace(call, name=name))
        )

    def count_calls(self, count: int) -> None:
        if count > MAX_CALLS_PER_REPLY:
            message = f"The reply has over {MAX_CALLS_PER_REPLY} calls."
            raise ProviderError(message, kind="invalid_reply")

    def build(
        self,
        parts: Sequence[Part],
        usage: Usage,
        stop: str | None,
        ending: Ending = "done",
        *,
        opaque: Any = None,
        refusal: str = "",
    ) -> Reply:
        """The reply, from parts whose calls still have their wire names."""
        own = list(parts)
        calls = [(i, part) for i, part in enumerate(own) if isinstance(part, ToolCall)]
        self.count_calls(len(calls))
        for position, call in calls:
            name = self.names.own(call.name)
            if (cut := ending == "length" and position == calls[-1][0]) or name != call.name:
                own[position] = replace(call, name=name, cut_off=cut or call.cut_off)
        reply = Reply(
            Assistant(tuple(own), self.producer, opaque), usage, stop, ending, "", refusal
        )
        if self._rough:
            text = well_formed(json.dumps(msgspec.to_builtins(reply), ensure_ascii=False))
            return msgspec.convert(json.loads(text), Reply)
        return reply


def _unreadable(error: Exception, data: bytes) -> ProviderError:
    start = clip(" ".join(data[:2000].decode(errors="replace").split()), 300)
    failure = ProviderError(f"The reply cannot be read ({error!r}): {start}", kind="invalid_reply")
    failure.retryable = True  # gateways garble and truncate
    return failure
