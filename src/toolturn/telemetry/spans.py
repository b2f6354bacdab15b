"""One run's journal as OpenTelemetry spans, by the GenAI conventions."""

import weakref
from collections.abc import Iterator, Sequence
from typing import Any

from opentelemetry import context, trace
from opentelemetry.trace import Span, SpanKind, StatusCode, Tracer

from toolturn._util.masking import Masker
from toolturn._util.text import encode
from toolturn.core.events import CallFinished, CallHeld, CallStarted, Entry, ModelReplied, RunEnded
from toolturn.core.messages import (
    Assistant,
    Media,
    Message,
    Note,
    Reasoning,
    Results,
    Text,
    ToolCall,
    User,
)
from toolturn.core.state import RunState
from toolturn.telemetry.call_log import arguments_of, finished_call

Attributes = dict[str, Any]

_PROVIDERS = {
    "openai-chat": "openai",
    "azure": "azure.ai.openai",
    "azure-chat": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "gemini": "gcp.gemini",
    "gemini-interactions": "gcp.gemini",
    "vertex": "gcp.vertex_ai",
    "mistral": "mistral_ai",
    "xai": "x_ai",
}


class RunSpans:
    """Listens to a run from its start or resumption to its next end."""

    def __init__(self, tracer: Tracer, masker: Masker, *, contents: bool) -> None:
        self._tracer, self._masker, self._contents = tracer, masker, contents
        self._parent = context.get_current()
        self._run: Span | None = None
        self._latest = 0.0
        self.call_spans: dict[str, Span] = {}

    def __call__(self, state: RunState, entry: Entry) -> None:
        # A Toolbox has no model: its calls belong directly to the caller's span.
        if self._run is None and state.start.model:
            self._begin(state, entry.time)
        match entry:
            case ModelReplied() if self._run:
                self._replied(state, entry)
            case CallStarted():
                self._end_call(entry.id, entry.time, "interrupted")  # an early start, discarded
                span = self._start_call(entry.name, entry.time, entry.parent, entry.effect)
                self.call_spans[entry.id] = span
            case CallFinished():
                self._finished(state, entry)
            case CallHeld():
                self._end_call(entry.id, entry.time, None)
            case RunEnded():
                self._ended(state, entry)
        self._latest = entry.time

    def _start(
        self,
        operation: str,
        subject: str,
        time: float,
        attributes: Attributes,
        parent: Span | None = None,
    ) -> Span:
        given = {key: value for key, value in attributes.items() if value is not None}
        return self._tracer.start_span(
            f"{operation} {subject}".rstrip(),
            trace.set_span_in_context(parent, self._parent) if parent else self._parent,
            SpanKind.CLIENT if operation == "chat" else SpanKind.INTERNAL,
            {"gen_ai.operation.name": operation, **given},
            start_time=int(time * 1e9),
        )

    def _begin(self, state: RunState, time: float) -> None:
        attributes = _addressed(state, state.start.model) | {"toolturn.run.id": state.start.id}
        span = self._run = self._start("invoke_agent", "", time, attributes)
        self._parent = trace.set_span_in_context(span, self._parent)
        # A worker that hands a run over records no end.
        weakref.finalize(self, lambda: span.is_recording() and span.end())

    def _start_chat(self, state: RunState, spec: str, time: float) -> Span:
        return self._start("chat", spec.partition(":")[2], time, _addressed(state, spec))

    def _replied(self, state: RunState, entry: ModelReplied) -> None:
        reply, usage = entry.reply, entry.reply.usage
        span = self._start_chat(state, reply.model, entry.asked)
        span.set_attributes(
            {
                "gen_ai.response.finish_reasons": [reply.stop or reply.ending],
                "gen_ai.usage.input_tokens": usage.input_tokens,
                "gen_ai.usage.output_tokens": usage.output_tokens,
                "gen_ai.usage.cache_read.input_tokens": usage.cache_read_tokens,
                "gen_ai.usage.cache_write.input_tokens": usage.cache_write_tokens,
                "gen_ai.usage.reasoning.output_tokens": usage.reasoning_tokens,
            }
        )
        if self._contents and span.is_recording():
            self._record_contents(span, state, entry)
        _end(span, entry.time, reply.ending if reply.discarded else None)

    def _record_contents(self, span: Span, state: RunState, entry: ModelReplied) -> None:
        reply, start = entry.reply, state.start
        # The state may be ahead of the entry.
        count = next((i for i, m in enumerate(state.messages) if m is reply.message), None)
        tools = [
            {
                "type": "function",
                "name": t.name,
                "description": t.description,
                "parameters": t.schema,
            }
            for t in (*start.tools, *state.added.values())
        ]
        finish = {"finish_reason": reply.stop or reply.ending}
        instructions = [{"type": "text", "content": start.instructions}] * bool(start.instructions)
        for name, value in {
            "input.messages": list(_conventional(state.messages[:count])),
            "output.messages": [message | finish for message in _conventional([reply.message])],
            "system_instructions": instructions,
            "tool.definitions": tools,
        }.items():
            if value:
                span.set_attribute(f"gen_ai.{name}", self._masker.error(encode(value).decode()))

    def _start_call(
        self, name: str, time: float, parent_id: str | None, effect: str | None = None
    ) -> Span:
        name = self._masker.error(name)
        attributes = {"gen_ai.tool.name": name, "gen_ai.tool.type": "function"}
        parent = self.call_spans.get(parent_id) if parent_id else None
        return self._start(
            "execute_tool", name, time, {**attributes, "toolturn.effect": effect}, parent
        )

    def _finished(self, state: RunState, entry: CallFinished) -> None:
        call = finished_call(state, entry.id)
        if entry.id not in self.call_spans:  # refused, denied, or answered by the application
            self.call_spans[entry.id] = self._start_call(call.name, entry.time, call.parent)
        span = self.call_spans[entry.id]
        span.set_attributes({"gen_ai.tool.call.id": call.request.id, "toolturn.call.id": call.id})
        if self._contents:
            span.set_attribute("gen_ai.tool.call.arguments", self._masker.error(arguments_of(call)))
            span.set_attribute("gen_ai.tool.call.result", self._masker.error(entry.result.text))
        self._end_call(entry.id, entry.time, entry.result.error)

    def _end_call(self, call_id: str, time: float, error: str | None) -> None:
        if span := self.call_spans.pop(call_id, None):
            _end(span, time, error)

    def _ended(self, state: RunState, entry: RunEnded) -> None:
        for call_id in list(self.call_spans):
            self._end_call(call_id, entry.time, "interrupted")
        if self._run is None:
            return
        # The message may quote the conversation, so only the type is always recorded.
        kind = (entry.error or "").partition(":")[0] or None
        said = entry.error if self._contents else None
        if state.request_failed(entry):
            _end(self._start_chat(state, state.start.model, self._latest), entry.time, kind, said)
        self._run.set_attribute("toolturn.run.status", entry.status)
        _end(self._run, entry.time, kind, said)


