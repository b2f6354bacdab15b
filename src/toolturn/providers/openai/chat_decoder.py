"""OpenAI Chat Completions, and the many servers that resemble it: replies."""

from typing import Any

import msgspec
from msgspec import Struct

from toolturn._util.text import is_object
from toolturn.core.messages import FinishReason, Part, Reasoning, Reply, Text
from toolturn.errors import ContextOverflow, ProviderError
from toolturn.providers.decoder import Decoder
from toolturn.providers.failures import provider_error, raise_if_error
from toolturn.providers.names import Names
from toolturn.providers.openai.base import read_usage
from toolturn.providers.openai.chat_calls import CallAssembly, Fragment, PartialCall

_FINISH_REASONS: dict[str, FinishReason] = {
    **dict.fromkeys(("length", "max_tokens", "model_length"), "length"),
    **dict.fromkeys(("content_filter", "sensitive"), "refusal"),
    **dict.fromkeys(("malformed_function_call", "function_call_filter"), "malformed"),
}
_FAILED = ("error", "network_error", "insufficient_system_resource", "abort")
_OVERFLOWED = "model_context_window_exceeded"
_FINAL = {*_FINISH_REASONS, *_FAILED, _OVERFLOWED}
"""Finish reasons that a later "stop" does not undo."""
_TEXT_OF_DETAIL = {"reasoning.text": "text", "reasoning.summary": "summary"}


class _Message(Struct, gc=False):
    content: str | list[Any] | None = None
    tool_calls: list[Fragment] | None = None
    reasoning_content: str | None = None
    reasoning: Any = None
    reasoning_details: list[dict[str, Any]] | None = None
    extra_content: Any = None
    refusal: str | None = None


class _Choice(Struct, gc=False):
    delta: _Message | None = None
    message: _Message | None = None
    finish_reason: str | None = None
    index: int | None = 0
    error: Any = None


class _Chunk(Struct, gc=False):
    choices: list[_Choice] | None = None
    usage: dict[str, Any] | None = None
    x_groq: dict[str, Any] | None = None
    error: Any = None
    message: Any = None


_decode_chunk = msgspec.json.Decoder(_Chunk).decode


