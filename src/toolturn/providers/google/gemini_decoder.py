"""Gemini generateContent: replies."""

import itertools
import json
import re
from typing import Any

import msgspec
from msgspec import Raw, Struct, field

from toolturn._util.text import encode
from toolturn.core.messages import (
    FinishReason,
    Part,
    ProviderItem,
    Reasoning,
    Reply,
    Text,
    ToolCall,
)
from toolturn.errors import ProviderError
from toolturn.providers.codec import Json
from toolturn.providers.decoder import Decoder
from toolturn.providers.failures import provider_error, raise_if_error
from toolturn.providers.google.replies import (
    ANYTHING,
    FINISH_REASONS,
    argument_text,
    load_exactly,
    usage,
)
from toolturn.providers.names import Names

_NO_REASON = (None, "", "FINISH_REASON_UNSPECIFIED")


_STEP = re.compile(r"""\.([^.\[]+)|\[(\d+)\]|\[(['"])((?:\\.|(?!\3)[^\\])*+)\3\]""")
_NULL = Raw(b"null")


class _PartialArg(Struct, rename="camel", gc=False):
    """Vertex can stream arguments a value at a time, each under its JSON path."""

    json_path: str
    string_value: str | None = None
    number_value: Raw = _NULL
    bool_value: bool | None = None

    @property
    def value(self) -> str | Raw | bool | None:
        if self.string_value is not None:
            return self.string_value
        return self.bool_value if self.number_value == _NULL else self.number_value


def _assemble_arguments(pieces: list[_PartialArg], whole: Raw) -> Raw:
    """The arguments as JSON text, after those that came `whole`."""
    by_path: dict[str, list[Any]] = {}
    for piece in pieces:
        values = by_path.setdefault(piece.json_path, [])
        # A piece with no value is a null if it is the only one. Otherwise it just ends a string.
        if piece.value is not None:
            values.append(piece.value)
    root: Json = {}
    for path, values in by_path.items():
        value = "".join(values) if len(values) > 1 else next(iter(values), None)
        _put(root, _steps(path), value)
    earlier = msgspec.json.decode(whole or b"{}", type=dict[str, Raw] | None)
    return Raw(encode((earlier or {}) | root))


def _put(node: Any, steps: list[str | int], value: Any) -> None:
    for step, following in itertools.pairwise(steps):
        node = _child(node, step, [] if isinstance(following, int) else {})
    if _child(node, steps[-1], value) is not value:
        raise ValueError("an argument was given twice")


def _child(node: Any, step: str | int, default: Any) -> Any:
    if isinstance(step, str):
        return node.setdefault(step, default)
    if step == len(node):
        node.append(default)
    return node[step]


def _steps(path: str) -> list[str | int]:
    """The keys and indexes of a path such as `$.stops[0]['sea level']`."""
    steps: list[str | int] = []
    position = 1
    while path.startswith("$") and (found := _STEP.match(path, position)):
        name, index, _, quoted = found.groups()
        steps.append(int(index) if index else name or _unescaped(quoted))
        position = found.end()
    if not steps or position < len(path):
        raise ValueError(f"{path!r} is not the path of an argument")
    return steps


def _unescaped(key: str) -> str:
    def character(escape: re.Match[str]) -> str:
        return "'" if escape[0] == "\\'" else json.loads(f'"{escape[0]}"')

    return re.sub(r"(?:\\u....)+|\\.", character, key)


class _CamelCase(Struct, rename="camel", gc=False):
    pass


class _Content(_CamelCase):
    parts: list[dict[str, Raw]] | None = None


class _Candidate(_CamelCase):
    content: _Content | None = None
    index: int | None = 0
    finish_reason: str | None = None
    finish_message: str | None = None
    continuation_token: str | None = None


