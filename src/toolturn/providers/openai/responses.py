"""OpenAI Responses: requests. Nothing is stored there, so each request carries every item."""

from collections.abc import Mapping, Sequence
from typing import Any

from toolturn._util.text import encode, sendable_arguments
from toolturn.core.messages import (
    Assistant,
    Declaration,
    Media,
    Part,
    Reasoning,
    Request,
    Results,
    Text,
    ToolCall,
    ToolChoice,
    ToolResult,
    ToolsAdded,
)
from toolturn.errors import UsageError
from toolturn.providers.codec import (
    EncodedHistory,
    Json,
    Outgoing,
    as_text,
    as_url,
    in_base64,
    result_text,
)
from toolturn.providers.names import Names, wire_id
from toolturn.providers.openai.base import AUDIO, IMAGES, OpenAICodec, user_item
from toolturn.providers.openai.responses_computer import computer_call, computer_output
from toolturn.providers.openai.responses_decoder import ResponsesDecoder
from toolturn.providers.quirks import OPEN_MODELS, Quirks

_ENCRYPTED = "reasoning.encrypted_content"


class ResponsesQuirks(Quirks, frozen=True, kw_only=True):
    """How the models on Responses differ."""

    subsets: bool = True
    reasons: bool = False
    """Encrypted reasoning can be asked for, which a model without reasoning refuses."""
    adds_tools: bool = False
    """An `additional_tools` item adds tools midway, and `tool_choice` can name them."""
    instructions_in_input: bool = False
    """The `instructions` field would be placed after the input, where it is never cached."""
    audio: bool = False
    """The model takes audio."""


