"""How Gemini's models and its two hosts differ."""

from toolturn.providers.quirks import Quirks


class GeminiQuirks(Quirks, frozen=True, kw_only=True):
    """What a Gemini model and its host can do."""

    subsets: bool = True
    parallel_switch: bool = False
    max_tools: int | None = 512
    api_version: str | None = None
    """The first segment of the path. Empty where `base_url` has it; None to go by the request."""
    path_prefix: str = ""
    """What follows the version, such as `/projects/P/locations/L/publishers/google`."""
    media_in_results: bool = True
    """A result can hold images and PDFs. Otherwise they follow it, in a user turn."""
    office_files: bool = True
    """The model reads Word, Excel and PowerPoint files."""
    thinking_levels: tuple[str, ...] = ("low", "medium", "high")
    """The levels that the model takes, lowest first."""
    least_budget: int | None = None
    """The fewest thinking tokens, for a model that takes a budget and not a level."""
    shows_server_tools: bool = True
    """`includeServerSideToolInvocations` is taken, and needed to mix in the provider's tools."""
    adds_tools: bool = False
    """Interactions: a `system_input` step adds tools midway."""


_BEFORE_GEMINI_3 = {
    "output": "alone",
    "media_in_results": False,
    "office_files": False,
    "least_budget": 0,
    "shows_server_tools": False,
}

FAMILIES = (
    (r"-(latest|preview|exp)\b", {"api_version": "v1beta"}),
    (r"gemini-[12]\.", _BEFORE_GEMINI_3),
    # "Budget 0 is invalid. This model only works in thinking mode."
    (r"gemini-2\.5-pro", {"least_budget": 128}),
    (r"gemini-(1\.|2\.0)|gemma|-image", {"strict": False, "office_files": False}),
    (r"gemini-(4-neon|4-hydrogen|helium)", {"adds_tools": True}),
    # "Thinking level MINIMAL is not supported for this model"
    (r"gemini-3(\.[1-6])?-flash", {"thinking_levels": ("minimal", "low", "medium", "high")}),
    (r"gemini-3-pro", {"thinking_levels": ("low", "high")}),
    (r"gemini-3\.1-flash.*-image|gemma-4", {"thinking_levels": ("minimal", "high")}),
    (r"gemini-4-(neon|hydrogen)", {"thinking_levels": ("low", "medium", "high", "xhigh")}),
    (r"gemini-helium", {"thinking_levels": ("minimal", "low", "medium", "high", "xhigh")}),
)
