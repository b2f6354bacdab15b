"""Matching an argument against what a case expects of it, and checking a matcher beforehand."""

import contextlib
import dataclasses
import datetime
import functools
import inspect
import json
import re
from collections.abc import Callable, Mapping
from decimal import Decimal
from ipaddress import IPv6Address
from typing import Any
from uuid import UUID

from toolturn._util.schemas import Schema, closes_itself, types_of
from toolturn._util.text import preview
from toolturn.quality._internal import to_jsonable
from toolturn.quality.evaluating.case_files import Unquoted, as_data, typed
from toolturn.quality.schemas import COMBINERS, parts_of
from toolturn.quality.spelling import suggestion

ABSENT: Any = object()
"""The value of an argument that was left out."""

_NUMBERS = ("integer", "number")
_FORMATS: dict[str, type] = {
    "date-time": datetime.datetime,
    "date": datetime.date,
    "time": datetime.time,
    "duration": datetime.timedelta,
    "ipv6": IPv6Address,
    **dict.fromkeys(("uuid", *(f"uuid{version}" for version in range(1, 9))), UUID),
}


@functools.cache
def _reader(kind: type) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(kind).validate_python


class Field:
    """One place in a tool's schema. Where the schema is unclear, anything is allowed."""

    def __init__(self, node: Any, root: Schema) -> None:
        self._root = root
        self._parts = parts_of(node, root)
        # A valid value fits at least one of these.
        self._branches = [p for p in self._parts if p.keys().isdisjoint((*COMBINERS, "$ref"))]
        self.types = set(types_of(*self._parts))

    def allows(self, *types: str) -> bool:
        return any(_may_be(branch, *types) for branch in self._branches)

    def same_text(self, one: str, other: str) -> bool:
        """A time, say, has several spellings."""
        for part in self._parts:
            if kind := _FORMATS.get(str(part.get("format"))):
                with contextlib.suppress(ValueError):
                    if _reader(kind)(str(one)) == _reader(kind)(other):
                        return True
        return one == other

    @property
    def default(self) -> Any:
        return next((part["default"] for part in self._parts if "default" in part), ABSENT)

    @property
    def options(self) -> list[Any] | None:
        """Every value that it can have, where they are listed."""
        found = []
        for branch in self._branches:
            if "const" in branch:
                found.append(branch["const"])
            elif "enum" in branch:
                found += branch["enum"]
            elif branch.get("type") != "null":
                return None
        return found

    @property
    def keys(self) -> list[str]:
        return [key for part in self._parts for key in part.get("properties", ())]

    def at(self, key: str) -> "Field | None":
        """None where an object here cannot have that key."""
        found = [p["properties"][key] for p in self._parts if key in p.get("properties", ())]
        for branch in self._branches:
            if _may_be(branch, "object") and key not in branch.get("properties", ()):
                found += self._unlisted(branch)
        return Field({"anyOf": found}, self._root) if found else None

    def _unlisted(self, branch: Schema) -> list[Any]:
        """The schemas that an unlisted key may fall under."""
        if branch is self._root and closes_itself(branch):
            return []
        others = branch.get("additionalProperties", True)
        patterned = list(branch.get("patternProperties", {}).values())
        return patterned if others is False else [*patterned, others]

    @property
    def item(self) -> "Field":
        arrays = (branch for branch in self._branches if _may_be(branch, "array"))
        items = [True if "prefixItems" in array else array.get("items") for array in arrays]
        return Field({"anyOf": items}, self._root)


ANY_FIELD = Field({}, {})


def _may_be(branch: Schema, *types: str) -> bool:
    return "type" not in branch or not set(types_of(branch)).isdisjoint(types)


@dataclasses.dataclass(frozen=True)
class Argument:
    """A call's arguments, or any part of them."""

    field: Field
    sent: Any
    received: Any
    """What the tool's own validation made of it. Absent too where an alias renames it."""

    @functools.cached_property
    def value(self) -> Any:
        """What the tool would be given."""
        candidates = self.received, self.sent, self.field.default
        return next((value for value in candidates if value is not ABSENT), ABSENT)

    @property
    def forms(self) -> list[Any]:
        """A date, say, may be expected as it was sent or as the tool gets it."""
        forms = [form for form in (self.value, self.sent) if form is not ABSENT]
        if "number" in self.field.types and isinstance(self.value, str):  # as a Decimal travels
            if isinstance(number := typed(Unquoted(self.value)), Decimal):
                forms.append(number)
        return forms

    def at(self, key: str) -> "Argument":
        def inside(value: Any) -> Any:
            return value.get(key, ABSENT) if isinstance(value, dict) else ABSENT

        return Argument(self.field.at(key) or ANY_FIELD, inside(self.sent), inside(self.value))

    @property
    def items(self) -> "list[Argument] | None":
        if not isinstance(self.value, list):
            return None
        is_aligned = isinstance(self.sent, list) and len(self.sent) == len(self.value)
        pairs = zip(self.sent if is_aligned else self.value, self.value, strict=True)
        field = self.field.item
        return [Argument(field, sent, received) for sent, received in pairs]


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


def matcher_json(expected: Any) -> Any:
    """A matcher as JSON data."""

    def name(value: Any) -> str:
        return f"<{getattr(value, '__name__', value)}>"

    text = json.dumps(as_data(expected), default=name, skipkeys=True)
    return to_jsonable(json.loads(text))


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
    return _number(typed(Unquoted(expected)) if isinstance(expected, str) else expected)


def _numbers(given: Argument) -> list[Decimal]:
    return [number for number in map(_number, given.forms) if number is not None]


def _texts(given: Argument) -> list[str]:
    return [form for form in given.forms if isinstance(form, str)]


def _contains(part: Any, given: Argument) -> bool:
    if (items := given.items) is not None:
        return any(matches(part, item) for item in items)
    return any(str(part).casefold() in text.casefold() for text in _texts(given))


def _like(wanted: Any, given: Argument) -> bool:
    words = str(wanted).casefold().split()
    return any(text.casefold().split() == words for text in _texts(given))


def _absent(wanted: Any, given: Argument) -> bool:
    is_absent = given.sent is ABSENT or given.sent is None
    return is_absent is typed(wanted)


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
    "$absent": _absent,
    "$not": lambda inner, given: not matches(inner, given),
}


def check_matcher(expected: Any, field: Field, name: str) -> None:
    """Raises `ValueError` for a matcher that no value could fit, or that every value would.

    One that can never fit is no less a mistake under `$not`, where it would always pass.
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
    def require(is_valid: object, what: str) -> None:
        if not is_valid:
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
    """A literal must be among the field's listed values, or else of one of its types."""
    if typed(expected) is None:
        return
    if field.options is not None:
        fits = any(_equals(expected, option, field) for option in field.options)
    elif isinstance(expected, list | tuple):
        fits = field.allows("array")
    elif isinstance(expected, str | int | float | Decimal):
        fits = any(map(field.allows, _scalar_types(expected)))
    else:  # a date, say, whose JSON type is not known
        fits = True
    if not fits:
        value = preview(matcher_json(expected))
        raise ValueError(f"{name} can never be {value}: it takes {_takes(field)}.")


def _scalar_types(expected: Any) -> list[str]:
    """The JSON types that a scalar may stand for. An unquoted YAML value may have several."""
    types = []
    if isinstance(expected, str):
        types.append("string")
    if isinstance(typed(expected), bool):
        types.append("boolean")
    if _expected_number(expected) is not None:
        types += _NUMBERS
    return types


def _takes(field: Field) -> str:
    return preview(field.options) if field.options else " or ".join(sorted(field.types))
