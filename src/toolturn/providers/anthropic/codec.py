"""Anthropic Messages: requests."""

from collections.abc import Sequence
from typing import Any

from msgspec import Raw

from toolturn._util.options import as_list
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
    ToolsAdded,
)
from toolturn.errors import ProviderError
from toolturn.providers.adapt import Adapted
from toolturn.providers.anthropic.base import (
    ClaudeCodec,
    is_thinking,
)
from toolturn.providers.anthropic.decoder import SERVER_CALLS, AnthropicDecoder, NativeName
from toolturn.providers.anthropic.models import CLAUDE_FAMILIES, ClaudeQuirks
from toolturn.providers.codec import (
    EncodedHistory,
    Json,
    Outgoing,
    as_text,
    in_base64,
    raw_arguments,
    result_text,
)
from toolturn.providers.config import ModelConfig
from toolturn.providers.names import wire_id
from toolturn.providers.quirks import OPEN_MODELS

VERSION = "2026-10-21"
_SAMPLING = frozenset({"temperature", "top_p", "top_k"})
_PDF = "application/pdf"
_READABLE = (_PDF, "image/png", "image/jpeg", "image/gif", "image/webp")


class AnthropicQuirks(ClaudeQuirks, frozen=True, kw_only=True):
    """How Claude models differ on Messages."""

    cache: bool = True
    """Prompt caching is asked for."""
    inline_tools: bool = False
    """A system message can add tools midway, which leaves the history before it as it was."""
    toolsets: bool = True
    """The model has Anthropic's own toolsets, such as the one for computer use."""


