"""The tools that an agent has, and which of them a run may use and declares."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Protocol, Self, runtime_checkable

from toolturn._util.schemas import one_string
from toolturn.core.calls import Call
from toolturn.core.compaction import tools_by_recency, undeclared
from toolturn.core.messages import Declaration, Message, Results, ToolsAdded
from toolturn.core.state import PAGER, RunState
from toolturn.core.steps import OWN_TOOLS
from toolturn.errors import ToolDefinitionError, UsageError
from toolturn.search.embeddings import Embeddings, require_extra
from toolturn.tools.adapters import LangChainTool, adapted
from toolturn.tools.pager import PAGE_BYTES, pager
from toolturn.tools.serialization import Revealing, has_own_text
from toolturn.tools.tool import OWN_READ, Tool, tool

if TYPE_CHECKING:
    from toolturn.search.ranking import ToolRanker

SEARCH, OPEN = "search_tools", "open_tools"
SEARCH_ABOVE = 40
MATCHES = 10


@runtime_checkable
class Toolset(Protocol):
    """A source of tools that may need starting, and whose list may change."""

    async def list_tools(self) -> Sequence[Tool]:
        """Asked before each request, so return the same object until the list changes."""

    async def aclose(self) -> None:
        """Release everything. A later `list_tools` starts afresh."""


class Group:
    """Tools that are declared only once the model opens them by name.

    Args:
        name: What the model opens the group by.
        description: Tells the model when to open it.
        tools: Functions, tools or toolsets.
    """

    def __init__(self, name: str, description: str, tools: "Tools") -> None:
        self.name, self.description, self.registry = name, description, ToolRegistry(tools)


class ToolOwner(ABC):
    """An `Agent` or a `Toolbox`, which can stand in another's list of tools."""

    @abstractmethod
    def as_tool_source(self) -> "Tool | ToolRegistry":
        """What takes this object's place in that list."""


ToolSource = Tool[..., Any] | Callable[..., Any] | Toolset | Group | ToolOwner | LangChainTool
Tools = Iterable[ToolSource] | Toolset


