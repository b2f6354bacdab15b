"""Which tools a run declares. The list only grows, unless a tool is withdrawn or evicted."""

from collections.abc import Sequence

from toolturn.core.compaction import tools_by_recency, undeclared
from toolturn.core.messages import Declaration, Message, Results, ToolsAdded
from toolturn.core.steps import OWN_TOOLS
from toolturn.runtime.calls.run import Run
from toolturn.tools.registry import SEARCH, ScopedTools
from toolturn.tools.tool import Tool


def upfront(
    shelf: ScopedTools, history: Sequence[Message], extra: Sequence[Tool]
) -> tuple[Declaration, ...]:
    """What a new run declares first. A tool that its history added stays where it was added."""
    added = {
        t.name for message in history if isinstance(message, ToolsAdded) for t in message.tools
    }
    return shelf.declared(tuple(extra), frozenset(added))


class Offer:
    def __init__(self, run: Run) -> None:
        self._state, self._run = run.state, run
        self._shelf: ScopedTools | None = None
        self._revealed = 0
        self._withdrawn: set[str] = set()
        self.tools = run.state.start.tools

    def additions(self, wanted: Sequence[str] = ()) -> ToolsAdded | None:
        """The tools to declare before the next request: new, changed, revealed or wanted."""
        state, run = self._state, self._run
        if run.shelf is self._shelf and len(state.revealed) == self._revealed and not wanted:
            return None
        fresh = self._shelf is None and not state.replies and not state.added
        self._shelf, self._revealed = run.shelf, len(state.revealed)
        if fresh and not (wanted or state.revealed) and self.tools is run.shelf.upfront:
            return None
        declared = {tool.name: tool for tool in state.start.tools} | state.added
        if (withdrawn := {name for name in declared if not run.tool(name)}) != self._withdrawn:
            self._withdrawn = withdrawn
            self.tools = tuple(t for t in state.start.tools if t.name not in withdrawn)
        names = [
            *declared,
            *(t.name for t in run.shelf.upfront),
            *run.extra,
            *wanted,
            *state.revealed,
        ]
        current = (tool.declaration for name in dict.fromkeys(names) if (tool := run.tool(name)))
        new = tuple(tool for tool in current if declared.get(tool.name) != tool)
        return ToolsAdded(new) if new else None

    def surplus(self, most: int, wanted: Sequence[str]) -> tuple[str, ...]:
        """Where there are too many tools, the stalest of those that can be found again.

        Half of the room is freed, since each eviction loses the provider's cache.
        """
        state = self._state
        if len(self.tools) + len(state.added) <= most:
            return ()
        declared = ({tool.name for tool in self.tools} | state.added.keys()) - self._withdrawn
        if len(declared) <= most:
            return ()
        latest = state.messages[-2:]  # the last round's results, and the tools that they added
        results = [r for message in latest if isinstance(message, Results) for r in message.results]
        opened = [name for result in results if result.name != SEARCH for name in result.reveals]
        fixed = [tool.name for tool in (*self.tools, *self._run.shelf.upfront)]
        spare = declared - {*fixed, *OWN_TOOLS, *wanted, *opened}
        room = max(most - len(declared - spare), 0)
        found = len(spare.intersection(tools_by_recency(latest)))
        ordered = [name for name in tools_by_recency(state.messages) if name in spare]
        self._revealed = -1  # the count is about to fall, so it says nothing
        return tuple(ordered[min(max(room // 2, found), room) :])

    def messages(self) -> Sequence[Message]:
        if not self._withdrawn:
            return self._state.messages
        return [
            undeclared(message, self._withdrawn) if isinstance(message, ToolsAdded) else message
            for message in self._state.messages
        ]
