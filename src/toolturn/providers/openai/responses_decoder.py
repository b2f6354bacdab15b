"""OpenAI Responses: replies."""

from typing import Any

import msgspec
from msgspec import Struct, field

from toolturn._util.limits import MAX_CALLS_PER_REPLY
from toolturn._util.text import encode, is_object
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
from toolturn.providers.failures import provider_error
from toolturn.providers.names import Names
from toolturn.providers.openai.base import read_usage
from toolturn.providers.openai.responses_computer import computer_arguments

_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed", "response.done")
_THOUGHT_DELTAS = ("response.reasoning_summary_text.delta", "response.reasoning_text.delta")
_OUTPUT_ONLY = ("created_by", "parsed_arguments")


class _Response(Struct, gc=False):
    status: str | int | None = None
    output: list[Json] | None = None
    usage: Json | None = None
    incomplete_details: Json | None = None
    error: Any = None


class _Event(Struct, gc=False):
    type: str = ""
    delta: Any = None
    output_index: int | None = None
    item_id: str | None = None
    summary_index: int | None = None
    arguments: Any = None
    item: Json | None = None
    response: _Response | None = None
    error: Any = None


class _Draft(Struct):
    index: int
    item: Json
    finished: bool = False
    pieces: list[str] = field(default_factory=list)
    """The text or arguments streamed so far."""
    section: int | None = None


_decode_event = msgspec.json.Decoder(_Event).decode


