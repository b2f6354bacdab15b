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
from toolturn.core.events import ArgumentsDelta, ReasoningDelta, TextDelta
from toolturn.core.messages import (
    Assistant,
    CallReady,
    Declaration,
    FinishReason,
    Part,
    Reply,
    Text,
    ToolCall,
    Usage,
)
from toolturn.errors import ProviderError
from toolturn.providers.failures import provider_error, raise_if_error
from toolturn.providers.names import Names
from toolturn.providers.sse import ErrorEvent, EventStream
from toolturn.providers.think_tags import ThinkSplitter, ThinkTag, with_reasoning_apart

Delta = TextDelta | ReasoningDelta | ArgumentsDelta | CallReady
"""What a back end may yield before its reply."""
V = TypeVar("V", Reply, ToolCall)
_UNREADABLE = (ValueError, LookupError, TypeError, AttributeError, RecursionError, OverflowError)
_EVENT_STREAM = re.compile(rb"\s*+(data|event|id|retry)?:")
_KEEP_ALIVE = re.compile(rb"\s*+(:.*+|null|ping|keep-?alive)?\s*+", re.IGNORECASE)
"""What some gateways send as an event's data, in place of a comment."""
_OPENING_BRACE = ord("{")
_SMALL_REPLY = 1 << 20  # bytes, in which marks are not worth counting
_ALLOW_ARGUMENTS = (
    "properties",
    "additionalProperties",
    "patternProperties",
    "$ref",
    "anyOf",
    "oneOf",
    "allOf",
)
MAX_TOKEN_COUNT = 1 << 40  # so that sums stay within a database's integers


class Framing(Protocol):
    """Splits a stream's bytes into events."""

    def feed(self, chunk: bytes) -> list[bytes]: ...
    def rest(self) -> list[bytes]: ...


