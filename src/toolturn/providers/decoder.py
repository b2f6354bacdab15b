"""What every dialect's decoder shares: framing, bounds, live text and the finished reply."""

import json
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NoReturn, Protocol, TypeVar

import msgspec
from msgspec.structs import asdict, astuple, replace

from toolturn._util.limits import (
    MAX_CALLS_PER_REPLY,
    MAX_NESTING,
    MAX_REPLY_BYTES,
    MAX_REPLY_EVENTS,
    MAX_REPLY_MARKS,
    MAX_REPLY_PARTS,
)
from toolturn._util.text import check_depth, encode, fix_surrogates, truncate
from toolturn.core.events import ReasoningDelta, TextDelta
from toolturn.core.messages import Assistant, CallReady, FinishReason, Part, Reply, ToolCall, Usage
from toolturn.errors import ProviderError
from toolturn.providers.failures import provider_error
from toolturn.providers.names import Names
from toolturn.providers.sse import ErrorEvent, EventStream

Delta = TextDelta | ReasoningDelta | CallReady
V = TypeVar("V", Reply, ToolCall)
_UNREADABLE = (ValueError, LookupError, TypeError, AttributeError, RecursionError, OverflowError)
_EVENT_STREAM = re.compile(rb"\s*+(data|event|id|retry)?:")
_SMALL_REPLY = 1 << 20  # bytes, in which marks are not worth counting
_MOST_TOKENS = 1 << 40  # so that sums stay within a database's integers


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
        self.call_began = False
        """Set it to have `announce` called after this read, unless the reply ends with it."""
        self._framing = self.framing(content_type)
        self._body: list[bytes] = []
        self._size = self._marks = 0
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
        if self._size > _SMALL_REPLY:
            self._check_size(chunk)
        if self._framing is None:
            self._body.append(chunk)
            self.events += not chunk.isspace()
            return []
        try:
            events = self._framing.feed(chunk)
        except _UNREADABLE as error:
            raise _unreadable(error, chunk) from None
        self._dispatch(events)
        if self.call_began and not self.closed:
            self.call_began = False
            self.announce()
        deltas, self._deltas = self._deltas, []
        return deltas

    def _dispatch(self, events: list[bytes], *, maybe_cut: bool = False) -> None:
        self.events += len(events)
        try:
            for data in events:
                if data and not self.closed:
                    if type(data) is ErrorEvent:
                        raise provider_error(bytes(data))
                    self.event(data)
        except _UNREADABLE as error:
            if not maybe_cut:
                raise _unreadable(error, data) from None

    def _check_size(self, chunk: bytes) -> None:
        if self._size > MAX_REPLY_BYTES:
            _refuse(f"is over {MAX_REPLY_BYTES >> 20} MB")
        if self._framing and self.events > MAX_REPLY_EVENTS:
            _refuse(f"has over {MAX_REPLY_EVENTS:,} events")
        self._marks += len(chunk) - len(chunk.translate(None, b"[{,\r\n"))
        if self._marks > MAX_REPLY_MARKS:
            _refuse(f"has over {MAX_REPLY_MARKS:,} brackets, commas and lines")

    def finish(self) -> list[Delta | Reply]:
        """The last deltas, then the reply. Raises unless the reply is whole."""
        body = b"".join(self._body).removeprefix(b"\xef\xbb\xbf")
        if self._framing is None and _EVENT_STREAM.match(body):  # under another content type
            self._framing, self._body, self._size, self._marks = EventStream(), [], 0, 0
            self._deltas = self.feed(body)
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
        self._dispatch(framing.rest(), maybe_cut=True)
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
        if self._rough or type(text) is not str:
            text = self._whole_characters(text)
        self._deltas.append(TextDelta(text))

    def think(self, text: str) -> None:
        if self._rough or type(text) is not str:
            text = self._whole_characters(text)
        self._deltas.append(ReasoningDelta(text))

    def _whole_characters(self, text: str) -> str:
        """Raises `TypeError` for what is not text."""
        text, self._half_pair = self._half_pair + text, ""
        if "\ud800" <= text[-1:] <= "\udbff":
            text, self._half_pair = text[:-1], text[-1]
        return fix_surrogates(text)

    def announce(self) -> None:  # noqa: B027
        """Call `ready` for the calls that have become whole."""

    def ready(self, index: int, call: ToolCall) -> None:
        """Announce that the reply's call number `index` is whole and that the next has begun."""
        name = self.names.own(call.name)
        call = call if name == call.name else replace(call, name=name)
        self._deltas.append(CallReady(index, _mended(call) if self._rough else call))

    def count_calls(self, count: int) -> None:
        if count > MAX_CALLS_PER_REPLY:
            _refuse(f"has over {MAX_CALLS_PER_REPLY} calls")

    def count_parts(self, count: int) -> None:
        if count > MAX_REPLY_PARTS:
            _refuse(f"has over {MAX_REPLY_PARTS:,} parts")

    def build(
        self,
        parts: Sequence[Part],
        usage: Usage,
        stop: str | None,
        ending: FinishReason = "done",
        *,
        opaque: Any = None,
        refusal: str = "",
    ) -> Reply:
        """The reply, from parts whose calls still have their wire names."""
        self.count_parts(len(parts))
        own, calls, attached = list(parts), [], [opaque] if opaque else []
        for position, part in enumerate(parts):
            if part.opaque:
                attached.append(part.opaque)
            if type(part) is ToolCall:
                calls.append((position, part))
        self.count_calls(len(calls))
        for position, call in calls:
            name = self.names.own(call.name)
            if (cut := ending == "length" and position == calls[-1][0]) or name != call.name:
                own[position] = replace(call, name=name, cut_off=cut or call.cut_off)
        if type(refusal) is not str or not (stop is None or type(stop) is str):
            raise TypeError("the reason for the reply's end is not text")
        turn = Assistant(tuple(own), self.producer, opaque)
        reply = Reply(turn, _plausible(usage), stop, ending, "", refusal)
        if attached and (self._rough or len(encode(attached)) > 2 * MAX_NESTING):
            check_depth(attached)
        return _mended(reply) if self._rough else reply


def _plausible(usage: Usage) -> Usage:
    """A figure that cannot be true counts as not reported."""
    sent, written, read, cached, thought, cost, more_in, more_out = astuple(usage)
    known = cost is None or 0 <= cost < math.inf
    if known and 0 <= sent | written | read | cached | thought | more_in | more_out < _MOST_TOKENS:
        return usage
    counts = {name: n for name, n in asdict(usage).items() if name != "cost"}
    kept = {name: n for name, n in counts.items() if 0 <= n < _MOST_TOKENS}
    return Usage(**kept, cost=cost if known else None)


def _mended(value: V) -> V:
    """Without what the lenient parser lets in and JSON in UTF-8 cannot carry."""
    text = fix_surrogates(json.dumps(msgspec.to_builtins(value), ensure_ascii=False))
    return msgspec.json.decode(encode(json.loads(text)), type=type(value))


def _refuse(excess: str) -> NoReturn:
    raise ProviderError(f"The reply {excess}.", kind="invalid_reply")


def _unreadable(error: Exception, data: bytes) -> ProviderError:
    start = truncate(" ".join(data[:2000].decode(errors="replace").split()), 300)
    why = truncate(f"{type(error).__name__}: {fix_surrogates(str(error))}", 300)
    failure = ProviderError(f"The reply cannot be read ({why}): {start}", kind="invalid_reply")
    failure.retryable = True  # gateways garble and truncate
    return failure
