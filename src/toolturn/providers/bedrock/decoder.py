"""Amazon Bedrock Converse: replies."""

import base64
import struct
from typing import Any

from toolturn._util.text import encode
from toolturn.core.messages import Part, ProviderItem, Reasoning, Reply, Text, ToolCall, Usage
from toolturn.errors import missing_extra
from toolturn.providers.anthropic.blocks import Block, BlockDecoder, input_text, raw_at, raw_items
from toolturn.providers.decoder import Framing
from toolturn.providers.failures import provider_error

_OUTPUT_ONLY = frozenset({"image", "SDK_UNKNOWN_MEMBER"})
"""Only a user's turn may hold an image. The other is boto's stand-in for a block new to it."""


class AwsEventStream:
    """AWS's binary framing. Each event comes out as a JSON object with its type as the one key."""

    def __init__(self) -> None:
        try:
            from botocore import eventstream
        except ImportError:
            raise missing_extra("bedrock", "Streaming from Bedrock") from None
        self._buffer, self._broken = eventstream.EventStreamBuffer(), eventstream.ParserError

    def feed(self, chunk: bytes) -> list[bytes]:
        self._buffer.add_data(chunk)
        try:
            return [_labelled(message.headers, message.payload) for message in self._buffer]
        except (self._broken, struct.error) as error:
            raise ValueError(str(error)) from None

    def rest(self) -> list[bytes]:
        return []


def _labelled(headers: dict[str, Any], payload: bytes) -> bytes:
    if headers.get(":message-type", "event") == "event":
        return b"{%s:%s}" % (encode(headers.get(":event-type", "")), payload or b"{}")
    if kind := headers.get(":exception-type"):
        return b'{"error":{"type":%s,"body":%s}}' % (encode(kind), payload or b"{}")
    detail = {"message": headers.get(":error-message")}
    return encode({"error": {"type": headers.get(":error-code"), "body": detail}})


class BedrockDecoder(BlockDecoder):
    def framing(self, content_type: str) -> Framing | None:
        return AwsEventStream() if "eventstream" in content_type.lower() else None

    def read_event(self, data: bytes) -> None:
        ((kind, event),) = self.load(data).items()
        self.early = True
        index = event.get("contentBlockIndex", 0)
        match kind:
            case "contentBlockDelta":
                self._delta(index, event["delta"])
            case "contentBlockStart":
                self._start(index, event.get("start") or {})
            case "contentBlockStop":
                if block := self.by_index.get(index):
                    block.stopped = True
            case "messageStop":
                self.stop, self.complete = event.get("stopReason"), True
            case "metadata":
                self.counts = event.get("usage") or {}
            case "error":
                raise provider_error({**event["body"], "type": event["type"]})
            case _ if kind.endswith("Exception"):
                raise provider_error({**event, "type": kind})
        self.closed = self.complete and bool(self.counts)  # these two come in either order

    def read_body(self, body: bytes) -> None:
        reply = self.load(body, dict[str, Any])
        if "output" not in reply and "stopReason" not in reply:
            raise provider_error(body)
        content = (reply.get("output") or {}).get("message", {}).get("content") or []
        raws = raw_items(raw_at(body, "output", "message", "content"), len(content))
        for index, (given, raw) in enumerate(zip(content, raws, strict=True)):
            if "toolUse" in given:
                value = given["toolUse"].pop("input", {})
                self._start(index, given)
                self.blocks[-1].first_input = input_text(raw_at(raw, "toolUse", "input"), value)
            elif reasoning := given.get("reasoningContent"):
                self._delta(index, {"reasoningContent": reasoning.get("reasoningText", reasoning)})
            elif cited := given.get("citationsContent"):
                text = "".join(part.get("text", "") for part in cited.get("content", ()))
                self._delta(index, {"text": text})
            elif "text" in given:
                self._delta(index, given)
            elif given and _OUTPUT_ONLY.isdisjoint(given):
                self.begin(index, Block("other", given))
        self.stop, self.counts = reply.get("stopReason"), reply.get("usage") or {}

    def _start(self, index: int, start: dict[str, Any]) -> None:
        if (use := start.get("toolUse")) is not None:
            theirs = use.get("type") == "server_tool_use"
            self.begin(index, Block("server_tool_use" if theirs else "tool_use", use))
        elif result := start.get("toolResult"):
            self.begin(index, Block("other", {"toolResult": {**result, "content": []}}))

    def _open(self, index: int, kind: str) -> Block:
        """Text and reasoning have no start event."""
        block = self.by_index.get(index)
        if block and block.kind == kind and not block.stopped:
            return block
        return self.begin(index, Block(kind, {}))

    def _delta(self, index: int, delta: dict[str, Any]) -> None:
        if text := delta.get("text"):
            self._open(index, "text").pieces.append(text)
            self.emit_text(text)
        elif use := delta.get("toolUse"):
            if text := use.get("input"):
                self.add_input(self.by_index[index], text)
        elif result := delta.get("toolResult"):
            self.by_index[index].fields["toolResult"]["content"] += result
        elif reasoning := delta.get("reasoningContent"):
            if data := reasoning.get("redactedContent"):
                self._open(index, "redacted").pieces.append(data)
                return
            block = self._open(index, "reasoning")
            if text := reasoning.get("text"):
                block.pieces.append(text)
                self.emit_reasoning(text)
            if signature := reasoning.get("signature"):
                block.sign(signature)

    def part(self, block: Block) -> Part | None:
        fields, text = block.fields, "".join(block.pieces)
        match block.kind:
            case "text":
                return Text(text)
            case "reasoning":
                return Reasoning(text, fields.get("signature"))
            case "redacted":
                if len(block.pieces) > 1:  # each piece is base64 by itself
                    text = base64.b64encode(b"".join(map(base64.b64decode, block.pieces))).decode()
                return ProviderItem({"reasoningContent": {"redactedContent": text}})
            case "tool_use":
                call_id, name = fields.get("toolUseId") or "", fields.get("name") or ""
                return ToolCall(str(call_id), str(name), block.arguments)
            case "server_tool_use":
                if (value := block.parsed_input()) is None:
                    return None
                return ProviderItem({"toolUse": {**fields, "input": value}})
        return ProviderItem(fields)

    def reply(self) -> Reply:
        self._drop_unanswered_server_calls()
        counts = self.counts
        read = int(counts.get("cacheReadInputTokens") or 0)
        written = int(counts.get("cacheWriteInputTokens") or 0)
        sent = int(counts.get("inputTokens") or 0) + read + written
        details = counts.get("cacheDetails") or ()
        hourly = sum(int(item["inputTokens"]) for item in details if item.get("ttl") == "1h")
        output = int(counts.get("outputTokens") or 0)
        return self.finished(Usage(sent, output, read, written, cache_write_1h_tokens=hourly))

    def _drop_unanswered_server_calls(self) -> None:
        """Converse demands a result for each call, and cannot continue a turn to get one."""
        results = [b.fields["toolResult"] for b in self.blocks if "toolResult" in b.fields]
        answered = {result.get("toolUseId") for result in results}
        self.blocks = [
            block
            for block in self.blocks
            if block.kind != "server_tool_use" or block.fields.get("toolUseId") in answered
        ]
