"""Fits parsed arguments to a schema without loss, before they are validated.

It decodes what arrived as a JSON string, drops a null that stands for "not given", and reports
what a lax validator would let through: wrong JSON types, unknown keys and numbers as dates.
"""

import math
from decimal import Decimal
from typing import Any

from msgspec import Struct

from toolturn._util.limits import MAX_NESTING
from toolturn._util.patterns import lazy_pattern
from toolturn._util.schemas import Schema, resolve
from toolturn._util.text import BadJSON, parse, preview

Path = tuple[str | int, ...]
Problems = dict[Path, str]

ENOUGH_PROBLEMS = 1000
"""Past this many, no more are looked for."""
KEY_CHECK = "toolturnKeyCheck"
"""A keyword whose value is a function: given an object, it yields each wrong key and why."""
_JSON_TYPES: dict[type, str] = {
    str: "string",
    int: "integer",
    bool: "boolean",
    float: "number",
    Decimal: "number",
    list: "array",
    dict: "object",
    type(None): "null",
}
_TIME_FORMATS = ("date", "date-time", "time", "duration")
_NUMERIC = lazy_pattern(r"\s*+[-+]?(\d++\.?\d*+|\.\d++)([eE][-+]?\d++)?\s*+")
_ANYTHING: Schema = {}
_COMBINING = frozenset({"$ref", "anyOf", "oneOf", "allOf"})
_DEMANDING = _COMBINING | {"const", "format"}
_FINAL_KINDS = frozenset({"string", "integer", "boolean"})
_SHAPING = frozenset({"properties", "items", "prefixItems"})


class Coerced(Struct, frozen=True):
    value: Any
    problems: Problems
    changes: int


def coerce(value: Any, schema: Schema, *, exact: bool = False) -> Coerced:
    """With `exact`, a number whose format is `decimal` stays a `Decimal`."""
    walk = _Walk(schema, exact)
    return Coerced(walk.fit(value, schema, (), 0), walk.problems, walk.changes)


def expected(schema: Schema, root: Schema, depth: int = 0) -> str:
    """What a schema wants, in a few words."""
    if isinstance(target := resolve(root, schema.get("$ref")), dict) and depth < 3:
        return expected(target, root, depth + 1)
    if options := _options(schema):
        shown = ", ".join(map(preview, options[:30])) + (", …" if len(options) > 30 else "")
        return f"one of {shown}" if len(options) > 1 else shown
    if branches := schema.get("anyOf") or schema.get("oneOf"):
        words = (expected(b, root, depth + 1) for b in branches if isinstance(b, dict))
        return " or ".join(dict.fromkeys(words))
    kinds = " or ".join(_types(schema)) or "value"
    form = f" in {schema['format']} format" if "format" in schema else ""
    return kinds if kinds == "null" else f"{'an' if kinds[0] in 'aio' else 'a'} {kinds}{form}"


def _options(schema: Schema) -> list[Any] | None:
    return [schema["const"]] if "const" in schema else schema.get("enum")


def _types(schema: Schema) -> list[str]:
    declared = schema.get("type")
    if declared is None:
        return [_JSON_TYPES.get(type(option), "string") for option in _options(schema) or ()]
    return [declared] if isinstance(declared, str) else declared


