"""Anthropic Messages: replies."""

from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import Raw, Struct

from toolturn.core.messages import Part, ProviderItem, Reasoning, Reply, Text, ToolCall, Usage
from toolturn.errors import ProviderError
from toolturn.providers.anthropic.blocks import Block, BlockDecoder, input_text, raw_at, raw_items
from toolturn.providers.failures import provider_error, raise_if_error
from toolturn.providers.names import Names

NativeName = tuple[str | None, str]
"""A toolset, if any, and the tool's name in it."""
SERVER_CALLS = ("server_tool_use", "mcp_tool_use")
_DISCARDED_BEFORE_FALLBACK = ("tool_use", "thinking", "redacted_thinking", "connector_text")


class _Event(Struct, gc=False):
    type: str = ""
    index: int = 0
    delta: dict[str, Any] | None = None
    content_block: dict[str, Any] | None = None
    message: Any = None
    usage: dict[str, Any] | None = None
    incomplete: bool | None = None
    error: Any = None


_decode_event = msgspec.json.Decoder(_Event).decode


class AnthropicDecoder(BlockDecoder):
    def __init__(
        self, producer: str, names: Names, content_type: str, natives: Mapping[NativeName, str]
    ) -> None:
        super().__init__(producer, names, content_type)
        self._natives = natives
        self._container: str | None = None
        self._refusal = ""

    def read_event(self, data: bytes) -> None:
        try:
            event = _decode_event(data)
        except ValueError:
            if data.strip() == b"[DONE]":  # added by some gateways
                return
            event = self.load(data, _Event)
        match event.type:
            case "content_block_delta":
                self._delta(self.by_index[event.index], event.delta or {})
            case "content_block_start":
                self._start(event.index, event.content_block or {}, data, "content_block")
            case "content_block_stop":
                if block := self.by_index.get(event.index):
                    block.stopped, block.incomplete = True, bool(event.incomplete)
            case "message_start":
                if self.blocks:  # a gateway's own retry, whose calls would be run twice
                    raise ProviderError("The reply began again midway.", kind="cut_short")
                self._message(event.message, raw_at(data, "message", "content"))
                self.early = True
            case "message_delta":
                self._outcome(event.delta or {}, event.usage)
                self.complete = self.stop is not None
            case "message_stop":  # a gateway may send it after its own connection broke
                whole = self.stop is not None or all(block.stopped for block in self.blocks)
                self.complete = self.closed = whole
            case kind if kind == "error" or event.error:
                raise provider_error(data)
            case "":
                raise_if_error(data)

    def read_body(self, body: bytes) -> None:
        message = self.load(body, dict[str, Any])
        if message.get("error") or message.get("type") == "error":
            raise provider_error(body)
        self._message(message, raw_at(body, "content"))

    def _message(self, message: dict[str, Any], raw: Raw) -> None:
        content = message.get("content") or []
        if isinstance(content, str):
            content, raw = [{"type": "text", "text": content}], Raw()
        for index, text in enumerate(raw_items(raw, len(content))):
            self._start(index, content[index], text)
            self.blocks[-1].stopped = True
        self._outcome(message, message.get("usage"))

    def _outcome(self, fields: dict[str, Any], usage: dict[str, Any] | None) -> None:
        self.stop = fields.get("stop_reason") or self.stop
        if container := fields.get("container"):
            self._container = container["id"]
        if details := fields.get("stop_details"):
            self._refusal = details.get("explanation") or details.get("category") or ""
        # Cumulative. A count that a later event leaves out stands.
        self.counts.update(item for item in (usage or {}).items() if item[1])

    def _start(self, index: int, given: dict[str, Any], raw: bytes | Raw, *path: str) -> None:
        # A null stands for a field that requests do not take, such as `citations: null`.
        fields = {key: value for key, value in given.items() if value is not None}
        kind = fields.pop("type")
        if kind == "fallback":
            self.early = False
        block = Block(kind, fields)
        if kind == "tool_use" and (value := fields.pop("input", {})) != {}:
            block.first_input = input_text(raw_at(raw, *path, "input"), value)
        self.begin(index, block)
        if kind in ("text", "thinking"):
            self._delta(block, {"type": f"{kind}_delta", kind: fields.pop(kind, "")})

    def _delta(self, block: Block, delta: dict[str, Any]) -> None:
        match delta.get("type"):
            case "text_delta":
                if text := delta["text"]:
                    block.pieces.append(text)
                    if block.kind == "text":
                        self.emit_text(text)
            case "input_json_delta":
                if text := delta["partial_json"]:
                    self.add_input(block, text)
            case "thinking_delta":
                if text := delta["thinking"]:
                    block.pieces.append(text)
                    self.emit_reasoning(text)
            case "signature_delta":
                block.sign(delta["signature"])
            case "citations_delta":
                block.fields.setdefault("citations", []).append(delta["citation"])
            case "compaction_delta":
                block.fields.update((k, v) for k, v in delta.items() if k != "type" and v)

    def part(self, block: Block) -> Part | None:
        if block.kind == "tool_use":
            return self._call(block)
        fields, text = block.fields, "".join(block.pieces)
        if block.kind == "text":
            cited = [_citation(citation) for citation in fields.get("citations", ())]
            extra = {"citations": cited} if cited else None
            return Text(text, extra) if text else None
        if block.kind == "thinking":
            signed = fields.get("signature") and not block.incomplete
            return Reasoning(text, fields if signed else None)
        if block.pieces and "input" in fields:
            fields = {**fields, "input": block.parsed_input()}
        elif block.pieces:
            fields = {**fields, "text": fields.get("text", "") + text}
        if block.incomplete or fields.get("input", {}) is None:
            return None
        if not all(isinstance(fields.get(key, ""), str) for key in ("id", "tool_use_id")):
            raise TypeError("a block's id is not text")
        return ProviderItem({"type": block.kind, **fields})

    def _call(self, block: Block) -> ToolCall:
        extra = dict(block.fields)
        call_id, name = str(extra.pop("id", "")), str(extra.pop("name", ""))
        toolset = extra.get("toolset_name")
        if own := self._natives.get((toolset, name)):
            name = self.names.wire(own)
            extra.pop("toolset_name", None)  # it goes back only where the toolset is declared
        elif toolset:  # it must not reach a function that happens to share the member's name
            extra["name"], name = name, f"{toolset}.{name}"
        return ToolCall(call_id, name, block.arguments, extra or None, block.incomplete)

    def reply(self) -> Reply:
        self.blocks = _without_refused(self.blocks)
        counts = self.counts
        read = int(counts.get("cache_read_input_tokens", 0))
        written = int(counts.get("cache_creation_input_tokens", 0))
        by_lifetime = counts.get("cache_creation", {})
        usage = Usage(
            int(counts.get("input_tokens", 0)) + read + written,
            int(counts.get("output_tokens", 0)),
            read,
            written,
            int(counts.get("output_tokens_details", {}).get("thinking_tokens") or 0),
            cache_write_1h_tokens=int(by_lifetime.get("ephemeral_1h_input_tokens") or 0),
        )
        opaque = {"container": self._container} if self._container else None
        return self.finished(usage, opaque=opaque, refusal=self._refusal)


def _without_refused(blocks: list[Block]) -> list[Block]:
    """Where a fallback model took over, only the text and finished work before it may stay."""
    hops = [position for position, block in enumerate(blocks) if block.kind == "fallback"]
    if not hops:
        return blocks
    answered = {block.fields.get("tool_use_id") for block in blocks}

    def stays(block: Block) -> bool:
        if block.kind in SERVER_CALLS:
            return block.fields.get("id") in answered
        return not block.incomplete and block.kind not in _DISCARDED_BEFORE_FALLBACK

    return [*filter(stays, blocks[: hops[-1]]), *blocks[hops[-1] :]]


def _citation(citation: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in citation.items() if key != "file_id"}  # output only
