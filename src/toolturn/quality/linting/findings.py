"""The rules, what they look at and what they find."""

import dataclasses
import functools
from typing import Any, Literal

from msgspec import Struct

from toolturn.quality.linting import language

Severity = Literal["error", "warning", "note"]
EVERY_TOOL = "*"

RULES: dict[str, Severity] = {
    "invalid-schema": "error",
    "wrong-dialect": "error",
    "strict-refused": "error",
    "duplicate-name": "error",
    "required-unknown": "error",
    "no-description": "error",
    "required-mismatch": "warning",
    "vague-name": "warning",
    "not-verb-noun": "warning",
    "no-when-to-use": "warning",
    "no-when-not": "warning",
    "marketing": "warning",
    "lookalike": "warning",
    "undescribed-parameter": "warning",
    "missing-enum": "warning",
    "date-format": "warning",
    "id-format": "warning",
    "destructive-without-approval": "warning",
    "shell-tool": "warning",
    "undeclared-untrusted": "warning",
    "no-limit": "warning",
    "too-many-tools": "warning",
    "token-cost": "note",
}
"""Each rule's severity. A finding that the rule is less sure of is only a note."""


class Finding(Struct, frozen=True):
    """One problem that `lint` found, and how to fix it."""

    rule: str
    """The rule's name, as `ignore` takes it."""
    severity: Severity
    """`error`, `warning` or `note`."""
    tool: str
    """`*` for a finding about the whole set."""
    place: str
    """The part of the declaration, such as `description` or `parameters.city`."""
    message: str
    """What is wrong."""
    mend: str
    """How to fix it."""

    @property
    def fails(self) -> bool:
        """Whether it makes `toolturn lint` fail. A note does not."""
        return self.severity != "note"

    def __str__(self) -> str:
        return f"{self.tool}: {self.place}: {self.severity} {self.rule}: {self.message} {self.mend}"


def finding(
    rule: str, tool: str, place: str, message: str, fix: str, *, certain: object = True
) -> Finding:
    """A finding with its rule's severity, or a note where it is not `certain`."""
    severity: Severity = RULES[rule] if certain else "note"
    return Finding(rule, severity, tool, place, message, fix)


@dataclasses.dataclass(eq=False)
class Subject:
    """A tool as the rules see it. Its schema may be anything."""

    name: str
    description: str
    schema: Any
    strict: bool = False
    dialect: str | None = None
    """None for a `Tool`, whose schema toolturn adapts before sending it."""
    approval: bool | None = None
    """None for a bare declaration, which cannot say."""
    reads: bool = False
    untrusted: bool | None = None
    """None where it does not say."""
    has_targets: bool = False
    upfront: bool = True
    native: bool = False

    def __post_init__(self) -> None:
        self.description = language.plain_spaces(self.description)

    @functools.cached_property
    def name_words(self) -> list[str]:
        return language.name_words(self.name)

    @functools.cached_property
    def verb(self) -> str | None:
        return language.main_verb(self.name_words, self.description)

    @property
    def properties(self) -> dict[str, Any]:
        found = self.schema.get("properties") if isinstance(self.schema, dict) else None
        return found if isinstance(found, dict) else {}

    def found(
        self, rule: str, place: str, message: str, fix: str, *, certain: object = True
    ) -> Finding:
        return finding(rule, self.name, place, message, fix, certain=certain)