class Decoder(ABC):
    """Provisional. Reads one reply, streamed or not. It does no I/O.

    The back end calls `feed` with each chunk of the response, and then `finish`. A subclass
    implements `read_event` for a stream, `read_body` for an unstreamed reply, and `reply`. It must
    set `complete` when a stream's finish marker comes, or the reply counts as cut short.
    """

    def __init__(
        self, producer: str, names: Names, content_type: str, think_tag: ThinkTag = "think"
    ) -> None:
        self.producer, self.names = producer, names
        self.tools: Sequence[Declaration] = ()
        """Those that the request declared, if known."""
        self.stream_arguments = False
        """Someone reads calls' arguments live, so `emit_arguments` is worth calling."""
        self.complete = False
        """A finish marker has come, so the reply is whole."""
        self.closed = False
        """The stream's last event has come."""
        self.events = 0
        self._framing = self.framing(content_type)
        self._body: list[bytes] = []
        self._size = self._marks = 0
        self._deltas: list[Delta] = []
        self._lenient = False
        """The lenient parser was needed, so text may hold lone surrogates."""
        self._pending_surrogate = ""
        self._think_tag = think_tag
        self._splitter: ThinkSplitter | None = ThinkSplitter(think_tag)
        """None once the answer has begun."""
        self._thought_in_tags = False

    def framing(self, content_type: str) -> Framing | None:
        """How a response of this type splits into events. None if it is not a stream."""
        return EventStream() if "event-stream" in content_type.lower() else None

    @abstractmethod
    def read_event(self, data: bytes) -> None:
        """Take one event of a stream."""

    @abstractmethod
    def read_body(self, body: bytes) -> None:
        """Take a reply that was not streamed."""

    @abstractmethod
    def reply(self) -> Reply:
        """Put together what was taken, with `build`."""

    def feed(self, chunk: bytes) -> list[Delta]:
        """Read the next bytes of the response, and return the deltas that they complete."""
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
        if not (self.events or events) and self._size <= _SMALL_REPLY:
            self._body.append(chunk)  # it may be an error that is only labelled as a stream
        self._dispatch(events)
        if not self.closed:
            self.after_read()
        deltas, self._deltas = self._deltas, []
        return deltas

    def _dispatch(self, events: list[bytes], *, maybe_truncated: bool = False) -> None:
        self.events += len(events)
        try:
            for data in events:
                if data and not self.closed:
                    if type(data) is ErrorEvent:
                        raise provider_error(bytes(data))
                    if data[0] != _OPENING_BRACE and _KEEP_ALIVE.fullmatch(data):
                        self.events -= 1  # it does not put off the timeout
                    else:
                        self.read_event(data)
        except _UNREADABLE as error:
            if not maybe_truncated:
                raise _unreadable(error, data) from None

    def _check_size(self, chunk: bytes) -> None:
        if self._size > MAX_REPLY_BYTES:
            _reject_oversized(f"is over {MAX_REPLY_BYTES >> 20} MB")
        if self._framing and self.events > MAX_REPLY_EVENTS:
            _reject_oversized(f"has over {MAX_REPLY_EVENTS:,} events")
        self._marks += len(chunk) - len(chunk.translate(None, b"[{,\r\n"))
        if self._marks > MAX_REPLY_MARKS:
            _reject_oversized(f"has over {MAX_REPLY_MARKS:,} brackets, commas and lines")

    def finish(self) -> list[Delta | Reply]:
        """The last deltas, then the reply. Raises unless the reply is whole."""
        body = b"".join(self._body).removeprefix(b"\xef\xbb\xbf")
        if self._framing is None and _EVENT_STREAM.match(body):  # under another content type
            self._framing, self._body, self._size, self._marks = EventStream(), [], 0, 0
            self._deltas = self.feed(body)
        try:
            if self._framing is None:
                self.read_body(body)
            elif not self.closed:
                self._finish_stream(self._framing)
            reply = self.reply()
        except _UNREADABLE as error:
            raise_if_error(body)
            raise _unreadable(error, body) from None
        except ProviderError as error:
            if error.status is None:  # not the server's own words
                raise_if_error(body)
            raise
        return [*self._deltas, reply]

    def _finish_stream(self, framing: Framing) -> None:
        self._dispatch(framing.rest(), maybe_truncated=True)
        if not self.complete:
            raise ProviderError("The stream ended before the reply did.", kind="cut_short")

    def load(self, data: bytes | msgspec.Raw, shape: Any = Any) -> Any:
        """Parse JSON, even with the lone surrogates and broken UTF-8 that some servers send."""
        try:
            return msgspec.json.decode(data, type=shape)
        except ValueError:
            self._lenient = True
            text = bytes(data).decode(errors="replace")
            return msgspec.convert(json.loads(text, strict=False), shape)

    def emit_text(self, text: str) -> None:
        """Pass on a piece of the answer, live."""
        if self._lenient or type(text) is not str:
            text = self._complete_characters(text)
        if (splitter := self._splitter) is None:
            self._deltas.append(TextDelta(text))
            return
        self._emit_split(*splitter.feed(text))
        self._thought_in_tags = splitter.found
        if splitter.state == "answer":
            self._splitter = None

    def _emit_split(self, thought: str, answer: str) -> None:
        if thought:
            self._deltas.append(ReasoningDelta(thought))
        if answer:
            self._deltas.append(TextDelta(answer))

    def emit_reasoning(self, text: str) -> None:
        """Pass on a piece of the model's reasoning, live."""
        if self._lenient or type(text) is not str:
            text = self._complete_characters(text)
        self._deltas.append(ReasoningDelta(text))

    def emit_arguments(self, index: int, wire_name: str, text: str) -> None:
        """Pass on a piece of the arguments of the reply's call number `index`, live.

        What is not passed on in this way is shown when the reply is whole.
        """
        if self._lenient or type(text) is not str:
            text = self._complete_characters(text)
        if text and (name := self.names.verbatim.get(wire_name)):
            self._deltas.append(ArgumentsDelta(index, name, text))

    def _complete_characters(self, text: str) -> str:
        """Raises `TypeError` for what is not text."""
        text, self._pending_surrogate = self._pending_surrogate + text, ""
        if "\ud800" <= text[-1:] <= "\udbff":
            text, self._pending_surrogate = text[:-1], text[-1]
        return fix_surrogates(text)

    def after_read(self) -> None:  # noqa: B027
        """Emit what is cheaper to work out once for a read's events. The last read skips it."""

    def emit_call_ready(self, index: int, call: ToolCall) -> None:
        """Announce that the reply's call number `index` is whole and that the next has begun."""
        call = self.names.own_call(call)
        self._deltas.append(CallReady(index, _sanitized(call) if self._lenient else call))

    def check_ended_without_arguments(self, wire_name: str) -> None:
        """For a call that got no arguments, in a stream that does not say that it was finished.

        A gateway ends a stream politely when its own connection breaks. The call is whole only if
        there was nothing more to say.
        """
        name = self.names.own(wire_name)
        schema = next((tool.schema for tool in self.tools if tool.name == name), None)
        if schema is None or any(map(schema.get, _ALLOW_ARGUMENTS)):
            raise ProviderError("The stream ended before a call's arguments.", kind="cut_short")

    def count_calls(self, count: int) -> None:
        """Raise if a reply may not have this many calls."""
        if count > MAX_CALLS_PER_REPLY:
            _reject_oversized(f"has over {MAX_CALLS_PER_REPLY} calls")

    def count_parts(self, count: int) -> None:
        """Raise if a reply may not have this many parts."""
        if count > MAX_REPLY_PARTS:
            _reject_oversized(f"has over {MAX_REPLY_PARTS:,} parts")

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
        parts = self._with_think_tags_read(parts, ending)
        own = list(parts)
        calls = []
        attached = [opaque] if opaque else []
        for position, part in enumerate(parts):
            if part.opaque:
                attached.append(part.opaque)
            if type(part) is ToolCall:
                calls.append((position, part))
        self.count_calls(len(calls))
        for position, call in calls:
            call = self.names.own_call(call)
            may_be_unfinished = position == calls[-1][0] or not call.arguments.strip()
            cut_off = ending == "length" and may_be_unfinished
            own[position] = replace(call, cut_off=True) if cut_off else call
        if type(refusal) is not str or not (stop is None or type(stop) is str):
            raise TypeError("the reason for the reply's end is not text")
        turn = Assistant(tuple(own), self.producer, opaque)
        reply = Reply(turn, _valid_usage(usage), stop, ending, "", refusal)
        if attached and (self._lenient or len(encode(attached)) > 2 * MAX_NESTING):
            check_depth(attached)
        return _sanitized(reply) if self._lenient else reply

    def _with_think_tags_read(self, parts: Sequence[Part], ending: FinishReason) -> Sequence[Part]:
        if splitter := self._splitter:
            self._emit_split(*splitter.rest())
            never_closed = splitter.state == "thinking" and ending == "done"
            if never_closed and not any(isinstance(part, ToolCall) for part in parts):
                # Kimi on Bedrock opens the tag and then answers, so this is all that it has to say.
                self._emit_split("", "".join(p.text for p in parts if isinstance(p, Text)))
                return parts
        return with_reasoning_apart(parts, self._think_tag) if self._thought_in_tags else parts


