"""Adapting a schema to what a target accepts, with its meaning kept."""

from typing import NamedTuple

from toolturn.core.schemas import Schema


class Adapted(NamedTuple):
    schema: Schema
    strict: bool


def adapt(schema: Schema, target: str, *, strict: bool) -> Adapted:
    """`strict` asks for strict mode; the result says whether the schema could have it."""
    plain = {key: value for key, value in schema.items() if key != "$schema"}
    return Adapted({**plain, "properties": plain.get("properties", {})}, False)
