"""Validators: JSON text from a model in, the values that a tool gets out."""

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

from toolturn.core.errors import ToolDefinitionError, ToolError
from toolturn.core.jsontext import BadJSON, CutOffJSON, clip, encode, parse_arguments
from toolturn.core.limits import MAX_NESTING, MAX_SCHEMA_NODES
from toolturn.core.schemas import Schema, closes_itself, nodes
from toolturn.tools.conform import Path, Problems, conform

_MOST_PROBLEMS = 20


def cut_off() -> ToolError:
    return ToolError(
        "Not run: your output was cut off before the arguments were complete.",
        kind="validation",
        hint="Make a smaller call, with shorter values or the work split over several calls.",
    )


class Validator(ABC):
    schema: Schema
    # What only a Python signature can ask for:
    names: Sequence[str] = ()
    positional: Sequence[str] = ()
    context_names: Sequence[str] = ()
    needs_instance = False

    def validate(self, text: str) -> Any:
        """Raises a `validation` `ToolError` that lists every problem."""
        try:
            value, problems = self.check(parse_arguments(text))
        except CutOffJSON:
            raise cut_off() from None
        except (BadJSON, UnicodeError, RecursionError) as error:
            why = "it is nested too deeply" if isinstance(error, RecursionError) else error
            details = f"The arguments are not one valid JSON object: {why}."
            raise ToolError(details, kind="validation") from None
        if problems:
            lines = [f"{_dotted(path)}: {what}" for path, what in problems.items()]
            more = [f"and {len(lines) - _MOST_PROBLEMS} more"] if lines[_MOST_PROBLEMS:] else []
            raise ToolError("; ".join(lines[:_MOST_PROBLEMS] + more), kind="validation")
        return value

    def as_text(self, shown: Any) -> str:
        """Argument text for values as a hook or a person sees them."""
        return encode(shown).decode()

    @abstractmethod
    def check(self, arguments: dict[str, Any]) -> tuple[Any, Problems]: ...


def _dotted(path: Path) -> str:
    text = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)
    return clip(text.removeprefix(".") or "arguments", 200)


class SchemaValidator(Validator):
    """Validates against raw JSON Schema."""

    def __init__(self, name: str, schema: Mapping[str, Any] | None) -> None:
        import jsonschema_rs

        try:
            self.schema = _object_schema(schema)
            self._validator = jsonschema_rs.validator_for(
                self.schema, validate_formats=True, offline=True
            )
        except (ValueError, TypeError, RecursionError, jsonschema_rs.ReferencingError) as error:
            why = str(error).partition("\n")[0]
            raise ToolDefinitionError(f"Tool {name!r}: its schema cannot be used: {why}") from None
        listed = self.schema["properties"] if closes_itself(self.schema) else ()
        self._known = dict.fromkeys([*listed, *self.schema.get("required", ())]) if listed else {}

    def check(self, arguments: dict[str, Any]) -> tuple[Any, Problems]:
        fit = conform(arguments, self.schema)
        value, problems = fit.value, fit.problems
        if problems or fit.changes:
            # The walk sees only types, so the validator has the last word on the original.
            plain = conform(arguments, {})
            if not plain.problems and self._validator.is_valid(plain.value):
                value, problems = plain.value, {}
        for key in arguments if self._known else ():
            if key not in self._known:
                problems[key,] = f"unknown field; the fields are: {', '.join(self._known)}"
        if not self._validator.is_valid(value):
            seen = {path[:length] for path in problems for length in range(len(path) + 1)}
            for error in self._validator.iter_errors(value):
                if (path := tuple(error.instance_path)) not in seen:
                    problems.setdefault(path, clip(error.message, 300))
        return value, problems


def _object_schema(given: Mapping[str, Any] | None) -> Schema:
    if given is not None and not isinstance(given, Mapping):
        raise TypeError(f"expected a JSON Schema object, got {type(given).__name__}")
    for count, (_, depth) in enumerate(nodes(dict(given or {}))):
        if count > MAX_SCHEMA_NODES or depth > MAX_NESTING:
            raise ValueError(f"it has over {MAX_SCHEMA_NODES} nodes or {MAX_NESTING} levels")
    schema: Schema = json.loads(json.dumps(dict(given or {"properties": {}}), allow_nan=False))
    if schema.setdefault("type", "object") != "object":
        raise ValueError('arguments are an object, so its type must be "object"')
    return schema