class AnthropicCodec(ClaudeCodec[AnthropicQuirks]):
    dialect = "anthropic"
    quirks_type = AnthropicQuirks
    families = (
        *CLAUDE_FAMILIES,
        (OPEN_MODELS, {"schemas": "anthropic-inlined"}),
        (r"claude-(fable|mythos-5|opus-(4-8|5)|(sonnet|haiku)-5-[5-9]\b)", {"inline_tools": True}),
        (r"claude-(3|4-|\w+-4(?!-8))", {"toolsets": False}),
    )
    sampling_version = "2023-06-01"
    """The current version refuses every sampling parameter."""

    def text(self, text: str) -> Json:
        return {"type": "text", "text": text}

    def native(self, tool: Declaration) -> Json | None:
        native = super().native(tool)
        return None if native and "toolset" in native and not self.quirks.toolsets else native

    def function(self, name: str, description: str, adapted: Adapted) -> Json:
        tool = {"name": name, "description": description, "input_schema": adapted.schema}
        return {**tool, "strict": True} if adapted.strict else tool

    def _native_names(self, history: EncodedHistory) -> dict[str, NativeName]:
        """What the model calls the tools that are declared as Anthropic's own."""
        if history.notes.get("named for") is not history.tools:
            found = {}
            for tool in history.tools:
                if native := self.native(tool):
                    name = native.get("member") or native.get("declare", native).get("name")
                    found[tool.name] = native.get("toolset"), name or history.names.wire(tool.name)
            history.notes.update({"named for": history.tools, "native names": found})
        names: dict[str, NativeName] = history.notes["native names"]
        return names

    def _wire_name(self, name: str, history: EncodedHistory) -> NativeName:
        return self._native_names(history).get(name) or (None, history.names.wire(name))

    def user(self, parts: Sequence[Text | Media], history: EncodedHistory) -> list[Json]:
        history.notes.pop("container", None)
        self._abandon_server_calls(history)
        return [{"role": "user", "content": [self._content(part) for part in parts]}]

    def _content(self, part: Text | Media) -> Json:
        if isinstance(part, Text):
            return self.text(part.text)
        media_type = part.media_type
        fetchable = part.url and part.url.lower().startswith(("http://", "https://"))
        if fetchable and media_type in (*_READABLE, "image/*"):
            source = {"type": "url", "url": part.url}
        elif part.data and media_type in _READABLE:
            source = {"type": "base64", "media_type": media_type, "data": in_base64(part)}
        else:
            return self.text(as_text(part))
        if media_type != _PDF:
            return {"type": "image", "source": source}
        document = {"type": "document", "source": source}
        return {**document, "title": part.name} if part.name else document

    def _abandon_server_calls(self, history: EncodedHistory) -> None:
        """A provider-run call that has no result is refused once a user has spoken after it."""
        waiting = history.notes.pop("server calls", {})
        for position, blocks in dict(waiting.values()).items():
            kept = [
                b for b in blocks if b["type"] not in SERVER_CALLS or b.get("id") not in waiting
            ]
            if not kept or is_thinking(kept[-1]):
                kept.append(self.text("[interrupted]"))
            history.items[position] = Raw(encode({"role": "assistant", "content": kept}))

    def assistant(self, message: Assistant, history: EncodedHistory) -> list[Json]:
        if not (items := super().assistant(message, history)):
            return []
        if additions := _additions(history):
            items = [*additions, *items]
            del history.notes["additions"]
        position, blocks = len(history.items) + len(additions), items[-1]["content"]
        waiting = history.notes.setdefault("server calls", {})
        for block in blocks:
            if block["type"] in SERVER_CALLS:
                waiting[block.get("id")] = position, blocks
            elif "tool_use_id" in block:
                waiting.pop(block["tool_use_id"], None)
        if message.opaque:
            history.notes["container"] = message.opaque.get("container")
        return items

    def block(self, part: Part, turn: Assistant, history: EncodedHistory) -> Json | None:
        match part:
            case Text(text=text, opaque=extra) if text.strip():
                return {"type": "text", "text": text, **(extra or {})}
            case Reasoning(text=text, opaque={"signature": str()} as extra):
                return {"type": "thinking", "thinking": text, **extra}
            case ProviderItem(opaque={"type": str()} as block):
                return dict(block)
            case ToolCall():
                toolset, name = self._wire_name(part.name, history)
                block = {"type": "tool_use", "id": wire_id(part.id), "name": name}
                block["input"] = raw_arguments(part)
                if toolset:
                    block["toolset_name"] = toolset
                return {**block, **(part.opaque or {})}
        return None

    def results(self, message: Results, history: EncodedHistory) -> list[Json]:
        calls = (
            [b for b in history.last["content"] if b["type"] == "tool_use"] if history.last else []
        )
        blocks = []
        for call, result in zip(calls, message.results, strict=True):
            block: Json = {"type": "tool_result", "tool_use_id": call["id"]}
            block["content"] = text = result_text(result)
            # "all content must be type `text` if `is_error` is true"
            if result.media and self.quirks.result_images and not result.error:
                block["content"] = [self.text(text), *map(self._content, result.media)]
            elif result.media:
                block["content"] = "\n".join([text, *map(as_text, result.media)])
            if result.error:
                block["is_error"] = True
            if toolset := call.get("toolset_name"):
                block["toolset_name"] = toolset
            blocks.append(block)
        return [{"role": "user", "content": blocks}]

    def tools_added(self, message: ToolsAdded, history: EncodedHistory) -> list[Json] | None:
        possible = self.quirks.inline_tools and "inline tools" not in self.refused
        if not (possible and history.declared) or any(map(self.native, message.tools)):
            return None
        added = history.notes["added"] = (*history.notes.get("added", ()), *message.tools)
        # Declared after all the others, whose strict budget they share.
        definitions = self.declare((*history.tools, *added), history.names)[-len(message.tools) :]
        history.notes.setdefault("additions", []).extend(
            {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": definition}}
            for definition in definitions
        )
        return []

    def assemble(self, request: Request, history: EncodedHistory) -> Outgoing:
        settings, betas = self.model_fields()
        body: Json = {"model": self.model, "max_tokens": self.quirks.max_tokens, **settings}
        if self.quirks.stream:
            body["stream"] = True
        declared, answer = self.schemas(request, history)
        system = self.system(request)
        # At the top level the marker follows the conversation's end. A second one, after the
        # tools and instructions, lets other conversations read those from the cache.
        if marked := self._cache_marker():
            body.update(marked)
            if system:
                system[-1] = {**marked, **system[-1]}
            elif declared and history.tools:  # as a last field of the last tool
                declared = Raw(b"%s,%s]" % (memoryview(declared)[:-2], encode(marked)[1:]))
        if answer:
            form = {"type": "json_schema", "schema": answer}
            body["output_config"] = {**body.get("output_config", {}), "format": form}
        if declared:
            body["tools"] = declared
        if system:
            body["system"] = system
        body["messages"] = [*self.messages(history), *_additions(history)]
        if declared and (choice := self._tool_choice(request, history)) != {"type": "auto"}:
            body["tool_choice"] = choice
        if container := history.notes.get("container"):  # where the model's code is running
            given = body.setdefault("container", container)
            if isinstance(given, dict) and not given.get("id"):
                body["container"] = {**given, "id": container}
        if "added" in history.notes:
            betas.append("inline-tools-2026-09-15")
        headers = {"anthropic-beta": ",".join(dict.fromkeys(betas))} if betas else {}
        version = VERSION if _SAMPLING.isdisjoint(settings) else self.sampling_version
        return self.addressed(body, version, headers)

    def addressed(self, body: Json, version: str, headers: dict[str, str]) -> Outgoing:
        return Outgoing("/v1/messages", encode(body), {"anthropic-version": version, **headers})

    def _cache_marker(self) -> Json:
        if self.cache_control:
            return {"cache_control": self.cache_control}
        wanted = self.quirks.cache and "cache markers" not in self.refused
        return {"cache_control": {"type": "ephemeral"}} if wanted else {}

    def _tool_choice(self, request: Request, history: EncodedHistory) -> Json:
        choice = self.choice(request, history)
        if choice.mode == "none":
            return {"type": "none"}
        sent: Json = {"type": "any" if choice.mode == "required" else "auto"}
        if choice.mode == "required" and len(choice.names) == 1:
            toolset, name = self._wire_name(choice.names[0], history)
            if not toolset:
                sent = {"type": "tool", "name": name}
        if self.quirks.parallel_switch and not request.parallel:
            sent["disable_parallel_tool_use"] = True
        return sent

    def decoder(self, history: EncodedHistory, content_type: str) -> AnthropicDecoder:
        natives = {theirs: own for own, theirs in self._native_names(history).items()}
        return AnthropicDecoder(self.producer, history.names, content_type, natives)

    def sdk_reply(self, reply: Any) -> Any:
        """Of a stream that broke off, the SDK gives a message with its last call's JSON closed."""
        message = super().sdk_reply(reply)
        if message.get("stop_reason", "") is None:
            raise ProviderError("The stream ended before the reply did.", kind="cut_short")
        return message


def _additions(history: EncodedHistory) -> list[Json]:
    """Tools added since the model's last turn. They must stand between a user turn and its next."""
    if history.notes.get("additions") and history.last and history.last["role"] == "user":
        return [{"role": "system", "content": history.notes["additions"]}]
    return []


def prepare(config: ModelConfig) -> None:
    """Take the user's `anthropic-beta` header as betas, so that it does not displace ours."""
    headers, settings = dict(config.headers), config.settings
    for name in config.headers:
        if name.lower() == "anthropic-beta":
            betas = [beta.strip() for beta in headers.pop(name).split(",")]
            settings["betas"] = [*as_list(settings.get("betas")), *betas]
    config.headers = headers
