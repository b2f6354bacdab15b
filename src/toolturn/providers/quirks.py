"""How a service or a model family departs from its dialect."""

from typing import Literal

from msgspec import Struct


class Quirks(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """What every dialect can vary in. A codec extends this with its own fields."""

    tool_protocol: Literal["native", "text"] = "native"
    recover_calls: bool = False
    stream: bool = True
    forcing: Literal["named", "required", "none"] = "named"
    """The most that `tool_choice` can force. toolturn enforces the rest itself."""
    subsets: bool = False
    """`tool_choice` can allow some of the declared tools."""
    parallel_switch: bool = True
    strict: bool = True
    schemas: str = ""
    """The rules that schemas are adapted to, where they are not the dialect's own."""
    output: Literal["with_tools", "alone", "json_mode", "none"] = "with_tools"
    """When an answer can be held to a schema."""
    result_images: bool = True
    """The model can be shown images that tools return."""
    max_tools: int | None = None
    paging: bool = True
    """The model can follow up a capped result with `read_result`."""