class ToolRegistry:
    """Tools, toolsets and groups under one set of names."""

    def __init__(self, sources: Any, *, embeddings: Embeddings = False) -> None:
        if embeddings:
            require_extra()
        self.embeddings = embeddings
        self.guarded = False
        """Some of the tools come from a `Toolbox` with hooks or secrets, which stay with it."""
        self._fixed: list[Tool] = []
        self._toolsets: list[tuple[Toolset, Group | None]] = []
        self._group_of: dict[str, Group] = {}
        self._add(sources)
        self._listings: list[Sequence[Tool]] = []
        self._by_name = _by_name(self._fixed)
        self._scoped: dict[tuple[frozenset[str], bool | None], ScopedTools] = {}

    def _add(self, source: Any) -> None:
        if isinstance(source, Tool):
            self._fixed.append(source)
        elif isinstance(source, ToolRegistry | Group):
            group = source if isinstance(source, Group) else None
            inner = source if isinstance(source, ToolRegistry) else source.registry
            self._fixed += inner._fixed
            self.guarded |= inner.guarded
            self.embeddings = self.embeddings or inner.embeddings
            self._toolsets += [(toolset, own or group) for toolset, own in inner._toolsets]
            self._group_of |= {t.name: group for t in inner._fixed if group} | inner._group_of
        elif isinstance(source, ToolOwner):
            self._add(source.as_tool_source())
        elif foreign := adapted(source):
            self._fixed.append(foreign)
        elif hasattr(source, "list_tools"):
            self._toolsets.append((source, None))
        elif callable(source):
            self._fixed.append(tool(source))
        elif isinstance(source, Iterable) and not isinstance(source, str | bytes | dict):
            for item in source:
                self._add(item)
        else:
            raise ToolDefinitionError(
                f"Expected a function, a Tool or a toolset, got {type(source).__name__}. "
                "For an object's methods, use tools_of(object). "
                "For a declaration, use Tool.from_declaration(declaration, handler)."
            )

    def unguarded(self) -> Self:
        """For whoever is to run the tools under other rules."""
        if self.guarded:
            raise UsageError(
                "A Toolbox's hooks and secrets would not apply here. Give them to the Agent or "
                "Toolbox that runs the tools."
            )
        return self

    def extended(self, tools: Tools | None) -> "ToolRegistry":
        return ToolRegistry([self, tools]).unguarded() if tools else self

    @property
    def dynamic(self) -> bool:
        return bool(self._toolsets)

    def all(self) -> list[Tool]:
        """Whatever their scopes, as of the last refresh."""
        return list(self._by_name.values())

    async def refresh(self) -> None:
        """Start the toolsets, or ask them again."""
        if not self._toolsets:
            return
        if self._listings:
            listings = [await toolset.list_tools() for toolset, _ in self._toolsets]
        else:  # starting may be slow
            listings = await asyncio.gather(
                *(toolset.list_tools() for toolset, _ in self._toolsets)
            )
        if listings != self._listings:
            self._by_name = _by_name([*self._fixed, *(t for found in listings for t in found)])
            for (_, group), found in zip(self._toolsets, listings, strict=True):
                self._group_of |= {t.name: group for t in found if group}
            self._listings, self._scoped = listings, {}

    def scoped(self, scopes: frozenset[str], search: bool | None = False) -> "ScopedTools":
        """The tools within a grant, as of the last refresh. The same object until they change."""
        tools = self._scoped.get((scopes, search))
        if tools is None:
            if len(self._scoped) >= 64:
                self._scoped = {}
            tools = ScopedTools(self._by_name, self._group_of, scopes, search, self.embeddings)
            self._scoped[scopes, search] = tools
        return tools

    async def aclose(self) -> None:
        outcomes = await asyncio.gather(
            *(toolset.aclose() for toolset, _ in self._toolsets), return_exceptions=True
        )
        for outcome in outcomes:
            if outcome is not None:
                raise outcome


def _by_name(tools: Iterable[Tool]) -> dict[str, Tool]:
    found: dict[str, Tool] = {}
    for item in tools:
        if item.needs_instance:
            raise ToolDefinitionError(f"Tool {item.name!r} is a method. Pass it from an instance.")
        first = found.setdefault(item.name, item)
        if first is not item and (first.function, first.options) != (item.function, item.options):
            raise ToolDefinitionError(
                f"Two tools are named {item.name!r}: {_origin(first)} and {_origin(item)}. "
                "Rename one with name=, or give its toolset a prefix."
            )
    return found


def _origin(item: Tool) -> str:
    function: Any = item.function
    if hasattr(function, "__qualname__"):
        return f"{function.__module__}.{function.__qualname__}"
    return str(function) if has_own_text(function) else type(function).__name__


