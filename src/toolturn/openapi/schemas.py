"""OpenAPI's schemas as JSON Schema 2020-12. A definition is converted when it is first used."""

import functools
import math
import re
import threading
from collections.abc import Callable, Iterator
from typing import Any, Literal

from toolturn._util.options import as_list
from toolturn._util.schemas import Schema, map_children, nodes
from toolturn._util.text import preview
from toolturn.openapi.document import Document
from toolturn.openapi.errors import log
from toolturn.openapi.scalars import as_flag, as_string, is_set
from toolturn.tools.serialization import to_jsonable

Use = Literal["request", "upload", "response"]
"""An upload is a request that can hold files."""

FILE: Schema = {
    "anyOf": [
        {"type": "string", "description": "The file's text."},
        {
            "type": "object",
            "properties": {
                "text": {"type": "string"},
                "base64": {"type": "string", "description": "In place of text, for other bytes."},
                "filename": {"type": "string"},
                "media_type": {"type": "string"},
            },
            "additionalProperties": False,
        },
    ]
}

_DEFINITIONS = "#/$defs/"
_TYPES = ("string", "integer", "number", "boolean", "array", "object", "null")


def _is_number(value: Any) -> bool:
    return type(value) is int or (type(value) is float and math.isfinite(value))


def _is_schema(value: Any) -> bool:
    return isinstance(value, dict | bool)


def _is_names(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(name, str) for name in value)


def _is_map(value: Any, of: Callable[[Any], bool]) -> bool:
    return isinstance(value, dict) and all(map(of, value.values()))


@functools.lru_cache(maxsize=1024)
def _is_pattern(pattern: str) -> bool:
    import jsonschema_rs

    try:
        jsonschema_rs.validator_for({"pattern": pattern})
    except ValueError:
        log.warning("The pattern %s cannot be read, so it is not checked.", preview(pattern))
        return False
    return True


_KEYWORD_GROUPS: dict[str, Callable[[Any], object]] = {
    "description format contentEncoding contentMediaType": lambda v: isinstance(v, str),
    "minimum maximum exclusiveMinimum exclusiveMaximum": _is_number,
    "multipleOf": lambda v: _is_number(v) and v > 0,
    "minLength maxLength minItems maxItems minProperties maxProperties minContains maxContains": (
        lambda v: _is_number(v) and v >= 0 and v == int(v)
    ),
    "uniqueItems deprecated": lambda v: v is True,
    "items additionalProperties not if then else contains propertyNames": _is_schema,
    "unevaluatedProperties unevaluatedItems": _is_schema,
    "allOf anyOf oneOf prefixItems": lambda v: v and isinstance(v, list),
    "properties dependentSchemas": lambda v: isinstance(v, dict),
    "patternProperties": lambda v: isinstance(v, dict) and all(map(_is_pattern, map(str, v))),
    "dependentRequired": lambda v: _is_map(v, _is_names),
    "required": _is_names,
    "enum": lambda v: v and isinstance(v, list),
    "pattern": lambda v: isinstance(v, str) and _is_pattern(v),
    "const default": lambda v: True,
}
_KEYWORDS = {word: fits for words, fits in _KEYWORD_GROUPS.items() for word in words.split()}
"""The keywords that are kept, each only with a value that it can have."""


