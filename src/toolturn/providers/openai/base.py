"""What Chat Completions and Responses have in common."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal

import msgspec

from toolturn.core.messages import Declaration, Usage
from toolturn.errors import UsageError
from toolturn.providers.adapt import adapt
from toolturn.providers.codec import Codec, EncodedHistory, Json, Q
from toolturn.providers.names import Names

IMAGES = ("image/png", "image/jpeg", "image/jpg", "image/webp", "image/gif", "image/*")
"""Any other type is refused, and with it each later request of the conversation."""
AUDIO = {
    **dict.fromkeys(("audio/wav", "audio/wave", "audio/x-wav"), "audio/wav"),
    **dict.fromkeys(("audio/mpeg", "audio/mp3"), "audio/mpeg"),
    **dict.fromkeys(("audio/mp4", "audio/m4a", "audio/x-m4a"), "audio/mp4"),
    "audio/webm": "audio/webm",
    "audio/ogg": "audio/ogg",
}
"""The API's own name for each type."""
_TICKS_PER_DOLLAR = 1e10


class OpenAICodec(Codec[Q]):
    shapes: ClassVar[Sequence[tuple[str, Any]]] = ()
    """The types of the settings that the codec adds to."""

    def __init__(self, model: str, producer: str, quirks: Q, settings: Mapping[str, Any]) -> None:
        for name, shape in (("provider_tools", list[Json]), *self.shapes):
            try:
                msgspec.convert(settings.get(name), shape | None)
            except msgspec.ValidationError as error:
                raise UsageError(f"The setting {name} is wrong: {error}") from None
        super().__init__(model, producer, quirks, settings)
        for tool in self.provider_tools:
            if _waits_for_the_client(tool):
                raise UsageError(
                    f"The provider tool {tool['type']!r} would wait for an answer from the client, "
                    "which toolturn cannot give. Let the provider run it unasked (for 'mcp', with "
                    "require_approval='never'), or give the Agent a tool of your own."
                )

    def function(self, tool: Declaration, names: Names) -> Json:
        wanted = self.quirks.strict and tool.strict is not False
        tool = names.wire_declaration(tool)
        schema, strict = adapt(tool.schema, self.quirks.schemas or "openai", strict=wanted)
        return {
            "name": tool.name,
            "description": tool.description,
            "parameters": schema,
            "strict": strict,
        }

    def answer_format(
        self, wanted: Json | None, history: EncodedHistory, *, nested: bool
    ) -> Json | None:
        """Chat has the schema's fields `nested` under `json_schema`; Responses has them flat."""
        quirks = self.quirks
        if wanted is None or quirks.output == "none":
            return None
        if quirks.output == "json_mode":
            return {"type": "json_object"}
        if "format" not in history.notes:
            schema, strict = adapt(wanted, quirks.schemas or "openai", strict=quirks.strict)
            history.notes["format"] = {"name": "answer", "schema": schema, "strict": strict}
        fields = history.notes["format"]
        return {"type": "json_schema", **({"json_schema": fields} if nested else fields)}


def user_item(content: list[Json]) -> Json:
    """One text goes as a plain string, which every server takes."""
    only_text = len(content) == 1 and "text" in content[0]
    return {"role": "user", "content": content[0]["text"] if only_text else content}


def _waits_for_the_client(tool: Json) -> bool:
    match tool:
        case {"type": "mcp", "server_label": _}:
            return tool.get("require_approval") in (None, "always")
        case {"type": "shell", "environment": {"type": environment}}:
            return bool(environment == "local")
        case {"type": "custom" | "shell" | "local_shell" | "apply_patch"}:
            return True
        case {"type": "tool_search", "execution": "client"}:
            return True
    return False


def read_usage(
    usage: Json,
    sent: Literal["prompt_tokens", "input_tokens"],
    written: Literal["completion_tokens", "output_tokens"],
) -> Usage:
    """The two dialects differ only in these names. The other fields are compatible services'."""
    of_sent = usage.get(f"{sent}_details") or {}
    of_written = usage.get(f"{written}_details") or {}
    cached = of_sent.get("cached_tokens") or usage.get("prompt_cache_hit_tokens")
    input_tokens, output_tokens = int(usage.get(sent) or 0), int(usage.get(written) or 0)
    return Usage(
        input_tokens,
        output_tokens,
        int(cached or usage.get("cached_tokens") or 0),
        int(of_sent.get("cache_write_tokens") or usage.get("cache_creation_input_tokens") or 0),
        int(of_written.get("reasoning_tokens") or 0),
        _cost(usage),
        0,
        max(int(usage.get("total_tokens") or 0) - input_tokens - output_tokens, 0),
    )


def _cost(usage: Json) -> float | None:
    if isinstance(dollars := usage.get("cost"), int | float):  # OpenRouter
        return float(dollars)
    # xAI bills for reasoning that its `completion_tokens` leaves out, so no price list will do.
    ticks = usage.get("cost_in_usd_ticks")
    return ticks / _TICKS_PER_DOLLAR if isinstance(ticks, int | float) else None