class ResponsesCodec(OpenAICodec[ResponsesQuirks]):
    dialect = "openai-responses"
    quirks_type = ResponsesQuirks
    shapes = (("include", list[str]), ("reasoning", Json), ("text", Json))
    families = (
        (OPEN_MODELS, {"schemas": "inlined"}),
        (r"(^|[/.])o[1-9]|gpt-[5-9](?!-chat)|codex", {"reasons": True}),
        (r"^gpt-(5\.[6-9]|[6-9])", {"adds_tools": True}),
        (r"gpt-(6\.[2-9]|[7-9])", {"instructions_in_input": True}),
        (r"^gpt-6\.3-astra", {"audio": True}),
    )

    def __init__(
        self, model: str, producer: str, quirks: ResponsesQuirks, settings: Mapping[str, Any]
    ) -> None:
        super().__init__(model, producer, quirks, settings)
        fields = self.settings
        if fields.get("background"):
            raise UsageError("background=True needs stored responses, which toolturn does not use.")
        if "max_tokens" in fields:
            fields["max_output_tokens"] = fields.pop("max_tokens")
        for setting, group, key in (
            ("reasoning_effort", "reasoning", "effort"),
            ("verbosity", "text", "verbosity"),
        ):
            if value := fields.pop(setting, None):
                fields[group] = {**fields.get(group, {}), key: value}
        if quirks.reasons or fields.get("reasoning"):
            fields["include"] = list(dict.fromkeys([*fields.get("include", ()), _ENCRYPTED]))

    def declare(self, tools: Sequence[Declaration], names: Names) -> list[Json]:
        declared: list[Json] = []
        for tool in tools:
            if not self.declare_native(tool, declared):
                # Always with `strict`: left out, it makes the model fill in every optional field.
                declared.append({"type": "function", **self.function(tool, names)})
        return declared

    def tools_added(self, message: ToolsAdded, history: EncodedHistory) -> list[Json] | None:
        listed = {tool.name for tool in history.tools}
        if not (self.quirks.adds_tools and history.declared):
            return None
        if any(tool.name in listed or self.native(tool) for tool in message.tools):
            return None
        tools = self.declare(message.tools, history.names)
        return [{"type": "additional_tools", "role": "developer", "tools": tools}]

    def user(self, parts: Sequence[Text | Media], history: EncodedHistory) -> list[Json]:
        return [user_item([self._part(part) for part in parts])]

    def _part(self, part: Text | Media) -> Json:
        if isinstance(part, Text):
            return {"type": "input_text", "text": part.text}
        if part.media_type in IMAGES:
            return {"type": "input_image", "image_url": as_url(part), "detail": "auto"}
        if part.media_type == "application/pdf":
            if part.url:
                return {"type": "input_file", "file_url": part.url}
            name = part.name or "file.pdf"
            return {"type": "input_file", "filename": name, "file_data": as_url(part)}
        if self.quirks.audio and part.data and (kind := AUDIO.get(part.media_type)):
            return {"type": "input_audio", "audio_url": f"data:{kind};base64,{in_base64(part)}"}
        return {"type": "input_text", "text": as_text(part)}

    def assistant(self, message: Assistant, history: EncodedHistory) -> list[Json]:
        parts = [part for part in message.parts if _sendable(part)]
        # "Item 'rs_…' of type 'reasoning' was provided without its required following item."
        while parts and isinstance(parts[-1], Reasoning):
            parts.pop()
        # "Item 'fc_…' of type 'function_call' was provided without its required 'reasoning' item."
        with_ids = all(_sendable(part) for part in message.parts if isinstance(part, Reasoning))
        items: list[Json] = []
        calls = history.notes["calls"] = []
        for part in parts:
            opaque = dict(part.opaque or ())
            if isinstance(part, Text | ToolCall) and not with_ids:
                opaque.pop("id", None)
            if isinstance(part, Text):
                items.append(_message(part.text, opaque))
            elif isinstance(part, ToolCall):
                calls.append(self._call(part, opaque, message, history))
                items.append(calls[-1])
            else:
                items.append(opaque)
        return items

    def _call(self, call: ToolCall, opaque: Json, turn: Assistant, history: EncodedHistory) -> Json:
        call_id = call.id if turn.producer else wire_id(call.id)
        arguments = sendable_arguments(call.arguments)
        foreign_computer_call = not turn.producer and call.name == self._computer(history)
        if opaque.get("type") == "computer_call" or foreign_computer_call:
            if item := computer_call(call_id, arguments, opaque):
                return item
        return {
            **opaque,
            "type": "function_call",
            "call_id": call_id,
            "name": history.names.wire(call.name),
            "arguments": arguments,
        }

    def results(self, message: Results, history: EncodedHistory) -> list[Json]:
        items: list[Json] = []
        remarks: list[Json] = []
        for call, result in zip(history.notes["calls"], message.results, strict=True):
            if call["type"] == "computer_call":
                item, remark = computer_output(call, result)
                remarks += [{"role": "user", "content": remark}] if remark else []
            else:
                item = {"type": "function_call_output", "call_id": call["call_id"]}
                item["output"] = self._output(result)
                if "caller" in call:
                    item["caller"] = call["caller"]
            items.append(item)
        return items + remarks

    def _output(self, result: ToolResult) -> str | list[Json]:
        text = result_text(result)
        if result.media and self.quirks.result_images:
            return [self._part(Text(text)), *map(self._part, result.media)]
        return "\n".join([text, *map(as_text, result.media)])

    def assemble(self, request: Request, history: EncodedHistory) -> Outgoing:
        quirks = self.quirks
        body: Json = {"model": self.model, "store": False, **self.settings}
        if quirks.stream:
            body["stream"] = True
        if form := self.answer_format(request.output_schema, history, nested=False):
            body["text"] = {**body.get("text", {}), "format": form}
        if history.declared:
            body["tools"] = history.declared
            if quirks.parallel_switch and not request.parallel:
                body["parallel_tool_calls"] = False
        leading = []
        if request.instructions and quirks.instructions_in_input:
            leading.append({"role": "developer", "content": request.instructions})
        elif request.instructions:
            body["instructions"] = request.instructions
        body["input"] = [*leading, *history.items]
        if history.declared and (choice := self._choice(request.choice, history)) != "auto":
            body["tool_choice"] = choice
        return Outgoing("/responses", encode(body))

    def _choice(self, wanted: ToolChoice, history: EncodedHistory) -> Json | str:
        choice = self.supported_choice(wanted)
        if not choice.names:
            return choice.mode
        kinds = self._native_types(history)
        tools: list[Json] = []
        for name in choice.names:
            if name not in kinds:
                tools.append({"type": "function", "name": history.names.wire(name)})
            elif {"type": kinds[name]} not in tools:
                tools.append({"type": kinds[name]})
        if len(tools) == 1 and choice.mode == "required":
            return tools[0]
        return {"type": "allowed_tools", "mode": choice.mode, "tools": tools}

    def decoder(self, history: EncodedHistory, content_type: str) -> ResponsesDecoder:
        return ResponsesDecoder(self.producer, history.names, content_type, self._computer(history))

    def _native_types(self, history: EncodedHistory) -> dict[str, str]:
        """By tool, the type of the provider's tool that stands in for it."""
        natives = ((tool.name, self.native(tool)) for tool in history.tools if tool.native)
        return {name: native.get("declare", native)["type"] for name, native in natives if native}

    def _computer(self, history: EncodedHistory) -> str | None:
        """The name of the tool that runs `computer_call` items."""
        for name, kind in self._native_types(history).items():
            if kind.startswith("computer"):
                return name
        return None


def _sendable(part: Part) -> bool:
    if isinstance(part, Reasoning):
        # By id alone: "Item with id 'rs_…' not found. Items are not persisted when `store` is…"
        item = part.opaque or {}
        return bool(item.get("encrypted_content") or item.get("content"))
    return not isinstance(part, Text) or bool(part.text.strip())


def _message(text: str, opaque: Json) -> Json:
    annotations = opaque.pop("annotations", [])
    if "id" not in opaque:
        phase = {"phase": opaque["phase"]} if "phase" in opaque else {}
        return {"role": "assistant", "content": text, **phase}
    content = [{"type": "output_text", "text": text, "annotations": annotations}]
    head = {"type": "message", "role": "assistant", "status": "completed"}
    return {**head, **opaque, "content": content}