def _end(span: Span, time: float, error: str | None, description: str | None = None) -> None:
    if error:
        span.set_attribute("error.type", error)
        span.set_status(StatusCode.ERROR, description)
    span.end(int(time * 1e9))


def _addressed(state: RunState, spec: str) -> Attributes:
    service, _, model = spec.partition(":")
    return {
        "gen_ai.provider.name": _PROVIDERS.get(service, service),
        "gen_ai.request.model": model or None,
        "gen_ai.conversation.id": state.start.conversation,
    }


def _conventional(messages: Sequence[Message]) -> Iterator[dict[str, Any]]:
    for message in messages:
        if isinstance(message, User | Assistant):
            role = "user" if isinstance(message, User) else "assistant"
            yield {"role": role, "parts": list(filter(None, map(_part, message.parts)))}
        elif isinstance(message, Note):
            yield {"role": "user", "parts": [_part(Text(message.text))]}
        elif isinstance(message, Results):
            parts = [
                {"type": "tool_call_response", "id": result.call_id, "response": result.text}
                for result in message.results
            ]
            yield {"role": "tool", "parts": parts}


def _part(part: object) -> dict[str, Any] | None:
    """Neither the bytes of media nor opaque state."""
    match part:
        case Text() | Reasoning():
            return {"type": "text" if isinstance(part, Text) else "reasoning", "content": part.text}
        case ToolCall():
            call = {"id": part.id, "name": part.name, "arguments": part.arguments}
            return {"type": "tool_call", **call}
        case Media():
            return {"type": "media", "mime_type": part.media_type}
    return None
