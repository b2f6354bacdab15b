"""Schemas and validation for Python types, through pydantic."""

import graphlib
import inspect
import operator
import sys
import types
import typing
from collections.abc import Iterator, Mapping
from functools import partial, reduce
from typing import Any, Literal, get_args, get_origin

import typing_extensions
from pydantic import TypeAdapter, ValidationError
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import SchemaValidator

from toolturn._util.schemas import Schema, nodes, resolve, transform
from toolturn._util.text import encode, preview, truncate
from toolturn.tools import core_schemas
from toolturn.tools.coercion import KEY_CHECK, Problems, coerce
from toolturn.tools.validation import MAX_EXPLAINED, TOO_DEEP_TO_SAY, Validator
from toolturn.tools.validation_cost import validation_cost

_MAX_REPEATS = 500_000
_KEYS_WITH_SPELLINGS = frozenset(
    {"int", "float", "decimal", "bool", "uuid", "date", "time", "datetime", "timedelta"}
)


class UnclearUnion(ValueError):
    """Two members of a union take the same objects, so the first would always be chosen."""


class _Generator(core_schemas.UnionFinder):
    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    has_iterables = False

    def generator_schema(self, schema: Any) -> Schema:
        self.has_iterables = True
        return super().generator_schema(schema)

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def decimal_schema(self, schema: Any) -> Schema:
        number = super().decimal_schema(schema)["anyOf"][0]
        return {"anyOf": [{**number, "format": "decimal"}, {"type": "string"}]}

    def generate_inner(self, schema: Any) -> Schema:
        node = super().generate_inner(schema)
        keys = schema.get("keys_schema", {})  # of a dict, a Counter and the like
        while "schema" in keys:  # beneath the user's own validators
            keys = keys["schema"]
        if keys.get("type") in _KEYS_WITH_SPELLINGS:
            node[KEY_CHECK] = partial(_key_problems, keys["type"])
        return node


class ResultGenerator(GenerateJsonSchema):
    """For what a tool returns. A `Decimal` is sent as text, so its schema says what it holds."""

    def decimal_schema(self, schema: Any) -> Schema:
        return {**super().decimal_schema(schema), "format": "decimal"}


