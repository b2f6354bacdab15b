"""Gemini Interactions: replies."""

import re
from typing import Any

import msgspec
from msgspec import Raw, Struct, field

from toolturn._util.limits import MAX_CALLS_PER_REPLY
from toolturn._util.text import is_object
from toolturn.core.messages import (
    FinishReason,
    Part,
    ProviderItem,
    Reasoning,
    Reply,
    Text,
    ToolCall,
    Usage,
)
from toolturn.errors import ProviderError
from toolturn.providers.codec import Json
from toolturn.providers.decoder import Decoder
from toolturn.providers.echoes import Streamed, find_echoes
from toolturn.providers.failures import provider_error, raise_if_error
from toolturn.providers.google.replies import (
    ANYTHING,
    FINISH_REASONS,
    argument_text,
    load_exactly,
    usage,
)
from toolturn.providers.names import Names

_UNDER_WAY = ("in_progress", "queued")
_CUT = ("incomplete", "budget_exceeded", "requires_continuation")
_FAILED = ("failed", "cancelled")
_OVER = ("completed", "requires_action", *_CUT, *_FAILED)
_MEDIA = ("image", "audio", "video", "document")
_ANNOTATIONS = ("text_annotation_delta", "image_annotation_delta")


class _Interaction(Struct, gc=False):
    status: str | None = None
    steps: list[dict[str, Raw]] | None = None
    usage: Json | None = None
    continuation_token: str | None = None
    error: Any = None
    errors: list[Any] | None = None


class _Event(Struct, gc=False):
    event_type: str = ""
    index: int = 0
    delta: Json | None = None
    step: dict[str, Raw] | None = None
    interaction: _Interaction | None = None
    status: str | None = None
    usage: Json | None = None
    continuation_token: str | None = None
    error: Any = None


_event = msgspec.json.Decoder(_Event)
_interaction = msgspec.json.Decoder(_Interaction)


class _PartialStep(Struct):
    """One step of a reply, put together from its deltas."""

    step: Json
    arguments: str = "{}"
    """A call's, as the step itself gave them."""
    finished: bool = False
    index: int | None = None
    call_number: int = 0
    """A call's place among those of the reply."""
    pieces: list[str] = field(default_factory=list)
    """The text or arguments that have come, and are not yet in `step`."""
    signature: list[str] = field(default_factory=list)
    annotations: list[Json] = field(default_factory=list)

    @classmethod
    def of(cls, step: dict[str, Raw], *, finished: bool = False) -> "_PartialStep":
        is_call = load_exactly(ANYTHING, step.get("type", Raw(b"null"))) == "function_call"
        arguments = argument_text(step.pop("arguments", Raw())) if is_call else "{}"
        fields = {key: load_exactly(ANYTHING, raw) for key, raw in step.items()}
        return cls(_present_fields(fields), arguments, finished)

    @property
    def kind(self) -> Any:
        return self.step.get("type")

    def merged_step(self) -> Json:
        """The step, with what has been streamed."""
        step = self.step
        if self.signature:
            step["signature"] = "".join(self.signature)
            self.signature.clear()
        if self.pieces and self.kind != "function_call":
            content = step.setdefault("summary" if self.kind == "thought" else "content", [])
            content.append({"type": "text", "text": "".join(self.pieces)})
            self.pieces.clear()
        if self.annotations and step.get("content"):
            step["content"][-1].setdefault("annotations", []).extend(self.annotations)
            self.annotations.clear()
        return step

    def call(self) -> ToolCall:
        step = self.merged_step()
        streamed = "".join(self.pieces)
        whole = is_object(streamed)
        arguments = argument_text(Raw(streamed)) if whole else streamed or self.arguments
        opaque = _without(step, "type", "id", "name") or None
        cut_off = not (self.finished or whole)
        return ToolCall(
            str(step.get("id", "")), str(step.get("name", "")), arguments, opaque, cut_off
        )

    def text(self) -> Text:
        step = self.merged_step()
        opaque = _without(step, "type")
        if all(item.keys() <= {"type", "text"} for item in opaque.get("content", ())):
            opaque.pop("content", None)
        return Text(_text_of(step.get("content")), opaque or None)


def _present_fields(fields: Json) -> Json:
    """A streamed step starts with an empty signature, which an unstreamed one does not have."""
    return {k: v for k, v in fields.items() if v is not None and (k, v) != ("signature", "")}


def _without(step: Json, *known: str) -> Json:
    return {key: value for key, value in step.items() if key not in known}


