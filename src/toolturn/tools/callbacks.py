"""Calling a predicate, a preview, a reconciler or a hook with the arguments that it asks for."""

import contextlib
import copy
import dataclasses
import functools
import inspect
import re
from collections.abc import Callable, Collection, Hashable, Mapping
from typing import Any, Literal, get_origin

from typing_extensions import is_typeddict

from toolturn._util.calling import is_async
from toolturn.errors import ToolDefinitionError
from toolturn.tools.context import Context, is_context

Source = Literal["argument", "all", "context", "key"]
"""What a callback's parameter is given."""


@dataclasses.dataclass(frozen=True)
class Preview:
    """What a `preview` function returns when its text depends on something that may change.

    Args:
        text: What the person who decides is shown.
        version: Identifies what the function saw, such as a file's hash or a row's version. It is
            asked for again just before the call runs, and if it differs, so is the approval.
    """

    text: str
    version: str


def copied(values: dict[str, Any]) -> dict[str, Any]:
    """So that a callback which sorts or pops cannot change the call."""
    own = dict(values)
    for name, value in values.items():
        with contextlib.suppress(Exception):  # a default such as a connection, which no model sent
            own[name] = copy.deepcopy(value)
    return own


class Callback:
    """Takes any of the tool's parameters by name, or all of them as `args`, and a `ctx`.

    A `keyed` one may take the idempotency key too. Any other name is refused, since a check that
    looked at the wrong value would pass.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        role: str,
        names: Collection[str],
        *,
        keyed: bool = False,
    ) -> None:
        if not callable(function):
            raise ToolDefinitionError(f"{role} must be a function, not {function!r}.")
        self.function, self.is_async = function, is_async(function)
        bound = function.keywords if isinstance(function, functools.partial) else {}
        parameters = inspect.signature(function).parameters.values()
        self._takes_all = any(p.kind is p.VAR_KEYWORD for p in parameters)
        named = [p for p in parameters if p.kind is not p.VAR_KEYWORD and p.name not in bound]
        self._sources = [(p, _source(p, role, names, keyed)) for p in named]
        if keyed and "key" in names and named and named[0].name == "key":
            raise ToolDefinitionError(
                f"{role} takes 'key', which may be the tool's or the idempotency key. "
                "Take `ctx` first, and read ctx.idempotency_key if that is wanted."
            )

    def bind(self, values: dict[str, Any], context: Context) -> Callable[[], Any]:
        values = copied(values)
        whole = {"all": values, "context": context, "key": context.idempotency_key}
        keywords = dict(values) if self._takes_all else {}
        positional = []
        for parameter, source in self._sources:
            # A raw schema's optional argument may be absent.
            default = None if parameter.default is parameter.empty else parameter.default
            value = values.get(parameter.name, default) if source == "argument" else whole[source]
            if parameter.kind is parameter.POSITIONAL_ONLY:
                positional.append(value)
            else:
                keywords[parameter.name] = value
        return functools.partial(self.function, *positional, **keywords)


def _source(parameter: inspect.Parameter, role: str, names: Collection[str], keyed: bool) -> Source:
    name = parameter.name
    if parameter.kind is not parameter.VAR_POSITIONAL:
        if name in names:
            return "argument"
        if name == "ctx" or is_context(parameter.annotation):
            return "context"
        if keyed and name == "key":
            return "key"
        if name in ("args", "arguments") or _is_dict(parameter.annotation):
            return "all"
    own = "`ctx`, and the idempotency key as `key`" if keyed else "and `ctx`"
    raise ToolDefinitionError(
        f"{role} takes {name!r}, which the tool does not. It may take the tool's parameters "
        f"({', '.join(names)}), one dict of them all named `args`, {own}."
    )


def _is_dict(annotation: Any) -> bool:
    if isinstance(annotation, str):  # postponed
        return bool(re.match(r"([\w.]+\.)?([Dd]ict|Mapping)\b", annotation))
    return is_typeddict(annotation) or (get_origin(annotation) or annotation) in (dict, Mapping)


def with_context(
    function: Callable[..., Any], context: Context, *arguments: Any
) -> functools.partial[Any]:
    """A hook's call, ready to make, with the context wherever the hook names it."""
    hashable = isinstance(function, Hashable)
    found = (_remembered_place if hashable else _context_place)(function, len(arguments))
    if found is None:
        return functools.partial(function, *arguments)
    if isinstance(found, str):
        return functools.partial(function, *arguments, **{found: context})
    return functools.partial(function, *arguments[:found], context, *arguments[found:])


def _context_place(function: Callable[..., Any], count: int) -> int | str | None:
    """The position or keyword of `ctx`, beside `count` other arguments."""
    try:
        signature = inspect.signature(function)
    except ValueError:  # a builtin
        return None
    parameters = [p for p in signature.parameters.values() if p.kind is not p.VAR_KEYWORD]
    for position, parameter in enumerate(parameters if len(parameters) > count else ()):
        if parameter.name == "ctx" or is_context(parameter.annotation):
            by_position = position <= count and parameter.kind is not parameter.KEYWORD_ONLY
            return position if by_position else parameter.name
    return None


_remembered_place = functools.lru_cache(maxsize=256)(_context_place)
