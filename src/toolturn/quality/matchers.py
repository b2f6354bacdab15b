"""Matching an argument's value against what a case expects of it."""

import re
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any

from toolturn.quality.files import Bare, suggestion

ABSENT: Any = object()

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,4})?")
_JSON_NUMBER = re.compile(r"-?(0|[1-9]\d{0,30})(\.\d*[1-9]|\.0)?")
_WORDS = {
    **dict.fromkeys(("true", "yes", "on"), True),
    **dict.fromkeys(("false", "no", "off"), False),
    **dict.fromkeys(("null", "~", "")),
}


def typed(value: Any) -> Any:
    """What an unquoted YAML value means where text is not wanted."""
    if not isinstance(value, Bare):
        return value
    return Decimal(value) if _NUMBER.fullmatch(value) else _WORDS.get(value.lower(), str(value))


def as_data(value: Any) -> Any:
    """JSON data, in which an unquoted value stays text unless JSON would spell it the same."""
    if isinstance(value, Mapping):
        return {key: as_data(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_data(item) for item in value]
    if isinstance(value, Bare):
        if _JSON_NUMBER.fullmatch(value):
            return float(value) if "." in value else int(value)
        return typed(value) if value.lower() in ("true", "false", "null", "") else str(value)
    return value


def _number(value: Any) -> Decimal | None:
    value = typed(value)
    if isinstance(value, bool) or not isinstance(value, int | float | Decimal):
        return None
    number = Decimal(str(value))
    return number if number.is_finite() else None


def _at_most(low: Any, high: Any) -> bool:
    low, high = _number(low), _number(high)
    return low is not None and high is not None and bool(low <= high)


def _contains(part: Any, value: Any) -> bool:
    if isinstance(value, list):
        return any(matches(part, item) for item in value)
    return isinstance(value, str) and str(part).casefold() in value.casefold()


def _equals(expected: Any, value: Any) -> bool:
    if isinstance(expected, Mapping):
        return (
            isinstance(value, dict)
            and expected.keys() == value.keys()
            and all(_equals(expected[key], value[key]) for key in value)
        )
    if isinstance(expected, list | tuple):
        return _same_length(expected, value) and all(map(_equals, expected, value))
    if isinstance(value, str):
        return isinstance(expected, str) and expected == value
    if (number := _number(value)) is not None:
        return number == _number(Bare(expected) if isinstance(expected, str) else expected)
    return typed(expected) is value


def _same_length(expected: Any, value: Any) -> bool:
    return isinstance(value, list) and len(value) == len(expected)


def _like(text: Any, value: Any) -> bool:
    return isinstance(value, str) and str(text).casefold().split() == value.casefold().split()


OPERATORS: dict[str, Callable[[Any, Any], bool]] = {
    "$equals": _equals,
    "$like": _like,
    "$contains": _contains,
    "$regex": lambda pattern, v: isinstance(v, str) and bool(re.search(str(pattern), v)),
    "$one_of": lambda options, value: any(matches(option, value) for option in options),
    "$min": _at_most,
    "$max": lambda most, value: _at_most(value, most),
    "$absent": lambda wanted, value: (value is ABSENT or value is None) == typed(wanted),
    "$not": lambda inner, value: not matches(inner, value),
}


def is_operator(expected: Any) -> bool:
    return isinstance(expected, Mapping) and any(str(key).startswith("$") for key in expected)


def matches(expected: Any, value: Any) -> bool:
    """Objects may have more keys than are expected. Lists match item by item."""
    if callable(expected):
        return value is not ABSENT and bool(expected(value))
    if is_operator(expected):
        return all(OPERATORS[name](operand, value) for name, operand in expected.items())
    if isinstance(expected, Mapping):
        return isinstance(value, dict) and all(
            matches(item, value.get(key, ABSENT)) for key, item in expected.items()
        )
    if isinstance(expected, list | tuple):
        return _same_length(expected, value) and all(map(matches, expected, value))
    return _equals(expected, value)


def could_match(expected: Any, schema: Mapping[str, Any]) -> bool:
    """False for a plain value that is outside the parameter's enum, or not of its type."""
    if not isinstance(expected, str | int | float):
        return True
    if isinstance(options := schema.get("enum"), list):
        return any(_equals(expected, option) for option in options)
    match schema.get("type"):
        case "integer" | "number":
            return _number(Bare(expected)) is not None
        case "boolean":
            return isinstance(typed(expected), bool)
        case "string":
            return isinstance(expected, str)
    return schema.get("type") not in ("array", "object")


def check_matcher(expected: Any) -> None:
    """Raises `ValueError` for a matcher that could never work."""
    if not is_operator(expected):
        items = expected.values() if isinstance(expected, Mapping) else expected
        for item in items if isinstance(expected, Mapping | list | tuple) else ():
            check_matcher(item)
        return
    for name, operand in expected.items():
        if name not in OPERATORS:
            raise ValueError(f"unknown matcher {name!r}. {suggestion(name, OPERATORS, 'matchers')}")
        if name in ("$min", "$max") and _number(operand) is None:
            raise ValueError(f"{name} takes a number, not {operand!r}.")
        if name == "$absent" and not isinstance(typed(operand), bool):
            raise ValueError(f"$absent takes true or false, not {operand!r}.")
        if name == "$one_of" and not isinstance(operand, list | tuple):
            raise ValueError(f"$one_of takes a list, not {operand!r}.")
        if name == "$regex":
            try:
                re.compile(str(operand))
            except re.error as error:
                raise ValueError(f"$regex {operand!r} is not a pattern: {error}.") from None
        if name != "$equals":
            check_matcher(operand)
