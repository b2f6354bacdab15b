"""An operation's arguments: their schema, their validation, and the request that they make."""

import functools
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

from toolturn._util.schemas import Schema
from toolturn._util.text import preview
from toolturn.errors import ToolError
from toolturn.openapi import styles
from toolturn.openapi.bodies import Content, encode_body
from toolturn.openapi.errors import Unsendable
from toolturn.openapi.operations import BODY, VARIABLE, Body, Operation, Parameter
from toolturn.openapi.routes import Routes, check_segment, split_template
from toolturn.openapi.schemas import (
    FILE,
    Converter,
    Use,
    alternatives,
    flattened,
    property_schemas,
)

_IDEMPOTENCY_HEADER = re.compile(r"(?i)([\w-]+[-_])?idempoten(cy|ce|t)([-_]?(key|token|id))?")
_IN_TEMPLATES = "/%:@!$&'()*+,;="
_PROTOCOL_HEADERS = frozenset(
    {"accept", "accept-encoding", "authorization", "connection", "content-encoding", "cookie"}
    | {"content-length", "content-type", "expect", "host", "proxy-authorization", "te", "upgrade"}
    | {"transfer-encoding", "x-http-method", "x-http-method-override", "x-method-override"}
)


@dataclass(slots=True)
class Request:
    """A request without its host and credentials. Its path and pairs' values are escaped."""

    method: str
    path: str
    query: list[styles.Pair] = field(default_factory=list)
    headers: dict[str, str] = field(default_factory=dict)
    cookies: list[styles.Pair] = field(default_factory=list)
    body: Content | None = None

    @property
    def target(self) -> str:
        joint = "&" if "?" in self.path else "?"
        return self.path + (joint + styles.query_text(self.query) if self.query else "")


class Arguments:
    """`hidden` are the places and lower-case names of the parameters that the application sets."""

    def __init__(
        self,
        operation: Operation,
        hidden: Collection[tuple[str, str]],
        converters: Callable[[Use], Converter],
        routes: Routes,
    ) -> None:
        self.operation = operation
        self._hidden, self._routes = hidden, routes
        is_upload = operation.body and operation.body.kind in ("multipart", "raw")
        self.converter = converters("upload" if is_upload else "request")
        self.idempotency_header: Parameter | None = None
        self.parameters: dict[str, Parameter] = {}
        for parameter in operation.parameters:
            if parameter.place == "header" and _IDEMPOTENCY_HEADER.fullmatch(parameter.name):
                self.idempotency_header = parameter
            elif not self._is_hidden(parameter.place, parameter.name):
                self.parameters[self._free_name(parameter)] = parameter
        self.names = [*self.parameters, *([BODY] if operation.body else [])]

    def _is_hidden(self, place: str, name: str) -> bool:
        is_protocol = place == "header" and name.lower() in _PROTOCOL_HEADERS
        return is_protocol or (place, name.lower()) in self._hidden

    def _free_name(self, parameter: Parameter) -> str:
        name = parameter.name
        while name in self.parameters or (name == BODY and self.operation.body):
            name += f"_{parameter.place}"
        return name

    @functools.cached_property
    def schema(self) -> Schema:
        """Its references are the converter's."""
        parts: dict[str, Parameter | Body] = dict(self.parameters)
        if self.operation.body and not self._has_empty_body():
            parts[BODY] = self.operation.body
        return {
            "type": "object",
            "properties": {name: self._schema_of(part) for name, part in parts.items()},
            "required": [name for name, part in parts.items() if part.required],
            "additionalProperties": False,
        }

    def _has_empty_body(self) -> bool:
        """An optional body that can hold nothing, as generated descriptions give to each GET."""
        assert self.operation.body
        shape = flattened(self._schema_of(self.operation.body), self.converter)
        is_closed = shape.get("additionalProperties") is False
        has_fields = shape.get("properties") or "patternProperties" in shape
        return is_closed and not has_fields and not self.operation.body.required

    def _schema_of(self, part: Parameter | Body) -> Schema:
        schema: Schema = self.converter.convert(part.schema) or {}
        about = part.description
        if isinstance(part, Body) and part.kind == "raw":
            shape = flattened(schema, self.converter)
            schema = schema if shape.get("type") == "string" else FILE
            about = f"Sent as {part.media_type}. {about}".strip()
        return schema | {"description": about} if about else schema

    def request(self, arguments: dict[str, Any]) -> Request:
        """Raises a `validation` `ToolError` for a value that would not stay data."""
        request = Request(self.operation.method, "")
        in_path: dict[str, str] = {}
        name = ""
        try:
            for name, parameter in self.parameters.items():
                value = arguments.get(name)
                if parameter.place == "path":
                    in_path[parameter.name] = styles.path_text(parameter, value)
                    check_segment(in_path[parameter.name])
                elif value is not None:
                    self._add(request, parameter, value)
            name = ", ".join(in_path)
            request.path = self._path(in_path)
            name = BODY
            if self.operation.body and BODY in arguments:
                request.body = encode_body(self.operation.body, arguments[BODY], self._is_file)
        except Unsendable as error:
            raise ToolError(f"{name}: {error}", kind="validation") from None
        return request

    def _add(self, request: Request, parameter: Parameter, value: Any) -> None:
        place = parameter.place
        if place == "header":
            request.headers[parameter.name] = styles.header_text(parameter, value)
            return
        if value in ([], {}) and parameter.style != "json" and not parameter.required:
            return
        found = styles.encoded_pairs(parameter, value)
        others = {p.name for p in self.operation.parameters if p.place == place}
        for key, _ in found:  # an object's keys become names
            if key != parameter.name and (key in others or self._is_hidden(place, key)):
                raise Unsendable(f"the key {preview(key)} is the name of another parameter")
        (request.query if place == "query" else request.cookies).extend(found)

    def _path(self, values: dict[str, str]) -> str:
        template, query = split_template(self.operation.path)

        def filled(text: str) -> str:
            pieces = VARIABLE.split(text)  # the odd ones are variables
            return "".join(
                values[piece] if index % 2 else quote(piece, safe=_IN_TEMPLATES)
                for index, piece in enumerate(pieces)
            )

        path = filled(template)
        if values:
            self._routes.check(self.operation.method, template, path)
        return f"{path}?{filled(query)}" if query else path

    def _is_file(self, name: str) -> bool:
        fields = property_schemas(self.schema["properties"][BODY], name, self.converter)
        shapes = alternatives({"anyOf": fields}, self.converter)
        return any(shape.get("anyOf") == FILE["anyOf"] for shape in shapes)
