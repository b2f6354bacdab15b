"""Matching an argument against what a case expects of it, and refusing a matcher that cannot."""

import inspect
import json
import re
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any

from toolturn._util.text import preview
from toolturn.quality.evaluating.arguments import ABSENT, ANY_FIELD, Argument, Field
from toolturn.quality.evaluating.yaml_files import Bare, as_data, typed
from toolturn.quality.spelling import suggestion
from toolturn.tools.serialization import to_jsonable

_NUMBERS = ("integer", "number")


def matches(expected: Any, given: Argument) -> bool:
    """Objects may have more keys than are expected. Lists match item by item."""
    if callable(expected):
        return given.value is not ABSENT and bool(expected(given.value))
    if _is_operator(expected):
        return all(_OPERATORS[name](operand, given) for name, operand in expected.items())
    if isinstance(expected, Mapping):
        inner = (matches(item, given.at(key)) for key, item in expected.items())
        return isinstance(given.value, dict) and all(inner)
    if isinstance(expected, list | tuple):
        items = given.items
        return _same_length(expected, items) and all(map(matches, expected, items or ()))
    return _is(expected, given)


def shown(expected: Any) -> Any:
    """A matcher as JSON data."""

    def name(value: Any) -> str:
        return f"<{getattr(value, '__name__', value)}>"

    return to_jsonable(json.loads(json.dumps(as_data(expected), default=name, skipkeys=True)))


def _is_operator(expected: Any) -> bool:
    return isinstance(expected, Mapping) and any(str(key).startswith("$") for key in expected)


def _is(expected: Any, given: Argument) -> bool:
    if typed(expected) is None:
        if "null" in given.field.types:  # so the text "null" is a mistake
            return given.value is None or given.value is ABSENT
        if given.sent is ABSENT:  # here a null stands for "left out", and is dropped
            return True
    return any(_equals(expected, form, given.field) for form in given.forms)


def _equals(expected: Any, value: Any, field: Field) -> bool:
    if isinstance(expected, Mapping):
        same_keys = isinstance(value, dict) and expected.keys() == value.keys()
        return same_keys and all(
            _equals(expected[key], value[key], field.at(key) or ANY_FIELD) for key in value
        )
    if isinstance(expected, list | tuple):
        return _same_length(expected, value) and all(
            _equals(wanted, item, field.item) for wanted, item in zip(expected, value, strict=True)
        )
    if not isinstance(expected, str | int | float | Decimal | None):  # a date or an enum, say
        return _equals(to_jsonable(expected), value, field)
    if isinstance(value, str):
        return isinstance(expected, str) and field.same_text(expected, value)
    if (number := _number(value)) is not None:
        return number == _expected_number(expected)
    return typed(expected) is value


def _same_length(expected: Any, value: Any) -> bool:
    return isinstance(value, list) and len(value) == len(expected)


def _number(value: Any) -> Decimal | None:
    if isinstance(value, bool) or not isinstance(value, int | float | Decimal):
        return None
    number = Decimal(str(value))
    return number if number.is_finite() else None


def _expected_number(expected: Any) -> Decimal | None:
    """A number may be expected in quotes too."""
    return _number(typed(Bare(expected)) if isinstance(expected, str) else expected)


def _numbers(given: Argument) -> list[Decimal]:
    return [number for number in map(_number, given.forms) if number is not None]


def _texts(given: Argument) -> list[str]:
    return [form for form in given.forms if isinstance(form, str)]


def _contains(part: Any, given: Argument) -> bool:
    if (items := given.items) is not None:
        return any(matches(part, item) for item in items)
    return any(str(part).casefold() in text.casefold() for text in _texts(given))


def _like(wanted: Any, given: Argument) -> bool:
    return any(str(wanted).casefold().split() == t.casefold().split() for t in _texts(given))


def _pattern(operand: Any) -> re.Pattern[str]:
    return operand if isinstance(operand, re.Pattern) else re.compile(str(operand))


