"""Validators: JSON text from a model in, the values that a tool gets out."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from toolturn._util.limits import MAX_NESTING, MAX_SCHEMA_NODES
from toolturn._util.schemas import Schema, closes_itself, nodes, resolve
from toolturn._util.text import BadJSON, CutOffJSON, encode, parse_arguments, preview, truncate
from toolturn.errors import ToolDefinitionError, ToolError
from toolturn.tools.coercion import ENOUGH_PROBLEMS, Path, Problems, coerce
from toolturn.tools.validation_cost import validation_cost

_MAX_PROBLEMS = 20
MAX_EXPLAINED = 20_000
"""Visits of a schema past which a validator is not asked for its errors."""
TOO_DEEP_TO_SAY = "they do not match the schema, in unions nested too deeply to say where"
_SHAPES: dict[str, type | tuple[type, ...]] = {
    **dict.fromkeys(("properties", "patternProperties", "$defs", "definitions"), dict),
    **dict.fromkeys(("dependencies", "dependentSchemas", "dependentRequired"), dict),
    **dict.fromkeys(("allOf", "anyOf", "oneOf", "prefixItems", "required", "enum"), (list, tuple)),
    "type": (str, list, tuple),
    "$ref": str,
}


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
            arguments = parse_arguments(text)
            if "\\u" in text:
                encode(arguments)  # refuses half a surrogate pair
            value, problems = self.check(arguments)
        except CutOffJSON:
            raise cut_off() from None
        except (BadJSON, UnicodeError, RecursionError) as error:
            why = "it is nested too deeply" if isinstance(error, RecursionError) else error
            details = f"The arguments are not one valid JSON object: {why}."
            raise ToolError(details, kind="validation") from None
        except ToolError:
            raise
        except (Exception, SystemExit) as error:  # from the user's own validator
            details = f"The arguments were refused: {type(error).__name__}: {error}"
            raise ToolError(details, kind="validation") from error
        if problems:
            lines = [f"{_dotted(path)}: {what}" for path, what in problems.items()]
            rest = "many" if len(lines) > ENOUGH_PROBLEMS else len(lines) - _MAX_PROBLEMS
            more = [f"and {rest} more"] if lines[_MAX_PROBLEMS:] else []
            raise ToolError("; ".join(lines[:_MAX_PROBLEMS] + more), kind="validation")
        return value

    def aliased(self, shown: dict[str, Any]) -> dict[str, Any]:
        """The same arguments, under the names that the model uses."""
        return shown

    def return_type(self) -> Any:
        """The function's return annotation, or `Any` where there is none that resolves."""
        return Any

    @abstractmethod
    def check(self, arguments: dict[str, Any]) -> tuple[Any, Problems]: ...


def _dotted(path: Path) -> str:
    text = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)
    return truncate(text.removeprefix(".") or "arguments", 200)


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
        fit = coerce(arguments, self.schema)
        value, problems = fit.value, fit.problems
        if problems or fit.changes:
            # The walk sees only types, so the validator has the last word on the original.
            plain = coerce(arguments, {})
            if not (plain.problems or plain.changes) and self._validator.is_valid(plain.value):
                value, problems = plain.value, {}
        for key in arguments if self._known else ():
            if key not in self._known and len(problems) <= ENOUGH_PROBLEMS:
                problems[key,] = f"unknown field; the fields are: {', '.join(self._known)}"
        if len(problems) <= ENOUGH_PROBLEMS and not self._validator.is_valid(value):
            seen = {path[:length] for path in problems for length in range(len(path) + 1)}
            for path, what in self._explained(value):
                if path not in seen:
                    problems.setdefault(path, truncate(what, 300))
        return value, problems

    def _explained(self, value: Any) -> Iterator[tuple[Path, str]]:
        """The validator builds every error at once, and one for each way through the unions."""
        import jsonschema_rs

        visits, repeats = validation_cost(value, self.schema)
        if repeats > MAX_EXPLAINED:
            yield (), TOO_DEEP_TO_SAY
        elif visits > MAX_EXPLAINED:
            try:
                self._validator.validate(value)
            except jsonschema_rs.ValidationError as first:
                yield tuple(first.instance_path), first.message
        else:
            yield from (
                (tuple(e.instance_path), e.message) for e in self._validator.iter_errors(value)
            )


def _check_nodes(root: Schema) -> None:
    """The validator passes over what its draft does not know, which the walks still read."""
    count, seen, starts = 0, set(), [root]
    for start in starts:
        for node, depth in () if id(start) in seen else nodes(start):
            if (count := count + 1) > MAX_SCHEMA_NODES or depth > MAX_NESTING:
                raise ValueError(f"it has over {MAX_SCHEMA_NODES} nodes or {MAX_NESTING} levels")
            seen.add(id(node))
            for keyword in node.keys() & _SHAPES.keys():
                if not isinstance(node[keyword], _SHAPES[keyword]):
                    raise ValueError(f"{keyword} cannot be {preview(node[keyword])}")
            for keyword in "required", "type":
                names = node.get(keyword, ())
                if not all(isinstance(name, str) for name in names):
                    raise ValueError(f"{keyword} cannot be {preview(names)}")
            if "$ref" in node:
                starts.append(resolve(root, node["$ref"]))


def _object_schema(given: Mapping[str, Any] | None) -> Schema:
    if given is not None and not isinstance(given, Mapping):
        raise TypeError(f"expected a JSON Schema object, got {type(given).__name__}")
    _check_nodes(dict(given or {}))
    schema: Schema = json.loads(json.dumps(dict(given or {"properties": {}}), allow_nan=False))
    anchors = [str(node["$anchor"]) for node, _ in nodes(schema) if "$anchor" in node]
    if len(set(anchors)) < len(anchors):
        raise ValueError("two of its parts have the same $anchor")
    if schema.setdefault("type", "object") != "object":
        raise ValueError('arguments are an object, so its type must be "object"')
    return schema
