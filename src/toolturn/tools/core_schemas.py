"""Changes to pydantic's core schemas, where its validation would give a wrong value."""

import functools
import itertools
from collections.abc import Callable
from operator import itemgetter
from typing import Any

from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import core_schema

from toolturn._util.schemas import Schema
from toolturn.core.answers import FIELDS, TAG
from toolturn.tools.structure import distinct

_NOT_SCHEMAS = frozenset({"default", "metadata", "serialization", "expected", "members", "config"})
_MAY_BE_OBJECT = frozenset({"model", "dataclass", "typed-dict", "definition-ref"})


def rewritten(node: Any, change: Callable[[Any, Any], Any]) -> Any:
    """With `change(original, new)` in place of each schema. What is unchanged is not copied."""
    if type(node) in (list, tuple):
        items = [rewritten(item, change) for item in node]
        return node if all(a is b for a, b in zip(node, items, strict=True)) else type(node)(items)
    if type(node) is not dict:
        return node
    is_schema = isinstance(node.get("type"), str)  # and not, say, a model's fields by name
    new = {
        key: item if is_schema and key in _NOT_SCHEMAS else rewritten(item, change)
        for key, item in node.items()
    }
    if all(new[key] is item for key, item in node.items()):
        new = node
    return change(node, new) if is_schema else new


def validating_tables(_: Any, node: Any) -> Any:
    """A SQLModel table class validates nothing in its `__init__`, which pydantic relies on."""
    if node["type"] != "model" or not hasattr(node["cls"], "_sa_class_manager"):
        return node
    fields_only = {**node, "custom_init": False}
    reference = fields_only.pop("ref", None)
    return core_schema.no_info_after_validator_function(_mapped, fields_only, ref=reference)


def listing_iterables(_: Any, node: Any) -> Any:
    """pydantic checks an `Iterable` only as it is read, and the first reader uses it up."""
    return {**node, "type": "list"} if node["type"] == "generator" else node


def _mapped(validated: Any) -> Any:
    """The same object, made so that SQLAlchemy knows of it."""
    kind = type(validated)
    instance = kind(**{name: vars(validated)[name] for name in kind.model_fields})
    object.__setattr__(instance, "__pydantic_fields_set__", validated.model_fields_set)
    return instance


class UnionFinder(GenerateJsonSchema):
    """Notes the unions of object types while it writes a schema."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self._unions: list[tuple[Any, list[Schema]]] = []

    def union_schema(self, schema: Any) -> Schema:
        choices = _choices(schema)
        if sum(map(_may_be_object, choices)) > 1:
            members = [dict(self.generate_inner(choice)) for choice in choices]
            self._unions.append((schema, members))
        return super().union_schema(schema)

    def unions(self) -> list[tuple[Any, list[Schema]]]:
        """Each union's core schema, with the JSON Schema of each member."""
        return [(node, list(map(self.resolve_ref_schema, found))) for node, found in self._unions]


def _choices(union: Any) -> list[Any]:
    return [choice[0] if isinstance(choice, tuple) else choice for choice in union["choices"]]


def _may_be_object(node: Any) -> bool:
    return node["type"] in _MAY_BE_OBJECT or ("schema" in node and _may_be_object(node["schema"]))


def _object_pairs(members: list[Schema]) -> Any:
    return itertools.combinations([member for member in members if "properties" in member], 2)


def twins(members: list[Schema]) -> list[str]:
    """The names of two members that take just the same objects, if there are such."""

    def shape(member: Schema) -> Any:
        fields = {
            name: {key: value for key, value in field.items() if key != "description"}
            for name, field in member["properties"].items()
        }
        return fields, set(member.get("required", ()))

    for one, other in _object_pairs(members):
        if shape(one) == shape(other):
            return [one.get("title", "one"), other.get("title", "another")]
    return []


def overlap(members: list[Schema]) -> bool:
    """Whether some object might fit two members."""
    return any(itertools.starmap(_may_both_fit, _object_pairs(members)))


def _may_both_fit(one: Schema, other: Schema) -> bool:
    needed = {*one.get("required", ()), *other.get("required", ())}
    ours, theirs = one["properties"], other["properties"]
    if not needed <= ours.keys() & theirs.keys():
        return False
    return not any(_exclude_each_other(ours[name], theirs[name]) for name in needed)


def _exclude_each_other(one: Schema, other: Schema) -> bool:
    ours, theirs = ([s["const"]] if "const" in s else s.get("enum") for s in (one, other))
    if ours and theirs:
        return not any(value in theirs for value in ours)
    kinds = {one.get("type"), other.get("type")}
    return len(kinds) == 2 and None not in kinds and kinds != {"integer", "number"}


def tagging(unions: dict[int, list[Schema]], original: Any, node: Any) -> Any:
    """In the unions with these ids, each object travels beside the name of its type."""
    if id(original) not in unions:
        return node
    members = unions[id(original)]
    names = distinct(member.get("title", "Object") for member in members)
    choices = [
        _tagged(name, choice) if "properties" in member else choice
        for name, member, choice in zip(names, members, _choices(node), strict=True)
    ]
    return {**node, "choices": choices}


def _tagged(name: str, member: Any) -> Any:
    fields = {TAG: core_schema.literal_schema([name]), FIELDS: member}
    both = core_schema.typed_dict_schema(
        {key: core_schema.typed_dict_field(schema) for key, schema in fields.items()}
    )
    return core_schema.no_info_after_validator_function(itemgetter(FIELDS), both)


def with_tags(root: Any, unions: list[tuple[Any, list[Schema]]]) -> Any:
    unclear = {id(node): members for node, members in unions if overlap(members)}
    return rewritten(root, functools.partial(tagging, unclear)) if unclear else root