class _Usage(_CamelCase):
    prompt: int | None = field(default=0, name="promptTokenCount")
    tool_use: int | None = field(default=0, name="toolUsePromptTokenCount")
    cached: int | None = field(default=0, name="cachedContentTokenCount")
    answer: int | None = field(default=0, name="candidatesTokenCount")
    thoughts: int | None = field(default=0, name="thoughtsTokenCount")

    def update(self, later: "_Usage") -> None:
        """Each chunk restates the totals, but a later one may leave out those of the input."""
        self.prompt = later.prompt or self.prompt
        self.tool_use = later.tool_use or self.tool_use
        self.cached = later.cached or self.cached
        if later.prompt or later.answer:
            self.answer = later.answer
            self.thoughts = later.thoughts


class _Chunk(_CamelCase):
    candidates: list[_Candidate] | None = None
    usage_metadata: _Usage | None = None
    prompt_feedback: Json | None = None
    error: Any = None


class _Function(_CamelCase):
    id: str | None = None
    name: str | None = None
    args: Raw = Raw()
    partial_args: list[_PartialArg] | None = None
    will_continue: bool | None = None


class _Passage(Struct):
    """Text or thought that comes in pieces."""

    thought: bool
    pieces: list[str]
    opaque: Json


class _Call(Struct):
    """On Vertex, a call can come in several parts."""

    function: _Function
    opaque: Json

    def awaits(self, later: _Function) -> bool:
        own = self.function
        # With its name, a part may have a fresh id: taken for a new call, it would lack arguments.
        same = later.name == own.name if later.name else later.id in (None, "", own.id)
        return same and bool(own.will_continue)

    def extend(self, later: _Function, opaque: Json) -> None:
        own = self.function
        self.opaque |= opaque
        own.will_continue = later.will_continue
        own.args = later.args or own.args
        own.partial_args = own.partial_args or []
        own.partial_args += later.partial_args or ()

    def finished(self) -> ToolCall:
        function = self.function
        given = function.args
        if function.partial_args:
            given = _assemble_arguments(function.partial_args, given)
        arguments = argument_text(given)
        opaque = self.opaque | ({"functionCall": {"id": function.id}} if function.id else {})
        cut_off = bool(function.will_continue)
        return ToolCall(function.id or "", function.name or "", arguments, opaque or None, cut_off)


_chunk = msgspec.json.Decoder(_Chunk)
_body = msgspec.json.Decoder(_Chunk | list[_Chunk])
_function = msgspec.json.Decoder(_Function)


