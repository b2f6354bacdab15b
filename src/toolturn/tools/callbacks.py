"""Calling an approval predicate, a preview or a reconciler with the arguments that it asks for."""

import contextlib
import copy
import difflib
import enum
import functools
import inspect
import re
from collections.abc import Callable, Collection
from typing import Any, NoReturn

from typing_extensions import is_typeddict

from toolturn._util.concurrency import is_async
from toolturn._util.patterns import lazy_pattern
from toolturn.errors import ToolDefinitionError
from toolturn.tools.context import Context, is_context

_A_DICT = lazy_pattern("dict|mapping|args|arguments", re.IGNORECASE)
_THE_KEY = lazy_pattern(r"_*(k?|\w*key|idem\w*|call_id)")
_STANDS_FOR_ALL = lazy_pattern(
    r"_*(.{0,2}|\w*(args?|arguments|params|parameters)|call|data|fields|inputs?|payload|values|vals)"
)


def copied(values: dict[str, Any]) -> dict[str, Any]:
    """So that a callback which sorts or pops cannot change the call."""
    own = dict(values)
    for name, value in values.items():
        with contextlib.suppress(Exception):  # a default such as a connection, which no model sent
            own[name] = copy.deepcopy(value)
    return own


class _Arguments(dict[str, Any]):
    """All of a call's arguments. Taken for one of them, it fails where a dict would say no."""

    def __init__(self, values: dict[str, Any], names: Collection[str]) -> None:
        super().__init__(values)
        self._names = names

    def __contains__(self, key: object) -> bool:
        found = super().__contains__(key)
        if not found and self._names and key not in self._names:
            self._refuse(key)
        return found

    def __eq__(self, other: object) -> bool:
        if isinstance(other, str | int | float | enum.Enum):
            self._refuse(other)
        return super().__eq__(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def _refuse(self, other: object) -> NoReturn:
        raise TypeError(f"all the arguments ({', '.join(self)}) were tested against {other!r}")


def _misnames(parameter: inspect.Parameter, names: Collection[str]) -> bool:
    """Whether a parameter that the tool does not have may be meant as one that it has."""
    if parameter.default is not parameter.empty:
        return bool(difflib.get_close_matches(parameter.name, names, 1, 0.85))
    if parameter.annotation not in (parameter.empty, Any, "Any"):
        return not (is_typeddict(parameter.annotation) or _A_DICT.search(str(parameter.annotation)))
    return not _STANDS_FOR_ALL.fullmatch(parameter.name)


def _key_parameter(
    parameters: list[inspect.Parameter], role: str, names: Collection[str]
) -> inspect.Parameter | None:
    """By its name, since a reconciler that looks the wrong thing up would say "not done"."""
    for parameter in parameters:
        if parameter.name not in names and parameter.kind is not parameter.VAR_KEYWORD:
            if parameter.kind is parameter.VAR_POSITIONAL or _THE_KEY.fullmatch(parameter.name):
                return parameter
    if parameters and _THE_KEY.fullmatch(parameters[0].name) and parameters[0].name in names:
        raise ToolDefinitionError(
            f"{role} takes {parameters[0].name!r}, which may be the tool's or the idempotency "
            "key. Take `ctx` first, and read ctx.idempotency_key if that is wanted."
        )
    return None


class Callback:
    """Takes any of the tool's parameters by name, or all of them as one dict, and a `ctx`.

    A `keyed` one may take the idempotency key too.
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
        parameters = list(inspect.signature(function).parameters.values())
        self._key = _key_parameter(parameters, role, names) if keyed else None
        self._key_leads = bool(
            self._key and self._key is parameters[0] and self._key.kind < self._key.KEYWORD_ONLY
        )
        parameters = [p for p in parameters if p is not self._key]
        self._takes_all = any(p.kind is p.VAR_KEYWORD for p in parameters)
        named = [p for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
        self._arguments = {p.name: p.default is p.empty for p in named if p.name in names}
        others = [p for p in named if p.name not in names]
        self._contexts = [
            p.name for p in others if p.name in ("ctx", "context") or is_context(p.annotation)
        ]
        unknown = [p.name for p in others if p.name not in self._contexts and p.default is p.empty]
        # A misnamed parameter would get the dict or keep its default, and a check would pass.
        wrong = [p.name for p in others if p.name not in self._contexts and _misnames(p, names)]
        if len(unknown) > 1 or self._arguments or self._takes_all:
            wrong += unknown
        elif not (unknown or self._contexts or self._key):
            wrong += [p.name for p in others]
        if wrong:
            about_the_key = " The idempotency key is named `key`." if keyed else ""
            raise ToolDefinitionError(
                f"{role} takes {wrong[-1]!r}, which the tool does not. Name its parameters after "
                f"the tool's ({', '.join(names)}), or take one dict of them all, named `args`."
                f"{about_the_key}"
            )
        self._names = names
        self._dict_name = unknown[0] if unknown else None

    def bind(self, values: dict[str, Any], context: Context) -> Callable[[], Any]:
        values = copied(values)
        keywords = dict(values) if self._takes_all else {}
        for name, required in self._arguments.items():
            if required or name in values:  # a raw schema's optional argument may be absent
                keywords[name] = values.get(name)
        keywords.update(dict.fromkeys(self._contexts, context))
        if self._dict_name:
            keywords[self._dict_name] = _Arguments(values, self._names)
        if self._key_leads:
            return functools.partial(self.function, context.idempotency_key, **keywords)
        if self._key:
            keywords[self._key.name] = context.idempotency_key
        return functools.partial(self.function, **keywords)
