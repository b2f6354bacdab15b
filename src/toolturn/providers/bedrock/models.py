"""How the families of models on Bedrock differ."""

from typing import Literal

from toolturn.providers.anthropic.models import CLAUDE_FAMILIES, ClaudeQuirks
from toolturn.providers.think_tags import ThinkTag


class BedrockQuirks(ClaudeQuirks, frozen=True, kw_only=True):
    """What a model on Bedrock can do."""

    strict: bool = False
    schemas: str = "anthropic-inlined"
    output: Literal["with_tools", "alone", "json_mode", "none"] = "none"
    parallel_switch: bool = False
    thinking: Literal["adaptive", "budget", "none"] = "none"
    cache: Literal["anywhere", "after_text", False] = False
    """Where the model takes a cache point."""
    streams_tools: bool = True
    """A request with tools can be streamed."""
    needs_max_tokens: bool = False
    """With no limit given, a reply would be cut at 4,096 tokens."""
    forbids_calls: bool = False
    """The model has its own `tool_choice` of "none", which Converse lacks."""
    unsigned_reasoning: bool = True
    """Reasoning goes back even without a signature."""
    media: tuple[str, ...] = ("image", "document")
    """The kinds of attachment that the model takes."""
    result_media: tuple[str, ...] = ("image",)
    """The kinds that may stand inside a result. The others follow it, in a user turn."""
    reads_s3: bool = True
    """An attachment may be the address of an S3 object."""
    text_after_results: bool = True
    """Text may share a message with results."""
    result_status: bool = True
    """A result may say whether it is an error."""
    think_tag: ThinkTag = "think"
    """The tag in which the model may reason at the start of its text."""


_CLAUDE = {
    "strict": True,
    "schemas": "anthropic",
    "needs_max_tokens": True,
    "output": "with_tools",
    "thinking": "adaptive",
    "cache": "anywhere",
    "forbids_calls": True,
    "unsigned_reasoning": False,
    "reads_s3": False,
    "result_media": ("image", "document"),
}
BEDROCK_FAMILIES = (
    ("claude", _CLAUDE),
    *CLAUDE_FAMILIES,
    (r"claude-(opus-4-1\b|fable-5)", {"strict": False, "output": "none"}),
    (r"claude-3-(haiku|sonnet|opus|5-sonnet)", {"cache": False}),
    (r"amazon\.nova", {"cache": "after_text", "media": ("image", "document", "video")}),
    (r"amazon\.nova", {"think_tag": "thinking"}),
    (r"\b(ai21|cohere|deepseek|google|meta|writer)\.", {"forcing": "none"}),
    (r"\b(ai21|meta|mistral)\.|deepseek\.r1", {"streams_tools": False}),
    (r"\b(meta|mistral|writer)\.", {"text_after_results": False}),
    (r"\b(moonshot|moonshotai|openai|qwen)\.", {"result_media": ()}),
    (r"\bmeta\.", {"result_media": ("image", "document")}),
    (r"\bmistral\.", {"result_media": ("document",)}),
    (r"\bwriter\.", {"result_status": False}),
    (r"deepseek\.r1", {"unsigned_reasoning": False}),
    (
        r"gemma-3-(12|27)b|minimax-m2|mistral-large-3|nemotron-nano|qwen3|zai\.",
        {"output": "alone"},
    ),
)
