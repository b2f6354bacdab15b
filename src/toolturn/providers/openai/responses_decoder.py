"""OpenAI Responses: replies."""

from typing import Any, Generic, TypeVar

import msgspec
from msgspec import Raw, Struct, field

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
from toolturn.providers.echoes import Streamed, find_echoes
from toolturn.providers.failures import provider_error, raise_if_error
from toolturn.providers.names import Names
from toolturn.providers.openai.base import read_usage
from toolturn.providers.openai.responses_computer import computer_arguments

_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed", "response.done")
_THOUGHT_DELTAS = ("response.reasoning_summary_text.delta", "response.reasoning_text.delta")
_OUTPUT_ONLY = ("created_by", "parsed_arguments")
Item = TypeVar("Item")


class _Response(Struct, Generic[Item], gc=False):
    status: str | int | None = None
    output: list[Item] | None = None
    usage: Json | None = None
    incomplete_details: Json | None = None
    error: Any = None


class _Event(Struct, Generic[Item], gc=False):
    type: str = ""
    delta: Any = None
    output_index: int | None = None
    item_id: str | None = None
    summary_index: int | None = None
    arguments: Any = None
    item: Json | None = None
    response: _Response[Item] | None = None
    error: Any = None


class _PartialItem(Struct, gc=False):
    index: int
    item: Json
    finished: bool = False
    arguments_done: bool = False
    pieces: list[str] = field(default_factory=list)
    """The text or arguments streamed so far."""
    section: int | None = None
    call_number: int = 0
    """A call's place among those of the reply."""


# The last event restates every item. Parsed all at once, they would set off the garbage
# collector's full passes, so they stay text and are parsed one at a time.
_decode_event = msgspec.json.Decoder(_Event[Raw]).decode


