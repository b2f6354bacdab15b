"""Gemini generateContent, on the Gemini API and on Vertex: requests."""

import re
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import quote

from toolturn._util.text import encode
from toolturn.core.messages import (
    Assistant,
    Declaration,
    Media,
    Part,
    ProviderItem,
    Reasoning,
    Request,
    Results,
    Text,
    ToolCall,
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
from toolturn.providers.google.gemini_decoder import GeminiDecoder
from toolturn.providers.google.models import GeminiQuirks
from toolturn.providers.names import Names

_OUTER_FIELDS = (
    *("cacheControl", "cachedContent", "labels", "modelArmorConfig", "outputConfig"),
    *("safetySettings", "serviceTier", "store", "toolConfig"),
)
_BUDGETS = {"none": 0, "minimal": 512, "low": 1024, "medium": 8192}
_BUDGETS |= dict.fromkeys(("high", "xhigh", "max"), 24576)
_FREE_FORM = (
    *("args", "response", "labels", "partMetadata"),
    *("responseSchema", "responseJsonSchema", "responseFormat"),
)
_ADDED_BY_THE_SDK = {"sdk_http_response", "automatic_function_calling_history", "parsed"}


class GeminiCodec(GoogleCodec):
    dialect = "gemini"

    def __init__(
        self, model: str, producer: str, quirks: GeminiQuirks, settings: Mapping[str, Any]
    ) -> None:
        super().__init__(model, producer, quirks, settings)
        given = _in_camel_case(self.settings)
        self._fields: Json = {key: given.pop(key) for key in _OUTER_FIELDS if key in given}
        self._config: Json = given.pop("generationConfig", {}) | given
        if self.effort:
            own = self._config.get("thinkingConfig", {})
            self._config["thinkingConfig"] = self._thinking(self.effort) | own
        self._resource = quote(model if "/" in model else f"models/{model}", safe="/@")

    def _thinking(self, effort: str) -> Json:
        if self.quirks.least_budget is None:
            return {"thinkingLevel": self.thinking_level(effort).upper()}
        if effort not in _BUDGETS:
            raise UsageError(f"reasoning_effort is one of {', '.join(_BUDGETS)}, not {effort!r}.")
        return {"thinkingBudget": max(_BUDGETS[effort], self.quirks.least_budget)}

    def function(self, name: str, description: str, schema: Json) -> Json:
        return {"name": name, "description": description, "parametersJsonSchema": schema}

    def declare(self, tools: Sequence[Declaration], names: Names) -> list[Json]:
        natives = super().declare([tool for tool in tools if self.native(tool)], names)
        functions = super().declare([tool for tool in tools if not self.native(tool)], names)
        return [*natives, {"functionDeclarations": functions}] if functions else natives

    def user_turn(self, *parts: Text | Media) -> Json:
        return {"role": "user", "parts": [self._part(part) for part in parts]}

    def _part(self, part: Text | Media) -> Json:
        if isinstance(part, Text):
            return {"text": part.text}
        if part.url and not part.data:
            return {"fileData": {"fileUri": part.url, "mimeType": media_type(part)}}
        if not self.reads(part):
            return {"text": as_text(part)}
        return {"inlineData": {"mimeType": part.media_type, "data": in_base64(part)}}

    def assistant(self, message: Assistant, history: EncodedHistory) -> list[Json]:
        self.note_turn(message, history)
        parts: list[Json] = []
        for part in message.parts:
            if isinstance(part, ToolCall):
                parts.append(_call(part, message, history))
            elif isinstance(part, ProviderItem):
                parts.append(part.opaque)
            elif part.opaque or part.text.strip():  # a stream's signature comes on an empty text
                thought = {"thought": True} if isinstance(part, Reasoning) else {}
                parts.append({"text": part.text, **thought, **(part.opaque or {})})
        # Thought alone is no turn, unless the next reply continues it.
        if any(map(_has_substance, message.parts)) or (parts and self.continuation(message)):
            return [{"role": "model", "parts": parts}]
        return []

    def results(self, message: Results, history: EncodedHistory) -> list[Json]:
        turn: Assistant = history.notes["turn"]
        parts: list[Json] = []
        attached: list[Text | Media] = []
        for number, (call, result) in enumerate(zip(turn.calls, message.results, strict=True), 1):
            text, inside, after = self.split_result(result)
            response = _addressed(call, turn, history)
            response["response"] = response_fields(call, result, text)
            if inside:
                response["parts"] = [self._part(media) for media in inside]
            if after:
                attached += [Text(f"Attached to result {number} ({response['name']}):"), *after]
            parts.append({"functionResponse": response})
        responses = {"role": "user", "parts": parts}
        # Gemini misreads a turn that mixes responses with other parts.
        return [responses, self.user_turn(*attached)] if attached else [responses]

    def merged(self, last: Json, item: Json) -> Json | None:
        if last["role"] == item["role"] == "model":
            return {"role": "model", "parts": last["parts"] + item["parts"]}
        return None

    def assemble(self, request: Request, history: EncodedHistory) -> Outgoing:
        body = dict(self._fields)
        if request.instructions:
            body["systemInstruction"] = {"parts": [{"text": request.instructions}]}
        if history.declared:
            body["tools"] = history.declared
        body["contents"], token = self.items_to_send(history)
        if token:
            body["continuationToken"] = token
        answer = self.answer_format(request, history, "responseMimeType", "responseJsonSchema")
        if config := self._config | answer:
            body["generationConfig"] = config
        if tool_config := self._tool_config(request, history):
            body["toolConfig"] = tool_config
        verb = "streamGenerateContent?alt=sse" if self.quirks.stream else "generateContent"
        path = self.path(f"{self._resource}:{verb}", self.api_version(history))
        return Outgoing(path, encode(body))

    def _tool_config(self, request: Request, history: EncodedHistory) -> Json:
        config: Json = dict(self._fields.get("toolConfig", ()))
        if not history.tools:
            return config
        if self.provider_tools and self.quirks.shows_server_tools:
            config.setdefault("includeServerSideToolInvocations", True)
        mode, names = self.calling_mode(request.choice, history)
        given = config.get("functionCallingConfig", {})
        if names or mode in ("any", "none"):
            allowed = {"allowedFunctionNames": names} if names else {}
            config["functionCallingConfig"] = given | {"mode": mode.upper(), **allowed}
        elif mode == "validated" and not all(map(self.native, history.tools)):
            config["functionCallingConfig"] = {"mode": "VALIDATED"} | given
        return config

    def decoder(self, history: EncodedHistory, content_type: str) -> GeminiDecoder:
        return GeminiDecoder(self.producer, history.names, content_type)

    def sdk_reply(self, reply: Any) -> Any:
        """A response, its candidate, its content, or a list of a stream's chunks."""
        if isinstance(reply, list):
            return [self.sdk_reply(chunk) for chunk in reply]
        if hasattr(reply, "model_dump"):
            # Not as JSON, which would write signatures in another base64 alphabet.
            reply = reply.model_dump(exclude_none=True, exclude=_ADDED_BY_THE_SDK, warnings=False)
        data = _in_camel_case(dict(reply.items()))
        if "parts" in data:
            data = {"content": data}
        return {"candidates": [data]} if data.keys() & {"content", "finishReason"} else data


def _has_substance(part: Part) -> bool:
    return bool(part.text.strip()) if isinstance(part, Text) else not isinstance(part, Reasoning)


def _call(call: ToolCall, turn: Assistant, history: EncodedHistory) -> Json:
    opaque: Json = (call.opaque or {}) if turn.producer else {"thoughtSignature": SKIP_VALIDATION}
    return {
        **opaque,
        "functionCall": _addressed(call, turn, history) | {"args": raw_arguments(call)},
    }


def _addressed(call: ToolCall, turn: Assistant, history: EncodedHistory) -> Json:
    """A call's name, and its id only where Gemini gave it one."""
    name = {"name": history.names.wire(call.name)}
    had_id = turn.producer and "id" in (call.opaque or {}).get("functionCall", ())
    return {"id": call.id, **name} if had_id else name


def _in_camel_case(value: Any) -> Any:
    """The SDK's spelling of fields as the wire's, without the nulls."""
    if isinstance(value, list | tuple):
        return [_in_camel_case(item) for item in value]
    if not isinstance(value, dict):
        return value
    fields = {}
    for key, item in value.items():
        if item is not None:
            name = re.sub("_([a-z])", lambda found: found[1].upper(), key)
            fields[name] = item if name in _FREE_FORM else _in_camel_case(item)
    return fields
