"""Adapting a schema to what a target accepts, with its meaning kept.

Whatever the original accepts can still be sent. The original has the last word on what arrives.
"""

from typing import NamedTuple

from toolturn._util.schemas import Schema, closes_itself
from toolturn.errors import UsageError
from toolturn.providers.adapt.merge import Flattener, noted
from toolturn.providers.adapt.refs import body, gathered, inlined, pruned
from toolturn.providers.adapt.required import loosen_loops, require_all
from toolturn.providers.adapt.strict import obstacles, strict_cost
from toolturn.providers.adapt.subset import Subset
from toolturn.providers.adapt.targets import TARGETS, Rules, Target

__all__ = ["Adapted", "adapt", "strict_cost", "strict_obstacles"]

# "schema must have type 'object' and not have 'oneOf'/'anyOf'/'allOf'/'enum'/'not' at the top"
_COMBINING = frozenset({"anyOf", "oneOf", "allOf", "$ref"})
_NOT_AT_THE_ROOT = ("enum", "const", "not")


class Adapted(NamedTuple):
    schema: Schema
    strict: bool


def adapt(schema: Schema, target: str, *, strict: bool) -> Adapted:
    """`strict` asks for strict mode; the result says whether the schema could have it."""
    wanted = _target(target)
    sent, exact = _with_object_root(gathered(schema))
    if wanted.inlines:
        sent = inlined(sent)
    closed = {**sent, "additionalProperties": False} if closes_itself(schema) else sent
    if strict and exact and wanted.strict:
        strict_schema = _strict_form(closed, wanted.strict)
        if strict_schema:
            return Adapted(strict_schema, True)
    if wanted.always is None:
        return Adapted(sent, False)
    if wanted.always.spells_out_any:
        takes_nothing = schema.get("properties") == {} and not sent["properties"]
        sent = {"additionalProperties": False, **sent} if takes_nothing else closed
    sent = Subset(sent, wanted.always).schema
    if not wanted.always.required_recursion:
        loosen_loops(sent)
    return Adapted(sent, False)


def strict_obstacles(schema: Schema, target: str) -> list[str]:
    """Why the target's strict mode would refuse the schema as it is written, before adaptation."""
    rules = _target(target).strict
    return list(dict.fromkeys(obstacles(schema, rules))) if rules else []


def _target(name: str) -> Target:
    if name not in TARGETS:
        raise UsageError(f"There are no schema rules named {name!r}. Use {', '.join(TARGETS)}.")
    return TARGETS[name]


def _with_object_root(schema: Schema) -> tuple[Schema, bool]:
    """The schema as one plain object, and whether that says all that the original did."""
    exact = True
    if _COMBINING & schema.keys():
        flattener = Flattener(schema)
        root = flattener.one_object(body(schema))
        schema = pruned({**root, "$defs": schema.get("$defs", {})})
        exact = flattener.exact
    dropped = {keyword: schema.pop(keyword) for keyword in _NOT_AT_THE_ROOT if keyword in schema}
    schema |= {"type": "object", "properties": schema.get("properties", {})}
    return noted(schema, dropped), exact and not dropped


def _strict_form(schema: Schema, rules: Rules) -> Schema | None:
    if schema.get("additionalProperties") is not False:
        return None
    subset = Subset(schema, rules)
    if rules.all_required and not require_all(subset.schema, subset.null_by_default):
        return None
    if not subset.exact or any(obstacles(subset.schema, rules)):
        return None
    return subset.schema
