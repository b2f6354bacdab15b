"""The types of a history, which is the same for every provider."""

from toolturn.core.compaction import without_calls
from toolturn.core.history import History, Prompt
from toolturn.core.messages import (
    Assistant,
    Declaration,
    Fact,
    FinishReason,
    Media,
    Message,
    Note,
    Part,
    ProviderItem,
    Reasoning,
    Results,
    System,
    Text,
    ToolCall,
    ToolResult,
    ToolsAdded,
    Unsettled,
    User,
)

__all__ = [
    "Assistant",
    "Declaration",
    "Fact",
    "FinishReason",
    "History",
    "Media",
    "Message",
    "Note",
    "Part",
    "Prompt",
    "ProviderItem",
    "Reasoning",
    "Results",
    "System",
    "Text",
    "ToolCall",
    "ToolResult",
    "ToolsAdded",
    "Unsettled",
    "User",
    "without_calls",
]
