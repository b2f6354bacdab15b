"""toolturn lets any LLM call your Python functions."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from toolturn.core.calls import Call
    from toolturn.core.events import Pending
    from toolturn.core.messages import Media, Reply, Request, ToolChoice, Usage
    from toolturn.errors import (
        ApprovalRequired,
        ContextOverflow,
        LimitExceeded,
        NoEffect,
        OutcomeUnknown,
        ProviderError,
        Refused,
        RunBusy,
        StoreError,
        ToolDefinitionError,
        ToolError,
        ToolturnError,
        UsageError,
    )
    from toolturn.providers.services import SERVICES, Service
    from toolturn.runtime.agent import Agent
    from toolturn.runtime.config import CallView, Hooks, RequireApproval
    from toolturn.runtime.conversation import Conversation
    from toolturn.runtime.model import Model
    from toolturn.runtime.result import Result
    from toolturn.runtime.toolbox import Toolbox
    from toolturn.telemetry import CallLog, Spans
    from toolturn.tools.adapters import tools_of
    from toolturn.tools.callbacks import Preview
    from toolturn.tools.context import Context, Paused, Suspended
    from toolturn.tools.registry import Group, Tools, Toolset
    from toolturn.tools.serialization import Summary
    from toolturn.tools.tool import Tool, ToolOptions, tool

__all__ = [
    "SERVICES",
    "Agent",
    "ApprovalRequired",
    "Call",
    "CallLog",
    "CallView",
    "Context",
    "ContextOverflow",
    "Conversation",
    "Group",
    "Hooks",
    "LimitExceeded",
    "Media",
    "Model",
    "NoEffect",
    "OutcomeUnknown",
    "Paused",
    "Pending",
    "Preview",
    "ProviderError",
    "Refused",
    "Reply",
    "Request",
    "RequireApproval",
    "Result",
    "RunBusy",
    "Service",
    "Spans",
    "StoreError",
    "Summary",
    "Suspended",
    "Tool",
    "ToolChoice",
    "ToolDefinitionError",
    "ToolError",
    "ToolOptions",
    "Toolbox",
    "Tools",
    "Toolset",
    "ToolturnError",
    "Usage",
    "UsageError",
    "tool",
    "tools_of",
]

# Imported only on first use, so that `import toolturn` is quick.
_HOMES = {
    "errors": "ApprovalRequired ContextOverflow LimitExceeded NoEffect OutcomeUnknown "
    "ProviderError Refused RunBusy StoreError ToolDefinitionError ToolError ToolturnError "
    "UsageError",
    "core.events": "Pending",
    "core.messages": "Media Reply Request ToolChoice Usage",
    "providers.services": "SERVICES Service",
    "runtime.agent": "Agent",
    "runtime.conversation": "Conversation",
    "runtime.model": "Model",
    "runtime.config": "CallView Hooks RequireApproval",
    "runtime.result": "Result",
    "telemetry": "CallLog Spans",
    "runtime.toolbox": "Toolbox",
    "tools.registry": "Group Tools Toolset",
    "tools.adapters": "tools_of",
    "tools.callbacks": "Preview",
    "tools.context": "Context Paused Suspended",
    "core.state": "Call",
    "tools.serialization": "Summary",
    "tools.tool": "Tool ToolOptions tool",
}
_SUBMODULES = (
    "builtin code computer events mcp messages providers quality store temporal testing web"
)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        for home, names in _HOMES.items():
            if name in names.split():
                globals()[name] = getattr(importlib.import_module(f"toolturn.{home}"), name)
                return globals()[name]
        if name in _SUBMODULES.split():
            return importlib.import_module(f"toolturn.{name}")
        raise AttributeError(f"module 'toolturn' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
