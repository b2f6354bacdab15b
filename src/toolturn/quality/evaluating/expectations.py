"""What a case expects: steps in order, each of calls in any order."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any

from toolturn import Tool
from toolturn._util.text import parse_arguments, preview
from toolturn.errors import ToolError
from toolturn.messages import ToolCall
from toolturn.quality._internal import coerce, to_jsonable
from toolturn.quality.evaluating.case_files import typed
from toolturn.quality.evaluating.matchers import (
    ABSENT,
    ANY_FIELD,
    Argument,
    Field,
    check_keys,
    matcher_json,
    matches,
)
from toolturn.quality.files import JSON_DECODER
from toolturn.quality.spelling import key_name, suggestion

_NO_CALL_WORDS = {"", "none", "null", "~", "no", "false"}
_CALL_KEYS = {"tool": "tool", "name": "tool", "arguments": "arguments", "args": "arguments"}
_THEN = re.compile(r"[-=]?>|→")
_AND = re.compile(r"[,;+|\n，、]")


@dataclasses.dataclass(frozen=True)
class Expected:
    """One call. Arguments that are not listed may have any valid value."""

    tool: str
    arguments: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def problem(self, call: ToolCall, tool: Tool) -> str | None:
        """Why the arguments of a call to the right tool are wrong."""
        try:
            received = to_jsonable(tool.validator.validate(call.arguments))
        except ToolError as error:
            return str(error.details)
        sent = coerce(parse_arguments(call.arguments), tool.schema, exact=True).value
        arguments = Argument(Field(tool.schema, tool.schema), sent, received)
        for name, wanted in self.arguments.items():
            given = arguments.at(name)
            try:
                fits = matches(wanted, given)
            except Exception as error:  # from the case's own function
                return f"{name}: its matcher raised {error!r}"
            if not fits:
                got = "nothing" if given.sent is ABSENT else preview(given.sent)
                return f"{name}: expected {preview(matcher_json(wanted))}, got {got}"
        return None

    def check(self, tools: Mapping[str, Tool]) -> None:
        """Raises `ValueError` where the verdict could not depend on the call."""
        if self.tool not in tools:
            hint = suggestion(self.tool, [*tools, "none"], "choices")
            raise ValueError(f"it expects {self.tool!r}, which is not one of the tools. {hint}")
        schema = tools[self.tool].schema
        check_keys(self.arguments, Field(schema, schema), self.tool)

    def with_arguments(self, arguments: Any) -> "Expected":
        if not isinstance(arguments, Mapping):
            raise ValueError(f"arguments maps names to values; it is not {arguments!r}.")
        for name in arguments.keys() & self.arguments.keys():
            raise ValueError(f"the argument {name!r} is given twice.")
        check_keys(arguments, ANY_FIELD, self.tool)
        return Expected(self.tool, {**self.arguments, **arguments})

    def as_json(self) -> dict[str, Any]:
        return {"tool": self.tool, "arguments": matcher_json(self.arguments)}


Steps = tuple[tuple[Expected, ...], ...]


def read_expectation(given: Any) -> Steps:
    """Raises `ValueError` with the cause."""
    if isinstance(given, str):
        given = _from_text(given.strip())
    if isinstance(given, Mapping) and [key_name(key) for key in given] == ["sequence"]:
        (listed,) = given.values()
        steps = tuple(map(_step, listed)) if isinstance(listed, list | tuple) else ()
        if not (steps and all(steps)):
            raise ValueError("a sequence is a list of steps, each of at least one call.")
        return steps
    step = _step(given)
    return (step,) if step else ()


def from_cell(text: str, column: str) -> Any:
    try:
        return JSON_DECODER.decode(text)
    except ValueError as error:
        raise ValueError(f"{column} is not JSON: {getattr(error, 'msg', error)}.") from None


def _from_text(text: str) -> Any:
    """A table's cell: JSON, `a, b` for any order, or `a > b` for a sequence."""
    if text.startswith(("{", "[")):
        return from_cell(text, "expect")
    if key_name(text) in _NO_CALL_WORDS:
        return None
    if not any(character.isalnum() for character in text):  # a dash, or a ruled line
        raise ValueError(f"expect is {text!r}. Name a tool, write none, or delete the row.")
    steps = [_names_in(step) for step in _THEN.split(text)]
    return {"sequence": steps} if len(steps) > 1 else steps[0]


def _names_in(step: str) -> list[str]:
    return [name for name in _AND.split(step) if name.strip()]


def _step(given: Any) -> tuple[Expected, ...]:
    if given is None or given is False:
        return ()
    items = given if isinstance(given, list | tuple | set | frozenset) else [given]
    return tuple(map(_call, items))


def _call(given: Any) -> Expected:
    if isinstance(given, Expected):
        return given
    if not isinstance(given, Mapping):
        name = given.name if isinstance(given, Tool) else getattr(given, "__name__", given)
        if not isinstance(name, str):
            raise ValueError(f"expect is a tool's name, a list, a call or none, not {given!r}.")
        return Expected(name.strip())
    fields: dict[str, Any] = {}
    for key, value in given.items():
        if (field := _CALL_KEYS.get(key_name(key))) in fields:
            raise ValueError(f"{field} is given twice in expect.")
        if field:
            fields[field] = value
        elif len(given) == 1 and isinstance(value, Mapping):
            fields = {"tool": key, "arguments": value}
        else:
            hint = suggestion(key, ("tool", "arguments", "sequence"), "keys")
            raise ValueError(f"unknown key {key!r} in expect. {hint}")
    if "tool" not in fields:
        raise ValueError("a call in expect has no tool.")
    arguments = typed(fields.get("arguments")) or {}
    return _call(fields["tool"]).with_arguments(arguments)