class GeminiDecoder(Decoder):
    def __init__(self, producer: str, names: Names, content_type: str) -> None:
        super().__init__(producer, names, content_type)
        self._parts: list[_Passage | _Call | ProviderItem] = []
        self._calls: list[_Call] = []
        self._announced = 0
        self._counts = _Usage()
        self._stop: str | None = None
        self._stop_message: str | None = None
        self._token: str | None = None
        self._blocked = False

    def read_event(self, data: bytes) -> None:
        if data != b"[DONE]":
            self._take(chunk := load_exactly(_chunk, data))
            if not (chunk.candidates or chunk.usage_metadata):
                raise_if_error(data)
        # The last call waits: a token limit may yet cut it off.
        while not self.complete and self._announced < len(self._calls) - 1:
            call = self._calls[self._announced]
            if call.function.will_continue:
                break
            self.emit_call_ready(self._announced, call.finished())
            self._announced += 1

    def read_body(self, body: bytes) -> None:
        loaded = load_exactly(_body, body)
        # A list is a stream from a server that ignores `alt=sse`.
        for chunk in loaded if isinstance(loaded, list) else [loaded]:
            self._take(chunk)
        if isinstance(loaded, list) and not self.complete:
            raise ProviderError("The stream ended before the reply did.", kind="cut_short")
        if not (self._parts or self.complete):
            raise ProviderError("The reply failed, with no candidate in it.", kind="server")

    def _take(self, chunk: _Chunk) -> None:
        if chunk.error:
            raise provider_error({"error": chunk.error})
        if chunk.usage_metadata:
            self._counts.update(chunk.usage_metadata)
        if feedback := chunk.prompt_feedback:
            self._feedback(feedback)
        for candidate in chunk.candidates or ():
            if candidate.index:
                continue
            for part in (candidate.content and candidate.content.parts) or ():
                self._part(part)
            self._token = candidate.continuation_token or self._token
            if candidate.finish_reason not in _NO_REASON:
                self.complete = True
                if not (
                    self._blocked or self._stop in FINISH_REASONS
                ):  # a later STOP does not undo it
                    self._stop = candidate.finish_reason
                    self._stop_message = candidate.finish_message

    def _feedback(self, feedback: Json) -> None:
        reason = feedback.get("blockReason")
        if reason and not reason.endswith("_UNSPECIFIED"):
            self._stop = reason
            self._stop_message = feedback.get("blockReasonMessage")
            self._blocked = self.complete = True

    def _part(self, part: dict[str, Raw]) -> None:
        function = part.pop("functionCall", None)
        opaque = {
            key: value
            for key, raw in part.items()
            if (value := load_exactly(ANYTHING, raw)) is not None
        }
        if function and bytes(function) != b"null":
            self._call(load_exactly(_function, function), opaque)
        elif "text" in opaque or opaque.keys() <= {"thought", "thoughtSignature"}:
            self._text(opaque.pop("text", ""), bool(opaque.pop("thought", False)), opaque)
        else:
            self._parts.append(ProviderItem(opaque))
        self.count_parts(len(self._parts))

    def _text(self, text: str, thought: bool, opaque: Json) -> None:
        if not isinstance(text, str):
            raise TypeError("a part's text is not a string")
        if text and thought:
            self.emit_reasoning(text)
        elif text:
            self.emit_text(text)
        last = self._parts[-1] if self._parts else None
        # A signed part is never joined to another, which would move its signature.
        if isinstance(last, _Passage) and last.thought == thought and not (opaque or last.opaque):
            last.pieces.append(text)
        elif text or opaque:
            self._parts.append(_Passage(thought, [text], opaque))

    def _call(self, function: _Function, opaque: Json) -> None:
        if self._calls and self._calls[-1].awaits(function):
            self._calls[-1].extend(function, opaque)
        else:
            call = _Call(function, opaque)
            self._calls.append(call)
            self._parts.append(call)
            self.count_calls(len(self._calls))
        if self.stream_arguments and not function.will_continue:
            whole = self._calls[-1].finished()
            self.emit_arguments(len(self._calls) - 1, whole.name, whole.arguments)

    def reply(self) -> Reply:
        parts = [_built(part) for part in self._parts]
        counts = msgspec.structs.asdict(self._counts)
        counted = usage(**{name: count or 0 for name, count in counts.items()})
        ending = self._finish_reason()
        opaque = {"continuation": self._token} if ending == "continue" else None
        refusal = (self._stop_message or "") if ending == "refusal" else ""
        return self.build(parts, counted, self._stop, ending, opaque=opaque, refusal=refusal)

    def _finish_reason(self) -> FinishReason:
        if self._blocked:
            return "refusal"
        if self._stop == "UNEXPECTED_TOOL_CALL" and self._calls:
            return "done"  # the call is whole, and its result tells the model what is wrong with it
        if self._stop in FINISH_REASONS:
            return FINISH_REASONS[self._stop]
        if self._stop == "CONTINUATION":
            return "continue" if self._token and not self._calls else "length"
        # With OTHER, say, nothing came, and not because all was said.
        return "done" if self._parts or self._stop == "STOP" else "malformed"


def _built(part: _Passage | _Call | ProviderItem) -> Part:
    if isinstance(part, _Passage):
        return (Reasoning if part.thought else Text)("".join(part.pieces), part.opaque or None)
    return part.finished() if isinstance(part, _Call) else part