class ScopedTools:
    """The tools within one grant, with toolturn's own, and those of them declared up front."""

    def __init__(
        self,
        tools: dict[str, Tool],
        group_of: dict[str, Group],
        scopes: frozenset[str],
        search: bool | None,
        embeddings: Embeddings,
    ) -> None:
        self._embeddings = embeddings
        self._ranker: ToolRanker | None = None
        self._lists: dict[object, tuple[Declaration, ...]] = {}
        self.granted = [t for t in tools.values() if t.scopes <= scopes]
        self.withheld = {name for name, t in tools.items() if not t.scopes <= scopes}
        self.tools = {t.name: t for t in self.granted}
        self._groups: dict[Group, list[Tool]] = {}
        upfront: list[Tool] = []
        for item in self.granted:
            group = None if item.pinned else group_of.get(item.name)
            (self._groups.setdefault(group, []) if group else upfront).append(item)
        self.searching = len(upfront) > SEARCH_ABOVE if search is None else search
        own = [self._search_tool()] if self.searching else []
        own += [self._open_tool()] if self._groups else []
        for item in own:
            if self.tools.setdefault(item.name, item) is not item:
                raise ToolDefinitionError(f"The name {item.name!r} is toolturn's. Rename the tool.")
        shown = [t for t in upfront if t.pinned or not self.searching]
        self.upfront: tuple[Declaration, ...] = tuple(t.declaration for t in (*shown, *own))
        self._on_demand = {t.name for t in upfront if not t.pinned}
        self.can_page = PAGER not in tools
        inner = [inner for tool in self.granted for inner in tool.inner_tools]
        self.inner = {tool.name: tool for tool in inner if tool.scopes <= scopes}
        """The tools that only other tools may call."""
        self.withheld |= {tool.name for tool in inner if not tool.scopes <= scopes}
        self.untrusted = {t.name for t in (*self.granted, *self.inner.values()) if t.untrusted}

    def declared(self, extra: tuple[Tool, ...], without: frozenset[str]) -> tuple[Declaration, ...]:
        """The same object for the same list, since codecs cache what they encode by identity."""
        without &= {tool.name for tool in self.upfront} if without else without
        if not (extra or without):
            return self.upfront
        if (extra, without) not in self._lists:
            kept = [tool for tool in self.upfront if tool.name not in without]
            self._lists[extra, without] = (*kept, *(tool.declaration for tool in extra))
        return self._lists[extra, without]

    def everything(self, with_pager: bool) -> tuple[Declaration, ...]:
        """Every granted tool, for a loop that cannot add any later."""
        if with_pager not in self._lists:
            extra = [pager()] if with_pager and self.can_page else []
            self._lists[with_pager] = tuple(tool.declaration for tool in (*self.granted, *extra))
        return self._lists[with_pager]

    def get(self, name: str) -> Tool | None:
        return self.tools.get(name) or (pager() if name == PAGER and self.can_page else None)

    def get_inner(self, name: str) -> Tool | None:
        return self.inner.get(name) or self.get(name)

    def search(self, query: str, k: int = MATCHES) -> list[Tool]:
        if not isinstance(query, str) or not isinstance(k, int) or k < 0:
            raise UsageError("search takes a text, and a whole number of tools that is 0 or more.")
        if self._ranker is None:
            from toolturn.search.ranking import ToolRanker

            self._ranker = ToolRanker([t.searched for t in self.granted], self._embeddings)
        return [self.granted[position] for position in self._ranker.search(query, k)]

    async def matches(self, prompt: str) -> list[Tool]:
        """What to declare for a prompt. Pinned tools take no place, and groups stay closed."""
        k = MATCHES + len(self.granted) - len(self._on_demand)
        if self._ranker and not self._embeddings:
            found = self.search(prompt, k)
        else:  # indexing and embedding would hold up every other run on the loop
            found = await asyncio.to_thread(self.search, prompt, k)
        return [t for t in found if t.name in self._on_demand][:MATCHES]

    def _search_tool(self) -> Tool:
        def search_tools(query: str) -> Revealing | list[Any]:
            found = self.search(query)
            return _revealing(found) if found else []

        return Tool.from_schema(
            SEARCH,
            "Find more tools. Only a few are declared; use this when none of them fits the task. "
            "The tools that it finds can then be called.",
            one_string("query", description="What the tool should do, or its exact name."),
            search_tools,
            **OWN_READ | {"max_result_bytes": PAGE_BYTES},
        )

    def _open_tool(self) -> Tool:
        def open_tools(group: str) -> Revealing:
            return _revealing([t for g, ts in self._groups.items() if g.name == group for t in ts])

        menu = "\n".join(f"- {group.name}: {group.description}" for group in self._groups)
        names = list(dict.fromkeys(group.name for group in self._groups))
        return Tool.from_schema(
            OPEN,
            f"Open a group of tools, which can then be called. The groups:\n{menu}",
            one_string("group", enum=names, description="The group to open."),
            open_tools,
            **OWN_READ | {"max_result_bytes": PAGE_BYTES},
        )


