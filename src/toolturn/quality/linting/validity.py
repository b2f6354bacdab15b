"""Rules about what a provider would refuse: a declaration's shape, and its schema."""

import contextlib
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from toolturn._util.schemas import nodes
from toolturn._util.text import preview, truncate
from toolturn.errors import ToolDefinitionError
from toolturn.quality._internal import SchemaValidator, adapt, read_declaration, strict_obstacles
from toolturn.quality.declarations import SCHEMA_KEYS, SHAPES, schema_in, unwrap
from toolturn.quality.linting.findings import Finding, Subject, finding

_MISPLACED = {"properties", "required", "schema", "params", "arguments", "args", "parameter"}


def read_subjects(
    declarations: Sequence[Any], wanted_dialect: str | None
) -> tuple[list[Subject], list[Finding]]:
    """One list goes to one provider, so by default its commonest dialect is the right one."""
    unwrapped = [unwrap(declaration) for declaration in declarations]
    counts = Counter(dialect for dialect, _ in unwrapped if dialect)
    commonest = counts.most_common(1)[0][0] if counts else "gemini"
    usual = wanted_dialect or commonest
    fix = f"Write it as {SHAPES[usual].outline}."
    subjects, findings = [], []
    for number, outer in enumerate(declarations, 1):
        dialect, body = unwrapped[number - 1]
        dialect = dialect or usual
        name = body.get("name") or (outer.get("name") if body else None)
        if not (isinstance(name, str) and name.strip()):
            message = f"This is not a declaration with a name: {preview(outer)}."
            findings.append(finding("wrong-dialect", f"#{number}", "declaration", message, fix))
            continue
        subject = _subject(name, body, dialect)
        problems = list(_shape_problems(outer, body, dialect))
        if SHAPES[dialect] != SHAPES[usual]:
            others = f"{usual} is wanted" if wanted_dialect else f"the others are in {usual}'s"
            problems = [f"It is in {dialect}'s shape, and {others}."]
        findings += [subject.found("wrong-dialect", "declaration", p, fix) for p in problems]
        subjects.append(subject)
    return subjects, findings


def _subject(name: str, body: dict[str, Any], dialect: str) -> Subject:
    schema = schema_in(body)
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


def _shape_problems(outer: dict[str, Any], body: dict[str, Any], dialect: str) -> Iterator[str]:
    wanted = SHAPES[dialect].schema_keys
    schema = schema_in(body)
    for key in body:
        if key in SCHEMA_KEYS and key not in wanted:
            yield f"It has {dialect}'s wrapping, where the schema is {wanted[0]}, not {key}."
        elif key in _MISPLACED and schema is None:
            yield f"No provider reads {key} here: the schema belongs under {wanted[0]}."
    if dialect in ("anthropic", "mcp", "bedrock") and schema is None:
        yield f"{dialect} needs {wanted[0]}, even for a tool with no parameters."
    if dialect == "openai-chat":
        if outer.get("type") != "function":
            yield 'It lacks "type": "function".'
        for key in sorted(outer.keys() & {"name", "description", "strict", *SCHEMA_KEYS}):
            yield f"{key} belongs inside function."
    if isinstance(schema, dict) and (schema.keys() == {"json"}) != (dialect == "bedrock"):
        yield 'Bedrock, and no other dialect, wraps the schema in {"json": ...}.'
    kinds = (node.get("type") for node, _ in nodes(schema))
    if dialect != "gemini" and any(isinstance(kind, str) and not kind.islower() for kind in kinds):
        yield "Only Gemini takes types in capitals."


def check(tool: Subject) -> Iterator[Finding]:
    if tool.dialect and (error := _schema_error(tool)):
        place, why = error
        fix = "Make it a valid JSON Schema of an object."
        yield tool.found(
            "invalid-schema", place, f"The schema is invalid: {truncate(why, 300)}.", fix
        )
    elif tool.strict:
        yield from _strictness(tool)


def _schema_error(tool: Subject) -> tuple[str, str] | None:
    import jsonschema_rs

    if tool.schema is None:
        return "parameters", "it is null"
    try:
        SchemaValidator(tool.name, tool.schema)
    except ToolDefinitionError as error:
        why = str(error).partition("cannot be used: ")[2]
    else:
        untyped = tool.schema and not tool.schema.keys() & {"type", "$ref"}
        why = 'it lacks "type": "object", with the parameters under "properties"'
        return ("parameters", why) if untyped else None
    try:
        if isinstance(tool.schema, dict) and "$schema" not in tool.schema:
            jsonschema_rs.meta.validate(tool.schema)
    except jsonschema_rs.ValidationError as error:
        path = ".".join(str(step) for step in error.instance_path if step != "properties")
        why = error.message  # it may be about another error than the validator's
        if error.instance_path[-1:] == ["type"]:
            kinds = "string, integer, number, boolean, array, object or null"
            why = f"{error.instance!r} is not a type; use {kinds}"
        return f"parameters.{path}".rstrip("."), why
    except ValueError:
        pass  # too deep to look into
    return "parameters", why


def _strictness(tool: Subject) -> Iterator[Finding]:
    target = "anthropic" if tool.dialect in ("anthropic", "bedrock") else "openai"
    schema = tool.schema or {"type": "object", "properties": {}, "additionalProperties": False}
    fix = "Change the schema, or turn strict off."
    if tool.dialect is None:  # toolturn fixes what it can before sending
        schema, is_strict = adapt(schema, target, strict=True)
        if not is_strict:
            open_ended = strict_obstacles(schema, target)[:3]
            message = f"It cannot be made strict, so it is sent without: {'; '.join(open_ended)}."
            yield tool.found("strict-refused", "parameters", message, fix)
        return
    for obstacle in strict_obstacles(schema, target):
        message = f"Strict mode ({target}) refuses it: {obstacle}."
        yield tool.found("strict-refused", "parameters", message, fix)
