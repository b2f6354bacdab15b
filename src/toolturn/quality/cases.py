"""Eval cases, from files or from Python."""

import dataclasses
import difflib
import hashlib
import os
import random
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from toolturn.core.errors import ToolDefinitionError, UsageError
from toolturn.core.history import load_history
from toolturn.core.jsontext import encode, preview, well_formed
from toolturn.core.messages import Message
from toolturn.quality import bfcl
from toolturn.quality.expectations import Steps, from_cell, read_expectation, with_arguments
from toolturn.quality.files import Bare, Record, is_wrapper, key_name, read_records, suggestion
from toolturn.quality.matchers import as_data, typed
from toolturn.runtime.policy import as_list, at_least, log
from toolturn.tools.tool import Tool

_KEYS = ("input", "expect", "arguments", "results", "history", "instructions", "tools", "id", "tag")
_ALIASES = {
    **dict.fromkeys(("expected", "expected_tool"), "expect"),
    **dict.fromkeys(("args", "params", "parameters"), "arguments"),
    "prompt": "input",
    "category": "tag",
}
_REMARKS = ("note", "notes", "comment", "comments", "remarks", "description", "name")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Case:
    """A prompt and the calls that it should draw. Make one with `load_cases`."""

    id: str
    input: str
    expect: Steps
    results: Mapping[str, Any]
    """By tool, what the model is told when the case goes on after a call."""
    history: tuple[Message, ...]
    instructions: str
    tools: tuple[Tool, ...] | None
    """Offered in place of the eval's tools."""
    tag: str
    source: str


Source = str | os.PathLike[str] | Mapping[str, Any] | Case
Cases = Source | Iterable[Source]


def load_cases(cases: Cases, *, sample: int | None = None, seed: int = 0) -> list[Case]:
    """Cases from files (YAML, JSON Lines, CSV or BFCL's) or dicts.

    `sample` takes that many from each file, and from the dicts, the same ones for the same `seed`.
    """
    at_least("sample", sample, 1)
    groups: list[list[Case]] = [[]]
    sources = [cases] if isinstance(cases, str | os.PathLike | Mapping | Case) else cases
    for number, source in enumerate(sources, 1):
        if isinstance(source, str | os.PathLike):
            groups.append(_from_file(Path(source)))
        else:
            groups[0].append(
                source if isinstance(source, Case) else _case(source, f"Case {number}")
            )
    found: list[Case] = []
    for group in groups:
        count = min(sample or len(group), len(group))
        found += [group[i] for i in sorted(random.Random(seed).sample(range(len(group)), count))]
    if not found:
        raise UsageError("There are no cases.")
    return _with_unique_ids(found)


def _with_unique_ids(cases: list[Case]) -> list[Case]:
    seen: Counter[str] = Counter()
    for index, case in enumerate(cases):
        seen[case.id] += 1
        if seen[case.id] > 1:
            cases[index] = dataclasses.replace(case, id=f"{case.id}#{seen[case.id]}")
    return cases


def _from_file(path: Path) -> list[Case]:
    records = read_records(path, (*_KEYS, *_ALIASES))
    if len(records) == 1 and is_wrapper(whole := records[0][1]):
        items = enumerate(as_list(whole["cases"]), 1)
        return [_case(item, f"{path}, case {number}") for number, item in items]
    if records and bfcl.is_bfcl(records[0][1]):
        records = bfcl.as_cases(path, records)
    elif records and isinstance(records[0][1], tuple):
        records = _known_columns(path, records)
    cases = [_case(record, f"{path}, line {line}") for line, record in records]
    if not cases:
        raise UsageError(f"{path} holds no cases.")
    return cases


def _known_columns(path: Path, records: list[Record]) -> list[Record]:
    """A sheet may have columns of its own. One that looks like a misspelling is an error."""
    (line, header), *rows = records
    known = (*_KEYS, *_ALIASES, *_REMARKS)
    foreign = [name for name in header if not difflib.get_close_matches(name, known, 1, 0.7)]
    _fields(dict.fromkeys(n for n in header if n not in foreign), f"{path}, line {line}")
    if foreign:
        log.warning("%s: these columns are not read: %s.", path, ", ".join(foreign))
    return [(line, {k: v for k, v in row.items() if k not in foreign}) for line, row in rows]


def _fields(record: Any, source: str) -> dict[str, Any]:
    if not isinstance(record, Mapping):
        raise UsageError(f"{source}: a case has an input and an expect; this is {preview(record)}.")
    fields = {}
    for key, value in record.items():
        name = _ALIASES.get(key_name(key), key_name(key))
        if name not in _KEYS and name not in _REMARKS:
            hint = suggestion(name, (*_KEYS, "note"), "keys")
            raise UsageError(f"{source}: unknown key {key!r}. {hint}")
        if name in fields:
            raise UsageError(f"{source}: {name} is given twice.")
        fields[name] = value
    if "input" not in fields:
        raise UsageError(f"{source}: there is no input.")
    if "expect" not in fields:
        raise UsageError(f"{source}: there is no expect. Name a tool, or write none.")
    return fields


def _case(record: Any, source: str) -> Case:
    fields = _fields(record, source)
    try:
        if not (prompt := _text(fields, "input")):
            raise ValueError("the input is empty.")
        history = tuple(load_history(map(_turn, _structure(fields, "history", list) or ())))
        declared = _structure(fields, "tools", list)
        return Case(
            id=_text(fields, "id") or hashlib.sha256(encode([prompt, history])).hexdigest()[:8],
            input=prompt,
            expect=_expectation(fields),
            results=as_data(_structure(fields, "results", dict) or {}),
            history=history,
            instructions=_text(fields, "instructions"),
            tools=None if declared is None else tuple(map(_tool, declared)),
            tag=_text(fields, "tag"),
            source=source,
        )
    except (ValueError, ToolDefinitionError, RecursionError) as error:
        raise UsageError(f"{source}: {error}") from None


def _expectation(fields: Mapping[str, Any]) -> Steps:
    steps = read_expectation(fields["expect"])
    if not (arguments := _structure(fields, "arguments", dict)):
        return steps
    if [len(step) for step in steps] != [1]:
        raise ValueError("arguments goes with one expected tool. Put them inside expect instead.")
    return ((with_arguments(steps[0][0], arguments),),)


def _text(fields: Mapping[str, Any], key: str) -> str:
    value = fields.get(key)
    if not isinstance(value, str | int | float | None):
        raise ValueError(f"{key} is text, not a {type(value).__name__}. Put it in quotes.")
    return "" if value is None else well_formed(str(value)).strip()


def _structure(fields: Mapping[str, Any], key: str, kind: type[Any]) -> Any:
    value = typed(fields.get(key))
    if isinstance(value, str):
        value = from_cell(value, key) if value.strip() else None
    if not isinstance(value, kind | None):
        raise ValueError(f"{key} is {'a list' if kind is list else 'a mapping'}, not {value!r}.")
    return value


def _turn(given: Any) -> Any:
    """In YAML, `content: 42` is text."""
    if not isinstance(given, dict):
        return given
    content = given.get("content")
    is_text = isinstance(content, Bare) and typed(content) is not None
    return as_data(given) | ({"content": str(content)} if is_text else {})


def _tool(given: Any) -> Tool:
    if isinstance(given, Tool):
        return given
    return Tool.from_declaration(as_data(given), external=True)