class ResponsesDecoder(Decoder):
    def __init__(
        self, producer: str, names: Names, content_type: str, computer: str | None
    ) -> None:
        super().__init__(producer, names, content_type)
        self._computer = computer
        self._partials: list[_PartialItem] = []
        self._by_id: dict[str | None, _PartialItem] = {}
        self._by_index: dict[int | None, _PartialItem] = {}
        self._calls: list[_PartialItem] = []
        self._announced = 0
        self._refusal: list[str] = []
        self._response: _Response[Any] = _Response()

    def read_event(self, data: bytes) -> None:
        try:
            event = _decode_event(data)
        except ValueError:
            if data.strip() == b"[DONE]":
                return
            event = self.load(data, _Event[Json])
        kind = event.type
        if kind == "response.output_text.delta":
            if event.delta and type(event.delta) is str:
                self._partial_for(event, "message").pieces.append(event.delta)
                self.emit_text(event.delta)
        elif kind == "response.function_call_arguments.delta":
            partial = self._partial_for(event, "function_call")
            partial.pieces.append(text := event.delta or "")
            if self.stream_arguments:
                self.emit_arguments(partial.call_number, str(partial.item.get("name")), text)
        elif kind in _THOUGHT_DELTAS:
            self._thought(event)
        elif kind == "response.function_call_arguments.done":
            if event.arguments:
                partial = self._partial_for(event, "function_call")
                partial.item["arguments"], partial.arguments_done = event.arguments, True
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
        elif not kind:
            raise_if_error(data)

    def read_body(self, body: bytes) -> None:
        response = self.load(body, _Response[Json])
        if response.output is None and not response.error:
            if response.status not in ("incomplete", "queued", "in_progress"):
                raise provider_error(body)
        self._conclude(response)

    def _open(self, index: int | None, item: Json) -> _PartialItem:
        partial = _PartialItem(len(self._partials) if index is None else index, item)
        self._partials.append(partial)
        self.count_parts(len(self._partials))
        self._by_index[partial.index] = self._by_index[None] = partial
        if item.get("id"):
            self._by_id[item["id"]] = partial
        if self._is_call(item):
            partial.call_number = len(self._calls)
            self._calls.append(partial)
            self.count_calls(len(self._calls))
        return partial

    def _is_call(self, item: Json) -> bool:
        kind = item.get("type")
        return kind == "function_call" or (kind == "computer_call" and bool(self._computer))

    def _known(self, index: int | None, item_id: str | None, kind: Any) -> _PartialItem | None:
        """Some gateways repeat an index, and others change or repeat an item's id."""
        named, placed = self._by_id.get(item_id), self._by_index.get(index)
        partial = (
            placed if named is None or (placed and placed.item.get("id") == item_id) else named
        )
        return partial if partial and partial.item.get("type") == kind else None

    def _partial_for(self, event: _Event[Any], kind: str) -> _PartialItem:
        known = self._known(event.output_index, event.item_id, kind)
        return known or self._open(event.output_index, {"type": kind, "id": event.item_id})

    def _match(self, index: int | None, item: Json) -> _PartialItem:
        """The partial item that a finished item completes, or a new one."""
        partial = self._known(index, item.get("id"), item.get("type"))
        if partial and partial.item.get("call_id") in (None, "", item.get("call_id")):
            same_id = item.get("id") is not None and partial.item.get("id") == item.get("id")
            if partial.index == index or same_id or not partial.finished:
                return partial
        return self._open(index, item)

    def _finish(self, partial: _PartialItem, item: Json) -> None:
        earlier = partial.item.get("arguments")
        is_placeholder = earlier == "{}" and bool(partial.pieces)
        if not item.get("arguments") and earlier and not is_placeholder:
            item["arguments"] = earlier
        match item:
            case {"type": "message", "content": [{"type": "output_text", "text": str()} as only]}:
                if not only.get("annotations"):  # the text is all that needs keeping
                    item["content"] = only["text"]
        partial.item, partial.finished = item, True
        if not partial.pieces:  # nothing of it has been shown
            if item.get("type") == "message" and (text := _joined(item, "output_text")):
                partial.pieces.append(text)
                self.emit_text(text)
            elif item.get("type") == "reasoning" and (text := _thought_text(item)):
                partial.pieces.append(text)
                self.emit_reasoning(text)

    def _thought(self, event: _Event[Any]) -> None:
        partial = self._partial_for(event, "reasoning")
        if (text := event.delta) and type(text) is str:
            if partial.pieces and event.summary_index != partial.section:
                text = f"\n\n{text}"
            partial.section = event.summary_index
            partial.pieces.append(text)
            self.emit_reasoning(text)

    def _announce(self) -> None:
        while self._announced < len(self._calls) - 1:
            partial = self._calls[self._announced]
            if not partial.finished:
                break
            call = self._call(partial)
            if call.cut_off or not is_object(call.arguments):
                self._announced = MAX_CALLS_PER_REPLY  # the rest wait for the end
                break
            self.emit_call_ready(self._announced, call)
            self._announced += 1

    def _conclude(self, response: _Response[Any]) -> None:
        if response.error:
            raise provider_error({"error": response.error})
        if response.status in ("failed", "cancelled"):
            raise ProviderError(f"The reply ended with status {response.status!r}.", kind="server")
        streamed = {call.item["call_id"]: call for call in self._calls if call.item.get("call_id")}
        had_events = bool(self._partials)
        for index, item in enumerate(response.output or ()):
            if type(item) is Raw:
                item = self.load(item)
            if not had_events:
                partial = self._open(index, item)
            elif self._is_call(item) and item.get("call_id") in streamed:
                partial = streamed[item["call_id"]]
            else:
                partial = self._match(index, item)
            if not partial.finished:
                self._finish(partial, item)
            elif item.get("status") == "incomplete":
                partial.item["status"] = "incomplete"
            elif item.get("encrypted_content") and not partial.item.get("encrypted_content"):
                partial.item["encrypted_content"] = item["encrypted_content"]
        self._response = response
        self.complete = self.closed = True

    def _call(self, partial: _PartialItem) -> ToolCall:
        item = partial.item
        call_id = str(item.get("call_id") or "")
        cut = item.get("status") == "incomplete"
        if item["type"] == "computer_call":
            opaque = _opaque_fields(item, "call_id", "actions", "pending_safety_checks", "status")
            name = self.names.wire(self._computer or "")
            return ToolCall(
                call_id, name, computer_arguments(item), opaque, cut or not partial.finished
            )
        arguments = item.get("arguments") or "".join(partial.pieces)
        if arguments == "{}" and not (partial.finished or partial.arguments_done):
            arguments = "".join(partial.pieces)  # the item began with a placeholder
        if not isinstance(arguments, str):
            arguments = encode(arguments).decode()
        opaque = _opaque_fields(item, "type", "call_id", "name", "arguments", "status")
        cut = cut or not (partial.finished or is_object(arguments))
        return ToolCall(call_id, str(item.get("name") or ""), arguments, opaque or None, cut)

    def _part(self, partial: _PartialItem) -> Part:
        item, kind = partial.item, partial.item.get("type")
        if self._is_call(item):
            return self._call(partial)
        if kind == "message":
            opaque = _opaque_fields(item, "type", "role", "content", "status")
            content = item.get("content")
            if isinstance(content, list) and len(content) == 1 and content[0].get("annotations"):
                opaque["annotations"] = content[0]["annotations"]
            text = _joined(item, "output_text") if partial.finished else ""
            return Text(text or "".join(partial.pieces), opaque or None)
        if kind == "reasoning":
            if not partial.finished:  # its encrypted content may be partial
                return Reasoning("".join(partial.pieces))
            opaque = _opaque_fields(item, "status")
            opaque.setdefault("summary", [])
            return Reasoning(_thought_text(item) or "".join(partial.pieces), opaque)
        # Other nulls stay: the `result`, `code` and `outputs` of some items are required.
        opaque = {key: value for key, value in item.items() if key not in _OUTPUT_ONLY}
        if opaque.get("status") is None:
            opaque.pop("status", None)
        return ProviderItem(opaque)

    def _without_echoes(self) -> list[_PartialItem]:
        if len(self._calls) < 2:
            return self._partials
        streamed = []
        for partial in self._calls:
            call = self._call(partial)
            has_arguments = bool(call.arguments.strip())
            streamed.append(Streamed((partial.index, call.name), has_arguments, partial.finished))
        echoes = {id(self._calls[position]) for position in find_echoes(streamed)}
        return [partial for partial in self._partials if id(partial) not in echoes]

    def reply(self) -> Reply:
        response = self._response
        partials = sorted(self._without_echoes(), key=lambda partial: partial.index)
        messages = [partial.item for partial in partials if partial.item.get("type") == "message"]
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
        parts = [self._part(partial) for partial in partials]
        stop = None if response.status is None else str(response.status)
        usage = read_usage(response.usage or {}, "input_tokens", "output_tokens")
        return self.build(parts, usage, stop, ending, refusal=refusal)


def _opaque_fields(item: Json, *known: str) -> Json:
    """What must go back with an item. The API refuses the nulls that it and its SDK write."""
    return {
        key: value
        for key, value in item.items()
        if value is not None and key not in known and key not in _OUTPUT_ONLY
    }


def _joined(message: Json, kind: str) -> str:
    content = message.get("content") or ()
    if isinstance(content, str):
        return content if kind == "output_text" else ""
    key = "refusal" if kind == "refusal" else "text"
    return "".join(part.get(key) or "" for part in content if part.get("type") == kind)


def _thought_text(item: Json) -> str:
    parts = item.get("summary") or item.get("content") or ()
    return "\n\n".join(part["text"] for part in parts if part.get("text"))
