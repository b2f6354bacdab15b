"""Which of a server's tools are mounted, under what names, and how far they are trusted."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

from toolturn import Tool, ToolOptions
from toolturn.errors import ToolDefinitionError, UsageError

SCREENSHOT_TOOLS = ("screenshot", "browser_screenshot", "*take?screenshot")
"""Names that promise a picture of the present. `get_screenshot` may fetch a stored one."""

CONTEXT_KEYWORD = "toolturn context"
"""How a mounted tool's handler is given the call's `Context`. No parameter has such a name."""

_NOT_FOR_SERVERS = ("native", "inline", "inner_tools")
_OPTIONS = [name for name in ToolOptions.__annotations__ if name not in _NOT_FOR_SERVERS]


def _patterns(option: str, given: Iterable[str]) -> list[str]:
    several = isinstance(given, Iterable) and not isinstance(given, str)
    patterns: list[Any] = list(given) if several else [given]
    if not all(isinstance(pattern, str) for pattern in patterns):
        raise UsageError(f"{option} takes tool names, or patterns such as 'read_*'.")
    return patterns


def _matches(name: str, *patterns: str) -> bool:
    return any(name == pattern or fnmatchcase(name, pattern) for pattern in patterns)


def _selects(pattern: str, name: str, labels: Sequence[str]) -> bool:
    """Only a pattern such as `tag:*` selects by label, so `*list*` is about names alone."""
    kind, colon, _ = pattern.partition(":")
    of_its_kind = [label for label in labels if label.startswith(kind + colon)] if colon else []
    return any(_matches(each, pattern) for each in (name, *of_its_kind))


class ToolRules:
    """The options of `connect` that apply to tools by name or pattern."""

    def __init__(
        self,
        allow: Iterable[str] | None,
        deny: Iterable[str],
        prefix: str,
        screenshots: Iterable[str],
        options: dict[str, Any],
    ) -> None:
        self._allow = ["*"] if allow is None else _patterns("allow", allow)
        self._deny = _patterns("deny", deny)
        self._screenshots = _patterns("screenshots", screenshots)
        if not isinstance(prefix, str):
            raise UsageError(f"prefix is a string, not {prefix!r}.")
        self.prefix = prefix + "_" if prefix[-1:].isalnum() else prefix
        self._options = {
            option: dict(value) if isinstance(value, Mapping) else {"*": value}
            for option, value in options.items()
        }
        for option, values in self._options.items():
            _patterns(option, values)
            for value in values.values():
                _check(option, value)

    def allows(self, name: str, labels: Sequence[str] = ()) -> bool:
        """`labels` are other names that a tool answers to, such as `tag:orders`."""
        allowed = any(_selects(pattern, name, labels) for pattern in self._allow)
        return allowed and not any(_selects(pattern, name, labels) for pattern in self._deny)

    def takes_screenshots(self, name: str) -> bool:
        return _matches(name, *self._screenshots)

    def unmatched(self, names: list[str], labels: Sequence[str] = ()) -> list[str]:
        """The names and patterns that fit no tool, which are likely to be mistyped."""
        given = itertools.chain(self._allow, self._deny, self._screenshots, *self._options.values())
        return [
            pattern
            for pattern in given
            if pattern not in ("*", *SCREENSHOT_TOOLS)
            and not any(_matches(name, pattern) for name in names)
            and not _selects(pattern, "", labels)
        ]

    def chosen(self, name: str, labels: Sequence[str] = ()) -> dict[str, Any]:
        """The user's options for a tool: by its own name, or else the longest pattern that fits."""
        chosen: dict[str, Any] = {}
        for option, values in self._options.items():
            fitting = [pattern for pattern in values if _selects(pattern, name, labels)]
            if fitting:
                best = name if name in values else max(fitting, key=len)
                chosen[option] = values[best]
        return chosen

    def options(
        self, name: str, *, read_only: bool, idempotent: bool = False, labels: Sequence[str] = ()
    ) -> dict[str, Any]:
        """The user's options for a tool, with the safe default for each that they left open."""
        chosen = self.chosen(name, labels)
        chosen.setdefault("untrusted", None)
        if chosen.get("effect") == "hints":
            changing = "idempotent" if idempotent else "write"
            chosen["effect"] = "read" if read_only else changing
        effect = chosen.setdefault("effect", None if read_only else "write")
        chosen.setdefault("read_only_hint", read_only)
        if chosen.get("approval") is None:
            chosen["approval"] = True
            if effect == "read" or (read_only and effect is None):
                del chosen["approval"]  # False would exempt it from the rule on untrusted text
        return chosen


def _check(option: str, value: Any) -> None:
    """Refuse now what would otherwise fail only once the server has started."""
    if option not in _OPTIONS:
        raise UsageError(f"Unknown option {option!r}. The tool options: {', '.join(_OPTIONS)}.")
    if option == "approval" and not (isinstance(value, bool | None) or callable(value)):
        raise UsageError(f"approval is true, false or a function, not {value!r}.")
    if option == "untrusted" and not isinstance(value, bool | None):
        raise UsageError(f"untrusted is true, false or None, not {value!r}.")
    if option == "targets":  # they name parameters, which are not known yet
        names = value if isinstance(value, list | tuple | set | frozenset) else [None]
        if value is not None and not all(isinstance(name, str) for name in names):
            raise UsageError(f"targets is a list of parameters' names, not {value!r}.")
    elif not callable(value) and (option, value) != ("effect", "hints"):
        options: Any = {"effect": "read", option: value}
        try:
            Tool.from_schema("any", "", None, print, **options)
        except (ToolDefinitionError, TypeError) as error:
            raise UsageError(str(error).removeprefix("Tool 'any': ")) from None
