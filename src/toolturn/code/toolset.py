"""`code_mode`: some tools as one, which runs a program that calls them."""

import asyncio
import functools
import importlib.util
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from toolturn import Context, Tool, Tools
from toolturn._util.options import check_number
from toolturn._util.schemas import one_string
from toolturn.code.limits import MAX_CODE, Limits
from toolturn.code.stubs import Stubs, functions_of
from toolturn.errors import NoEffect, UsageError, missing_extra
from toolturn.tools.registry import SEARCH_ABOVE, ScopedTools, ToolRegistry
from toolturn.tools.tool import OWN_READ

SEARCH = "search_functions"
_MATCHES = 5
_MAX_STUB_CHARACTERS = 24_000
_TIMEOUT = 24 * 3600.0
"""The sandbox and each inner call have their own limits, and an approver may take long."""

_DESCRIPTION = """\
Run a Python program that calls the async functions below: `await f(x=1)`, or several at once \
with `asyncio.gather`. They return JSON data, and raise ToolError if they fail. You see only \
the last expression and what is printed, so do the whole job in one program and keep its result \
small. No variable lasts to the next program.
The sandbox has json, re, math, datetime, random, collections, itertools, statistics, decimal and \
csv. It has no files, network, packages, yield, del, exception subclasses, create_task or \
return_exceptions. The clock stands still and sleep does not wait.
"""
_SEARCH_FIRST = (
    "Not all functions are shown. To find others, first run a program that is only "
    f'`await {SEARCH}(query="...")`.\n'
)


class CodeMode:
    """The toolset that `code_mode` gives."""

    def __init__(self, tools: Tools, limits: Limits, name: str) -> None:
        self._registry, self._limits = ToolRegistry(tools).unguarded(), limits
        self._name = name
        self._source: ScopedTools | None = None
        self._listing: Sequence[Tool] = ()

    async def list_tools(self) -> Sequence[Tool]:
        """The one tool, which is made anew when the tools change."""
        await self._registry.refresh()
        source = self._registry.scoped(frozenset())  # the same object until they do
        if source is not self._source:
            catalogue = _Catalogue(self._registry.all(), self._limits)
            self._source, self._listing = source, [catalogue.as_tool(self._name)]
        return self._listing

    async def aclose(self) -> None:
        """Close the toolsets that it was given."""
        await self._registry.aclose()


def code_mode(
    tools: Tools,
    *,
    name: str = "run_code",
    cpu_seconds: float = 10,
    memory_bytes: int = 256_000_000,
    max_calls: int = 2000,
) -> CodeMode:
    """A toolset with one tool, `run_code(code)`, whose programs can call these tools.

    Args:
        tools: Functions, tools and toolsets.
        name: The tool's name. Each `code_mode` of an agent needs its own.
        cpu_seconds: For a program's own work. Its tools' time does not count.
        memory_bytes: For a program's values.
        max_calls: How many calls one program may make.
    """
    if importlib.util.find_spec("pydantic_monty") is None:
        raise missing_extra("code", "code_mode")
    if not (isinstance(name, str) and name.strip()):
        raise UsageError(f"name must be text that is not empty, not {name!r}.")
    check_number("cpu_seconds", cpu_seconds, 0.001)
    check_number("memory_bytes", memory_bytes, 10_000_000, whole=True)
    check_number("max_calls", max_calls, 1, whole=True)
    return CodeMode(tools, Limits(cpu_seconds, memory_bytes, max_calls), name)


class _Catalogue:
    """One listing of the tools."""

    def __init__(self, tools: list[Tool], limits: Limits) -> None:
        self._tools, self._limits = tools, limits
        self._functions = functions_of(tools)
        self._granted = functools.lru_cache(64)(self._within)

    def as_tool(self, own_name: str) -> Tool:
        # Every run gets the same description, so it has no tool that needs a scope.
        shown = {name: tool for name, tool in self._functions.items() if not tool.scopes}
        stubs = Stubs(shown, documented=True).text if len(shown) <= SEARCH_ABOVE else None
        if stubs is None or len(stubs) > _MAX_STUB_CHARACTERS:
            shown = {name: tool for name, tool in shown.items() if tool.pinned}
            stubs = Stubs(shown, documented=True).text
        advice = ""
        if len(shown) < len(self._functions):
            advice = _SEARCH_FIRST
            self._functions = functions_of([*self._tools, self._search_tool()])
        return Tool.from_schema(
            own_name,
            f"{_DESCRIPTION}{advice}\n{stubs}".strip(),
            one_string("code", description="The program."),
            self._run_code,
            effect="idempotent",  # after a crash it is replayed
            retries=0,
            exclusive=True,
            approval=False,
            untrusted=None,
            pinned=True,
            timeout=_TIMEOUT,
            inner_tools=list(_with_inner_tools(self._functions.values())),
        )

    async def _run_code(self, ctx: Context, code: str) -> Any:
        from toolturn.code.program import Program
        from toolturn.code.sandbox import Sandbox

        if len(code) > MAX_CODE:
            raise NoEffect(f"A program may have {MAX_CODE:,} characters.", kind="validation")
        return await Program(Sandbox(code, self._functions, self._limits), ctx).run()

    def _search_tool(self) -> Tool:
        async def search(ctx: Context, query: str) -> str:
            return await asyncio.to_thread(self._search, query, ctx.scopes)

        about = "The stubs of the functions that best match a query."
        schema = one_string("query", description="What the function should do, or its name.")
        return Tool.from_schema(SEARCH, about, schema, search, **OWN_READ)

    def _within(self, scopes: frozenset[str]) -> ScopedTools:
        return ScopedTools({tool.name: tool for tool in self._tools}, {}, scopes, False, False)

    def _search(self, query: str, scopes: frozenset[str]) -> str:
        names = {tool.name: name for name, tool in self._functions.items()}
        found = {names[t.name]: t for t in self._granted(scopes).search(query, _MATCHES)}
        return Stubs(found, documented=True).text or "No function matches. Try other words."


def _with_inner_tools(tools: Iterable[Tool]) -> Iterator[Tool]:
    for tool in tools:
        yield from _with_inner_tools(tool.inner_tools)
        yield tool
