"""Amazon Bedrock Converse: requests."""

import base64
import re
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import quote

from msgspec import Raw

from toolturn._util.options import as_list
from toolturn._util.text import encode
from toolturn.core.messages import (
    Assistant,
    Media,
    Part,
    ProviderItem,
    Reasoning,
    Request,
    Results,
    Text,
    ToolCall,
    ToolChoice,
)
from toolturn.errors import UsageError
from toolturn.providers.adapt import Adapted
from toolturn.providers.anthropic.base import ClaudeCodec
from toolturn.providers.bedrock.decoder import BedrockDecoder
from toolturn.providers.bedrock.models import BEDROCK_FAMILIES, BedrockQuirks
from toolturn.providers.codec import (
    EncodedHistory,
    Json,
    Outgoing,
    as_text,
    in_base64,
    raw_arguments,
    result_text,
)
from toolturn.providers.names import wire_id

_BRIDGE = {"role": "assistant", "content": [{"text": "OK."}]}
_VALID_ID = re.compile(r"[A-Za-z0-9_.:-]{1,64}")
_INFERENCE = {
    "max_tokens": "maxTokens",
    "temperature": "temperature",
    "top_p": "topP",
    "stop_sequences": "stopSequences",
}
_CONVERSE_FIELDS = (
    "additionalModelRequestFields",
    "additionalModelResponseFieldPaths",
    "guardrailConfig",
    "inferenceConfig",
    "outputConfig",
    "performanceConfig",
    "projectIdentifier",
    "promptVariables",
    "requestMetadata",
    "serviceTier",
)


_OFFICE = "application/vnd.openxmlformats-officedocument"
_FORMATS = {
    **{f"image/{form}": ("image", form) for form in ("png", "jpeg", "gif", "webp")},
    **{f"video/{form}": ("video", form) for form in ("mp4", "webm", "mpeg")},
    "video/quicktime": ("video", "mov"),
    "video/x-matroska": ("video", "mkv"),
    "application/pdf": ("document", "pdf"),
    "application/msword": ("document", "doc"),
    "application/vnd.ms-excel": ("document", "xls"),
    f"{_OFFICE}.wordprocessingml.document": ("document", "docx"),
    f"{_OFFICE}.spreadsheetml.sheet": ("document", "xlsx"),
}


def _block_kind(media: Media, reads_s3: bool) -> str | None:
    """None where Converse has no block for it. It fetches nothing but S3 objects."""
    reachable = media.data or (reads_s3 and (media.url or "").startswith("s3://"))
    known = _FORMATS.get(media.media_type)
    return known[0] if known and reachable else None


def _attachment(media: Media, place: str) -> Json:
    """`place` tells this one from the others, since a request's documents may not share a name."""
    kind, form = _FORMATS[media.media_type]
    source = {"bytes": in_base64(media)} if media.data else {"s3Location": {"uri": media.url}}
    block = {"format": form, "source": source}
    if kind == "document":
        name = f"{(media.name or 'file')[:100]} ({place})"
        block["name"] = re.sub(r"[^A-Za-z0-9()\[\]-]+", " ", name).strip()
    return {kind: block}


def _decode_bytes(blocks: list[Json]) -> None:
    """Turn the blocks' base64 into bytes, in place."""
    for block in blocks:
        for kind, value in block.items():
            if kind == "toolResult":
                _decode_bytes(value["content"])
            elif kind == "reasoningContent" and "redactedContent" in value:
                value["redactedContent"] = base64.b64decode(value["redactedContent"])
            elif kind in ("image", "document", "video") and "bytes" in value["source"]:
                value["source"]["bytes"] = base64.b64decode(value["source"]["bytes"])