def _valid_usage(usage: Usage) -> Usage:
    """A figure that cannot be true counts as not reported."""
    if all(0 < figure < MAX_TOKEN_COUNT for figure in filter(None, astuple(usage))):
        return usage
    counts = asdict(usage)
    cost = counts.pop("cost")
    if cost is not None and not 0 <= cost < math.inf:
        usage = replace(usage, cost=None)
    for name, count in counts.items():
        if not 0 <= count < MAX_TOKEN_COUNT:
            usage = replace(usage, **{name: 0})
    return usage


def _sanitized(value: V) -> V:
    """Without what the lenient parser lets in and JSON in UTF-8 cannot carry."""
    text = fix_surrogates(json.dumps(msgspec.to_builtins(value), ensure_ascii=False))
    return msgspec.json.decode(encode(json.loads(text)), type=type(value))


def _reject_oversized(excess: str) -> NoReturn:
    raise ProviderError(f"The reply {excess}.", kind="invalid_reply")


def _unreadable(error: Exception, data: bytes) -> ProviderError:
    start = truncate(" ".join(data[:2000].decode(errors="replace").split()), 300)
    why = truncate(f"{type(error).__name__}: {fix_surrogates(str(error))}", 300)
    failure = ProviderError(f"The reply cannot be read ({why}): {start}", kind="invalid_reply")
    failure.retryable = True  # gateways garble and truncate
    return failure
