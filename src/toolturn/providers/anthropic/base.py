"""What Messages and Converse requests share: turns, the strict budget and recoveries."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Raw, Struct
from msgspec.structs import replace

from toolturn._util.log import log
from toolturn._util.options import as_list
from toolturn._util.text import encode
from toolturn.core.messages import Assistant, Declaration, Part, Request, ToolChoice
from toolturn.errors import ProviderError, UsageError
from toolturn.providers.adapt import Adapted, adapt, strict_cost
from toolturn.providers.anthropic.models import ClaudeQuirks, with_effort
from toolturn.providers.codec import Codec, EncodedHistory, Json
from toolturn.providers.names import Names
from toolturn.providers.wordings import Meaning, means

_FIRST_USER_TEXT = "[The conversation begins.]"
"""Stands before a history that starts with the model's turn."""
_MODELS_TURN = b'{"role":"assistant"'
_NO_TOOLS = Declaration("no_tool", "No tool is available now.", {"type": "object"}, strict=False)
"""Declared where a history has calls and the run has no tools, since a list is then demanded."""
_BINDING_BETA = "thinking-binding-controls-2026-08-01"
_OPTIONAL_FEATURES: tuple[Meaning, ...] = (
    "stale thinking",
    "binding controls",
    "inline tools",
    "strict schemas",
    "cache markers",
    "streamed tools",
)
"""What a request can do without, if a 400 refuses it. The first that the error means counts."""

_Beta = Annotated[str, Meta(pattern=r"\A[ -~]*\Z")]
Q = TypeVar("Q", bound=ClaudeQuirks)


class _Thinking(Struct):
    type: str = "adaptive"
    budget_tokens: int = 0
    block_binding: Json | None = None


class _Settings(Struct):
    """The settings that a codec reads or adds to. It passes the others on unseen."""

    max_tokens: int = 0
    reasoning_effort: str = ""
    thinking: _Thinking = msgspec.field(default_factory=_Thinking)
    output_config: Json = {}
    cache_control: Json = {}
    system: str | list[Json] = []
    betas: _Beta | list[_Beta] = []


