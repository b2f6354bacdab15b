"""Gemini Interactions: replies."""

import re
from typing import Any

import msgspec
from msgspec import Raw, Struct

from toolturn._util.limits import MAX_CALLS_PER_REPLY
from toolturn._util.text import is_object
from toolturn.core.messages import (
    FinishReason,
    Part,
    ProviderItem,
    Reasoning,
    Reply,
    ToolCall,
    Usage,
)
from toolturn.errors import ProviderError
from toolturn.providers.codec import Json
from toolturn.providers.decoder import Decoder
from toolturn.providers.failures import provider_error
from toolturn.providers.google.interactions_draft import Draft, given, text_of
from toolturn.providers.google.replies import ENDINGS, load_exactly, usage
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


class InteractionsDecoder(Decoder):
    def __init__(self, producer: str, names: Names, content_type: str) -> None:
        super().__init__(producer, names, content_type)
        self._drafts: list[Draft] = []
        self._by_index: dict[int, Draft] = {}
        self._calls: list[Draft] = []
        self._announced = 0
        self._end = _Interaction()
        self._void: tuple[FinishReason, str] | None = None
        """The ending and the message of a reply that was blocked or malformed."""

    def event(self, data: bytes) -> None:
        if data == b"[DONE]":
            return
        event = load_exactly(_event, data)
        kind, end = event.event_type, self._end
        end.usage = event.usage or end.usage
        if kind == "step.delta":
            if event.delta:
                self._delta(event.index, event.delta)
        elif kind == "step.start" and event.step:
            self._show(self._open(event.index, Draft.of(event.step)))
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

    def whole(self, body: bytes) -> None:
        if body.lstrip().startswith(b"["):  # Google wraps some errors in a list
            raise provider_error(body)
        interaction = load_exactly(_interaction, body)
        if not (interaction.status or interaction.steps or interaction.error):
            raise ProviderError("The reply failed, with no steps in it.", kind="server")
        self._conclude(interaction)

    def _open(self, index: int, draft: Draft) -> Draft:
        self._by_index[index] = draft
        self._drafts.append(draft)
        self.count_parts(len(self._drafts))
        if draft.kind == "function_call":
            self._calls.append(draft)
            self.count_calls(len(self._calls))
        return draft

    def _show(self, draft: Draft) -> None:
        if draft.kind == "model_output" and (text := text_of(draft.step.get("content"))):
            self.say(text)
        elif draft.kind == "thought" and (text := text_of(draft.step.get("summary"))):
            self.think(text)

    def _delta(self, index: int, delta: Json) -> None:
        kind = delta.get("type", "")
        draft = self._by_index.get(index)
        if draft is None:
            draft = self._open(index, Draft({"type": _step_type(kind)}))
        if kind == "text":
            if text := delta.get("text"):
                draft.pieces.append(text)
                self.say(text)
        elif kind == "arguments_delta":
            draft.pieces.append(delta.get("arguments") or "")
        elif kind == "thought_signature":
            draft.signature.append(delta.get("signature") or "")
        elif kind == "thought_summary":
            content = delta.get("content") or {}
            if text := content.get("text"):
                draft.pieces.append(text)
                self.think(text)
            elif content.get("type") in _MEDIA:
                draft.settled().setdefault("summary", []).append(content)
        elif kind in _ANNOTATIONS:
            draft.annotations += delta.get("annotations") or ()
        elif kind in _MEDIA:
            draft.settled().setdefault("content", []).append(delta)
        elif kind == draft.kind:  # a tool that the provider runs
            draft.step.update(given(delta))

    def _announce(self) -> None:
        while self._announced < len(self._calls) - 1:
            draft = self._calls[self._announced]
            if not draft.finished or draft.step.get("name", "") not in self.names:
                break
            if not is_object((call := draft.call()).arguments):
                self._announced = MAX_CALLS_PER_REPLY  # the rest wait for the end
                break
            self.ready(self._announced, call)
            self._announced += 1

    def _fail(self, error: Any) -> None:
        """A blocked or malformed generation is reported as an error, with a code of its own."""
        code = str(error.get("code") or "") if isinstance(error, dict) else ""
        word = re.split("[/#:]", code)[-1]  # a code may be a URI
        if (ending := ENDINGS.get(word.upper())) not in ("refusal", "malformed"):
            raise provider_error(error if isinstance(error, bytes) else {"error": error})
        self._end.status = code
        self._void = ending, str(error.get("message") or "")
        self.complete = self.closed = True

    def _conclude(self, interaction: _Interaction) -> None:
        end = self._end
        interaction.usage = interaction.usage or end.usage
        interaction.status = interaction.status or end.status or "completed"
        self._end = interaction
        self.complete = self.closed = True
        self._restate([Draft.of(step, finished=True) for step in interaction.steps or ()])

    def _restate(self, final: list[Draft]) -> None:
        """The final list of steps outranks the stream, but erases nothing."""
        if prompts := [i for i, draft in enumerate(final) if draft.kind == "user_input"]:
            final = final[prompts[-1] + 1 :]
        streamed = [draft for draft in self._drafts if draft.kind != "user_input"]
        if len(final) < len(streamed):
            return
        for draft, earlier in zip(final, streamed, strict=False):
            if earlier.kind == draft.kind:
                if draft.kind == "function_call" and draft.arguments == "{}":
                    draft.arguments = earlier.call().arguments
                draft.step = earlier.settled() | draft.step
        for draft in final[len(streamed) :]:
            self._show(draft)
        self._drafts = final

    def reply(self) -> Reply:
        if not self._void:
            self._check_for_failure()
        end, parts = self._end, self._parts()
        ending, said = self._void or (self._ending(parts), "")
        opaque = {"continuation": end.continuation_token} if ending == "continue" else None
        refusal = said if ending == "refusal" else ""
        counted = _usage(end.usage or {})
        return self.build(parts, counted, end.status, ending, opaque=opaque, refusal=refusal)

    def _check_for_failure(self) -> None:
        end = self._end
        errors = [end.error]
        if end.status in _FAILED:  # otherwise `errors` holds only diagnostics
            errors += end.errors or ()
        errors += [d.step.get("error") for d in self._drafts if d.kind == "model_output"]
        if error := next(filter(None, errors), None):
            self._fail(error)
        elif end.status in _FAILED:
            raise ProviderError(f"The reply ended with status {end.status!r}.", kind="server")

    def _ending(self, parts: list[Part]) -> FinishReason:
        status = self._end.status
        has_calls = any(isinstance(part, ToolCall) for part in parts)
        if status == "requires_continuation" and self._end.continuation_token and not has_calls:
            return "continue"
        if status in _CUT:
            return "length"
        if status in _UNDER_WAY or (status == "requires_action" and not has_calls):
            return "malformed"
        return "done"

    def _parts(self) -> list[Part]:
        # A call that the same reply answers was run by the provider.
        answered = {d.step.get("call_id") for d in self._drafts if d.kind == "function_result"}
        parts: list[Part] = []
        for draft in self._drafts:
            step = draft.settled()
            if draft.kind == "function_call":
                call = draft.call()
                if call.id in answered:
                    arguments = self.load(call.arguments.encode())
                    parts.append(ProviderItem(step | {"arguments": arguments}))
                else:
                    parts.append(call)
            elif draft.kind == "model_output":
                parts.append(draft.text())
            elif draft.kind == "thought":
                parts.append(Reasoning(text_of(step.get("summary")), step))
            elif draft.kind and draft.kind != "user_input":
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
