"""All that lint and eval need from toolturn's internals.

Their other modules import only public modules and `toolturn._util`.
"""

from toolturn.core.history import load_history, user_turn
from toolturn.core.state import FINAL_ANSWER, PAGER
from toolturn.core.steps import refusal
from toolturn.providers.adapt import adapt, strict_obstacles
from toolturn.providers.prices import cost
from toolturn.tools.coercion import coerce
from toolturn.tools.declarations import read_declaration
from toolturn.tools.registry import OPEN, SEARCH, ToolRegistry
from toolturn.tools.serialization import to_jsonable
from toolturn.tools.validation import SchemaValidator

__all__ = [
    "INTERNAL_TOOLS",
    "SchemaValidator",
    "ToolRegistry",
    "adapt",
    "coerce",
    "cost",
    "load_history",
    "read_declaration",
    "refusal",
    "strict_obstacles",
    "to_jsonable",
    "upfront_names",
    "user_turn",
]

INTERNAL_TOOLS = (FINAL_ANSWER, PAGER, SEARCH, OPEN)
"""The names of the tools that toolturn itself adds to a run."""


def upfront_names(registry: ToolRegistry) -> set[str]:
    """The tools that a first request declares, to a caller who has every scope."""
    scopes = frozenset(scope for tool in registry.all() for scope in tool.scopes)
    return {declared.name for declared in registry.scoped(scopes).upfront}
