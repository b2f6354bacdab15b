"""How a service or a model family departs from its dialect."""

from typing import Literal

from msgspec import Struct

OPEN_MODELS = (
    r"(?i)gpt-oss|glm|minimax|deepseek|nova|qwen|qwq|llama|gemma|kimi|nemotron|[im]stral|\bphi-"
)
"""The names of models whose chat templates may not show them a schema's `$defs`."""


class Quirks(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """What a service or a model can do. A codec may subclass this to add its own fields."""

    tool_protocol: Literal["native", "text"] = "native"
    """"text" declares the tools in the prompt, for a model without function calling."""
    recover_calls: bool = False
    """Run calls that the server failed to parse and returned as text."""
    stream: bool = True
    """Ask for the reply as a stream."""
    forcing: Literal["named", "required", "none"] = "named"
    """The most that `tool_choice` can force. toolturn enforces the rest itself."""
    subsets: bool = False
    """`tool_choice` can allow some of the declared tools."""
    parallel_switch: bool = True
    """A request can forbid several calls in one reply."""
    minute_quota: bool = False
    """A 429 that speaks of a spent quota means the limit by the minute."""
    plain_parameters: bool = False
    """A parameter's name must be 1 to 64 ASCII letters, digits, dots, hyphens and underscores."""
    strict: bool = True
    """The server can constrain a call's arguments to the tool's schema."""
    schemas: str = ""
    """The rules that schemas are adapted to, where they are not the dialect's own."""
    output: Literal["with_tools", "alone", "json_mode", "none"] = "with_tools"
    """When the server can constrain an answer to a schema."""
    result_images: bool = True
    """The model can be shown images that tools return."""
    max_tools: int | None = None
    """The most tools that one request may declare."""
    paging: bool = True
    """The model can follow up a truncated result with `read_result`."""
