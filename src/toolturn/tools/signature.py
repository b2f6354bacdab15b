"""From a function's signature to a schema, a validator and a way to call it."""

import contextlib
import functools
import inspect
import re
import sys
import types
import typing
from collections.abc import Callable
from inspect import Parameter
from typing import Annotated, Any, NotRequired, get_args, get_origin

from pydantic import PydanticUndefinedAnnotation, PydanticUserError
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from toolturn.errors import ToolDefinitionError
from toolturn.tools.annotations import types_within
from toolturn.tools.coercion import Problems
from toolturn.tools.context import Context, is_context
from toolturn.tools.docstrings import read_docstring
from toolturn.tools.pytypes import TypeValidator, UnclearUnion, type_alias, typed_dict
from toolturn.tools.validation import Validator

_INEXPRESSIBLE = (PydanticUserError, PydanticUndefinedAnnotation, NameError, TypeError)


def underlying(function: Any) -> tuple[Any, set[str]]:
    """The function beneath partials and decorators, and the keywords that partials bound."""
    bound: set[str] = set()
    while True:
        if isinstance(function, functools.partial):
            bound.update(function.keywords)
            function = function.func
        elif hasattr(function, "__wrapped__"):
            function = function.__wrapped__
        else:
            return function, bound


class Signature(Validator):
    def __init__(self, function: Callable[..., Any], name: str) -> None:
        self._name = name
        target, bound = underlying(function)
        body = target if inspect.isroutine(target) or inspect.isclass(target) else target.__call__
        doc = inspect.getdoc(body) if body is target else body.__doc__ or type(target).__doc__
        self._globals, self._locals = _namespaces(body)
        try:
            signature = inspect.signature(function)
        except (TypeError, ValueError):
            message = f"Tool {name!r} has no signature. Wrap it in a function with annotations."
            raise ToolDefinitionError(message) from None
        self._returns = signature.return_annotation
        known = {*signature.parameters, *_parameter_names(body)}  # with those that are bound
        self.description, described = read_docstring(doc, known)
        parameters = [p for p in signature.parameters.values() if p.name not in bound]

        first = parameters[0] if parameters else None
        self.needs_instance = bool(
            first and first.name == "self" and first.annotation is first.empty
        )
        del parameters[: self.needs_instance]
        self.positional = [p.name for p in parameters if p.kind is p.POSITIONAL_ONLY]
        self.context_names: list[str] = []
        self._defaults: dict[str, Any] = {}
        fields: dict[str, Any] = {}
        for parameter in parameters:
            annotation = self._annotation(parameter)
            if is_context(annotation):
                self.context_names.append(parameter.name)
                continue
            if get_origin(annotation) is Annotated:
                notes = [note for note in get_args(annotation)[1:] if isinstance(note, str)]
                if notes:
                    described[parameter.name] = " ".join(notes)
            if isinstance(parameter.default, FieldInfo):
                annotation = Annotated[annotation, parameter.default]
            elif parameter.default is not parameter.empty:
                self._defaults[parameter.name] = parameter.default
                annotation = NotRequired[annotation]
            fields[parameter.name] = annotation

        self.names = list(fields)
        self._validator = self._build(fields)
        self.schema = self._validator.schema
        properties = self.schema["properties"]
        # An alias renames a property, but the order stays.
        keys = fields if len(fields) == len(properties) else properties
        self._aliases = dict(zip(keys, properties, strict=True))
        for key, field in zip(keys, properties.values(), strict=True):
            if key in described and not _has_description(fields.get(key)):
                field["description"] = described[key]  # in place of an enum's docstring
            if key in self._defaults:
                with contextlib.suppress(ValueError):
                    field["default"] = _json_default(self._defaults[key])

    def check(self, arguments: dict[str, Any]) -> tuple[Any, Problems]:
        values, problems = self._validator.check(arguments)
        if not problems:
            for name, default in self._defaults.items():
                values.setdefault(name, default)
        return values, problems

    def aliased(self, shown: dict[str, Any]) -> dict[str, Any]:
        return {self._aliases.get(name, name): value for name, value in shown.items()}

    def return_type(self) -> Any:
        with contextlib.suppress(Exception):
            if self._returns is not Parameter.empty:
                return self._resolve(self._returns)
        return Any

    def _error(self, parameter: str, problem: str) -> ToolDefinitionError:
        return ToolDefinitionError(f"Tool {self._name!r}: parameter {parameter!r} {problem}")

    def _resolve(self, annotation: Any) -> Any:
        """pydantic would expand a plain alias that names itself forever, so each becomes named."""
        waiting = _forward_names(self._evaluate(annotation))
        values: dict[str, Any] = {}
        for name in waiting:
            if name not in values:
                values[name] = self._evaluate(name)
                waiting += _forward_names(values[name])
        self._locals |= {name: type_alias(name, value) for name, value in values.items()}
        return self._evaluate(annotation)

    def _evaluate(self, annotation: Any) -> Any:
        holder = types.SimpleNamespace(__annotations__={"it": annotation})
        return typing.get_type_hints(holder, self._globals, self._locals, include_extras=True)["it"]

    def _annotation(self, parameter: Parameter) -> Any:
        name, annotation = parameter.name, parameter.annotation
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            advice = "Name each parameter, take a list or a dict, or use Tool.from_schema."
            raise self._error(name, f"takes any number of arguments. {advice}")
        if annotation is parameter.empty:
            if type(parameter.default) in (str, int, float, bool):
                return type(parameter.default)
            raise self._error(name, f"has no type. Annotate it, as in `{name}: str`.")
        try:
            return self._resolve(annotation)
        except Exception as error:
            if is_context(annotation):
                return Context
            advice = "Define or import the type before the tool, outside `if TYPE_CHECKING`."
            raise self._error(
                name, f"has a type that cannot be resolved ({error}). {advice}"
            ) from None

    def _build(self, fields: dict[str, Any]) -> TypeValidator:
        namespace = {**self._globals, **self._locals} if self._locals else self._locals
        try:
            return TypeValidator(typed_dict("Arguments", fields), namespace)
        except Exception as error:
            if len(fields) > 1:  # find the one to blame
                for name, annotation in fields.items():
                    self._build({name: annotation})
            name, annotation = next(iter(fields.items()))
            cause = re.split(r"\. Set |\n", str(error))[0]
            if isinstance(error, UnclearUnion):
                raise self._error(name, f"has a union whose {error}") from None
            if isinstance(error, RecursionError):
                advice = "Define it with a `type` statement or `TypeAliasType`."
                raise self._error(name, f"has a plain alias that names itself. {advice}") from None
            if not isinstance(error, _INEXPRESSIBLE):
                raise self._error(name, f"has a constraint that cannot be used: {error}") from None
            raise self._error(
                name,
                f"has type {inspect.formatannotation(annotation)}, which a model cannot send as "
                f"JSON ({cause}). Use a JSON-compatible type, or pass the object as `deps` and "
                "read it from a Context parameter.",
            ) from None


