"""What requests to Gemini's two APIs, generateContent and Interactions, have in common."""

import base64
import re
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
from msgspec import Raw

from toolturn.core.messages import (
    Assistant,
    Declaration,
    Media,
    Message,
    Request,
    Text,
    ToolCall,
    ToolChoice,
    ToolResult,
)
from toolturn.errors import ProviderError
from toolturn.providers.adapt import adapt
from toolturn.providers.codec import (
    Codec,
    EncodedHistory,
    Json,
    as_text,
    raw_arguments,
    result_text,
)
from toolturn.providers.google.models import FAMILIES, GeminiQuirks
from toolturn.providers.names import Names

SKIP_VALIDATION = base64.b64encode(b"skip_thought_signature_validator").decode()
"""Stands in for the signature of a call that this model did not make."""

_FIRST_USER_TEXT = Text("[The conversation continues.]")
_EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
_RENAMED = {"max_tokens": "max_output_tokens"}
_ONLY_IN_BETA = re.compile(
    r"computer_?use|mcp_?server|cached_?content|service_?tier|speech_?config|webhook|^agent",
    re.IGNORECASE,
)
_READABLE = ("image/", "audio/", "video/", "application/pdf")
_OFFICE = ("application/vnd.openxmlformats-", "application/msword", "application/vnd.ms-excel")
_IN_RESULTS = ("image/png", "image/jpeg", "image/webp", "application/pdf")