class _Walk:
    def __init__(self, root: Schema, exact: bool) -> None:
        self.root, self.exact = root, exact
        self.problems: Problems = {}
        self.changes = 0
        self.tried: dict[tuple[Path, int, int], tuple[Any, Coerced]] = {}

    def fit(self, value: Any, schema: Any, path: Path, hops: int) -> Any:
        if not isinstance(schema, dict) or hops > MAX_NESTING:
            schema = _ANYTHING
        kind = _JSON_TYPES[type(value)]
        if kind in _FINAL_KINDS and schema.get("type") == kind and _DEMANDING.isdisjoint(schema):
            if "enum" not in schema or (kind == "string" and value in schema["enum"]):
                return value
        if len(path) > MAX_NESTING:
            raise BadJSON(f"it is nested more than {MAX_NESTING} levels deep")
        kinds = _types(schema)
        if not _COMBINING.isdisjoint(schema):
            value = self.fit_parts(value, schema, path, hops + 1)
            if not kinds and _SHAPING.isdisjoint(schema):
                return value
            kind = _JSON_TYPES[type(value)]

        if kinds and kind not in kinds:
            converted = _convert(value, kinds)
            if converted is _NO:
                return self.refuse(value, schema, path)
            self.changes += kind == "string"
            value, kind = converted, _JSON_TYPES[type(converted)]

        if kind == "object":
            return self.fit_object(value, schema, path)
        if kind == "array":
            return self.fit_array(value, schema, path)
        if kind == "number" or (kind == "integer" and kinds and kind not in kinds):
            value = self.fit_number(value, schema, path)
        elif kind == "string" and schema.get("format") in _TIME_FORMATS:
            if _NUMERIC.fullmatch(value):
                return self.refuse(value, schema, path)
        if options := _options(schema):
            for option in options:
                if value == option and (kind == "boolean") == (type(option) is bool):
                    return value
            return self.refuse(value, schema, path)
        return value

    def fit_parts(self, value: Any, schema: Schema, path: Path, hops: int) -> Any:
        parts = [resolve(self.root, schema["$ref"])] if "$ref" in schema else []
        for part in (*parts, *schema.get("allOf", ())):
            value = self.adopt(self.attempt(value, part, path, hops))
        if branches := schema.get("anyOf") or schema.get("oneOf"):
            return self.best_branch(value, branches, schema, path, hops)
        return value

    def adopt(self, fit: Coerced) -> Any:
        self.problems.update(fit.problems)
        self.changes += fit.changes
        return fit.value

    def refuse(self, value: Any, schema: Schema, path: Path) -> Any:
        self.problems[path] = f"expected {expected(schema, self.root)}, got {preview(value)}"
        return value

    def fit_number(self, value: int | float | Decimal, schema: Schema, path: Path) -> Any:
        approximate = float(Decimal(value))
        if not math.isfinite(approximate):
            self.problems[path] = f"expected a finite number, got {preview(Decimal(value))}"
            return 0
        if self.exact and schema.get("format") == "decimal":
            return Decimal(value)
        if not isinstance(value, int):
            self.changes += approximate.is_integer() and approximate != value  # now it looks whole
            return approximate
        if self.exact and approximate != value:
            self.problems[path] = f"{preview(value)} has more digits than a float can hold"
        return value

    def fit_array(self, value: list[Any], schema: Schema, path: Path) -> list[Any]:
        leading, rest = schema.get("prefixItems", ()), schema.get("items")
        if isinstance(rest, list):
            leading, rest = rest, schema.get("additionalItems")
        fitted = []
        for i, item in enumerate(value):
            fitted.append(self.fit(item, leading[i] if i < len(leading) else rest, (*path, i), 0))
            if self.problems and len(self.problems) > ENOUGH_PROBLEMS:
                break
        return fitted

    def fit_object(self, value: dict[str, Any], schema: Schema, path: Path) -> dict[str, Any]:
        properties, required = schema.get("properties", _ANYTHING), schema.get("required", ())
        others, names = schema.get("additionalProperties"), schema.get("propertyNames")
        if patterns := schema.get("patternProperties"):  # the validator matches the names
            others = next(iter(patterns.values())) if len(patterns) == 1 and not others else None
        fitted: dict[str, Any] = {}
        for key, item in value.items():
            if self.problems and len(self.problems) > ENOUGH_PROBLEMS:
                return fitted
            here = (*path, key)
            if others is False and key not in properties:
                known = ", ".join(properties) or "none"
                self.problems[here] = f"unknown field; the fields are: {known}"
                continue
            if names:  # such as dates
                self.fit(key, names, here, 0)
            fitted[key] = self.fit(item, properties.get(key, others), here, 0)
            # Strict mode makes a model write null for each optional field that it leaves out.
            if item is None and key in properties and key not in required and here in self.problems:
                del fitted[key], self.problems[here]
                self.changes += 1
        if self.exact and KEY_CHECK in schema:
            self.problems.update({(*path, key): what for key, what in schema[KEY_CHECK](value)})
        for key in required:
            if key not in value:
                wanted = properties.get(key)
                what = expected(wanted if isinstance(wanted, dict) else _ANYTHING, self.root)
                self.problems[*path, key] = f"missing; expected {what}"
        return fitted

    def best_branch(self, value: Any, branches: Any, schema: Schema, path: Path, hops: int) -> Any:
        fits = []
        for branch in branches:
            fits.append(fit := self.attempt(value, branch, path, hops))
            if not fit.problems and not fit.changes:
                break
        best = min(fits, key=lambda f: (path in f.problems, len(f.problems), f.changes))
        return self.refuse(value, schema, path) if path in best.problems else self.adopt(best)

    def attempt(self, value: Any, branch: Any, path: Path, hops: int) -> Coerced:
        # Remembered, or nested unions would take exponential time.
        key = path, id(value), id(branch)
        if key not in self.tried:
            self.tried[key] = value, Coerced(value, {path: "its schema refers only to itself"}, 0)
            outer = self.problems, self.changes
            self.problems, self.changes = {}, 0
            fitted = self.fit(value, branch, path, hops)
            self.tried[key] = value, Coerced(fitted, self.problems, self.changes)
            self.problems, self.changes = outer
        return self.tried[key][1]


_NO = object()


def _convert(value: Any, kinds: list[str]) -> Any:
    """The same value as one of `kinds`, or `_NO`."""
    if isinstance(value, str):
        try:
            value = parse(value)
        except BadJSON:
            return _NO
        if value is None:  # the text "null" may be meant as text
            return _NO
    kind = _JSON_TYPES[type(value)]
    if kind in kinds or (kind == "integer" and "number" in kinds):
        return value
    if kind == "number" and "integer" in kinds:
        number = Decimal(value)
        if abs(number.adjusted()) < 309 and number == number.to_integral_value():
            return int(number)
    return _NO
