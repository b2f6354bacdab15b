"""A description's bytes as JSON data."""

import functools
import re
from typing import Any

import msgspec

from toolturn._util.text import preview
from toolturn.errors import UsageError
from toolturn.openapi.errors import Malformed, log

MAX_DESCRIPTION_BYTES = 128 << 20
_MAX_YAML_DEPTH = 1000
_VALUE_KEYWORDS = ("enum", "const", "default")

# YAML 1.2, which OpenAPI asks for. PyYAML's own rules make `NO` a boolean and `1:30` a number.
_YAML_SCALARS = (
    ("null", r"~|null|Null|NULL|", ["~", "n", "N", ""]),
    ("bool", r"true|True|TRUE|false|False|FALSE", "tTfF"),
    ("int", r"[-+]?(0|[1-9][0-9]*)", "-+0123456789"),
    ("float", r"[-+]?([0-9]*\.[0-9]+([eE][-+]?[0-9]+)?|[0-9]+[eE][-+]?[0-9]+)", "-+.0123456789"),
    ("merge", r"<<", "<"),
)


# Most of a large description is responses and examples, which few runs ever look at.
_LATER = "later"
_PLAN: dict[str, Any] = {
    "paths": {"*": {"*": {"responses": _LATER}}},
    "components": {"securitySchemes": None, "*": {"*": _LATER}},
    "definitions": {"*": _LATER},
    "webhooks": _LATER,
    "x-webhooks": _LATER,
}
_decode_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def parse(data: bytes, source: str, *, lazily: bool = False) -> Any:
    """JSON if it begins as JSON does, and otherwise YAML. `lazily` leaves parts for `decoded`."""
    if len(data) > MAX_DESCRIPTION_BYTES:
        raise UsageError(f"{source} is over {MAX_DESCRIPTION_BYTES >> 20} MB.")
    data = data.removeprefix(b"\xef\xbb\xbf")
    if re.match(rb"\s*<(!|\?xml|html)", data, re.IGNORECASE):
        raise UsageError(
            f"{source} is a web page, not an OpenAPI description. "
            "Give the JSON or YAML behind it, which is often at /openapi.json."
        )
    is_json = re.match(rb'\s*\{\s*"', data)
    try:
        return (
            _parse_json(data, _PLAN if lazily else None) if is_json else _parse_yaml(data, source)
        )
    except (ValueError, RecursionError) as error:
        why = " ".join(str(error).split())
        why = re.sub(r"\(byte (\d+)\)", lambda at: _line_at(data, int(at[1])), why)
        why = why.replace('"<byte string>", ', "")
        raise UsageError(f"{source} is not valid {'JSON' if is_json else 'YAML'}: {why}") from None


def _line_at(data: bytes, offset: int) -> str:
    line = data.count(b"\n", 0, offset) + 1
    return f"(line {line}, byte {offset})"


def decoded(part: Any) -> Any:
    """A part's data, whether or not it was left for later."""
    if not isinstance(part, msgspec.Raw):
        return part
    try:
        return msgspec.json.decode(part)
    except (ValueError, RecursionError) as error:  # such as a number that is out of range
        raise Malformed(f"a part cannot be read: {error}") from None


def _parse_json(data: bytes | msgspec.Raw, plan: Any) -> Any:
    if plan == _LATER:
        return data
    if plan is None:
        return msgspec.json.decode(data)
    try:
        members = _decode_members(data)
    except msgspec.ValidationError:  # it is no object
        return msgspec.json.decode(data)
    others = plan.get("*")
    return {key: _parse_json(part, plan.get(key, others)) for key, part in members.items()}


def _parse_yaml(data: bytes, source: str) -> Any:
    import yaml

    try:
        _check_yaml(data, source)
        return yaml.load(data, _yaml_loader())
    except yaml.YAMLError as error:
        raise ValueError(str(error)) from None


def _check_yaml(data: bytes, source: str) -> None:
    """libyaml's composer has no depth limit, and lets a repeated key replace the first unsaid."""
    import yaml

    enclosing: list[list[Any]] = [[]]  # the events that begin each open collection's members
    for event in yaml.parse(data, _yaml_loader()):
        enclosing[-1].append(event)
        if isinstance(event, yaml.CollectionStartEvent):
            enclosing.append([])
            if len(enclosing) > _MAX_YAML_DEPTH:
                raise ValueError("it is nested too deeply")
        elif isinstance(event, yaml.SequenceEndEvent):
            enclosing.pop()
        elif isinstance(event, yaml.MappingEndEvent):
            keys = [key for key in enclosing.pop()[::2] if isinstance(key, yaml.ScalarEvent)]
            _warn_of_repeats(keys, source)


def _warn_of_repeats(keys: list[Any], source: str) -> None:
    seen = set()
    for key in keys:
        if key.value in seen and key.value != "<<":
            place = f"{source}, line {key.start_mark.line + 1}"
            log.warning(
                "%s: %s is repeated, so the earlier one is lost.", place, preview(key.value)
            )
        seen.add(key.value)


@functools.cache
def _yaml_loader() -> Any:
    import yaml

    def mapping(loader: Any, node: Any) -> dict[str, Any]:
        """Keys are text, as in JSON: a status code, say."""
        loader.flatten_mapping(node)
        parts = {loader.construct_scalar(key): value for key, value in node.value}
        data = {key: loader.construct_object(value, deep=True) for key, value in parts.items()}
        if data.get("type") == "string":
            data |= {key: spelt(parts[key], data[key]) for key in _VALUE_KEYWORDS if key in data}
        return data

    def spelt(node: Any, value: Any) -> Any:
        """A string's values keep their spelling, such as the 0 of version 1.10."""
        if isinstance(node, yaml.SequenceNode):
            return list(map(spelt, node.value, value))
        return node.value if isinstance(value, int | float) else value

    base = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    loader: Any = type("Loader", (base,), {"yaml_implicit_resolvers": {}})
    for kind, pattern, first in _YAML_SCALARS:
        loader.add_implicit_resolver(
            f"tag:yaml.org,2002:{kind}", re.compile(f"({pattern})$"), first
        )
    loader.add_constructor("tag:yaml.org,2002:map", mapping)
    return loader
