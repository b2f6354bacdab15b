"""A run while it is held: its journal, its tools and its rules."""

from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from toolturn._util.concurrency import unwrap
from toolturn._util.text import describe
from toolturn.core.events import CallProgress
from toolturn.core.state import Call
from toolturn.errors import ToolError
from toolturn.runtime.config import Policy
from toolturn.runtime.invoke import invoke
from toolturn.runtime.journal import Journal
from toolturn.tools.callbacks import Callback
from toolturn.tools.context import Context
from toolturn.tools.registry import ScopedTools
from toolturn.tools.serialization import Rendered
from toolturn.tools.tool import Tool


class Cleared(Struct, frozen=True):
    """A call that may run, with exactly these values."""

    tool: Tool
    values: dict[str, Any]
    shown: dict[str, Any]
    context: Context
    repeats: tuple[str, ...] = ()
    """Earlier calls, just like it and of unknown outcome, whose idempotency key it has."""


class Settled(Struct, frozen=True):
    """A call that has its outcome without running."""

    outcome: Rendered | ToolError
    wrote: bool = False
    error: str | None = None
    settles: tuple[str, ...] = ()


class Run:
    def __init__(self, journal: Journal, policy: Policy, shelf: ScopedTools, deps: Any) -> None:
        self.journal = journal
        self.state = journal.state
        self.policy = policy
        self.shelf = shelf
        self.deps = deps
        self.extra: dict[str, Tool] = {}
        """Tools that are on no shelf: the one that carries a typed answer."""
        self._report = journal.reporter()

    def tool(self, name: str) -> Tool | None:
        return self.extra.get(name) or self.shelf.get(name)

    def context(self, call: Call) -> Context:
        state, resumed = self.state, None
        if call.held and call.held.inner is not None:
            resumed = call.held.inner, tuple(call.decisions.values())
        return Context(
            self.deps,
            state.start.id,
            call.id,
            call.name,
            state.scopes,
            state.full_results,
            resumed,
            self._progress,
            self.policy,
        )

    def _progress(self, event: CallProgress) -> None:
        self._report(replace(event, message=self.policy.masker.values(event.message)))

    async def call_back(
        self, tool: Tool, callback: Callback, values: dict[str, Any], context: Context
    ) -> Any:
        """Call one of a tool's callbacks, on the same terms as the tool."""
        bound = callback.bind(values, context)
        timeout = tool.timeout or self.policy.tool_timeout
        value, error = await invoke(
            bound, is_async=callback.is_async, inline=tool.inline, timeout=timeout
        )
        if error and not isinstance(error, Exception):
            raise RuntimeError(describe(error)) from error
        return unwrap((value, error))

    def refusal(self, check: str, tool: Tool, error: Exception) -> ToolError:
        """What the model is told when a check before a call raises."""
        if isinstance(error, ToolError):
            return error
        self.policy.log_exception(
            f"{check} before {tool.name!r} raised, so the call is refused.", error
        )
        return ToolError(f"{check} refused the call: {describe(error)}", kind="permission")
