"""`lint`: what makes tools hard for a model to use."""

import os
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from toolturn._util.blocking import block
from toolturn._util.options import as_list
from toolturn.errors import UsageError
from toolturn.quality._internal import ToolRegistry, upfront_names
from toolturn.quality.declarations import SHAPES, declarations_in, is_json_file, read_declarations
from toolturn.quality.linting import neighbours, parameters, purpose, steering, validity
from toolturn.quality.linting.findings import RULES, Finding, Subject
from toolturn.quality.spelling import suggestion

__all__ = ["Finding", "alint", "lint"]


def lint(tools: Any, *, ignore: Iterable[str] = (), dialect: str | None = None) -> list[Finding]:
    """Lint tools, functions, toolsets, declarations or JSON files of them, as one set.

    Returns the findings by tool, with each tool's errors and warnings before its notes.

    Args:
        tools: One of those, or a list of them.
        ignore: Rules to silence, each `RULE` or `RULE:TOOL`, where `*` matches anything.
        dialect: The dialect that the declarations are meant to be in.
    """
    return block(lambda: alint(tools, ignore=ignore, dialect=dialect))


async def alint(
    tools: Any, *, ignore: Iterable[str] = (), dialect: str | None = None
) -> list[Finding]:
    """The async form of `lint`, with the same arguments."""
    ignored = _parse_ignore(ignore)
    if dialect is not None and dialect not in SHAPES:
        raise UsageError(f"Unknown dialect {dialect!r}. The dialects: {', '.join(SHAPES)}.")
    subjects: list[Subject] = []
    findings: list[Finding] = []
    declared, live = _split_sources(tools)
    for declarations in declared:
        read, misshapen = validity.read_subjects(declarations, dialect)
        subjects += read
        findings += misshapen
    subjects += await _live_subjects(live)
    if not (subjects or findings):
        raise UsageError("There are no tools to lint.")
    for subject in subjects:
        errors = list(validity.check(subject))
        findings += [*errors, *purpose.check(subject)]
        if not any(error.rule == "invalid-schema" for error in errors):
            findings += [*parameters.check(subject), purpose.token_cost(subject)]
    findings += [*neighbours.check(subjects), *steering.check(subjects)]
    order = {subject.name: position for position, subject in enumerate(subjects)}

    def is_ignored(found: Finding) -> bool:
        return any(found.rule == rule and fnmatchcase(found.tool, name) for rule, name in ignored)

    def rank(found: Finding) -> tuple[int, bool]:
        return order.get(found.tool, len(order)), not found.fails

    unique = dict.fromkeys(findings)
    return sorted((found for found in unique if not is_ignored(found)), key=rank)


def _parse_ignore(ignore: Iterable[str]) -> list[tuple[str, str]]:
    entries = ",".join([ignore] if isinstance(ignore, str) else ignore).split(",")
    found = []
    for entry in filter(str.strip, entries):
        rule, _, name = entry.strip().partition(":")
        if rule not in RULES:
            raise UsageError(f"There is no rule {rule!r}. {suggestion(rule, RULES, 'rules')}")
        found.append((rule, name or "*"))
    return found


def _split_sources(given: Any) -> tuple[list[list[Any]], list[Any]]:
    """The declarations of each file and of the caller, and everything else."""
    declared: list[list[Any]] = [[]]
    live = []
    for item in as_list(given):
        if isinstance(item, str | os.PathLike):
            if not is_json_file(item):
                raise UsageError(f"{item} is not a JSON file. Import its tools, and pass those.")
            declared.append(read_declarations(Path(item)))
        elif isinstance(item, Mapping):
            declared[0] += declarations_in(dict(item))
        else:
            live.append(item)
    return declared, live


async def _live_subjects(sources: list[Any]) -> list[Subject]:
    # A registry each, so that a name used twice is a finding and not an exception.
    subjects: dict[object, Subject] = {}
    for source in sources:
        registry = ToolRegistry([source])
        await registry.refresh()
        tools = registry.all()
        upfront = upfront_names(registry)
        for tool in tools:
            subject = Subject(
                tool.name,
                tool.description,
                tool.schema,
                strict=bool(tool.declaration.strict),
                approval=bool(tool.approval or tool.external),
                reads=tool.effect == "read",
                untrusted=tool.options.get("untrusted"),
                has_targets=bool(tool.targets),
                upfront=tool.name in upfront,
                native=bool(tool.declaration.native),
            )
            subjects.setdefault((tool.name, id(tool.function)), subject)
    return list(subjects.values())