def _text_of(content: list[Json] | None) -> str:
    return "".join(item.get("text") or "" for item in content or () if item.get("type") == "text")


class InteractionsDecoder(Decoder):
    def __init__(self, producer: str, names: Names, content_type: str) -> None:
        super().__init__(producer, names, content_type)
        self._partials: list[_PartialStep] = []
        self._by_index: dict[int, _PartialStep] = {}
        self._calls: list[_PartialStep] = []
        self._announced = 0
        self._end = _Interaction()
        self._discarded: tuple[FinishReason, str] | None = None
        """The finish reason and the message of a reply that was blocked or malformed."""

    def read_event(self, data: bytes) -> None:
        if data == b"[DONE]":
            return
        event = load_exactly(_event, data)
        kind, end = event.event_type, self._end
        end.usage = event.usage or end.usage
        if kind == "step.delta":
            if event.delta:
                self._delta(event.index, event.delta)
        elif kind == "step.start" and event.step:
            self._show(self._open(event.index, _PartialStep.of(event.step)))
            self._announce()
        elif kind == "step.stop" and event.index in self._by_index:
            self._by_index[event.index].finished = True
            self._announce()
        elif kind == "interaction.completed":
            self._conclude(event.interaction or _Interaction())
        elif kind == "interaction.status_update":
            end.status = event.status
            end.continuation_token = event.continuation_token or end.continuation_token
            self.complete = event.status in _OVER
        elif event.error or kind == "error":
            self._fail(event.error or data)
        elif not kind:
            raise_if_error(data)

    def read_body(self, body: bytes) -> None:
        if body.lstrip().startswith(b"["):  # Google wraps some errors in a list
            raise provider_error(body)
        interaction = load_exactly(_interaction, body)
        if not (interaction.status or interaction.steps or interaction.error):
            raise ProviderError("The reply failed, with no steps in it.", kind="server")
        self._conclude(interaction)

    def _open(self, index: int, partial: _PartialStep) -> _PartialStep:
        partial.index = index
        self._by_index[index] = partial
        self._partials.append(partial)
        self.count_parts(len(self._partials))
        if partial.kind == "function_call":
            partial.call_number = len(self._calls)
            self._calls.append(partial)
            self.count_calls(len(self._calls))
        return partial

    def _show(self, partial: _PartialStep) -> None:
        if partial.kind == "model_output" and (text := _text_of(partial.step.get("content"))):
            self.emit_text(text)
        elif partial.kind == "thought" and (text := _text_of(partial.step.get("summary"))):
            self.emit_reasoning(text)

    def _delta(self, index: int, delta: Json) -> None:
        kind = delta.get("type", "")
        partial = self._by_index.get(index)
        if partial is None:
            partial = self._open(index, _PartialStep({"type": _step_type(kind)}))
        if kind == "text":
            if text := delta.get("text"):
                partial.pieces.append(text)
                self.emit_text(text)
        elif kind == "arguments_delta":
            partial.pieces.append(text := delta.get("arguments") or "")
            if self.stream_arguments:
                self.emit_arguments(partial.call_number, str(partial.step.get("name")), text)
        elif kind == "thought_signature":
            partial.signature.append(delta.get("signature") or "")
        elif kind == "thought_summary":
            content = delta.get("content") or {}
            if text := content.get("text"):
                partial.pieces.append(text)
                self.emit_reasoning(text)
            elif content.get("type") in _MEDIA:
                partial.merged_step().setdefault("summary", []).append(content)
        elif kind in _ANNOTATIONS:
            partial.annotations += delta.get("annotations") or ()
        elif kind in _MEDIA:
            partial.merged_step().setdefault("content", []).append(delta)
        elif kind == partial.kind:  # a tool that the provider runs
            partial.step.update(_present_fields(delta))

    def _announce(self) -> None:
        while self._announced < len(self._calls) - 1:
            partial = self._calls[self._announced]
            if not partial.finished or partial.step.get("name", "") not in self.names:
                break
            if not is_object((call := partial.call()).arguments):
                self._announced = MAX_CALLS_PER_REPLY  # the rest wait for the end
                break
            self.emit_call_ready(self._announced, call)
            self._announced += 1

    def _fail(self, error: Any) -> None:
        """A blocked or malformed generation is reported as an error, with a code of its own."""
        code = str(error.get("code") or "") if isinstance(error, dict) else ""
        word = re.split("[/#:]", code)[-1]  # a code may be a URI
        if (ending := FINISH_REASONS.get(word.upper())) not in ("refusal", "malformed"):
            raise provider_error(error if isinstance(error, bytes) else {"error": error})
        self._end.status = code
        self._discarded = ending, str(error.get("message") or "")
        self.complete = self.closed = True

    def _conclude(self, interaction: _Interaction) -> None:
        end = self._end
        interaction.usage = interaction.usage or end.usage
        interaction.status = interaction.status or end.status or "completed"
        self._end = interaction
        self.complete = self.closed = True
        self._restate([_PartialStep.of(step, finished=True) for step in interaction.steps or ()])

    def _restate(self, final: list[_PartialStep]) -> None:
        """The final list of steps outranks the stream, but erases nothing."""
        if prompts := [i for i, partial in enumerate(final) if partial.kind == "user_input"]:
            final = final[prompts[-1] + 1 :]
        streamed = [partial for partial in self._without_echoes() if partial.kind != "user_input"]
        if len(final) < len(streamed):
            return
        for partial, earlier in zip(final, streamed, strict=False):
            if earlier.kind == partial.kind:
                if partial.kind == "function_call" and partial.arguments == "{}":
                    partial.arguments = earlier.call().arguments
                partial.step = earlier.merged_step() | partial.step
        for partial in final[len(streamed) :]:
            self._show(partial)
        self._partials = final

    def reply(self) -> Reply:
        if not self._discarded:
            self._check_for_failure()
        end, parts = self._end, self._parts()
        ending, detail = self._discarded or (self._finish_reason(parts), "")
        opaque = {"continuation": end.continuation_token} if ending == "continue" else None
        refusal = detail if ending == "refusal" else ""
        counted = _usage(end.usage or {})
        return self.build(parts, counted, end.status, ending, opaque=opaque, refusal=refusal)

    def _check_for_failure(self) -> None:
        end = self._end
        errors = [end.error]
        if end.status in _FAILED:  # otherwise `errors` holds only diagnostics
            errors += end.errors or ()
        errors += [d.step.get("error") for d in self._partials if d.kind == "model_output"]
        if error := next(filter(None, errors), None):
            self._fail(error)
        elif end.status in _FAILED:
            raise ProviderError(f"The reply ended with status {end.status!r}.", kind="server")

    def _finish_reason(self, parts: list[Part]) -> FinishReason:
        status = self._end.status
        has_calls = any(isinstance(part, ToolCall) for part in parts)
        if status == "requires_continuation" and self._end.continuation_token and not has_calls:
            return "continue"
        if status in _CUT:
            return "length"
        if status in _UNDER_WAY or (status == "requires_action" and not has_calls):
            return "malformed"
        return "done"

    def _without_echoes(self) -> list[_PartialStep]:
        streamed = [
            Streamed(
                (call.index, str(call.step.get("name"))),
                has_arguments=any(call.pieces) or call.arguments != "{}",
                closed=call.finished,
            )
            for call in self._calls
        ]
        echoes = {id(self._calls[position]) for position in find_echoes(streamed)}
        return [partial for partial in self._partials if id(partial) not in echoes]

    def _parts(self) -> list[Part]:
        # A call that the same reply answers was run by the provider.
        answered = {d.step.get("call_id") for d in self._partials if d.kind == "function_result"}
        parts: list[Part] = []
        for partial in self._without_echoes():
            step = partial.merged_step()
            if partial.kind == "function_call":
                call = partial.call()
                if call.id in answered:
                    arguments = self.load(call.arguments.encode())
                    parts.append(ProviderItem(step | {"arguments": arguments}))
                else:
                    parts.append(call)
            elif partial.kind == "model_output":
                parts.append(partial.text())
            elif partial.kind == "thought":
                parts.append(Reasoning(_text_of(step.get("summary")), step))
            elif partial.kind and partial.kind != "user_input":
                parts.append(ProviderItem(step))
        return parts


def _step_type(delta_type: str) -> str:
    """The type of a step that begins with a delta, and no `step.start`."""
    if delta_type == "arguments_delta":
        raise LookupError("arguments came for a call that never began")
    if delta_type in ("text", *_MEDIA, *_ANNOTATIONS):
        return "model_output"
    return "thought" if "thought" in delta_type else delta_type


def _usage(counts: Json) -> Usage:
    def total(kind: str) -> int:
        return int(counts.get(f"total_{kind}_tokens") or 0)

    return usage(
        prompt=total("input"),
        tool_use=total("tool_use"),
        cached=total("cached"),
        answer=total("output"),
        thoughts=total("thought"),
    )
