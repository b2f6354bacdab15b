"""Reading the `tool_choice` option."""

from collections.abc import Sequence, Set
from typing import Any

from toolturn.core.messages import AUTO, ToolChoice
from toolturn.errors import UsageError
from toolturn.tools.tool import Tool

OneChoice = str | Tool[..., Any] | ToolChoice | Set[Any]
Choice = OneChoice | Sequence[OneChoice] | None


def read_choice(given: Choice) -> tuple[tuple[ToolChoice, ...], ToolChoice]:
    """The choices of the first steps, and the one for all later steps."""
    if isinstance(given, list | tuple):
        steps = tuple(map(_one, given))
        return steps, steps[-1] if steps and steps[-1].mode == "none" else AUTO
    choice = AUTO if given is None else _one(given)
    # Forcing every step could never end. A restriction holds throughout.
    return ((choice,), AUTO) if choice.mode == "required" else ((), choice)


def _one(given: Any) -> ToolChoice:
    if isinstance(given, ToolChoice):
        return ToolChoice(given.mode, tuple(given.names))
    if isinstance(given, Set | list | tuple):
        return ToolChoice("auto", tuple(sorted(map(_name, given)))) if given else ToolChoice("none")
    if given in ("auto", "none", "required"):
        return ToolChoice(given)
    return ToolChoice("required", (_name(given),))


def _name(given: Any) -> str:
    name = (
        given
        if isinstance(given, str)
        else getattr(given, "name", None) or getattr(given, "__name__", None)
    )
    if not isinstance(name, str):
        raise UsageError(
            "tool_choice is 'auto', 'none', 'required', a tool or its name, a set of tools, "
            f"or a list of these, one for each step. Got {given!r}."
        )
    return name