def _forward_names(annotation: Any) -> list[str]:
    """In an evaluated annotation, a name is left only where an alias comes back to itself."""
    return [t.__forward_arg__ for t in types_within(annotation) if isinstance(t, typing.ForwardRef)]


def _parameter_names(function: Any) -> list[str]:
    try:
        return ["self", "cls", *inspect.signature(function).parameters]
    except (TypeError, ValueError):
        return []


def _has_description(annotation: Any) -> bool:
    """Whether a `Field` in the annotation describes the parameter."""
    if get_origin(annotation) is NotRequired:
        (annotation,) = get_args(annotation)
    notes = get_args(annotation)[1:] if get_origin(annotation) is Annotated else ()
    return any(isinstance(note, FieldInfo) and note.description for note in notes)


def _json_default(value: Any) -> Any:
    if isinstance(value, set | frozenset):  # or the declaration would vary with the hash seed
        return sorted(to_jsonable_python(value), key=str)
    return to_jsonable_python(value, inf_nan_mode="null")


def _namespaces(function: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """Where the function's postponed annotations can be looked up."""
    module = sys.modules.get(getattr(function, "__module__", None) or "")
    global_names = getattr(function, "__globals__", None) or (vars(module) if module else {})
    local_names: dict[str, Any] = {}
    qualified = getattr(function, "__qualname__", "")
    if "." not in qualified:
        return global_names, local_names
    frame: types.FrameType | None = sys._getframe()
    while frame:
        if frame.f_globals is global_names and qualified.startswith(frame.f_code.co_qualname + "."):
            local_names = {**frame.f_locals, **local_names}
        frame = frame.f_back
    for name, cell in zip(
        getattr(getattr(function, "__code__", None), "co_freevars", ()),
        getattr(function, "__closure__", None) or (),
        strict=False,
    ):
        with contextlib.suppress(ValueError):  # an empty cell
            local_names[name] = cell.cell_contents
    if inspect.ismethod(function):
        owner = type(function.__self__)
        nested = {k: v for k, v in vars(owner).items() if isinstance(v, type)}
        local_names = {owner.__name__: owner, **nested, **local_names}
    return global_names, local_names