class DeclaredTools:
    """One run's tools. What it declares only grows, unless a tool is withdrawn or evicted."""

    def __init__(
        self, state: RunState, registry: ToolRegistry, scoped: ScopedTools, answer: Tool | None
    ) -> None:
        self._state, self._registry = state, registry
        self.scoped = scoped
        self.extra = {answer.name: answer} if answer else {}
        """The tool that carries a typed answer, which is in no registry."""
        self.upfront = state.start.tools
        """What each request declares before any `ToolsAdded`."""
        self._withdrawn: set[str] = set()
        nothing_changed = not (state.replies or state.added) and self.upfront is scoped.upfront
        self._declared_for = (scoped, 0) if nothing_changed else None

    def get(self, name: str) -> Tool | None:
        return self.extra.get(name) or self.scoped.get(name)

    def get_inner(self, name: str) -> Tool | None:
        return self.scoped.get_inner(name)

    def for_call(self, call: Call) -> Tool | None:
        return self.get_inner(call.name) if call.parent else self.get(call.name)

    async def refresh(self, search: bool | None) -> None:
        await self._registry.refresh()
        self.scoped = self._registry.scoped(self._state.scopes, search)

    @property
    def dynamic(self) -> bool:
        return self._registry.dynamic

    def additions(self, wanted: Sequence[str]) -> ToolsAdded | None:
        """The tools to declare before the next request: new, changed, revealed or wanted."""
        state = self._state
        version = self.scoped, state.reveals
        if version == self._declared_for and not wanted:
            return None
        self._declared_for = version
        declared = {tool.name: tool for tool in state.start.tools} | state.added
        withdrawn = {name for name in declared if not self.get(name)}
        if withdrawn != self._withdrawn:
            self._withdrawn = withdrawn
            self.upfront = tuple(t for t in state.start.tools if t.name not in withdrawn)
        always = [tool.name for tool in self.scoped.upfront]
        names = dict.fromkeys([*declared, *always, *self.extra, *wanted, *state.revealed])
        current = (tool.declaration for name in names if (tool := self.get(name)))
        new = tuple(tool for tool in current if declared.get(tool.name) != tool)
        return ToolsAdded(new) if new else None

    def surplus(self, limit: int, wanted: Sequence[str]) -> tuple[str, ...]:
        """Where there are too many tools, the stalest of those that can be found again.

        Half of the room is freed, since each eviction loses the provider's cache.
        """
        state = self._state
        if len(self.upfront) + len(state.added) <= limit:
            return ()
        declared = ({tool.name for tool in self.upfront} | state.added.keys()) - self._withdrawn
        if len(declared) <= limit:
            return ()
        latest = state.messages[-2:]  # the last round's results, and the tools that they added
        results = [r for message in latest if isinstance(message, Results) for r in message.results]
        opened = [name for result in results if result.name != SEARCH for name in result.reveals]
        fixed = [tool.name for tool in (*self.upfront, *self.scoped.upfront)]
        evictable = declared - {*fixed, *OWN_TOOLS, *wanted, *opened}
        room = max(limit - len(declared - evictable), 0)
        just_found = len(evictable.intersection(tools_by_recency(latest)))
        kept = min(max(room // 2, just_found), room)
        newest_first = [name for name in tools_by_recency(state.messages) if name in evictable]
        return tuple(newest_first[kept:])

    def messages(self) -> Sequence[Message]:
        """The history, without the declarations of tools that were withdrawn."""
        if not self._withdrawn:
            return self._state.messages
        return [
            undeclared(message, self._withdrawn) if isinstance(message, ToolsAdded) else message
            for message in self._state.messages
        ]


def _revealing(tools: list[Tool]) -> Revealing:
    first_lines = (t.description.strip().partition("\n")[0][:200] for t in tools)
    listing = [{"name": t.name, "description": d} for t, d in zip(tools, first_lines, strict=True)]
    return Revealing(listing, tuple(t.name for t in tools))
