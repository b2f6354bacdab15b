"""Tools from what an application already has: objects, modules and other libraries' tools."""

import inspect
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any, Protocol

from toolturn.errors import ToolDefinitionError
from toolturn.tools.structure import is_a
from toolturn.tools.tool import Tool, tool

_OTHER_LIBRARIES = frozenset(
    {"agents", "agno", "autogen_core", "crewai", "dspy", "fastmcp", "google", "haystack"}
    | {"llama_index", "mcp", "pydantic_ai", "smolagents", "strands"}
)
_FRAMEWORKS = frozenset({"django", "pydantic", "sqlalchemy", "sqlmodel", *sys.stdlib_module_names})
"""The methods that a class inherits from these are not its own."""


class LangChainTool(Protocol):
    """What type checkers know a LangChain tool by."""

    return_direct: bool

    @property
    def tool_call_schema(self) -> Any:
        """The arguments that a model gives."""


def is_langchain_tool(source: object) -> bool:
    return is_a(type(source), "langchain_core.BaseTool")


def adapted(source: object) -> Tool | None:
    """A `Tool` for a LangChain tool, else None. Raises for what is often mistaken for a tool."""
    if inspect.isroutine(source):
        return None
    if is_langchain_tool(source):
        from toolturn.tools.langchain import from_langchain

        return from_langchain(source)
    if mistake := _mistake(source):
        raise ToolDefinitionError(mistake)
    return None


def _mistake(source: Any) -> str | None:
    kind = type(source)
    if isinstance(source, type):
        return (
            f"The class {source.__name__} is not a tool. For its methods, pass "
            f"tools_of({source.__name__}(...)). For a typed answer, use output=."
        )
    if isinstance(source, ModuleType):
        name = source.__name__
        return f"The module {name} is not a tool. For its functions, pass tools_of({name})."
    if isinstance(source, str):
        return f"The text {source!r} is not a tool. Pass the function. To name one, use name=."
    if is_a(kind, "langchain_core.BaseToolkit"):
        return f"{kind.__name__} is a LangChain toolkit. Pass what its get_tools() returns."
    if is_a(kind, "langchain_core.Runnable"):
        return f"{kind.__name__} is a LangChain runnable. Pass what its as_tool() returns."
    for base in kind.__mro__:
        if base.__name__.endswith("Tool") and _package(base) in _OTHER_LIBRARIES:
            return (
                f"{kind.__name__} is a tool of another library, {_package(base)}. Pass the "
                "function that it wraps, or use "
                "Tool.from_schema(name, description, schema, handler)."
            )
    if hasattr(kind, "model_fields") and not (callable(source) or hasattr(kind, "list_tools")):
        return f"A {kind.__name__} is not a tool. For its methods, pass it to tools_of."
    return None


def _package(kind: type) -> str:
    return kind.__module__.partition(".")[0]


def tools_of(source: object) -> list[Tool]:
    """The tools of an object (its public methods) or a module (its own public functions).

    They are in the order of their definitions, and one with `@tool` keeps its options.

    Args:
        source: An instance or a module. A module's `__all__`, if it has one, says what is public.
    """
    if isinstance(source, type):
        raise ToolDefinitionError(f"tools_of takes an instance, as in {source.__name__}(...).")
    found = _functions(source) if isinstance(source, ModuleType) else _methods(source)
    unique = {id(item): item for item in found}.values()  # one may have two names
    tools = [item if isinstance(item, Tool) else tool(item) for item in unique]
    if not tools:
        name = source.__name__ if isinstance(source, ModuleType) else type(source).__name__
        raise ToolDefinitionError(f"{name} has no public functions or methods of its own.")
    return tools


def _is_function(member: object) -> bool:
    """Also beneath a decorator, such as `functools.cache`."""
    if isinstance(member, type) or not callable(member):
        return False
    return inspect.isfunction(member) or bool(inspect.getattr_static(member, "__wrapped__", None))


def _functions(module: ModuleType) -> Iterator[Any]:
    exported = getattr(module, "__all__", None)
    for name, member in list(vars(module).items()):
        if name.startswith("_") or (exported is not None and name not in exported):
            continue
        if isinstance(member, Tool):
            function: Any = member.function
        elif is_langchain_tool(member):
            function = getattr(member, "func", None) or getattr(member, "coroutine", None) or member
        elif _is_function(member):
            function = member
        else:
            continue
        if exported is not None or getattr(function, "__module__", None) == module.__name__:
            yield member


def _methods(instance: object) -> Iterator[Any]:
    """Read from the classes, so that no property runs."""
    members: dict[str, Any] = {}
    for base in reversed(type(instance).__mro__):
        if _package(base) not in _FRAMEWORKS:
            members |= vars(base)
    for name, member in members.items():
        is_method = isinstance(member, Tool | staticmethod | classmethod) or _is_function(member)
        if is_method and not name.startswith(("_", "model_post_init")):
            yield getattr(instance, name)
