"""What Messages and Converse replies share: a list of blocks, each streamed in pieces."""

import dataclasses
import json
from abc import abstractmethod
from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import Raw

from toolturn._util.text import fix_surrogates, is_object
from toolturn.core.messages import FinishReason, Part, Reply, ToolCall, Usage
from toolturn.errors import ContextOverflow, ProviderError
from toolturn.providers.decoder import Decoder
from toolturn.providers.echoes import Streamed, find_echoes
from toolturn.providers.names import Names
from toolturn.providers.think_tags import ThinkTag

_FINISH_REASONS: Mapping[str | None, FinishReason] = {
    "max_tokens": "length",
    "server_timeout": "length",
    "pause_turn": "continue",
    "compaction": "continue",
    "refusal": "refusal",
    "guardrail_intervened": "refusal",
    "content_filtered": "refusal",
    "schema_enforcement_failed": "malformed",
    "malformed_tool_use": "malformed",
    "malformed_model_output": "malformed",
}
_EXPLAINED_STOPS = {"tool_use", *_FINISH_REASONS}
"""Those that say whether a call is whole, even if its block was never stopped."""


@dataclasses.dataclass(slots=True)
class Block:
    kind: str
    fields: dict[str, Any]
    pieces: list[str] = dataclasses.field(default_factory=list)
    """The block's text, or its input as JSON text."""
    first_input: str = "{}"
    """The input that the block began with. Pieces replace it."""
    stopped: bool = False
    incomplete: bool = False
    index: int = 0
    call_number: int = dataclasses.field(default=0, compare=False)
    """A call's place among those of the reply."""

    @property
    def has_input(self) -> bool:
        return any(map(str.strip, self.pieces)) or self.first_input != "{}"

    @property
    def arguments(self) -> str:
        return "".join(self.pieces) or self.first_input

    def parsed_input(self) -> Any:
        """A provider-run call's input, or None where it was cut off."""
        if not is_object(text := self.arguments):
            return None
        return json.loads(fix_surrogates(json.dumps(json.loads(text), ensure_ascii=False)))

    def sign(self, piece: str) -> None:
        signature = self.fields.pop("signature", "")  # taken out, so that it can grow in place
        if piece != signature:  # some gateways send it in the start and again in a delta
            signature += piece
        self.fields["signature"] = signature


class BlockDecoder(Decoder):
    def __init__(
        self, producer: str, names: Names, content_type: str, think_tag: ThinkTag = "think"
    ) -> None:
        super().__init__(producer, names, content_type, think_tag)
        self.blocks: list[Block] = []
        self.by_index: dict[int, Block] = {}
        self.stop: str | None = None
        self.counts: dict[str, Any] = {}
        self.early = False
        """Calls are announced as they become whole."""
        self._calls = 0

    @abstractmethod
    def part(self, block: Block) -> Part | None: ...

    def begin(self, index: int, block: Block) -> Block:
        block.index = index
        known = self.by_index.get(index)
        if known and known == block and block.kind == "tool_use":  # its start, sent again
            return known
        if self.early and self.blocks and self.blocks[-1].kind == "tool_use":
            self._announce_if_whole(self.blocks[-1])
        if block.kind == "tool_use":
            block.call_number = self._calls
            self._calls += 1
            self.count_calls(self._calls)
        self.blocks.append(block)
        self.count_parts(len(self.blocks))
        self.by_index[index] = block
        return block

    def add_input(self, block: Block, text: str) -> None:
        block.pieces.append(text)
        if self.stream_arguments and block.kind == "tool_use":
            if "toolset_name" not in block.fields:  # or else the name is not that of a function
                self.emit_arguments(block.call_number, str(block.fields.get("name")), text)

    def _announce_if_whole(self, block: Block) -> None:
        """Only once the next block begins, since a stop event also closes a call that was cut."""
        if block.incomplete or not (block.stopped or block.pieces):
            return  # with no input yet, it may be interleaved with the next block
        call = self.part(block)
        if isinstance(call, ToolCall) and is_object(call.arguments):
            self.emit_call_ready(self._calls - 1, call)

    def _settle_calls_without_input(self) -> None:
        """Drop those that echo another call, and raise for one that may have been cut."""
        calls = [block for block in self.blocks if block.kind == "tool_use"]
        streamed = [
            Streamed((call.index, str(call.fields.get("name"))), call.has_input, call.stopped)
            for call in calls
        ]
        echoes = {id(calls[position]) for position in find_echoes(streamed)}
        self.blocks = [block for block in self.blocks if id(block) not in echoes]
        for call in calls:
            if call.has_input or call.incomplete or id(call) in echoes:
                continue
            if self.stop is None or not (call.stopped or self.stop in _EXPLAINED_STOPS):
                self.check_ended_without_arguments(str(call.fields.get("name")))
            call.incomplete = not call.stopped and _FINISH_REASONS.get(self.stop) == "length"

    def finished(self, usage: Usage, *, opaque: Any = None, refusal: str = "") -> Reply:
        if self.stop == "model_context_window_exceeded":
            raise ContextOverflow("The model's context window was exceeded.")
        if not (self.blocks or self.stop):
            raise ProviderError("The reply failed, with no message in it.", kind="server")
        if self._framing:
            self._settle_calls_without_input()
        parts = [part for block in self.blocks if (part := self.part(block)) is not None]
        ending = _FINISH_REASONS.get(self.stop, "done")
        if self.stop == "tool_use" and not any(isinstance(part, ToolCall) for part in parts):
            ending = "malformed"
        return self.build(parts, usage, self.stop, ending, opaque=opaque, refusal=refusal)


def raw_at(data: bytes | Raw, *path: str) -> Raw:
    """The JSON text at a path of keys. Empty where only a lenient parser can read the whole."""
    try:
        for key in path:
            data = msgspec.json.decode(data, type=dict[str, Raw])[key]
    except (ValueError, KeyError):
        return Raw()
    return Raw(data)


def raw_items(data: Raw, count: int) -> list[Raw]:
    return msgspec.json.decode(data, type=list[Raw]) if data and count else [Raw()] * count


def input_text(raw: Raw, value: Any) -> str:
    """A call's input as the model wrote it, since parsing rounds numbers and merges keys."""
    if isinstance(value, str):
        return value or "{}"  # some gateways encode it twice
    return bytes(raw).decode(errors="replace") if raw else json.dumps(value, ensure_ascii=False)
