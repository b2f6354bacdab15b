"""An argument as a matcher sees it: what its schema allows, and the forms that its value took."""

import contextlib
import dataclasses
import datetime
import functools
from decimal import Decimal
from ipaddress import IPv6Address
from typing import Any
from uuid import UUID

from toolturn._util.schemas import Schema, closes_itself
from toolturn.quality.evaluating.yaml_files import Bare, typed
from toolturn.quality.schemas import COMBINERS, parts_of, types_of

ABSENT: Any = object()

_FORMATS: dict[str, type] = {
    "date-time": datetime.datetime,
    "date": datetime.date,
    "time": datetime.time,
    "duration": datetime.timedelta,
    "ipv6": IPv6Address,
    **dict.fromkeys(("uuid", *(f"uuid{version}" for version in range(1, 9))), UUID),
}


@functools.cache
def _reader(kind: type) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(kind).validate_python


class Field:
    """One place in a tool's schema. Where the schema is unclear, anything is allowed."""

    def __init__(self, node: Any, root: Schema) -> None:
        self._root = root
        self._parts = parts_of(node, root)
        # A valid value fits at least one of these.
        self._branches = [p for p in self._parts if p.keys().isdisjoint((*COMBINERS, "$ref"))]
        self.types = types_of(self._parts)

    def allows(self, *types: str) -> bool:
        return any(_may_be(branch, *types) for branch in self._branches)

    def same_text(self, one: str, other: str) -> bool:
        """A time, say, has several spellings."""
        for part in self._parts:
            if kind := _FORMATS.get(str(part.get("format"))):
                with contextlib.suppress(ValueError):
                    if _reader(kind)(str(one)) == _reader(kind)(other):
                        return True
        return one == other

    @property
    def default(self) -> Any:
        return next((part["default"] for part in self._parts if "default" in part), ABSENT)

    @property
    def options(self) -> list[Any] | None:
        """Every value that it can have, where they are listed."""
        found = []
        for branch in self._branches:
            if "const" in branch:
                found.append(branch["const"])
            elif "enum" in branch:
                found += branch["enum"]
            elif branch.get("type") != "null":
                return None
        return found

    @property
    def keys(self) -> list[str]:
        return [key for part in self._parts for key in part.get("properties", ())]

    def at(self, key: str) -> "Field | None":
        """None where an object here cannot have that key."""
        found = [p["properties"][key] for p in self._parts if key in p.get("properties", ())]
        for branch in self._branches:
            if _may_be(branch, "object") and key not in branch.get("properties", ()):
                found += self._unlisted(branch)
        return Field({"anyOf": found}, self._root) if found else None

    def _unlisted(self, branch: Schema) -> list[Any]:
        """The schemas that an unlisted key may fall under."""
        if branch is self._root and closes_itself(branch):
            return []
        others = branch.get("additionalProperties", True)
        patterned = list(branch.get("patternProperties", {}).values())
        return patterned if others is False else [*patterned, others]

    @property
    def item(self) -> "Field":
        arrays = (branch for branch in self._branches if _may_be(branch, "array"))
        items = [True if "prefixItems" in array else array.get("items") for array in arrays]
        return Field({"anyOf": items}, self._root)


ANY_FIELD = Field({}, {})


def _may_be(branch: Schema, *types: str) -> bool:
    return "type" not in branch or not types_of([branch]).isdisjoint(types)


@dataclasses.dataclass(frozen=True)
class Argument:
    """A call's arguments, or any part of them."""

    field: Field
    sent: Any
    received: Any
    """What the tool's own validation made of it. Absent too where an alias renames it."""

    @functools.cached_property
    def value(self) -> Any:
        """What the tool would be given."""
        candidates = self.received, self.sent, self.field.default
        return next((value for value in candidates if value is not ABSENT), ABSENT)

    @property
    def forms(self) -> list[Any]:
        """A date, say, may be expected as it was sent or as the tool gets it."""
        forms = [form for form in (self.value, self.sent) if form is not ABSENT]
        if "number" in self.field.types and isinstance(self.value, str):  # as a Decimal travels
            if isinstance(number := typed(Bare(self.value)), Decimal):
                forms.append(number)
        return forms

    def at(self, key: str) -> "Argument":
        def inside(value: Any) -> Any:
            return value.get(key, ABSENT) if isinstance(value, dict) else ABSENT

        return Argument(self.field.at(key) or ANY_FIELD, inside(self.sent), inside(self.value))

    @property
    def items(self) -> "list[Argument] | None":
        if not isinstance(self.value, list):
            return None
        is_aligned = isinstance(self.sent, list) and len(self.sent) == len(self.value)
        pairs = zip(self.sent if is_aligned else self.value, self.value, strict=True)
        field = self.field.item
        return [Argument(field, sent, received) for sent, received in pairs]