class ClaudeCodec(Codec[Q]):
    """The base of the codecs whose APIs serve Claude."""

    def __init__(self, model: str, producer: str, quirks: Q, settings: Mapping[str, Any]) -> None:
        fields = dict(settings)
        given = _read(fields)
        if given.reasoning_effort and quirks.thinking != "none":
            fields = with_effort(fields, fields.pop("reasoning_effort"), quirks)
            given = _read(fields)
        if given.thinking.type == "enabled":
            # "Thinking may not be enabled when tool_choice forces tool use."
            quirks = replace(quirks, forcing="none")
            room = given.thinking.budget_tokens + 8192
            fields.setdefault("max_tokens", max(room, quirks.max_tokens))
        for name in "betas", "cache_control", "system":
            fields.pop(name, None)
        super().__init__(model, producer, quirks, fields)
        self._betas, self._thinking = as_list(given.betas or None), given.thinking
        self._system = [
            self.text(b) if isinstance(b, str) else b for b in as_list(given.system or None)
        ]
        self.cache_control = given.cache_control
        self.refused: set[str] = set()
        """What the server has turned down, so that later requests do without it."""
        self._warned = False

    @abstractmethod
    def text(self, text: str) -> Json:
        """A block of text."""

    @abstractmethod
    def block(self, part: Part, turn: Assistant, history: EncodedHistory) -> Json | None:
        """One part of the model's turn, or None where it is not sent back."""

    @abstractmethod
    def function(self, name: str, description: str, adapted: Adapted) -> Json: ...

    def assistant(self, message: Assistant, history: EncodedHistory) -> list[Json]:
        blocks = [block for part in message.parts if (block := self.block(part, message, history))]
        if len(history.messages) < history.notes.get("stale messages", 0):
            blocks = [block for block in blocks if not is_thinking(block)]
        if message.calls:
            history.notes["has calls"] = True
        else:  # "The final block in an assistant message cannot be `thinking`."
            while blocks and is_thinking(blocks[-1]):
                blocks.pop()
        return [{"role": "assistant", "content": blocks}] if blocks else []

    def messages(self, history: EncodedHistory) -> list[Raw | Json]:
        if history.items and memoryview(history.items[0])[: len(_MODELS_TURN)] == _MODELS_TURN:
            return [{"role": "user", "content": [self.text(_FIRST_USER_TEXT)]}, *history.items]
        return [*history.items]

    def system(self, request: Request) -> list[Json]:
        instructions = [self.text(request.instructions)] if request.instructions else []
        if request.output_schema is not None and "answer format" in self.refused:
            schema = encode(request.output_schema).decode()
            instructions.append(
                self.text(f"Give your final answer as JSON alone, to fit: {schema}")
            )
        return [*self._system, *instructions]

    def choice(self, request: Request, history: EncodedHistory) -> ToolChoice:
        if request.choice.mode == "none" or not history.declared:
            return ToolChoice("none")
        return self.supported_choice(request.choice)

    def model_fields(self) -> tuple[Json, list[str]]:
        """The request's settings and its betas."""
        if "stale thinking" not in self.refused or not self._server_can_drop_thinking():
            return dict(self.settings), list(self._betas)
        thinking = {"type": "adaptive", **self.settings.get("thinking", {})}
        thinking["block_binding"] = {"prefix_mismatch_behavior": "drop_block"}
        return {**self.settings, "thinking": thinking}, [*self._betas, _BINDING_BETA]

    def declare(
        self, tools: Sequence[Declaration], names: Names, answer: Json | None = None
    ) -> list[Json]:
        """Tools are strict in order, while the budget that they share with the answer lasts."""
        declared: list[Json] = []
        non_strict: list[str] = []
        used = [0, *strict_cost(answer)] if answer else [0, 0, 0]
        possible = self.quirks.strict and "strict schemas" not in self.refused
        for tool in tools:
            if self.declare_native(tool, declared):
                continue
            sent = names.wire_declaration(tool)
            adapted = self._adapt(sent.schema, strict=possible and tool.strict is not False)
            if adapted.strict:
                cost = (1, *strict_cost(adapted.schema))
                total = [before + more for before, more in zip(used, cost, strict=True)]
                if self._within_limits(total):
                    used = total
                else:
                    non_strict.append(tool.name)
                    adapted = self._adapt(sent.schema, strict=False)
            declared.append(self.function(sent.name, sent.description, adapted))
        if non_strict and not self._warned:
            self._warned = True
            log.warning(
                "%d tools, from %s on, are past the limit on strict schemas in one request, so "
                "they are sent as non-strict. Their arguments are still validated.",
                len(non_strict),
                non_strict[0],
            )
        return declared

    def _adapt(self, schema: Json, *, strict: bool) -> Adapted:
        return adapt(schema, self.quirks.schemas or "anthropic", strict=strict)

    def _within_limits(self, used: Sequence[int]) -> bool:
        pairs = zip(used, self.quirks.strict_limits, strict=True)
        return all(limit is None or count <= limit for count, limit in pairs)

    def _strict_answer(self, schema: Json) -> Json | None:
        """An answer's format has no non-strict mode."""
        if self.quirks.output in ("json_mode", "none") or "answer format" in self.refused:
            return None
        adapted, strict = self._adapt(schema, strict=True)
        return adapted if strict and self._within_limits((0, *strict_cost(adapted))) else None

    def supports_output_schema(self, schema: Json) -> bool:
        return self._strict_answer(schema) is not None

    def schemas(self, request: Request, history: EncodedHistory) -> tuple[Raw | None, Json | None]:
        """The tool list and the answer's schema."""
        notes, declared = history.notes, history.declared
        wanted = request.output_schema
        if wanted is not None and notes.get("answer for") != wanted:
            notes.update({"answer for": wanted, "answer": self._strict_answer(wanted)})
            notes.pop("budgeted for", None)
        # A step that asks for no answer keeps the same list, and so the cache.
        if notes.get("answer") and history.tools:
            if notes.get("budgeted for") is not history.tools:
                tools = self.declare(history.tools, history.names, notes["answer"])
                notes["budgeted"] = Raw(encode([*self.provider_tools, *tools]))
                notes["budgeted for"] = history.tools
            declared = notes["budgeted"]
        if declared is None and notes.get("has calls"):
            declared = Raw(encode(self.declare([_NO_TOOLS], history.names)))
        return declared, None if wanted is None else notes["answer"]

    def recover(self, error: ProviderError, request: Request) -> bool:
        """Do without what the server refused. Each remedy is tried once in a run."""
        what = self._refused_feature(error, request)
        if what is None:
            return False
        if what == "stale thinking":
            ask_server = self._server_can_drop_thinking() and self.first_try(what, request)
            if not (ask_server or self._leave_out_thinking(request)):
                return False
            if ask_server:
                self.refused.add(what)
        elif self.first_try(what, request):
            self.refused.add(what)
        else:
            return False
        log.warning("%s refused a request's %s; sending it again without.", self.model, what)
        return True

    def _refused_feature(self, error: ProviderError, request: Request) -> str | None:
        if error.status != 400:
            return None
        what = next((feature for feature in _OPTIONAL_FEATURES if means(str(error), feature)), None)
        if what == "strict schemas" and request.output_schema is not None:
            tools_are_loose = what in self.refused or not (request.tools and self.quirks.strict)
            return "answer format" if tools_are_loose else what
        return what

    def _server_can_drop_thinking(self) -> bool:
        return (
            self._thinking.type in ("adaptive", "enabled")
            and self._thinking.block_binding is None
            and "binding controls" not in self.refused
        )

    def _leave_out_thinking(self, request: Request) -> bool:
        """Render the history so far without it, unless the user has chosen what is to happen."""
        count = len(request.messages)
        already = request.encode_cache[self].notes.get("stale messages") == count
        if already or self._thinking.block_binding is not None:
            return False
        history = request.encode_cache[self] = self.start(request.tools)
        history.notes["stale messages"] = count
        return True


def _read(settings: Json) -> _Settings:
    try:
        return msgspec.convert(settings, _Settings)
    except msgspec.ValidationError as error:
        raise UsageError(f"The model's settings are wrong: {error}") from None


def is_thinking(block: Json) -> bool:
    return block.get("type") in ("thinking", "redacted_thinking") or "reasoningContent" in block
