"""What is true of Claude on any API: its families, and how each is asked to think."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from toolturn.errors import UsageError
from toolturn.providers.codec import Json
from toolturn.providers.quirks import Quirks


class ClaudeQuirks(Quirks, frozen=True, kw_only=True):
    """How Claude models differ, on any API."""

    plain_parameters: bool = True
    max_tokens: int = 32_000
    """Sent where the API demands a limit and the user gave none."""
    thinking: Literal["adaptive", "budget", "none"] = "adaptive"
    """What `reasoning_effort` becomes."""
    thinking_off: Literal["disabled", "between_tools"] | None = "disabled"
    """The thinking type for an effort of "none". None where the model always thinks."""
    strict_limits: tuple[int | None, int | None, int | None] = (20, 24, 16)
    """In one request: strict tools, their optional parameters, and their unions."""


_BEFORE_4_1 = r"claude-(3|4-|(opus|sonnet)-4(-0|-20\d{6}|@|$))"
CLAUDE_FAMILIES: Sequence[tuple[str, Mapping[str, Any]]] = (
    (rf"{_BEFORE_4_1}|claude-\w+-4-[15]\b", {"thinking": "budget"}),
    (_BEFORE_4_1, {"strict": False, "output": "none", "max_tokens": 8192}),
    (r"claude-3-(haiku|sonnet|opus)", {"max_tokens": 4096}),
    (r"claude-((opus|sonnet)-5-[5-9]|(fable|mythos)-5-[1-9])\b", {"forcing": "none"}),
    (r"claude-(opus|sonnet)-5-[6-9]\b", {"strict_limits": (256, None, None)}),
    (r"claude-sonnet-5-5\b", {"thinking_off": "between_tools"}),
    (r"claude-(fable|mythos|opus-5-[5-9]\b|sonnet-5-[6-9]\b)", {"thinking_off": None}),
)
_BUDGETS = {"low": 1024, "medium": 4096, "high": 16_000, "xhigh": 20_000, "max": 23_000}


def with_effort(settings: Json, effort: str, quirks: ClaudeQuirks) -> Json:
    """The settings with the fields that stand for a `reasoning_effort`. The user's own win."""
    if effort == "none" and quirks.thinking_off:
        return {"thinking": {"type": quirks.thinking_off}, **settings}
    if effort in ("none", "minimal"):
        effort = "low"
    if quirks.thinking == "adaptive":
        config = {"effort": effort, **settings.get("output_config", {})}
        return {"thinking": {"type": "adaptive"}, **settings, "output_config": config}
    if effort not in _BUDGETS:
        raise UsageError(f"reasoning_effort is none, {', '.join(_BUDGETS)}; not {effort!r}.")
    budget = _BUDGETS[effort]
    if limit := settings.get("max_tokens"):  # half is left for the answer
        budget = max(min(budget, limit // 2), _BUDGETS["low"])
    return {"thinking": {"type": "enabled", "budget_tokens": budget}, **settings}