class GoogleCodec(Codec[GeminiQuirks]):
    quirks_type = GeminiQuirks
    families = FAMILIES

    def __init__(
        self, model: str, producer: str, quirks: GeminiQuirks, settings: Mapping[str, Any]
    ) -> None:
        given = {_RENAMED.get(k, k): value for k, value in settings.items()}
        self.effort: str | None = given.pop("reasoning_effort", None)
        super().__init__(model, producer, quirks, given)
        config = given.get("generation_config") or given.get("generationConfig") or ()
        kinds = [str(tool.get("type") or list(tool)) for tool in self.provider_tools]
        self._needs_beta = any(map(_ONLY_IN_BETA.search, [*given, *config, *kinds]))

    @abstractmethod
    def function(self, name: str, description: str, schema: Json) -> Json:
        """One function's declaration."""

    @abstractmethod
    def user_turn(self, *parts: Text | Media) -> Json: ...

    def auth_headers(self, key: str) -> dict[str, str]:
        return {"x-goog-api-key": key}

    def api_version(self, history: EncodedHistory) -> str:
        """The stable version, unless the request has a feature that it lacks."""
        if self.quirks.api_version is not None:
            return self.quirks.api_version
        uses_computer = any(self.native(tool) for tool in history.tools if tool.native)
        return "v1beta" if self._needs_beta or uses_computer else "v1"

    def path(self, rest: str, version: str) -> str:
        segments = (version, self.quirks.path_prefix.strip("/"), rest)
        return "".join(f"/{segment}" for segment in segments if segment)

    def declare(self, tools: Sequence[Declaration], names: Names) -> list[Json]:
        declared: list[Json] = []
        for tool in tools:
            if not self.declare_native(tool, declared):
                sent = names.wire_declaration(tool)
                schema = self._adapted(sent.schema)
                declared.append(self.function(sent.name, sent.description, schema))
        return declared

    def _adapted(self, schema: Json) -> Json:
        return adapt(schema, self.quirks.schemas or "gemini", strict=False).schema

    def answer_format(
        self, request: Request, history: EncodedHistory, type_key: str, schema_key: str
    ) -> Json:
        """The fields that ask for an answer in JSON, if one is wanted."""
        if request.output_schema is None or self.quirks.output == "none":
            return {}
        if self.quirks.output == "json_mode":
            return {type_key: "application/json"}
        if "format" not in history.notes:
            history.notes["format"] = self._adapted(request.output_schema)
        return {type_key: "application/json", schema_key: history.notes["format"]}

    def supports_tool_choice(self, choice: ToolChoice) -> bool:
        # Names go only with the modes `any` and `validated`.
        needs_validated = choice.mode == "auto" and bool(choice.names)
        return super().supports_tool_choice(choice) and (self.quirks.strict or not needs_validated)

    def calling_mode(self, wanted: ToolChoice, history: EncodedHistory) -> tuple[str, list[str]]:
        """The mode and the allowed names. `validated` is `auto`, strict for the whole request."""
        choice = self.supported_choice(wanted)
        if choice.mode == "none":
            return "none", []
        names = [history.names.wire(name) for name in choice.names]
        if names and any(tool.name in choice.names and self.native(tool) for tool in history.tools):
            names = []  # the provider's own functions cannot be named
        if choice.mode == "required":
            return "any", names
        strict = self.quirks.strict and not history.notes.get("added_a_loose_tool")
        if names or (strict and all(tool.strict is not False for tool in history.tools)):
            return "validated", names
        return "auto", []

    def thinking_level(self, effort: str) -> str:
        """The model's lowest level that reaches the effort, or else its highest."""
        levels = self.quirks.thinking_levels
        if effort not in _EFFORTS or not levels:
            return effort
        enough = _EFFORTS[_EFFORTS.index(effort) :]
        return next((level for level in levels if level in enough), levels[-1])

    def user(self, parts: Sequence[Text | Media], history: EncodedHistory) -> list[Json]:
        return [self.user_turn(*parts)]

    def reads(self, media: Media) -> bool:
        if media.media_type.startswith(_OFFICE):
            return self.quirks.office_files
        return media.media_type.startswith(_READABLE) and media.media_type != "image/svg+xml"

    def split_result(self, result: ToolResult) -> tuple[str, list[Media], list[Media]]:
        """A result's text, the media that go inside it, and those that must follow it."""
        lines = [result_text(result)]
        inside: list[Media] = []
        after: list[Media] = []
        for media in result.media:
            if not (self.quirks.result_images and self.reads(media)):
                lines.append(as_text(media))
            elif self.quirks.media_in_results and media.data and media.media_type in _IN_RESULTS:
                inside.append(media)
            else:
                after.append(media)
        return "\n".join(lines), inside, after

    def note_turn(self, message: Assistant, history: EncodedHistory) -> None:
        """Remember what `items_to_send` and `results` need to know of a model's turn."""
        history.notes["turn"] = message
        history.notes.setdefault("model_first", not history.items)
        if not (history.messages and self.continuation(history.messages[-1])):
            history.notes["before_turn"] = len(history.items)

    def items_to_send(self, history: EncodedHistory) -> tuple[list[Any], str | None]:
        """The items to send. A reply is continued by the same request again, with its token."""
        items: list[Any] = history.items
        token = self.continuation(history.messages[-1]) if history.messages else None
        if token:
            if len(history.messages) > 1 and token == self.continuation(history.messages[-2]):
                message = "The reply cannot be finished: its continuation makes no progress."
                raise ProviderError(message, kind="invalid_reply")
            items = items[: history.notes["before_turn"]]
        # "Please ensure that function call turn comes immediately after a user turn"
        if history.notes.get("model_first"):
            items = [self.user_turn(_FIRST_USER_TEXT), *items]
        return items, token

    def continuation(self, message: Message) -> str | None:
        """The token of a reply of this model's that is not finished."""
        if isinstance(message, Assistant) and message.opaque and message.producer == self.producer:
            token: str | None = message.opaque.get("continuation")
            return token
        return None


def media_type(media: Media) -> str:
    """Gemini wants the exact type even of an image that it is to fetch."""
    if media.media_type != "image/*":
        return media.media_type
    import mimetypes

    return mimetypes.guess_type((media.url or "").partition("?")[0])[0] or "image/jpeg"


def response_fields(call: ToolCall, result: ToolResult, text: str) -> Json:
    """A result as an object. It stays text inside, since Gemini follows `$ref` keys."""
    fields: Json = {"error" if result.error else "output": text}
    if '"safety_decision"' in call.arguments:
        arguments = msgspec.json.decode(raw_arguments(call), type=dict[str, Raw])
        if "safety_decision" in arguments:  # a result that leaves this out is refused
            fields["safety_acknowledgement"] = not result.error
    return fields