class BedrockCodec(ClaudeCodec[BedrockQuirks]):
    dialect = "bedrock"
    quirks_type = BedrockQuirks
    families = BEDROCK_FAMILIES

    def __init__(
        self, model: str, producer: str, quirks: BedrockQuirks, settings: Mapping[str, Any]
    ) -> None:
        super().__init__(model, producer, quirks, _flattened(settings))
        lifetime = {"ttl": self.cache_control["ttl"]} if "ttl" in self.cache_control else {}
        self._cache_point = {"cachePoint": {"type": "default", **lifetime}}

    def text(self, text: str) -> Json:
        return {"text": text}

    def function(self, name: str, description: str, adapted: Adapted) -> Json:
        spec: Json = {"name": name, "description": description} if description else {"name": name}
        spec["inputSchema"] = {"json": adapted.schema}
        return {"toolSpec": {**spec, "strict": True} if adapted.strict else spec}

    def supports_tool_choice(self, choice: ToolChoice) -> bool:
        if choice.mode == "none":
            return self.quirks.forbids_calls
        return super().supports_tool_choice(choice)

    def merged(self, last: Json, item: Json) -> Json | None:
        if last["role"] != item["role"]:
            return None
        return {"role": item["role"], "content": [*last["content"], *item["content"]]}

    def user(self, parts: Sequence[Text | Media], history: EncodedHistory) -> list[Json]:
        blocks = self._content(parts, self.quirks.media, str(len(history.messages)))
        only_text = all("text" in block for block in blocks)
        if not any("text" in block for block in blocks):  # demanded beside a document
            blocks.append({"text": "[see the attachment]"})
        item = {"role": "user", "content": blocks}
        after_results = (
            history.last and history.last["role"] == "user" and _has_results(history.last)
        )
        # "Conversation blocks and tool result blocks cannot be provided in the same turn."
        bridged = after_results and not (only_text and self.quirks.text_after_results)
        return [_BRIDGE, item] if bridged else [item]

    def _content(
        self, parts: Sequence[Text | Media], kinds: Sequence[str], place: str
    ) -> list[Json]:
        blocks = []
        for number, part in enumerate(parts):
            if isinstance(part, Text):
                blocks.append({"text": part.text})
            elif _block_kind(part, self.quirks.reads_s3) in kinds:
                blocks.append(_attachment(part, f"{place}-{number}"))
            else:
                blocks.append({"text": as_text(part)})
        return blocks

    def block(self, part: Part, turn: Assistant, history: EncodedHistory) -> Json | None:
        match part:
            case Text(text=text) if text.strip():
                return {"text": text}
            case Reasoning(text=text, opaque=signature) if signature:
                thought = {"text": text, "signature": signature}
                return {"reasoningContent": {"reasoningText": thought}}
            case Reasoning(text=text) if text.strip() and self.quirks.unsigned_reasoning:
                return {"reasoningContent": {"reasoningText": {"text": text}}}
            case ProviderItem(opaque=block):
                return dict(block)
            case ToolCall(id=call_id, name=name):
                own = turn.producer and _VALID_ID.fullmatch(call_id)
                use = {"toolUseId": call_id if own else wire_id(call_id)}
                return {
                    "toolUse": {
                        **use,
                        "name": history.names.wire(name),
                        "input": raw_arguments(part),
                    }
                }
        return None

    def results(self, message: Results, history: EncodedHistory) -> list[Json]:
        quirks = self.quirks
        uses = [b["toolUse"] for b in (history.last or {}).get("content", ()) if "toolUse" in b]
        ids = [use["toolUseId"] for use in uses if "type" not in use]  # not the provider's own
        shown = quirks.media if quirks.result_images else ()
        blocks, later = [], []
        for call_id, result in zip(ids, message.results, strict=True):
            inside = quirks.result_media if quirks.result_images and not result.error else ()
            parts: list[Text | Media] = [Text(result_text(result))]
            apart: list[Text | Media] = []
            for media in result.media:
                kind = _block_kind(media, quirks.reads_s3)
                if kind in shown and kind not in inside:
                    apart.append(media)
                else:
                    parts.append(media)
            answer = {"toolUseId": call_id, "content": self._content(parts, inside, call_id)}
            if quirks.result_status:
                answer["status"] = "error" if result.error else "success"
            blocks.append({"toolResult": answer})
            if apart:
                label = Text(f"Attached to result {call_id}:")
                later += self._content([label, *apart], shown, f"{call_id}-after")
        item = {"role": "user", "content": blocks}
        return [item, _BRIDGE, {"role": "user", "content": later}] if later else [item]

    def assemble(self, request: Request, history: EncodedHistory) -> Outgoing:
        quirks, body = self.quirks, self._fields()
        cache = quirks.cache if "cache markers" not in self.refused else False
        declared, answer = self.schemas(request, history)
        system, choice = self.system(request), self.choice(request, history)
        if answer:
            structure = {"jsonSchema": {"name": "answer", "schema": encode(answer).decode()}}
            form = {"type": "json_schema", "structure": structure}
            _extend(body, "outputConfig", {"textFormat": form})
        if declared and choice.mode == "none":
            if quirks.forbids_calls:
                _extend(body, "additionalModelRequestFields", {"tool_choice": {"type": "none"}})
            # "The toolConfig field must be defined when using toolUse"
            elif not history.notes.get("has calls"):
                declared = None
        if declared:
            if cache == "anywhere" and not system:
                declared = Raw(b"%s,%s]" % (memoryview(declared)[:-1], encode(self._cache_point)))
            body["toolConfig"] = {"tools": declared}
            if choice.mode == "required":
                named = [{"tool": {"name": history.names.wire(name)}} for name in choice.names]
                body["toolConfig"]["toolChoice"] = named[0] if len(named) == 1 else {"any": {}}
        if system:
            body["system"] = [*system, self._cache_point] if cache else system
        messages = body["messages"] = self.messages(history)
        if cache and (last := history.last) and _takes_cache_point(last, cache):
            messages[-1] = {**last, "content": [*last["content"], self._cache_point]}
        streams_tools = quirks.streams_tools and "streamed tools" not in self.refused
        action = (
            "converse-stream" if quirks.stream and (streams_tools or not declared) else "converse"
        )
        return Outgoing(f"/model/{quote(self.model, safe='')}/{action}", encode(body))

    def _fields(self) -> Json:
        """Settings that Converse does not know go to the model as they are."""
        settings, betas = self.model_fields()
        body = {name: settings.pop(name) for name in _CONVERSE_FIELDS if name in settings}
        if self.quirks.needs_max_tokens:
            settings.setdefault("max_tokens", self.quirks.max_tokens)
        inference = {new: settings.pop(old) for old, new in _INFERENCE.items() if old in settings}
        _extend(body, "inferenceConfig", inference)
        if (effort := settings.pop("reasoning_effort", "none")) != "none":  # its least is "low"
            _extend(body, "outputConfig", {"effort": "low" if effort == "minimal" else effort})
        if betas:
            settings["anthropic_beta"] = betas
        _extend(body, "additionalModelRequestFields", settings)
        return body

    def decoder(self, history: EncodedHistory, content_type: str) -> BedrockDecoder:
        return BedrockDecoder(self.producer, history.names, content_type, self.quirks.think_tag)

    def sdk_reply(self, reply: Any) -> Any:
        # boto's bytes become base64 as the reply is encoded, which is how the wire has them.
        if "output" not in reply and "content" in reply:
            return {"output": {"message": reply}}
        return {key: value for key, value in reply.items() if key != "ResponseMetadata"}

    def sdk_messages(self, items: list[Json], reply: Any) -> list[Json]:
        """boto takes bytes, and would encode base64 text a second time."""
        plain_json = "output" in reply and "ResponseMetadata" not in reply
        if not plain_json:
            for item in items:
                _decode_bytes(item["content"])
        return items


def _flattened(given: Mapping[str, Any]) -> Json:
    """Settings that are nested as boto takes them, under the names by which we know them."""
    settings = dict(given)
    for name in "additionalModelRequestFields", "inferenceConfig", "outputConfig":
        if not isinstance(settings.get(name, {}), Mapping):
            raise UsageError(f"{name} is an object, as boto3 takes it.")
    own = settings.get("additionalModelRequestFields", {})
    nested = {name: own.get(name) for name in ("thinking", "output_config")}
    nested["max_tokens"] = settings.get("inferenceConfig", {}).get("maxTokens")
    settings = {name: value for name, value in nested.items() if value is not None} | settings
    settings["betas"] = as_list(own.get("anthropic_beta")) + as_list(settings.get("betas"))
    return settings


def _takes_cache_point(message: Json, cache: str) -> bool:
    end = message["content"][-1]
    if cache == "after_text":
        return "text" in end and not _has_results(message)
    return "text" in end or "toolResult" in end or "image" in end  # never after a document


def _has_results(item: Json) -> bool:
    return "toolResult" in item["content"][0]


def _extend(body: Json, name: str, fields: Json) -> None:
    if fields:
        body[name] = {**body.get(name, {}), **fields}
