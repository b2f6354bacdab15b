"""The single-turn Python categories of the Berkeley Function Calling Leaderboard."""

import functools
import re
from collections.abc import Mapping
from decimal import Decimal
from pathlib import Path
from typing import Any

from toolturn import Tool
from toolturn._util.schemas import Schema, transform
from toolturn._util.text import BadJSON, parse_arguments, preview
from toolturn.errors import UsageError
from toolturn.messages import ToolCall
from toolturn.quality.evaluating.expectations import Expected
from toolturn.quality.files import Record, read_json

_TYPES = {"dict": "object", "float": "number", "tuple": "array"}
_UNSCORED = re.compile("java|multi_turn|memory|web_search|live_relevance")
_IGNORED_IN_TEXT = str.maketrans("'", '"', " ,./-_*^")
_OPTIONAL = ""


class Accepted(Expected):
    """Each argument has a list of accepted values, and no other argument may be given."""

    def problem(self, call: ToolCall, tool: Tool) -> str | None:
        # Not validated: some of BFCL's accepted answers break their own schemas.
        try:
            sent = parse_arguments(call.arguments)
        except BadJSON as error:
            return f"The arguments are not one valid JSON object: {error}."
        properties = tool.schema.get("properties", {})
        for name in tool.schema.get("required", ()):
            if name not in sent:
                return f"{name}: missing"
        for name, value in sent.items():
            if name not in properties:
                return f"{name}: not expected"
            if isinstance(value, Decimal) and properties[name].get("type") == "integer":
                if not any(isinstance(option, float) for option in self.arguments.get(name, ())):
                    return f"{name}: expected an integer, got {value}"
        return _object_problem(self.arguments, sent)

    def check(self, tools: Mapping[str, Tool]) -> None:
        Expected(self.tool).check(tools)

    def as_json(self) -> dict[str, Any]:
        options = {name: {"$one_of": values} for name, values in self.arguments.items()}
        return {"tool": self.tool, "arguments": options}


def _object_problem(accepted: Mapping[str, Any], sent: dict[str, Any]) -> str | None:
    for name in {**sent, **accepted}:
        if name not in accepted:
            return f"{name}: not expected"
        options = accepted[name] if isinstance(accepted[name], list) else [accepted[name]]
        if name not in sent:
            if _OPTIONAL not in options:
                return f"{name}: missing"
        elif not any(_same(option, sent[name]) for option in options):
            return f"{name}: expected one of {preview(options)}, got {preview(sent[name])}"
    return None


def _same(option: Any, value: Any) -> bool:
    if isinstance(option, dict):
        return isinstance(value, dict) and _object_problem(option, value) is None
    if isinstance(option, list):
        same_length = isinstance(value, list) and len(option) == len(value)
        return same_length and all(map(_same, option, value))
    if isinstance(option, str):
        if option == _OPTIONAL and value == []:
            return True
        return isinstance(value, str) and _loose(option) == _loose(value)
    number = float(value) if isinstance(value, Decimal) else value
    return isinstance(option, bool) == isinstance(value, bool) and option == number


def _loose(text: str) -> str:
    return text.translate(_IGNORED_IN_TEXT).lower()


def is_bfcl(value: Any) -> bool:
    return isinstance(value, dict) and "id" in value and isinstance(value.get("question"), list)


def bfcl_records(path: Path, records: list[Record]) -> list[Record]:
    """The records of a BFCL file, as those of a case file."""
    answers = functools.cache(lambda: _answers(path))
    cases = []
    for source, record in records:
        try:
            category = re.sub(r"_[\d-]+$", "", record["id"])
            if _UNSCORED.search(category):
                raise UsageError(
                    f"{source}: BFCL's {category} cases cannot be scored. Use "
                    "simple_python, multiple, parallel, parallel_multiple, irrelevance "
                    "or their live_ forms."
                )
            truth = record.get("ground_truth", [] if "irrelevance" in category else None)
            if truth is None:
                truth = answers().get(record["id"])
            if truth is None:
                raise UsageError(f"{source}: possible_answer has no such id.")
            cases.append(Record(source, _case(record, category, truth)))
        except (LookupError, TypeError, AttributeError) as error:
            raise UsageError(f"{source}: this is not a BFCL case: {error!r}.") from None
    return cases


def _answers(path: Path) -> dict[Any, Any]:
    answers = path.parent / "possible_answer" / path.name
    if not answers.exists():
        raise UsageError(f"{path} is a BFCL file, and its answers are missing from {answers}.")
    try:
        return {record["id"]: record["ground_truth"] for record in read_json(answers)}
    except (LookupError, TypeError):
        raise UsageError(f"{answers}: each answer needs an id and a ground_truth.") from None


def _case(record: dict[str, Any], category: str, truth: list[dict[str, Any]]) -> dict[str, Any]:
    turns = record["question"][0]
    last = max((i for i, turn in enumerate(turns) if turn["role"] == "user"), default=0)
    functions = {function["name"]: function for function in record["function"]}.values()
    return {
        "id": record["id"],
        "tag": category,
        "input": turns[last]["content"].strip() or "(empty)",
        "history": [*turns[:last], *(t for t in turns[last + 1 :] if t["role"] == "system")],
        "tools": [{**f, "parameters": transform(f["parameters"], _standard)} for f in functions],
        "expect": [Accepted(name, {**values}) for call in truth for name, values in call.items()],
    }


def _standard(node: Schema) -> Schema:
    node.pop("optional", None)
    if node.get("type") == "any":
        del node["type"]
    elif isinstance(kind := node.get("type"), str):
        node["type"] = _TYPES.get(kind, kind)
    return node