class Converter:
    """The schemas of one description, for one use."""

    def __init__(self, document: Document, use: Use) -> None:
        self._document, self._use = document, use
        self._unwanted = "writeOnly" if use == "response" else "readOnly"
        self._names: dict[int, str] = {}
        self._sources: dict[str, Any] = {}
        self._definitions: dict[str, Any] = {}
        self._naming = threading.Lock()

    def convert(self, source: Any, unwanted: frozenset[str] = frozenset()) -> Any:
        """`unwanted` are the properties that another part of an `allOf` rules out."""
        if not isinstance(source, dict):
            return False if source is False else {}
        if self._use == "upload" and _is_file(source):
            about = source.get("description")
            return FILE | ({"description": about} if isinstance(about, str) else {})
        reference = source.get("$ref")
        node = _own_keywords(source)
        if isinstance(reference, str) and self._document.ignores_beside_ref:
            node = {key: node[key] for key in ("description", "default") if key in node}
        if "required" in node or "allOf" in node:
            unwanted |= self._unwanted_properties(source)
        if isinstance(source.get("discriminator"), dict) and "anyOf" in node:
            node["anyOf"] = [self._tagged(each, source["discriminator"]) for each in node["anyOf"]]
        parts = [self.convert(part, unwanted) for part in node.pop("allOf", ())]
        node = map_children(node, self.convert)
        if parts:
            node["allOf"] = parts
        if "properties" in node:
            node["properties"] = {
                str(name): False if self._is_unwanted(source["properties"][name]) else converted
                for name, converted in node["properties"].items()
            }
        if "required" in node:
            node["required"] = [n for n in dict.fromkeys(node["required"]) if n not in unwanted]
        if isinstance(reference, str):
            node["$ref"] = self._define(reference)
        is_nullable = is_set(source, "nullable") or is_set(source, "x-nullable")
        return _or_null(node) if is_nullable else node

    def definition(self, reference: str) -> Any:
        """What a reference in a converted schema names."""
        name = reference.removeprefix(_DEFINITIONS)
        if name not in self._definitions:
            self._definitions[name] = self.convert(self._sources[name])
        return self._definitions[name]

    def whole(self, schema: Schema) -> Schema:
        """A converted schema with all the definitions that it leads to."""
        used: Schema = {}
        for start in (waiting := [schema]):
            for node, _ in nodes(start):
                name = node.get("$ref", "").removeprefix(_DEFINITIONS)
                if name and name not in used:
                    used[name] = self.definition(name)
                    waiting.append(used[name])
        return schema | {"$defs": used} if used else schema

    def _tagged(self, branch: Any, discriminator: Schema) -> Any:
        """A union's branch, which also asks for a tag that the mapping gives it."""
        tag, mapping = discriminator.get("propertyName"), discriminator.get("mapping")
        if not (isinstance(branch, dict) and isinstance(tag, str) and isinstance(mapping, dict)):
            return branch
        name = str(branch.get("$ref")).rpartition("/")[2]
        values = [str(key) for key, to in mapping.items() if str(to).rpartition("/")[2] == name]
        listed = (part.get("properties") for part in self._parts(branch))
        own = [p for each in listed if isinstance(each, dict) for p in self._parts(each.get(tag))]
        for schema in own:  # where the mapping contradicts the branch, the branch stands
            allowed = as_list(schema.get("enum", schema.get("const"))) or values
            values = [v for v in values if v in allowed and schema.get("type") != "integer"]
        if not values:
            return branch
        return {"allOf": [branch, {"properties": {tag: {"enum": values}}, "required": [tag]}]}

    def _define(self, reference: str) -> str:
        source = self._document.target(reference)
        with self._naming:
            if id(source) not in self._names:
                name = re.sub(r"[^A-Za-z0-9_.-]", "_", reference.rstrip("#/").rpartition("/")[2])
                while not name or name in self._sources:
                    name += "_"
                self._names[id(source)], self._sources[name] = name, source
        return _DEFINITIONS + self._names[id(source)]

    def _parts(self, source: Any) -> Iterator[Schema]:
        """A schema as written, and all that it includes by `$ref` and `allOf`."""
        seen: set[int] = set()
        for part in (waiting := [source]):
            if isinstance(part, dict) and id(part) not in seen:
                seen.add(id(part))
                yield part
                waiting += as_list(part.get("allOf"))
                if isinstance(part.get("$ref"), str):
                    waiting.append(self._document.target(part["$ref"]))

    def _is_unwanted(self, source: Any) -> bool:
        return any(is_set(part, self._unwanted) for part in self._parts(source))

    def _unwanted_properties(self, source: Schema) -> set[str]:
        listed = (part.get("properties") for part in self._parts(source))
        return {
            name
            for properties in listed
            if isinstance(properties, dict)
            for name, schema in properties.items()
            if self._is_unwanted(schema)
        }


def _is_file(source: Schema) -> bool:
    unencoded = "contentMediaType" in source and "contentEncoding" not in source
    is_bytes = unencoded and source["contentMediaType"] != "application/json"
    return is_bytes or source.get("type") == "file" or source.get("format") == "binary"