def _key_problems(kind: str, value: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """pydantic would keep only the last of keys such as "1" and "01"."""
    read: Any = SchemaValidator({"type": kind, "allow_inf_nan": False}).validate_strings
    spellings: dict[Any, str] = {}
    for key in value:
        try:
            if (first := spellings.setdefault(read(key), key)) != key:
                yield key, f"the keys {preview(first)} and {preview(key)} are the same {kind}"
        except ValidationError as error:  # any other kind is reported later, with the rest
            if error.errors()[0]["type"] == "finite_number":
                yield key, "the key must be a finite number"


class TypeValidator(Validator):
    """Validates an object type. Raises pydantic's own errors for a type it cannot express.

    A `parameter` may have no union of identical members. In an `answer`, the members that may be
    confused travel with their types' names. `unaltered` is pydantic's validation as it is.
    """

    def __init__(
        self,
        annotation: Any,
        namespace: Mapping[str, Any] | None = None,
        *,
        rules: Literal["parameter", "answer", "unaltered"] = "parameter",
    ) -> None:
        adapter: TypeAdapter[Any] = TypeAdapter(portable(annotation, namespace or {}, {}))
        if not adapter.pydantic_complete:
            adapter.rebuild(_types_namespace=namespace or {})
        generator, core = _Generator(), adapter.core_schema
        if not adapter.pydantic_complete:
            adapter.json_schema()  # raises, and names what is undefined
        generated = generator.generate(core)
        if rules == "answer":
            core = core_schemas.with_tags(core, generator.unions())
        elif rules == "parameter":
            _refuse_twins(generator)
        self.has_tags = core is not adapter.core_schema
        if self.has_tags:
            generated = _Generator().generate(core)
        if generator.has_iterables:
            core = core_schemas.rewritten(core, core_schemas.listing_iterables)
        if "sqlmodel" in sys.modules:
            core = core_schemas.rewritten(core, core_schemas.validating_tables)
        validator = adapter.validator
        if rules != "unaltered" and core is not adapter.core_schema:
            # A model's own validator would ignore the changes.
            validator = SchemaValidator(core, _use_prebuilt=False)
        self._validate_json = validator.validate_json
        self._with_checks = _tidy(generated)
        self.schema = transform(self._with_checks, _without_checks)
        self._recursive = _is_recursive(self.schema)

    def check(self, arguments: dict[str, Any]) -> tuple[Any, Problems]:
        fit = coerce(arguments, self._with_checks, exact=True)
        problems = fit.problems
        visits, repeats = (
            validation_cost(fit.value, self.schema, tagged=True) if self._recursive else (0, 0)
        )
        if repeats > MAX_EXPLAINED and problems:
            return None, problems
        if repeats > max(_MAX_REPEATS, 100 * (visits - repeats)):
            return None, {(): "they nest alternatives too deeply to be checked; flatten them"}
        try:
            # As JSON, so that strict models take dates as text; a Decimal travels as text too.
            return self._validate_json(encode(fit.value)), problems
        except ValidationError as invalid:
            if repeats > MAX_EXPLAINED and invalid.error_count() > MAX_EXPLAINED:
                return None, {(): TOO_DEEP_TO_SAY}
            reported = {path[0] for path in problems if path}
            for error in invalid.errors(include_url=False, include_context=False):
                if not (error["loc"] and error["loc"][0] in reported) and () not in problems:
                    what = f"{truncate(error['msg'], 300)}, got {preview(error['input'])}"
                    problems.setdefault(error["loc"], what)
            return None, problems


def _refuse_twins(generator: _Generator) -> None:
    for _, members in generator.unions():
        if names := core_schemas.twins(members):
            raise UnclearUnion(
                f"members {' and '.join(names)} have the same fields, so a model cannot choose "
                f'between them. Give each a field such as `kind: Literal["{names[0]}"]`.'
            )


def _without_checks(node: Schema) -> Schema:
    node.pop(KEY_CHECK, None)
    return node


def _is_recursive(schema: Schema) -> bool:
    uses = {
        f"#/$defs/{name}": {node["$ref"] for node, _ in nodes(definition) if "$ref" in node}
        for name, definition in schema.get("$defs", {}).items()
    }
    try:
        graphlib.TopologicalSorter(uses).prepare()
    except graphlib.CycleError:
        return True
    return False


def _tidy(generated: Schema) -> Schema:
    def tidy(node: Schema) -> Schema:
        target = resolve(generated, node.get("$ref"))
        if target and "enum" in target:
            del node["$ref"]
            node = {**target, **node}
        node.pop("title", None)
        if "properties" in node:
            node.setdefault("additionalProperties", False)
        return node

    schema: Schema = transform(generated, tidy)
    if "$ref" in schema:  # a recursive type; providers want an object at the root
        schema = {**resolve(schema, schema.pop("$ref")), **schema}
    if definitions := schema.pop("$defs", None):
        used = {n.get("$ref") for s in (schema, *definitions.values()) for n, _ in nodes(s)}
        if kept := {
            k: v for k, v in definitions.items() if "enum" not in v or f"#/$defs/{k}" in used
        }:
            schema["$defs"] = kept
    return schema


def typed_dict(name: str, fields: dict[str, Any]) -> Any:
    make: Any = typing_extensions.TypedDict
    return make(name, fields)


def type_alias(name: str, value: Any) -> Any:
    make: Any = typing_extensions.TypeAliasType
    return make(name, portable(value, {}, {}))


def portable(annotation: Any, namespace: Mapping[str, Any], twins: dict[Any, Any]) -> Any:
    """Replace each `typing.TypedDict`, which pydantic refuses before Python 3.12, with a twin."""
    if sys.version_info >= (3, 12):
        return annotation
    if typing_extensions.is_typeddict(annotation):
        if annotation not in twins:
            hints = typing.get_type_hints(annotation, localns=namespace, include_extras=True)
            twin = twins[annotation] = typed_dict(annotation.__name__, dict.fromkeys(hints, Any))
            twin.__doc__ = inspect.cleandoc(annotation.__doc__ or "") or None
            twin.__required_keys__ = annotation.__required_keys__
            twin.__optional_keys__ = annotation.__optional_keys__
            if config := getattr(annotation, "__pydantic_config__", None):
                twin.__pydantic_config__ = config
            twin.__annotations__ = {k: portable(v, namespace, twins) for k, v in hints.items()}
        return twins[annotation]
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is None or origin is Literal:
        return annotation
    changed = tuple(portable(a, namespace, twins) if _is_type(a) else a for a in arguments)
    if all(new is old for new, old in zip(changed, arguments, strict=True)):
        return annotation
    if origin is types.UnionType:
        return reduce(operator.or_, changed)
    return origin[changed if len(changed) > 1 else changed[0]]


def _is_type(argument: Any) -> bool:
    return isinstance(argument, type) or get_origin(argument) is not None
