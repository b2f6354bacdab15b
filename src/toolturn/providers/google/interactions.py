"""Gemini Interactions: requests. Nothing is stored there, so each request carries every step."""

from collections.abc import Mapping
from typing import Any

from toolturn._util.text import encode
from toolturn.core.messages import (
    Assistant,
    Media,
    ProviderItem,
    Request,
    Results,
    Text,
    ToolCall,
    ToolsAdded,
)
from toolturn.errors import UsageError
from toolturn.providers.codec import (
    EncodedHistory,
    Json,
    Outgoing,
    as_text,
    in_base64,
    raw_arguments,
)
from toolturn.providers.google.base import (
    SKIP_VALIDATION,
    GoogleCodec,
    media_type,
    response_fields,
)
from toolturn.providers.google.interactions_decoder import InteractionsDecoder
from toolturn.providers.google.models import GeminiQuirks
from toolturn.providers.names import wire_id

_GENERATION_FIELDS = (
    *("max_output_tokens", "temperature", "top_p", "seed", "stop_sequences"),
    *("thinking_level", "thinking_summaries", "stream_function_call_arguments"),
)
_BETA_HEADERS = {"Api-Revision": "2026-05-20"}
_LISTED_AS = {  # `mime_type` is an enum, which spells these unlike `mimetypes`
    "audio/x-wav": "audio/wav",
    "audio/x-aiff": "audio/aiff",
    "audio/mp4": "audio/m4a",
    "video/quicktime": "video/mov",
    "video/x-msvideo": "video/avi",
    "video/x-ms-wmv": "video/wmv",
}


class InteractionsCodec(GoogleCodec):
    dialect = "gemini-interactions"

    def __init__(
        self, model: str, producer: str, quirks: GeminiQuirks, settings: Mapping[str, Any]
    ) -> None:
        super().__init__(model, producer, quirks, settings)
        fields = dict(self.settings)
        if fields.get("background"):
            raise UsageError("background=True needs stored replies, which toolturn does not use.")
        config: Json = {"thinking_level": self.thinking_level(self.effort)} if self.effort else {}
        config |= fields.pop("generation_config", {})
        config |= {key: fields.pop(key) for key in _GENERATION_FIELDS if key in fields}
        self._config, self._fields = config, fields

    def function(self, name: str, description: str, schema: Json) -> Json:
        return {"type": "function", "name": name, "description": description, "parameters": schema}

    def tools_added(self, message: ToolsAdded, history: EncodedHistory) -> list[Json] | None:
        if not (self.quirks.adds_tools and history.declared):
            return None
        added = history.notes.setdefault("added", set())
        known = added | {tool.name for tool in history.tools}
        if any(tool.name in known or self.native(tool) for tool in message.tools):
            return None
        added.update(tool.name for tool in message.tools)
        if any(tool.strict is False for tool in message.tools):
            history.notes["added_a_loose_tool"] = True
        tools = self.declare(message.tools, history.names)
        names = ", ".join(tool["name"] for tool in tools)
        # The step is taken only directly before a user's step.
        notice = self.user_turn(Text(f"[These tools are now available: {names}.]"))
        return [{"type": "system_input", "added_tools": tools}, notice]

    def user_turn(self, *parts: Text | Media) -> Json:
        return {"type": "user_input", "content": [self._content(part) for part in parts]}

    def _content(self, part: Text | Media) -> Json:
        if isinstance(part, Text):
            return {"type": "text", "text": part.text}
        if not self.reads(part):
            return {"type": "text", "text": as_text(part)}
        kind = part.media_type.partition("/")[0].replace("application", "document")
        mime_type = _LISTED_AS.get(part.media_type) or media_type(part)
        source = {"uri": part.url} if part.url and not part.data else {"data": in_base64(part)}
        return {"type": kind, "mime_type": mime_type, **source}

    def assistant(self, message: Assistant, history: EncodedHistory) -> list[Json]:
        self.note_turn(message, history)
        steps: list[Json] = []
        for part in message.parts:
            opaque = part.opaque or {}
            if isinstance(part, ToolCall):
                step = {"type": "function_call", "id": _id(part, message)}
                step["name"] = history.names.wire(part.name)
                signature = opaque if message.producer else {"signature": SKIP_VALIDATION}
                steps.append({**step, "arguments": raw_arguments(part), **signature})
            elif isinstance(part, Text):
                if part.text.strip() or "content" in opaque:
                    steps.append(
                        {"type": "model_output", "content": [self._content(part)], **opaque}
                    )
            elif isinstance(part, ProviderItem) or opaque.get("signature"):
                steps.append(opaque)
        # Thought alone is no turn, unless the next reply continues it.
        if any(step["type"] != "thought" for step in steps) or self.continuation(message):
            return steps
        return []

    def results(self, message: Results, history: EncodedHistory) -> list[Json]:
        turn: Assistant = history.notes["turn"]
        steps: list[Json] = []
        attached: list[Text | Media] = []
        for call, result in zip(turn.calls, message.results, strict=True):
            text, inside, after = self.split_result(result)
            if "safety_acknowledgement" in (fields := response_fields(call, result, text)):
                text = encode(fields).decode()
            step: Json = {"type": "function_result", "call_id": _id(call, turn)}
            step["name"] = history.names.wire(call.name)
            step["result"] = self.user_turn(Text(text), *inside)["content"] if inside else text
            if result.error:
                step["is_error"] = True
            if after:
                attached += [Text(f"Attached to result {step['call_id']}:"), *after]
            steps.append(step)
        return [*steps, self.user_turn(*attached)] if attached else steps

    def assemble(self, request: Request, history: EncodedHistory) -> Outgoing:
        body: Json = {"model": self.model, "store": False, **self._fields}
        if self.quirks.stream:
            body["stream"] = True
        if answer := self.answer_format(request, history, "mime_type", "schema"):
            body["response_format"] = {"type": "text", **answer}
        if request.instructions:
            body["system_instruction"] = request.instructions
        if history.declared:
            body["tools"] = history.declared
        body["input"], token = self.items_to_send(history)
        if token:
            body["continuation_token"] = token
        if config := self._generation_config(request, history):
            body["generation_config"] = config
        version = self.api_version(history)
        headers = _BETA_HEADERS if version == "v1beta" else {}
        return Outgoing(self.path("interactions", version), encode(body), headers)

    def _generation_config(self, request: Request, history: EncodedHistory) -> Json:
        config = dict(self._config)
        if not history.tools:
            return config
        mode, names = self.calling_mode(request.choice, history)
        if names:
            config["tool_choice"] = {"allowed_tools": {"mode": mode, "tools": names}}
        elif mode in ("any", "none"):
            config["tool_choice"] = mode
        elif mode == "validated":
            config.setdefault("tool_choice", mode)
        return config

    def decoder(self, history: EncodedHistory, content_type: str) -> InteractionsDecoder:
        return InteractionsDecoder(self.producer, history.names, content_type)


def _id(call: ToolCall, turn: Assistant) -> str:
    return call.id if turn.producer else wire_id(call.id)
