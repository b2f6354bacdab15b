"""From what the checks found to the quirks that `Model` loads."""

from collections.abc import Mapping
from typing import Any

from toolturn.quality.probing.results import Check


def profile_of(checks: Mapping[str, Check]) -> dict[str, Any]:
    """A quirk is left to the service's record where the checks did not settle it."""
    profile: dict[str, Any] = {}
    if checks["tools"].verdict != "unknown":
        profile["tool_protocol"] = "native" if checks["tools"].works else "text"
    for quirk, feature in (
        ("stream", "streaming"),
        ("subsets", "tool_choice_subset"),
        ("parallel_switch", "parallel_switch"),
        ("strict", "strict"),
        ("result_images", "result_images"),
    ):
        if checks[feature].certain and checks[feature].verdict != "absent":
            profile[quirk] = checks[feature].works
    if checks["streamed_calls"].fails:  # not streaming is safe, so a doubt is enough
        profile["stream"] = False

    # A quirk of `named` would also send `required`, so it needs both.
    named, required = checks["tool_choice_named"], checks["tool_choice_required"]
    if required.fails:
        profile["forcing"] = "none"
    elif required.works and named.verdict != "unknown":
        profile["forcing"] = "named" if named.works else "required"
    if profile.get("forcing") == "none":
        profile["subsets"] = False

    alone, beside = checks["output_alone"], checks["output_with_tools"]
    if beside.works:
        profile["output"] = "with_tools"
    elif alone.works:
        profile["output"] = "alone"
    elif alone.fails:
        profile["output"] = "json_mode" if checks["json_mode"].works else "none"
    return profile
