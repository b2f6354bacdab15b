"""Reading declarations that may be in the wrong shape, and saying how they are wrong."""

import contextlib
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from toolturn._util.schemas import nodes
from toolturn._util.text import preview
from toolturn.quality.declarations import GEMINI_GROUPS
from toolturn.quality.linting.findings import Finding, Subject, finding
from toolturn.tools.declarations import read_declaration


class Shape(NamedTuple):
    outline: str
    schema_keys: tuple[str, ...]


_FLAT = Shape('{"type": "function", "name", "description", "parameters"}', ("parameters",))
SHAPES = {
    "openai-chat": Shape(
        '{"type": "function", "function": {"name", "description", "parameters"}}', ("parameters",)
    ),
    "openai-responses": _FLAT,
    "gemini-interactions": _FLAT,
    "anthropic": Shape('{"name", "description", "input_schema"}', ("input_schema",)),
    "gemini": Shape(
        '{"functionDeclarations": [{"name", "description", "parameters"}]}',
        ("parameters", "parametersJsonSchema", "parameters_json_schema"),
    ),
    "bedrock": Shape(
        '{"toolSpec": {"name", "description", "inputSchema": {"json"}}}', ("inputSchema",)
    ),
    "mcp": Shape('{"name", "description", "inputSchema"}', ("inputSchema",)),
}
_SCHEMA_KEYS = {key for shape in SHAPES.values() for key in shape.schema_keys}
_MISPLACED = {"properties", "required", "schema", "params", "arguments", "args", "parameter"}


def read_subjects(
    declarations: Sequence[Any], meant: str | None
) -> tuple[list[Subject], list[Finding]]:
    """One list goes to one provider, so without `meant`, its commonest dialect is the right one."""
    opened = [_opened(declaration) for declaration in declarations]
    counts = Counter(dialect for dialect, _ in opened if dialect)
    usual = meant or next((dialect for dialect, _ in counts.most_common(1)), "gemini")
    mend = f"Write it as {SHAPES[usual].outline}."
    subjects, findings = [], []
    for number, (outer, (dialect, body)) in enumerate(zip(declarations, opened, strict=True), 1):
        dialect = dialect or usual
        name = body.get("name") or (outer.get("name") if body else None)
        if not (isinstance(name, str) and name.strip()):
            message = f"This is not a declaration with a name: {preview(outer)}."
            findings.append(finding("wrong-dialect", f"#{number}", "declaration", message, mend))
            continue
        subject = _subject(name, body, dialect)
        problems = list(_problems(outer, body, dialect))
        if SHAPES[dialect] != SHAPES[usual]:
            others = f"{usual} is wanted" if meant else f"the others are in {usual}'s"
            problems = [f"It is in {dialect}'s shape, and {others}."]
        findings += [subject.found("wrong-dialect", "declaration", p, mend) for p in problems]
        subjects.append(subject)
    return subjects, findings


def _opened(outer: Any) -> tuple[str | None, dict[str, Any]]:
    """The dialect that a declaration's wrapping shows, if any, and what is inside it."""
    if not isinstance(outer, dict):
        return None, {}
    wrappers = {"function": "openai-chat", "toolSpec": "bedrock"}
    for key, dialect in (wrappers | dict.fromkeys(GEMINI_GROUPS, "gemini")).items():
        if key in outer:
            inner = outer[key]
            inner = inner[0] if dialect == "gemini" and isinstance(inner, list) else inner
            return dialect, inner if isinstance(inner, dict) else {}
    if outer.get("type") == "function":
        return "openai-responses", outer
    by_key = {"input_schema": "anthropic", "inputSchema": "mcp"}
    for key in outer:
        if key in _SCHEMA_KEYS:
            return by_key.get(key, "gemini"), outer
    return None, outer


def _schema(body: dict[str, Any]) -> Any:
    return next((body[key] for key in body if key in _SCHEMA_KEYS), None)


def _subject(name: str, body: dict[str, Any], dialect: str) -> Subject:
    schema = _schema(body)
    description = body.get("description")
    hints = body.get("annotations")
    with contextlib.suppress(TypeError, RecursionError):  # the schema's own rule reports it
        schema = read_declaration({"name": name, "parameters": schema}).schema
    return Subject(
        name,
        description if isinstance(description, str) else "",
        schema,
        strict=body.get("strict") is True,
        dialect=dialect,
        reads=isinstance(hints, dict) and hints.get("readOnlyHint") is True,
    )


def _problems(outer: dict[str, Any], body: dict[str, Any], dialect: str) -> Iterator[str]:
    wanted = SHAPES[dialect].schema_keys
    schema = _schema(body)
    for key in body:
        if key in _SCHEMA_KEYS and key not in wanted:
            yield f"It has {dialect}'s wrapping, where the schema is {wanted[0]}, not {key}."
        elif key in _MISPLACED and schema is None:
            yield f"No provider reads {key} here: the schema belongs under {wanted[0]}."
    if dialect in ("anthropic", "mcp", "bedrock") and schema is None:
        yield f"{dialect} needs {wanted[0]}, even for a tool with no parameters."
    if dialect == "openai-chat":
        if outer.get("type") != "function":
            yield 'It lacks "type": "function".'
        for key in sorted(outer.keys() & {"name", "description", "strict", *_SCHEMA_KEYS}):
            yield f"{key} belongs inside function."
    if isinstance(schema, dict) and (schema.keys() == {"json"}) != (dialect == "bedrock"):
        yield 'Bedrock, and no other dialect, wraps the schema in {"json": ...}.'
    kinds = (node.get("type") for node, _ in nodes(schema))
    if dialect != "gemini" and any(isinstance(kind, str) and not kind.islower() for kind in kinds):
        yield "Only Gemini takes types in capitals."