_OPERATORS: dict[str, Callable[[Any, Argument], bool]] = {
    "$equals": _is,
    "$like": _like,
    "$contains": _contains,
    "$regex": lambda pattern, given: any(map(_pattern(pattern).search, _texts(given))),
    "$one_of": lambda options, given: any(matches(option, given) for option in options),
    "$min": lambda least, given: any(n >= Decimal(str(least)) for n in _numbers(given)),
    "$max": lambda most, given: any(n <= Decimal(str(most)) for n in _numbers(given)),
    "$absent": lambda wanted, given: (given.sent is ABSENT or given.sent is None) == typed(wanted),
    "$not": lambda inner, given: not matches(inner, given),
}


def check_matcher(expected: Any, field: Field, name: str) -> None:
    """Raises `ValueError` for a matcher that no value could fit, or that every value would.

    One that can never fit is no less a fault under `$not`, where it would always pass.
    """
    if callable(expected):
        if inspect.iscoroutinefunction(expected):
            raise ValueError(f"{name}: a matcher cannot be async.")
    elif _is_operator(expected):
        for operator, operand in expected.items():
            _check_operator(operator, operand, field, name)
    elif isinstance(expected, Mapping):
        if not field.allows("object"):
            hint = suggestion(f"${next(iter(expected), '')}", _OPERATORS, "matchers")
            raise ValueError(f"{name} is not an object, and a matcher starts with $. {hint}")
        check_keys(expected, field, name)
    elif isinstance(expected, list | tuple) and field.allows("array"):
        for item in expected:
            check_matcher(item, field.item, name)
    else:
        _check_value(expected, field, name)


def check_keys(expected: Mapping[str, Any], field: Field, name: str) -> None:
    for key, item in expected.items():
        if (inner := field.at(key)) is None:
            hint = suggestion(key, field.keys, "parameters")
            raise ValueError(f"{name} has no parameter {key!r}. {hint}")
        check_matcher(item, inner, key)


def _check_operator(operator: str, operand: Any, field: Field, name: str) -> None:
    def require(holds: object, what: str) -> None:
        if not holds:
            raise ValueError(f"{operator} takes {what}, not {operand!r}.")

    def applies_to(*types: str) -> None:
        if not field.allows(*types):
            raise ValueError(f"{operator} cannot apply to {name}: it takes {_takes(field)}.")

    match operator:
        case "$equals":
            _check_value(operand, field, name)
        case "$not":
            check_matcher(operand, field, name)
        case "$one_of":
            require(isinstance(operand, list | tuple) and operand, "a list of values")
            for option in operand:
                check_matcher(option, field, name)
        case "$absent":
            require(isinstance(typed(operand), bool), "true or false")
        case "$min" | "$max":
            require(_expected_number(operand) is not None, "a number")
            applies_to(*_NUMBERS)
        case "$contains" if field.allows("array") and operand != "":
            check_matcher(operand, field.item, name)
        case "$contains" | "$like":
            require(isinstance(operand, str | int | float) and operand != "", "some text")
            applies_to("string")
        case "$regex":
            require(isinstance(operand, str | int | re.Pattern) and operand != "", "a pattern")
            applies_to("string")
            try:
                _pattern(operand)
            except (re.error, OverflowError) as error:
                raise ValueError(f"$regex {operand!r} is not a pattern: {error}.") from None
        case _:
            hint = suggestion(operator, _OPERATORS, "matchers")
            raise ValueError(f"unknown matcher {operator!r}. {hint}")


def _check_value(expected: Any, field: Field, name: str) -> None:
    if not _could_be(expected, field):
        never = preview(shown(expected))
        raise ValueError(f"{name} can never be {never}: it takes {_takes(field)}.")


def _could_be(expected: Any, field: Field) -> bool:
    if typed(expected) is None:
        return True
    if (options := field.options) is not None:
        return any(_equals(expected, option, field) for option in options)
    if isinstance(expected, list | tuple):
        return field.allows("array")
    if not isinstance(expected, str | int | float | Decimal):
        return True
    return (
        (isinstance(expected, str) and field.allows("string"))
        or (isinstance(typed(expected), bool) and field.allows("boolean"))
        or (_expected_number(expected) is not None and field.allows(*_NUMBERS))
    )


def _takes(field: Field) -> str:
    return preview(field.options) if field.options else " or ".join(sorted(field.types))
