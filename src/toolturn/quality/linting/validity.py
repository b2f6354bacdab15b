"""Rules about what a provider would refuse in a schema."""

from collections.abc import Iterator

from toolturn._util.text import truncate
from toolturn.errors import ToolDefinitionError
from toolturn.providers.adapt import adapt, strict_obstacles
from toolturn.quality.linting.findings import Finding, Subject
from toolturn.tools.validation import SchemaValidator


def check(tool: Subject) -> Iterator[Finding]:
    if tool.dialect and (fault := _invalidity(tool)):
        place, why = fault
        mend = "Make it a valid JSON Schema of an object."
        yield tool.found(
            "invalid-schema", place, f"The schema is invalid: {truncate(why, 300)}.", mend
        )
    elif tool.strict:
        yield from _strictness(tool)


def _invalidity(tool: Subject) -> tuple[str, str] | None:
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
        why = error.message  # it may be of another fault than the validator's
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
    mend = "Change the schema, or turn strict off."
    if tool.dialect is None:  # toolturn mends what it can before sending
        schema, held = adapt(schema, target, strict=True)
        if not held:
            open_ended = strict_obstacles(schema, target)[:3]
            message = f"It cannot be made strict, so it is sent without: {'; '.join(open_ended)}."
            yield tool.found("strict-refused", "parameters", message, mend)
        return
    for obstacle in strict_obstacles(schema, target):
        message = f"Strict mode ({target}) refuses it: {obstacle}."
        yield tool.found("strict-refused", "parameters", message, mend)
