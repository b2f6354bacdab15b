"""Calling an approval predicate, a preview or a reconciler with the arguments that it asks for."""

import contextlib
import copy
import functools
import inspect
from collections.abc import Callable, Collection
from typing import Any

from toolturn.core.errors import ToolDefinitionError
from toolturn.tools.context import Context, is_context


def is_async(function: Any) -> bool:
    while isinstance(function, functools.partial):
        function = function.func
    return any(
        inspect.iscoroutinefunction(f) or inspect.isasyncgenfunction(f)
        for f in (function, type(function).__call__)
    )


def copied(values: dict[str, Any]) -> dict[str, Any]:
    """So that a callback which sorts or pops cannot change the call."""
    own = dict(values)
    for name, value in values.items():
        with contextlib.suppress(Exception):  # a default such as a connection, which no model sent
            own[name] = copy.deepcopy(value)
    return own


class Callback:
    """Takes any of the tool's parameters by name, or all of them as one dict, and a `ctx`."""

    def __init__(
        self, function: Callable[..., Any], role: str, names: Collection[str], *, leading: int = 0
    ) -> None:
        if not callable(function):
            raise ToolDefinitionError(f"{role} must be a function, not {function!r}.")
        self.function, self.is_async = function, is_async(function)
        parameters = list(inspect.signature(function).parameters.values())[leading:]
        self._takes_all = any(p.kind is p.VAR_KEYWORD for p in parameters)
        named = [p for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
        self._arguments = {p.name: p.default is p.empty for p in named if p.name in names}
        others = [p for p in named if p.name not in names]
        self._contexts = [
            p.name for p in others if p.name in ("ctx", "context") or is_context(p.annotation)
        ]
        unknown = [p.name for p in others if p.name not in self._contexts and p.default is p.empty]
        if len(unknown) > 1 or (unknown and (self._arguments or self._takes_all)):
            raise ToolDefinitionError(
                f"{role} takes {unknown[-1]!r}, which the tool does not. Name its parameters "
                f"after the tool's ({', '.join(names)}), or take one dict of them all."
            )
        self._dict_name = unknown[0] if unknown else None

    def bind(self, values: dict[str, Any], context: Context, *leading: Any) -> Callable[[], Any]:
        values = copied(values)
        keywords = dict(values) if self._takes_all else {}
        for name, required in self._arguments.items():
            if required or name in values:  # a raw schema's optional argument may be absent
                keywords[name] = values.get(name)
        keywords.update(dict.fromkeys(self._contexts, context))
        if self._dict_name:
            keywords[self._dict_name] = dict(values)
        return functools.partial(self.function, *leading, **keywords)
