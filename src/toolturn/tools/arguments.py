"""A call's arguments as people see them, and how what they saw is kept when the call runs.

The values that a tool gets always come from the model's own text. What was shown only says which
parts a person or a hook changed, and what the generated values were.
"""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any

from toolturn._util.limits import MAX_NESTING
from toolturn._util.text import exact_json, fix_surrogates, parse_arguments
from toolturn.errors import ToolError
from toolturn.tools.serialization import to_jsonable
from toolturn.tools.structure import SCALARS
from toolturn.tools.validation import Validator

Path = tuple[str | int, ...]
Json = Any

_MASKED_SECRET = "**********"  # how pydantic shows one
_ABSENT: Any = object()


def as_shown(value: Any, depth: int = 0) -> Json:
    """All that the tool will get, as JSON data, with secrets masked.

    A model's own serialiser is not used, since it may leave fields out or disguise them.
    """
    kind = type(value)
    if kind is str:
        return value if value.isascii() else fix_surrogates(value)
    if kind in SCALARS or depth > MAX_NESTING:
        return to_jsonable(value)
    if kind is dict:
        return {_shown_key(key): as_shown(item, depth + 1) for key, item in value.items()}
    if kind is list or kind is tuple:
        return [as_shown(item, depth + 1) for item in value]
    if (fields := _fields(value)) is None:
        return to_jsonable(value)
    if getattr(kind, "__pydantic_root_model__", False):
        return as_shown(value.root, depth + 1)
    return {key: as_shown(_get(value, name), depth + 1) for key, name in fields.items()}


def _fields(value: Any) -> dict[str, Any] | None:
    """By the key that it is shown under, each part's own key or attribute."""
    kind = type(value)
    if kind is dict:
        return {_shown_key(key): key for key in value}
    if hasattr(kind, "model_fields") and hasattr(kind, "model_computed_fields"):
        declared = {_sent_as(field) or name: name for name, field in kind.model_fields.items()}
        computed = {f.alias or name: name for name, f in kind.model_computed_fields.items()}
        return declared | {name: name for name in value.model_extra or ()} | computed
    if dataclasses.is_dataclass(kind):
        return {field.name: field.name for field in dataclasses.fields(kind)}
    return None


def _shown_key(key: Any) -> str:
    if type(key) is str:
        return key
    (shown,) = to_jsonable({key: None})
    return str(shown)


def _sent_as(field: Any) -> str | None:
    alias = field.validation_alias
    first = next(iter(getattr(alias, "choices", [alias])))
    return first if isinstance(first, str) else None


def _get(container: Any, name: Any) -> Any:
    if isinstance(container, dict | list | tuple):
        return container[name]
    try:
        return getattr(container, name)
    except Exception as error:  # a computed field is the user's code
        return f"[cannot be shown: {type(error).__name__}]"


def restore(python_args: dict[str, Any], shown: dict[str, Any]) -> bool:
    """Give freshly validated values the generated parts that were shown, such as an id or a time.

    Says whether they now are all that was shown.
    """
    now = as_shown(python_args)
    if now == shown:
        return True
    for path, value in list(_differences(now, shown)):
        _put(python_args, path, value)
    now = as_shown(python_args)
    never_the_same = {path for path, _ in _differences(now, as_shown(python_args))}
    return all(path in never_the_same for path, _ in _differences(now, shown))


def _differences(now: Json, then: Json, path: Path = ()) -> Iterator[tuple[Path, Json]]:
    """The smallest parts that differ, each with its value in `then`."""
    if now == then:
        return
    if isinstance(now, dict) and isinstance(then, dict) and now.keys() == then.keys():
        for key in now:
            yield from _differences(now[key], then[key], (*path, key))
    elif isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        for index, (first, second) in enumerate(zip(now, then, strict=True)):
            yield from _differences(first, second, (*path, index))
    else:
        yield path, then


def _put(python_args: dict[str, Any], path: Path, value: Json) -> None:
    """Set one simple value, if it can have the type that is there now."""
    if path and not isinstance(value, dict | list):
        with contextlib.suppress(Exception):  # the caller compares the outcome
            _with(python_args, path, value)


def _with(container: Any, path: Path, value: Json) -> Any:
    if not path:
        from pydantic import TypeAdapter

        return TypeAdapter(type(container)).validate_python(value)
    if getattr(container, "__pydantic_root_model__", False):
        vars(container)["root"] = _with(container.root, path, value)
        return container
    name: Any = path[0] if isinstance(path[0], int) else (_fields(container) or {})[path[0]]
    computed = getattr(type(container), "model_computed_fields", ())
    if name in computed:
        return container
    part = _with(_get(container, name), path[1:], value)
    if type(container) is tuple:
        return (*container[:name], part, *container[name + 1 :])
    if isinstance(container, dict | list):
        container[name] = part
        return container
    object.__setattr__(container, name, part)  # it may be frozen
    for cached in computed:
        vars(container).pop(cached, None)
    return container


def revise(
    validator: Validator, text: str, shown: dict[str, Any], wanted: dict[str, Any]
) -> tuple[str, dict[str, Any]]:
    """The argument text and the values, after what was `shown` has been changed to `wanted`.

    What was left alone stays as the model wrote it, so that no validator acts on it twice.
    """
    merged = _merged(parse_arguments(text), validator.aliased(shown), validator.aliased(wanted))
    revised = exact_json(merged)
    if revised.count(_MASKED_SECRET) > text.count(_MASKED_SECRET):
        details = "Not run: a secret cannot be moved, since only its mask was shown."
        raise ToolError(details, kind="permission")
    python_args: dict[str, Any] = validator.validate(revised)
    with contextlib.suppress(ToolError):
        generated = _differences(as_shown(validator.validate(text)), shown)
        for path, value in generated:
            if _at(wanted, path) == value:
                _put(python_args, path, value)
    return revised, python_args


def _merged(sent: Json, shown: Json, wanted: Json) -> Json:
    if isinstance(shown, dict) and isinstance(wanted, dict):
        own = sent if isinstance(sent, dict) else None
        if own is not None and not own.keys() - shown.keys():
            parts = {
                key: _merged(own.get(key, _ABSENT), shown.get(key, _ABSENT), item)
                for key, item in wanted.items()
            }
            return {key: part for key, part in parts.items() if part is not _ABSENT}
    if wanted == shown:
        return sent
    lists = all(isinstance(value, list) for value in (sent, shown, wanted))
    if lists and len(sent) == len(shown) == len(wanted):
        return list(map(_merged, sent, shown, wanted))
    return wanted


def _at(value: Json, path: Path) -> Json:
    for step in path:
        try:
            value = value[step]
        except (LookupError, TypeError):
            return _ABSENT
    return value
