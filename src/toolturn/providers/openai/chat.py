"""OpenAI Chat Completions, and the many servers that resemble it: requests."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from toolturn._util.log import log
from toolturn._util.text import encode, sendable_arguments
from toolturn.core.messages import (
    Assistant,
    Declaration,
    Media,
    Reasoning,
    Request,
    Results,
    Text,
    ToolCall,
    ToolChoice,
)
from toolturn.errors import ProviderError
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
from toolturn.providers.openai.chat_decoder import ChatDecoder
from toolturn.providers.quirks import OPEN_MODELS, Quirks
from toolturn.providers.wordings import means

_AUDIO_FORMATS = {"audio/wav": "wav", "audio/mpeg": "mp3"}
_FIRST_USER_TURN = {"role": "user", "content": "[The conversation begins.]"}


class ChatQuirks(Quirks, frozen=True, kw_only=True):
    """How a Chat Completions server departs from OpenAI's."""

    echo: tuple[str, ...] = ("reasoning_content", "reasoning_details", "extra_content")
    """Fields that go back to the server that sent them."""
    demands_reasoning: bool = False
    """A turn with calls must have `reasoning_content`, if only an empty one."""
    id_length: int | None = None
    """Call ids must be exactly this many letters and digits."""
    longest_id: int = 40
    """The most characters in a call id."""
    max_tokens_field: str = "max_tokens"
    """The field that `max_tokens` is sent as."""
    stream_usage: bool = True
    """`stream_options` can ask for usage."""
    user_after_tool: bool = True
    """A user message may directly follow a tool message."""
    alternates: bool = False
    """The user's turns and the model's must alternate, beginning with the user's."""
    states_parallel: bool = False
    """`parallel_tool_calls` is off unless it is sent."""
    files: bool = True
    """PDFs and audio can be attached."""
    audio: bool = True
    """The model hears. Only where `files` is on."""
    marks_cache: bool = False
    """Caching must be asked for, with a top-level `cache_control`."""
    stream_fields: dict[str, Any] = {}  # noqa: RUF012
    """Sent with each streamed request that has tools."""