def _own_keywords(source: Schema) -> Schema:
    """One node's own keywords, as JSON Schema 2020-12 spells them."""
    meant = ((k, _as_meant(k, v, source.get("type"))) for k, v in source.items() if k in _KEYWORDS)
    node = {keyword: value for keyword, value in meant if _KEYWORDS[keyword](value)}
    kinds = as_list(source.get("type"))
    if node.get("format") == "int-or-string":  # Kubernetes
        kinds = ["string", "integer"]
    if kinds and all(kind in _TYPES for kind in kinds):
        node = {"type": list(dict.fromkeys(kinds)) if len(kinds) > 1 else kinds[0], **node}
    for exclusive, bound in ("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum"):
        if is_set(source, exclusive) and bound in node:
            node[exclusive] = node.pop(bound)
    for keyword in node.keys() & {"enum", "const", "default"}:
        node[keyword] = to_jsonable(node[keyword])
    if "discriminator" in source and "oneOf" in node and "anyOf" not in node:
        node["anyOf"] = node.pop("oneOf")  # the tag picks the branch, so branches may overlap
    return node


def _as_meant(keyword: str, value: Any, kind: Any) -> Any:
    """`enum: [1, 2]` for a string means "1" and "2": as written, no value could fit."""
    if keyword in ("additionalProperties", "uniqueItems", "deprecated"):
        return as_flag(value)
    if keyword == "required" and isinstance(value, list):
        return list(map(as_string, value))
    if keyword in ("enum", "const", "default") and kind in ("string", "boolean"):
        retyped = as_string if kind == "string" else as_flag
        return list(map(retyped, value)) if isinstance(value, list) else retyped(value)
    return value


def _or_null(node: Schema) -> Schema:
    if node.keys() & {"$ref", "allOf", "anyOf", "oneOf", "const", "not"}:
        about = {"description": node.pop("description")} if "description" in node else {}
        return {"anyOf": [node, {"type": "null"}], **about}
    if "type" in node:
        node["type"] = list(dict.fromkeys([*as_list(node["type"]), "null"]))
    if "enum" in node and None not in node["enum"]:
        node["enum"] = [*node["enum"], None]
    return node


def flattened(schema: Any, converter: Converter) -> Schema:
    """A converted schema with its `$ref` and `allOf` merged in. It accepts no less than before."""
    if not isinstance(schema, dict):
        return {}
    if "$ref" not in schema and "allOf" not in schema:
        return schema
    merged: Schema = {}
    properties: Schema = {}
    required: list[str] = []
    seen: set[int] = set()
    for part in (waiting := [schema]):
        if not isinstance(part, dict) or id(part) in seen:
            continue
        seen.add(id(part))
        if "$ref" in part:
            waiting.append(converter.definition(part["$ref"]))
        waiting += part.get("allOf", ())
        merged = part | merged
        required += part.get("required", ())
        for name, own in part.get("properties", {}).items():
            properties[name] = _both(properties[name], own) if name in properties else own
    for keyword in "$ref", "allOf":
        merged.pop(keyword, None)
    if properties:
        merged["properties"] = properties
    if required:
        merged["required"] = list(dict.fromkeys(required))
    return merged


def _both(first: Any, second: Any) -> Any:
    """The schema of what fits two schemas."""
    return False if False in (first, second) else {"allOf": [first, second]}


def alternatives(schema: Any, converter: Converter) -> Iterator[Schema]:
    """A converted schema, the branches of its unions and the items of its arrays, flattened."""
    seen: set[int] = set()
    for part in (waiting := [schema]):
        if isinstance(part, dict) and id(part) not in seen:
            seen.add(id(part))
            yield (flat := flattened(part, converter))
            waiting += [*flat.get("anyOf", ()), *flat.get("oneOf", ()), flat.get("items")]


def property_schemas(schema: Any, name: str, converter: Converter) -> list[Schema]:
    """What each alternative of a converted schema says of one property."""
    found = (part.get("properties", {}).get(name) for part in alternatives(schema, converter))
    return [each for each in found if isinstance(each, dict)]
