"""What a case expects: steps in order, each of calls in any order."""

import dataclasses
import json
import re
from collections.abc import Mapping
from typing import Any

from toolturn.core.errors import ToolError
from toolturn.core.jsontext import exact_json, parse_arguments, preview
from toolturn.core.messages import ToolCall
from toolturn.quality.files import key_name, suggestion
from toolturn.quality.matchers import (
    ABSENT,
    OPERATORS,
    as_data,
    check_matcher,
    could_match,
    is_operator,
    matches,
    typed,
)
from toolturn.tools.results import plain
from toolturn.tools.tool import Tool

_NOTHING = {"", "none", "null", "~", "no", "false", "nothing", "no_tool", "no_call", "(none)", "_"}
_CALL_KEYS = {"tool": "tool", "name": "tool", "arguments": "arguments", "args": "arguments"}


@dataclasses.dataclass(frozen=True)
class Expected:
    """One call. Arguments that are not listed may have any valid value."""

    tool: str
    arguments: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def problem(self, call: ToolCall, tool: Tool) -> str | None:
        """Why the arguments of a call to the right tool will not do."""
        try:
            validated = plain(tool.validator.validate(call.arguments))
        except ToolError as error:
            return str(error.details)
        sent = json.loads(exact_json(parse_arguments(call.arguments)))
        properties = tool.schema.get("properties", {})
        for name, wanted in self.arguments.items():
            value, schema = sent.get(name, ABSENT), properties.get(name)
            default = schema.get("default", ABSENT) if isinstance(schema, dict) else ABSENT
            received = validated.get(name, default)
            if is_operator(wanted):
                fits = matches(wanted, value if "$absent" in wanted else received)
            else:  # a date, say, may be expected as it was sent or as the tool gets it
                fits = matches(wanted, received) or (
                    not callable(wanted) and matches(wanted, value)
                )
            if not fits:
                got = "nothing" if value is ABSENT else preview(value)
                return f"{name}: expected {preview(_shown(wanted))}, got {got}"
        return None

    def check(self, tools: Mapping[str, Tool]) -> None:
        """Raises `ValueError` where no call could ever match."""
        if self.tool not in tools:
            hint = suggestion(self.tool, tools, "tools")
            raise ValueError(f"it expects {self.tool!r}, which is not one of the tools. {hint}")
        schema = tools[self.tool].schema
        known = schema.get("properties", {})
        for name, wanted in self.arguments.items():
            if name not in known and schema.get("additionalProperties", not known):
                continue
            if name not in known:
                hint = suggestion(name, known, "parameters")
                raise ValueError(f"{self.tool} has no parameter {name!r}. {hint}")
            field = known[name] if isinstance(known[name], dict) else {}
            is_object = isinstance(wanted, Mapping) and not is_operator(wanted)
            if is_object and field.get("type") in _NOT_OBJECTS:
                hint = suggestion(f"${next(iter(wanted), '')}", OPERATORS, "matchers")
                raise ValueError(f"{name} is not an object, and a matcher starts with $. {hint}")
            if not could_match(wanted, field):
                takes = preview(field.get("enum") or field.get("type"))
                raise ValueError(f"{name} can never be {preview(wanted)}: it takes {takes}.")

    def shown(self) -> dict[str, Any]:
        return {"tool": self.tool, "arguments": _shown(self.arguments)}


_NOT_OBJECTS = ("string", "integer", "number", "boolean", "array")

Steps = tuple[tuple[Expected, ...], ...]


def _shown(wanted: Any) -> Any:
    def name(value: Any) -> str:
        return f"<{getattr(value, '__name__', value)}>"

    return json.loads(json.dumps(as_data(wanted), default=name))


def read_expectation(given: Any) -> Steps:
    """Raises `ValueError` with the cause."""
    if isinstance(given, str):
        given = _from_text(given.strip())
    if isinstance(given, Mapping) and [key_name(key) for key in given] == ["sequence"]:
        (steps,) = given.values()
        if not (isinstance(steps, list | tuple) and steps and all(found := [*map(_step, steps)])):
            raise ValueError("a sequence is a list of steps, each of at least one call.")
        return tuple(found)
    return (step,) if (step := _step(given)) else ()


def _from_text(text: str) -> Any:
    """A table's cell: JSON, `a, b` for any order, or `a > b` for a sequence."""
    if text.startswith(("{", "[")):
        return from_cell(text, "expect")
    if key_name(text) in _NOTHING:
        return None
    steps = [re.split(r"[,;+|\n]", step) for step in re.split(r"[-=]?>|→", text)]
    names = [[name.strip() for name in step if name.strip()] for step in steps]
    return {"sequence": names} if len(names) > 1 else names[0]


def from_cell(text: str, column: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{column} is not JSON: {getattr(error, 'msg', error)}.") from None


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
        if key_name(key) in _CALL_KEYS:
            fields[_CALL_KEYS[key_name(key)]] = value
        elif len(given) == 1 and isinstance(value, Mapping):
            fields = {"tool": key, "arguments": value}
        else:
            hint = suggestion(str(key), ("tool", "arguments", "sequence"), "keys")
            raise ValueError(f"unknown key {key!r} in expect. {hint}")
    if "tool" not in fields:
        raise ValueError("a call in expect has no tool.")
    return with_arguments(_call(fields["tool"]), typed(fields.get("arguments")) or {})


def with_arguments(call: Expected, arguments: Any) -> Expected:
    if not isinstance(arguments, Mapping):
        raise ValueError(f"arguments maps names to values; it is not {arguments!r}.")
    for wanted in arguments.values():
        check_matcher(wanted)
    return Expected(call.tool, {**call.arguments, **arguments})