class ChatDecoder(Decoder):
    def __init__(self, producer: str, names: Names, content_type: str) -> None:
        super().__init__(producer, names, content_type)
        self._text: list[str] = []
        self._reasoning: dict[str, list[str]] = {}
        self._details: list[dict[str, Any]] = []
        self._opaque: dict[str, Any] = {}
        self._refusal: list[str] = []
        self._calls = CallAssembly(names)
        self._call_began = False
        self._announced = 0
        self._awaited: PartialCall | None = None
        self._usage: dict[str, Any] = {}
        self._stop: str | None = None
        self._answered = False

    def read_event(self, data: bytes) -> None:
        try:
            chunk = _decode_chunk(data)
        except ValueError:
            if data.strip() == b"[DONE]":
                self.complete = self.closed = True
                return
            chunk = self.load(data, _Chunk)
        if chunk.error or chunk.message:
            self._check(chunk, data)
        if usage := chunk.usage or (chunk.x_groq and chunk.x_groq.get("usage")):
            self._usage = usage  # cumulative where it is repeated
        if not chunk.choices:
            if not usage:
                raise_if_error(data)
            return
        for choice in chunk.choices:
            if not choice.index:
                self._choice(choice, choice.delta)

    def read_body(self, body: bytes) -> None:
        chunk = self.load(body, _Chunk)
        self._check(chunk, body)
        self._usage = chunk.usage or {}
        if chunk.choices:
            self._choice(chunk.choices[0], None)

    def _check(self, chunk: _Chunk, data: bytes) -> None:
        if chunk.error or (chunk.message and chunk.choices is None):
            raise provider_error(data)

    def _choice(self, choice: _Choice, delta: _Message | None) -> None:
        if choice.error:
            raise provider_error({"error": choice.error})
        # In a stream, `message` restates the deltas where there were any.
        if message := delta or (None if self._answered else choice.message):
            self._answered = True
            if content := message.content:
                if isinstance(content, str):
                    self._text.append(content)
                    self.emit_text(content)
                else:
                    self._content_parts(content)
            if message.tool_calls and self._calls.add(message.tool_calls, unstreamed=delta is None):
                self.count_calls(len(self._calls.partials))
                self._call_began = True
            if message.reasoning_content is not None:
                self._reason("reasoning_content", message.reasoning_content)
            elif message.reasoning and isinstance(message.reasoning, str):
                self._reason("reasoning", message.reasoning)
            if message.reasoning_details:
                self._add_details(message.reasoning_details, unstreamed=delta is None)
            if message.extra_content:
                self._opaque["extra_content"] = message.extra_content
            if message.refusal:
                self._refusal.append(message.refusal)
        if choice.finish_reason:
            self.complete = True
            if self._stop is None or _normalized(self._stop) not in _FINAL:
                self._stop = choice.finish_reason

    def _content_parts(self, parts: list[Any]) -> None:
        for part in parts:
            if (kind := part.get("type")) in ("thinking", "reasoning"):  # Mistral, Databricks
                thought = part.get(kind) or part.get("summary") or part.get("text") or ""
                if not isinstance(thought, str):
                    thought = "".join(piece.get("text", "") for piece in thought)
                self._reason("thinking", thought)
            elif text := part.get("text"):
                self._text.append(text)
                self.emit_text(text)

    def _reason(self, field: str, text: str) -> None:
        self._reasoning.setdefault(field, []).append(text)
        if text:
            self.emit_reasoning(text)

    def _add_details(self, details: list[dict[str, Any]], *, unstreamed: bool) -> None:
        """Join streamed pieces into the items that an unstreamed reply would have had."""
        for detail in details:
            last = self._details[-1] if self._details and not unstreamed else {}
            key = _TEXT_OF_DETAIL.get(detail.get("type", ""))
            same = all(last.get(field) == detail.get(field) for field in ("type", "index"))
            if key and same and not (last.get("signature") and detail.get(key)):
                text = last.pop(key, None) or ""
                text += detail.get(key) or ""
                last.update((field, value) for field, value in detail.items() if value)
                last[key] = text
            else:
                self._details.append(detail)

    def after_read(self) -> None:
        if self.stream_arguments:
            for position, name, text in self._calls.new_arguments():
                self.emit_arguments(position, name, text)
        if self._call_began:
            self._call_began = False
            self._announce_whole_calls()

    def _announce_whole_calls(self) -> None:
        partials = self._calls.partials
        while self._announced < len(partials) - 1:
            partial = partials[self._announced]
            if partial.repeats or (partial is self._awaited and not partial.is_complete()):
                break
            if not is_object((call := self._calls.call(partial)).arguments):
                self._awaited = partial
                break
            self.emit_call_ready(self._announced, call)
            self._announced += 1

    def reply(self) -> Reply:
        stop = _normalized(self._stop or "")
        if stop in _FAILED or not (self._answered or stop):
            why = f"finish reason {self._stop!r}" if stop else "no message in it"
            raise ProviderError(f"The reply failed, with {why}.", kind="server")
        if stop == _OVERFLOWED:
            raise ContextOverflow("The model's context window was exceeded.")
        parts: list[Part] = [Reasoning("".join(t), field) for field, t in self._reasoning.items()]
        if self._text:
            parts.append(Text("".join(self._text)))
        calls = self._calls.finish()
        if self._framing and not stop:
            for call in calls:
                if not call.arguments.strip():
                    self.check_ended_without_arguments(call.name)
        ending = _FINISH_REASONS.get(stop, "done")
        if self._refusal:
            ending = "refusal"
        elif stop in ("tool_calls", "function_call", "tool_use") and not calls:
            ending = "malformed"
        if self._details:
            self._opaque["reasoning_details"] = self._details
        return self.build(
            [*parts, *calls],
            read_usage(self._usage, "prompt_tokens", "completion_tokens"),
            self._stop,
            ending,
            opaque=self._opaque or None,
            refusal="".join(self._refusal),
        )


def _normalized(finish_reason: str) -> str:
    """Some servers write it in capitals, and some add a detail after a colon."""
    return finish_reason.partition(":")[0].lower()