class ResponsesDecoder(Decoder):
    def __init__(
        self, producer: str, names: Names, content_type: str, computer: str | None
    ) -> None:
        super().__init__(producer, names, content_type)
        self._computer = computer
        self._drafts: list[_Draft] = []
        self._by_id: dict[str | None, _Draft] = {}
        self._by_index: dict[int | None, _Draft] = {}
        self._calls: list[_Draft] = []
        self._announced = 0
        self._refusal: list[str] = []
        self._response = _Response()

    def event(self, data: bytes) -> None:
        try:
            event = _decode_event(data)
        except ValueError:
            if data.strip() == b"[DONE]":
                return
            event = self.load(data, _Event)
        kind = event.type
        if kind == "response.output_text.delta":
            if event.delta and type(event.delta) is str:
                self._draft_of(event, "message").pieces.append(event.delta)
                self.say(event.delta)
        elif kind == "response.function_call_arguments.delta":
            self._draft_of(event, "function_call").pieces.append(event.delta or "")
        elif kind in _THOUGHT_DELTAS:
            self._thought(event)
        elif kind == "response.function_call_arguments.done":
            if event.arguments:
                self._draft_of(event, "function_call").item["arguments"] = event.arguments
        elif kind == "response.refusal.delta":
            self._refusal.append(event.delta or "")
        elif kind == "response.output_item.added" and event.item:
            known = self._by_index.get(event.output_index)
            sent_again = known and known.item == event.item and not (known.pieces or known.finished)
            if not (sent_again and event.item.get("id")):
                self._open(event.output_index, event.item)
            self._announce()
        elif kind == "response.output_item.done" and event.item:
            self._finish(self._match(event.output_index, event.item), event.item)
            self._announce()
        elif kind in _LAST_EVENTS:
            response = event.response or _Response()
            if not response.status or kind in ("response.failed", "response.incomplete"):
                response.status = kind.removeprefix("response.")
            self._conclude(response)
        elif event.error or kind in ("error", "response.error"):
            raise provider_error(data)

    def whole(self, body: bytes) -> None:
        response = self.load(body, _Response)
        if response.output is None and not response.error:
            if response.status not in ("incomplete", "queued", "in_progress"):
                raise provider_error(body)
        self._conclude(response)

    def _open(self, index: int | None, item: Json) -> _Draft:
        draft = _Draft(len(self._drafts) if index is None else index, item)
        self._drafts.append(draft)
        self.count_parts(len(self._drafts))
        self._by_index[draft.index] = self._by_index[None] = draft
        if item.get("id"):
            self._by_id[item["id"]] = draft
        if self._is_call(item):
            self._calls.append(draft)
            self.count_calls(len(self._calls))
        return draft

    def _is_call(self, item: Json) -> bool:
        kind = item.get("type")
        return kind == "function_call" or (kind == "computer_call" and bool(self._computer))

    def _known(self, index: int | None, item_id: str | None, kind: Any) -> _Draft | None:
        """Some gateways repeat an index, and others change or repeat an item's id."""
        named, placed = self._by_id.get(item_id), self._by_index.get(index)
        draft = placed if named is None or (placed and placed.item.get("id") == item_id) else named
        return draft if draft and draft.item.get("type") == kind else None

    def _draft_of(self, event: _Event, kind: str) -> _Draft:
        known = self._known(event.output_index, event.item_id, kind)
        return known or self._open(event.output_index, {"type": kind, "id": event.item_id})

    def _match(self, index: int | None, item: Json) -> _Draft:
        """The draft that a finished item completes, or a new one."""
        draft = self._known(index, item.get("id"), item.get("type"))
        if draft and draft.item.get("call_id") in (None, "", item.get("call_id")):
            same = draft.index == index or draft.item.get("id") == item.get("id") is not None
            if same or not draft.finished:
                return draft
        return self._open(index, item)

    def _finish(self, draft: _Draft, item: Json) -> None:
        if not item.get("arguments") and draft.item.get("arguments"):
            item["arguments"] = draft.item["arguments"]
        draft.item, draft.finished = item, True
        if not draft.pieces:  # nothing of it has been shown
            if item.get("type") == "message" and (text := _joined(item, "output_text")):
                draft.pieces.append(text)
                self.say(text)
            elif item.get("type") == "reasoning" and (text := _thought_text(item)):
                draft.pieces.append(text)
                self.think(text)

    def _thought(self, event: _Event) -> None:
        draft = self._draft_of(event, "reasoning")
        if (text := event.delta) and type(text) is str:
            if draft.pieces and event.summary_index != draft.section:
                text = f"\n\n{text}"
            draft.section = event.summary_index
            draft.pieces.append(text)
            self.think(text)

    def _announce(self) -> None:
        while self._announced < len(self._calls) - 1:
            draft = self._calls[self._announced]
            if not draft.finished:
                break
            call = self._call(draft)
            if call.cut_off or not is_object(call.arguments):
                self._announced = MAX_CALLS_PER_REPLY  # the rest wait for the end
                break
            self.ready(self._announced, call)
            self._announced += 1

    def _conclude(self, response: _Response) -> None:
        if response.error:
            raise provider_error({"error": response.error})
        if response.status in ("failed", "cancelled"):
            raise ProviderError(f"The reply ended with status {response.status!r}.", kind="server")
        streamed = {call.item["call_id"]: call for call in self._calls if call.item.get("call_id")}
        had_events = bool(self._drafts)
        for index, item in enumerate(response.output or ()):
            if not had_events:
                draft = self._open(index, item)
            elif self._is_call(item) and item.get("call_id") in streamed:
                draft = streamed[item["call_id"]]
            else:
                draft = self._match(index, item)
            if not draft.finished:
                self._finish(draft, item)
            elif item.get("status") == "incomplete":
                draft.item["status"] = "incomplete"
            elif item.get("encrypted_content") and not draft.item.get("encrypted_content"):
                draft.item["encrypted_content"] = item["encrypted_content"]
        self._response = response
        self.complete = self.closed = True

    def _call(self, draft: _Draft) -> ToolCall:
        item = draft.item
        call_id = str(item.get("call_id") or "")
        cut = item.get("status") == "incomplete"
        if item["type"] == "computer_call":
            kept = _kept(item, "call_id", "actions", "pending_safety_checks", "status")
            name = self.names.wire(self._computer or "")
            return ToolCall(
                call_id, name, computer_arguments(item), kept, cut or not draft.finished
            )
        arguments = item.get("arguments") or "".join(draft.pieces)
        if not isinstance(arguments, str):
            arguments = encode(arguments).decode()
        kept = _kept(item, "type", "call_id", "name", "arguments", "status")
        cut = cut or not (draft.finished or is_object(arguments))
        return ToolCall(call_id, str(item.get("name") or ""), arguments, kept or None, cut)

    def _part(self, draft: _Draft) -> Part:
        item, kind = draft.item, draft.item.get("type")
        if self._is_call(item):
            return self._call(draft)
        if kind == "message":
            kept = _kept(item, "type", "role", "content", "status")
            content = item.get("content")
            if isinstance(content, list) and len(content) == 1 and content[0].get("annotations"):
                kept["annotations"] = content[0]["annotations"]
            text = _joined(item, "output_text") if draft.finished else ""
            return Text(text or "".join(draft.pieces), kept or None)
        if kind == "reasoning":
            if not draft.finished:  # its encrypted content may be partial
                return Reasoning("".join(draft.pieces))
            kept = _kept(item, "status")
            kept.setdefault("summary", [])
            return Reasoning(_thought_text(item) or "".join(draft.pieces), kept)
        # Other nulls stay: the `result`, `code` and `outputs` of some items are required.
        kept = {key: value for key, value in item.items() if key not in _OUTPUT_ONLY}
        if kept.get("status") is None:
            kept.pop("status", None)
        return ProviderItem(kept)

    def reply(self) -> Reply:
        response = self._response
        drafts = sorted(self._drafts, key=lambda draft: draft.index)
        messages = [draft.item for draft in drafts if draft.item.get("type") == "message"]
        refusal = "".join(_joined(item, "refusal") for item in messages) or "".join(self._refusal)
        reason = (response.incomplete_details or {}).get("reason")
        ending: FinishReason = "done"
        if refusal or reason == "content_filter":
            ending, refusal = "refusal", refusal or "content_filter"
        elif response.status == "incomplete":
            ending = "length"
        elif response.status in ("queued", "in_progress"):
            ending = "malformed"  # not an answer, and one that is not stored cannot be fetched
        elif messages and not self._calls and all(m.get("phase") == "commentary" for m in messages):
            ending = "continue"  # the model has only said what it will do
        parts = [self._part(draft) for draft in drafts]
        stop = None if response.status is None else str(response.status)
        usage = read_usage(response.usage or {}, "input_tokens", "output_tokens")
        return self.build(parts, usage, stop, ending, refusal=refusal)


def _kept(item: Json, *known: str) -> Json:
    """What must go back with an item. The API refuses the nulls that it and its SDK write."""
    return {
        key: value
        for key, value in item.items()
        if value is not None and key not in known and key not in _OUTPUT_ONLY
    }


def _joined(message: Json, kind: str) -> str:
    content = message.get("content") or ()
    if isinstance(content, str):
        content = [{"type": "output_text", "text": content}]
    key = "refusal" if kind == "refusal" else "text"
    return "".join(part.get(key) or "" for part in content if part.get("type") == kind)


def _thought_text(item: Json) -> str:
    parts = item.get("summary") or item.get("content") or ()
    return "\n\n".join(part["text"] for part in parts if part.get("text"))
