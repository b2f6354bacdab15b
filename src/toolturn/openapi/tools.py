"""An operation as a tool, which is converted only when it is declared or called."""

import functools
import json
from typing import Any

from toolturn import Preview, Tool
from toolturn._toolsets.rules import CONTEXT_KEYWORD
from toolturn._util.schemas import Schema
from toolturn._util.text import exact_json, truncate
from toolturn.errors import ToolDefinitionError, ToolError
from toolturn.messages import Declaration
from toolturn.openapi import responses, summary
from toolturn.openapi.arguments import Arguments
from toolturn.openapi.client import Client
from toolturn.openapi.credentials import Credentials
from toolturn.openapi.errors import Malformed, log
from toolturn.openapi.operations import BODY
from toolturn.openapi.scalars import is_set
from toolturn.openapi.schemas import Converter
from toolturn.providers.adapt import adapt
from toolturn.providers.adapt.targets import TARGETS
from toolturn.tools.validation import SchemaValidator, Validator

MAX_BYTES = 6500
"""For a name, a description and a schema."""
MAX_ADAPTED_BYTES = 7700
"""The same, as any dialect has rewritten them. The rest of 8 KB is for the dialect's wrapping."""
SEARCHED_BYTES = 2800
"""The aim in an API so large that ten of its tools are declared for each prompt."""
_MAX_DESCRIPTION_BYTES = 2000
_SEARCHED_TEXT = 150  # what follows is mostly about permissions, and alike for many operations
_NOT_ALLOWED = "False schema does not allow"


def description_of(arguments: Arguments, searched: bool) -> str:
    operation = arguments.operation
    route = truncate(str(operation), 200)
    if is_set(operation.source, "deprecated"):
        route += " (deprecated)"
    text = summary.shortened(operation.description, 400 if searched else 800)
    description = f"{text}\n{route}".strip()
    while len(json.dumps(description)) > _MAX_DESCRIPTION_BYTES:  # a script with long escapes
        description = truncate(description, len(description) // 2)
    return description


def _largest_adapted(schema: Schema) -> int:
    """Some targets have an object's properties repeated in each branch of its union."""
    rewriting = [name for name, target in TARGETS.items() if target.always]
    return max(len(json.dumps(adapt(schema, name, strict=False).schema)) for name in rewriting)


class OperationValidator(Validator):
    """Declares a summary, and validates against the whole."""

    def __init__(self, arguments: Arguments, description: str, searched: bool) -> None:
        self.arguments = arguments
        self.names = arguments.names
        self._description, self._searched = description, searched

    @functools.cached_property
    def declared(self) -> summary.Summary:
        taken = len(json.dumps([self.arguments.operation.name, self._description]))
        limit = MAX_BYTES - taken
        aim = SEARCHED_BYTES - taken if self._searched else limit
        attempts = [(detail, aim) for detail in summary.READABLE]
        attempts += [(detail, limit) for detail in (summary.TERSE, *summary.MINIMAL)]
        for found in summary.summaries(self.arguments.schema, self.arguments.converter, attempts):
            if taken + _largest_adapted(found.schema) <= MAX_ADAPTED_BYTES:
                return found
        return summary.Summary({"type": "object", "description": summary.MARK}, False)

    @functools.cached_property
    def schema(self) -> Schema:  # type: ignore[override]
        return self.declared.schema

    @functools.cached_property
    def _whole(self) -> SchemaValidator:
        operation = self.arguments.operation
        try:
            whole = self.arguments.converter.whole(self.arguments.schema)
            return SchemaValidator(operation.name, whole)
        except ToolDefinitionError as error:
            log.warning("%s cannot be called. %s", operation, error)
            raise ToolError(f"Not sent, since the arguments cannot be checked. {error}") from None

    def check(self, arguments: dict[str, Any]) -> tuple[Any, Any]:
        values, problems = self._whole.check(arguments)
        for path, what in problems.items():
            if what.startswith(_NOT_ALLOWED):
                problems[path] = "it is read-only or not allowed, so leave it out"
        if not problems:
            self.arguments.request(values)  # so that nobody is asked to approve what cannot be sent
        return values, problems


class Handler:
    """Runs one operation. It names its API where two tools clash."""

    def __init__(
        self, arguments: Arguments, client: Client, credentials: Credentials, results: Converter
    ) -> None:
        self._arguments, self._client = arguments, client
        self._credentials, self._results = credentials, results

    async def __call__(self, /, **values: Any) -> Any:
        context = values.pop(CONTEXT_KEYWORD, None)
        return await self._client.call(self._arguments, values, self._credentials, context)

    @property
    def described_server(self) -> str | None:
        """For pins."""
        return self._client.described_server

    def preview(self, /, **values: Any) -> str | Preview:
        request = self._arguments.request(values)
        lines = [f"{request.method} {self._client.base_url or ''}{request.target}"]
        lines += [f"{name}: {value}" for name, value in request.headers.items()]
        lines += [f"Cookie: {name}={value}" for name, value in request.cookies]
        if request.body:
            lines += ["", exact_json(values[BODY])]
        text, server = "\n".join(lines), self.described_server
        return text if server is None else Preview(text, server)  # a move undoes the approval

    @functools.cached_property
    def output_schema(self) -> Schema | None:
        operation = self._arguments.operation
        try:
            source, headers = operation.success()
            if not source:
                return None
            operation.document.check_schema(source)
        except Malformed as error:
            log.warning("The response of %s has no usable schema: %s.", operation, error)
            return None
        return self._results.whole(responses.output_schema(self._results.convert(source), headers))

    def undeclared(self) -> dict[str, Any]:
        """For pins: what the declaration leaves out, yet shapes a request or reaches the model."""
        arguments, operation = self._arguments, self._arguments.operation
        sent_as = {
            name: f"{p.name} in {p.place}, {p.style}" + (", exploded" if p.explode else "")
            for name, p in arguments.parameters.items()
        }
        if operation.body:
            sent_as[BODY] = operation.body.media_type
        return {
            "request": f"{operation.method} {operation.path}",
            "sentAs": sent_as,
            "documentation": operation.description,
        }

    def __str__(self) -> str:
        return f"{self._arguments.operation} of {self._client.base_url}"


class OperationTool(Tool):
    function: Handler
    validator: OperationValidator

    @property
    def output_schema(self) -> Schema | None:
        """The JSON Schema of a successful call's value, if the description gives one."""
        return self.function.output_schema

    def pinned_parts(self) -> dict[str, Any]:
        """What is pinned beside the declaration, which may be only a summary."""
        parts = self.function.undeclared()
        if not self.validator.declared.is_whole:
            arguments = self.validator.arguments
            parts["wholeSchema"] = arguments.converter.whole(arguments.schema)
        return parts

    @property
    def searched(self) -> Declaration:
        """Its opening words, its route and its parameters' names, so ranking converts nothing."""
        text, _, route = self.description.rpartition("\n")
        names = {"properties": dict.fromkeys(self.validator.names, True)}
        return Declaration(self.name, f"{text[:_SEARCHED_TEXT]}\n{route}", names)