class ChatCodec(OpenAICodec[ChatQuirks]):
    dialect = "openai-chat"
    quirks_type = ChatQuirks
    shapes = (("stream_options", Json),)
    families = (
        (OPEN_MODELS, {"schemas": "inlined"}),
        (r"(?i)claude|anthropic", {"plain_parameters": True}),
        (r"(?i)gemma|[im]stral|mixtral|llama-?2|sonar", {"alternates": True}),
    )

    def declare(self, tools: Sequence[Declaration], names: Names) -> list[Json]:
        declared = []
        for tool in tools:
            function = self.function(tool, names)
            if not function["strict"]:
                del function["strict"]  # some servers refuse the field
            declared.append({"type": "function", "function": function})
        return declared

    def user(self, parts: Sequence[Text | Media], history: EncodedHistory) -> list[Json]:
        item = user_item([self._part(part) for part in parts])
        return self._bridged(item) if history.last and history.last["role"] == "tool" else [item]

    def _bridged(self, user: Json) -> list[Json]:
        # Mistral: "Unexpected role 'user' after role 'tool'"
        if self.quirks.user_after_tool and not self.quirks.alternates:
            return [user]
        return [{"role": "assistant", "content": "OK."}, user]

    def merged(self, last: Json, item: Json) -> Json | None:
        if not self.quirks.alternates or last["role"] != item["role"] or item["role"] == "tool":
            return None
        contents = [content for content in (last["content"], item["content"]) if content]
        if all(isinstance(content, str) for content in contents):
            return {**last, **item, "content": "\n\n".join(contents)}
        listed = ([self._part(Text(c))] if isinstance(c, str) else c for c in contents)
        return {**item, "content": [part for parts in listed for part in parts]}

    def recover(self, error: ProviderError, request: Request) -> bool:
        if means(str(error), "roles must alternate"):
            return self._start_alternating(request)
        if error.status in (400, 422) and means(str(error), "stream options"):
            return self._stop_asking_for_usage(request)
        return False

    def _stop_asking_for_usage(self, request: Request) -> bool:
        if "stream_options" in self.settings or not self.first_try("no usage", request):
            return False
        self.quirks = replace(self.quirks, stream_usage=False)
        log.warning("%s refuses stream_options, so its usage may go uncounted.", self.model)
        return True

    def _start_alternating(self, request: Request) -> bool:
        sent_alternating = request.encode_cache[self].notes.get("alternates")
        if sent_alternating or not self.first_try("alternate", request):
            return False
        self.quirks = replace(self.quirks, alternates=True)
        log.info("%s needs roles to alternate, so neighbouring turns are joined.", self.model)
        return True

    def start(self, tools: tuple[Declaration, ...]) -> EncodedHistory:
        history = super().start(tools)
        history.notes["alternates"] = self.quirks.alternates
        return history

    def _part(self, part: Text | Media) -> Json:
        if isinstance(part, Text):
            return {"type": "text", "text": part.text}
        if part.media_type in IMAGES:
            return {"type": "image_url", "image_url": {"url": as_url(part)}}
        if self.quirks.files and part.data:
            if part.media_type == "application/pdf":
                file = {"filename": part.name or "file.pdf", "file_data": as_url(part)}
                return {"type": "file", "file": file}
            if self.quirks.audio and (form := _AUDIO_FORMATS.get(AUDIO.get(part.media_type, ""))):
                audio = {"data": in_base64(part), "format": form}
                return {"type": "input_audio", "input_audio": audio}
        return {"type": "text", "text": as_text(part)}

    def assistant(self, message: Assistant, history: EncodedHistory) -> list[Json]:
        text, calls = message.text, message.calls
        item: Json = {"role": "assistant", "content": text if text.strip() else None}
        if calls:
            item["tool_calls"] = [self._call(call, message, history) for call in calls]
            if self.quirks.demands_reasoning:
                item["reasoning_content"] = ""
        elif item["content"] is None:
            return []
        for part in message.parts:
            if isinstance(part, Reasoning) and part.opaque in self.quirks.echo:
                item[part.opaque] = part.text
        item = self._echoing(item, message.opaque)
        return [_FIRST_USER_TURN, item] if self.quirks.alternates and not history.items else [item]

    def _call(self, call: ToolCall, turn: Assistant, history: EncodedHistory) -> Json:
        function = {
            "name": history.names.wire(call.name),
            "arguments": sendable_arguments(call.arguments),
        }
        item = {"id": self._id(call.id, turn), "type": "function", "function": function}
        return self._echoing(item, call.opaque)

    def _echoing(self, item: Json, opaque: Json | None) -> Json:
        if opaque:
            item.update((key, value) for key, value in opaque.items() if key in self.quirks.echo)
        return item

    def _id(self, call_id: str, turn: Assistant) -> str:
        if turn.producer and not self.quirks.id_length:
            return call_id  # a server takes back its own ids, and some models read them
        return wire_id(call_id, self.quirks.longest_id, exactly=self.quirks.id_length)

    def results(self, message: Results, history: EncodedHistory) -> list[Json]:
        items: list[Json] = []
        attached: list[Json] = []
        calls = history.last["tool_calls"] if history.last else ()
        for call, result in zip(calls, message.results, strict=True):
            text = result_text(result)
            if result.media and self.quirks.result_images:
                attached.append({"type": "text", "text": f"Attached to result {call['id']}:"})
                attached += map(self._part, result.media)
            elif result.media:
                text = "\n".join([text, *map(as_text, result.media)])
            items.append({"role": "tool", "tool_call_id": call["id"], "content": text})
        if attached:
            items += self._bridged({"role": "user", "content": attached})
        return items

    def assemble(self, request: Request, history: EncodedHistory) -> Outgoing:
        quirks = self.quirks
        body: Json = {"model": self.model, **self.settings}
        if "max_tokens" in body:
            body[quirks.max_tokens_field] = body.pop("max_tokens")
        if quirks.marks_cache:
            body.setdefault("cache_control", {"type": "ephemeral"})
        if quirks.stream:
            body["stream"] = True
            if quirks.stream_usage:
                body["stream_options"] = {"include_usage": True, **body.get("stream_options", {})}
        if form := self.answer_format(request.output_schema, history, nested=True):
            body["response_format"] = form
        if history.declared:
            body["tools"] = history.declared
            if quirks.stream:
                body.update(quirks.stream_fields)
            if quirks.parallel_switch and (quirks.states_parallel or not request.parallel):
                body["parallel_tool_calls"] = request.parallel
        system = {"role": "system", "content": request.instructions}
        body["messages"] = [system, *history.items] if request.instructions else history.items
        if history.declared and (choice := self._choice(request.choice, history.names)) != "auto":
            body["tool_choice"] = choice
        return Outgoing("/chat/completions", encode(body))

    def _choice(self, wanted: ToolChoice, names: Names) -> Json | str:
        choice = self.supported_choice(wanted)
        tools = [{"type": "function", "function": {"name": names.wire(n)}} for n in choice.names]
        if not tools:
            return choice.mode
        if len(tools) == 1 and choice.mode == "required":
            return tools[0]
        return {"type": "allowed_tools", "allowed_tools": {"mode": choice.mode, "tools": tools}}

    def decoder(self, history: EncodedHistory, content_type: str) -> ChatDecoder:
        return ChatDecoder(self.producer, history.names, content_type)

    def sdk_reply(self, reply: Any) -> Any:
        data = super().sdk_reply(reply)
        if "choices" in data or "error" in data:
            return data
        if not (data.get("tool_calls") or isinstance(data.get("content", []), str | None)):
            raise TypeError("not a Chat Completions message")
        return {"choices": [{"message": data}]}
