"""Eval cases, from files or from Python."""

import dataclasses
import hashlib
import os
import random
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from toolturn import Tool
from toolturn._util.text import encode, fix_surrogates
from toolturn.errors import ToolDefinitionError, UsageError
from toolturn.messages import Message
from toolturn.quality._internal import load_history
from toolturn.quality.evaluating.answers import read_answer
from toolturn.quality.evaluating.bfcl import bfcl_records, is_bfcl
from toolturn.quality.evaluating.case_files import Unquoted, as_data, case_keys, read_records, typed
from toolturn.quality.evaluating.expectations import Steps, from_cell, read_expectation
from toolturn.quality.files import Record


@dataclasses.dataclass(frozen=True, kw_only=True)
class Case:
    """A prompt and the calls that it should draw. Make one with `load_cases`."""

    id: str
    """The case's own id, or else a hash of its input, history and instructions."""
    input: str
    """The prompt."""
    expect: Steps
    """Steps in order, each of calls in any order. Empty where no call is expected."""
    answer: tuple[Any, ...] = ()
    """Matchers for the text of the final answer. Empty where it is not checked."""
    results: Mapping[str, Any]
    """By tool, what the model is told after a call that does not end the case."""
    history: tuple[Message, ...]
    """The turns before the prompt."""
    instructions: str
    """Added to the eval's system prompt."""
    tools: tuple[Tool, ...] | None
    """Offered in place of the eval's tools."""
    tag: str
    """A group that the report scores apart."""
    source: str
    """Its file and line, for error messages."""


Source = str | os.PathLike[str] | Mapping[str, Any] | Case
Cases = Source | Iterable[Source]


def load_cases(cases: Cases, *, sample: int | None = None, seed: int = 0) -> list[Case]:
    """Cases from files (YAML, JSON Lines, CSV or BFCL's) or dicts.

    Args:
        cases: A path, a dict or a `Case`, or a list of them.
        sample: Take only this many from each file, and from the dicts.
        seed: The same seed takes the same sample.

    Raises:
        UsageError: For a bad file or case, with its line and cause.
    """
    check_count("sample", sample)
    given: list[Case] = []
    groups = [given]
    sources = [cases] if isinstance(cases, str | os.PathLike | Mapping | Case) else cases
    for number, source in enumerate(sources, 1):
        if isinstance(source, str | os.PathLike):
            groups.append(_from_file(Path(source)))
        elif isinstance(source, Case):
            given.append(source)
        else:
            given.append(_case(Record(f"Case {number}", source)))
    found = [case for group in groups for case in _sampled(group, sample, seed)]
    if not found:
        raise UsageError("There are no cases.")
    return _with_unique_ids(found)


def check_count(name: str, value: object) -> None:
    if value is not None and not (isinstance(value, int) and value >= 1):
        raise UsageError(f"{name} must be a whole number of at least 1, not {value!r}.")


def _sampled(cases: list[Case], count: int | None, seed: int) -> list[Case]:
    if count is None or count >= len(cases):
        return cases
    chosen = random.Random(seed).sample(range(len(cases)), count)
    return [cases[index] for index in sorted(chosen)]


def _with_unique_ids(cases: list[Case]) -> list[Case]:
    taken = {case.id for case in cases}
    seen: Counter[str] = Counter()
    for index, case in enumerate(cases):
        seen[case.id] += 1
        if seen[case.id] > 1:
            while (unique := f"{case.id}#{seen[case.id]}") in taken:
                seen[case.id] += 1
            cases[index] = dataclasses.replace(case, id=unique)
    return cases


def _from_file(path: Path) -> list[Case]:
    records = read_records(path)
    if not records:
        raise UsageError(f"{path} holds no cases.")
    if is_bfcl(records[0].value):
        records = bfcl_records(path, records)
    return [_case(record) for record in records]


def _case(record: Record) -> Case:
    try:
        if not isinstance(given := record.value, Mapping):
            raise ValueError(f"a case has an input and an expect; this is {given!r:.80}.")
        fields = dict(zip(case_keys(given), given.values(), strict=True))
        if not (prompt := _text(fields, "input")):
            raise ValueError("the input is empty.")
        turns = _structure(fields, "history", list) or ()
        history = tuple(load_history(map(_turn, turns)))
        instructions = _optional_text(fields, "instructions")
        digest = hashlib.sha256(encode([prompt, history]) + instructions.encode()).hexdigest()
        return Case(
            id=_optional_text(fields, "id") or digest[:8],
            input=prompt,
            expect=_expectation(fields),
            answer=read_answer(fields.get("answer")),
            results=as_data(_structure(fields, "results", dict) or {}),
            history=history,
            instructions=instructions,
            tools=_tools(_structure(fields, "tools", list)),
            tag=_optional_text(fields, "tag"),
            source=record.source,
        )
    except (ValueError, ToolDefinitionError) as error:
        raise UsageError(f"{record.source}: {error}") from None
    except RecursionError:
        raise UsageError(f"{record.source}: it is nested too deeply.") from None


def _expectation(fields: Mapping[str, Any]) -> Steps:
    steps = read_expectation(fields["expect"])
    if not (arguments := _structure(fields, "arguments", dict)):
        return steps
    if [len(step) for step in steps] != [1]:
        raise ValueError("arguments goes with one expected tool. Put them inside expect instead.")
    return ((steps[0][0].with_arguments(arguments),),)


def _text(fields: Mapping[str, Any], key: str) -> str:
    value = fields.get(key)
    if not isinstance(value, str | int | float | None):
        raise ValueError(f"{key} is text, not a {type(value).__name__}. Put it in quotes.")
    return "" if value is None else fix_surrogates(str(value)).strip()


def _optional_text(fields: Mapping[str, Any], key: str) -> str:
    return "" if typed(fields.get(key)) is None else _text(fields, key)


def _structure(fields: Mapping[str, Any], key: str, kind: type[Any]) -> Any:
    value = typed(fields.get(key))
    if isinstance(value, str):
        value = from_cell(value, key) if value.strip() else None
    if not isinstance(value, kind | None):
        raise ValueError(f"{key} is {'a list' if kind is list else 'a mapping'}, not {value!r}.")
    return value


def _turn(given: Any) -> Any:
    """In YAML, `content: 42` is text."""
    turn = as_data(given)
    content = given.get("content") if isinstance(given, dict) else None
    if isinstance(content, Unquoted) and typed(content) is not None:
        turn["content"] = str(content)
    return turn


def _tools(declared: list[Any] | None) -> tuple[Tool, ...] | None:
    if declared is None:
        return None
    tools = tuple(
        item if isinstance(item, Tool) else Tool.from_declaration(as_data(item), external=True)
        for item in declared
    )
    for name, count in Counter(tool.name for tool in tools).items():
        if count > 1:
            raise ValueError(f"two of its tools are named {name!r}.")
    return tools
