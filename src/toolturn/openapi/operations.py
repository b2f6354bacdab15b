"""A description's operations, in one form for every version. Their schemas stay as written."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from toolturn._toolsets.headers import HEADER_NAME
from toolturn._util.options import as_list
from toolturn._util.schemas import Schema
from toolturn._util.text import preview
from toolturn.openapi.document import Document
from toolturn.openapi.errors import Malformed
from toolturn.openapi.scalars import as_string, is_set, text_of

METHODS = ("get", "head", "post", "put", "patch", "delete", "options", "trace")
BODY = "body"
VARIABLE = re.compile(r"\{([^{}]+)\}")
FORM = "application/x-www-form-urlencoded"
MULTIPART = "multipart/form-data"
JSON = "application/json"

BodyKind = Literal["json", "form", "multipart", "raw"]

_DELIMITED = ("spaceDelimited", "pipeDelimited", "tabDelimited")
_STYLES = {  # the first is the default
    "path": ("simple", "label", "matrix", *_DELIMITED),
    "query": ("form", "deepObject", *_DELIMITED),
    "header": ("simple", *_DELIMITED),
    "cookie": ("form",),
}
_COLLECTION_FORMATS = {"ssv": "spaceDelimited", "pipes": "pipeDelimited", "tsv": "tabDelimited"}
_JSON_TYPE = re.compile(r"[\w.+-]+/([\w.+-]+[+-])?json")


@dataclass(slots=True)
class Parameter:
    """A parameter, or a field of a form."""

    name: str
    place: str
    style: str
    """One of OpenAPI's, Swagger's `tabDelimited`, or `json`."""
    explode: bool
    allow_reserved: bool = False
    required: bool = False
    description: str = ""
    schema: Any = True


@dataclass(slots=True)
class Body:
    kind: BodyKind
    media_type: str
    schema: Any
    required: bool
    description: str = ""
    encodings: dict[str, Any] = field(default_factory=dict)


_Known = dict[int, tuple[Schema, Parameter]]
"""Parameters are read once, since most are shared. Each source is kept, so that its id lasts."""


class Operation:
    """A method on a path. `read_inputs` must succeed before its inputs are used."""

    def __init__(
        self, document: Document, path: str, method: str, item: Schema, known: _Known
    ) -> None:
        self._known = known
        self.document, self.path, self.method = document, path, method.upper()
        self.source = document.follow(item[method], "an operation")
        self._shared_parameters = item.get("parameters")
        self.name = text_of(self.source, "operationId") or _made_up_name(method, path)
        tags = map(as_string, as_list(self.source.get("tags")))
        self.tags = [tag for tag in tags if isinstance(tag, str)]
        self.is_read = self.method in ("GET", "HEAD")
        self.parameters: list[Parameter] = []
        self.body: Body | None = None

    def __str__(self) -> str:
        return f"{self.method} {self.path}"

    @property
    def labels(self) -> list[str]:
        """What `allow` and the other options can select it by, besides its name."""
        methods = [f"method:{self.method}", f"method:{self.method.lower()}"]
        return [*methods, f"path:{self.path}", *(f"tag:{tag}" for tag in self.tags)]

    @property
    def description(self) -> str:
        texts = (text_of(self.source, key) for key in ("summary", "description"))
        return "\n".join(dict.fromkeys(filter(None, texts)))

    def read_inputs(self) -> None:
        """Raises `Malformed`."""
        declared = self._declared_parameters()
        in_body = [p for p in declared if p["in"] in ("body", "formData")]
        parameters = [self._parameter(p) for p in declared if p["in"] not in ("body", "formData")]
        in_path = {p.name: p for p in parameters if p.place == "path"}
        variables = dict.fromkeys(VARIABLE.findall(self.path))
        for name in in_path.keys() - variables.keys():
            if re.search(rf"[:<]{re.escape(name)}\b", self.path):  # as in Express or Flask
                raise Malformed(f"its path must write the parameter as {{{name}}}")
        self.parameters = [in_path.get(name) or _undeclared_variable(name) for name in variables]
        self.parameters += [p for p in parameters if p.place != "path"]
        self.body = self._swagger_body(in_body) if in_body else self._body()
        if self.body:
            self.document.check_schema(self.body.schema)

    def success(self) -> tuple[Any, list[str]]:
        """The schema of a successful JSON response, or None, and the names of its headers."""
        responses = self.document.follow(self.source.get("responses") or {}, "`responses`")
        schemas, headers = [], []
        for status, given in responses.items():
            if str(status).startswith("2"):
                response = self.document.follow(given, "a response")
                headers += list(_object(response, "headers"))
                forms = [f for t, f in _object(response, "content").items() if is_json(t)]
                holder = self.document.follow(forms[0] or {}, "content") if forms else response
                if "schema" in holder and holder["schema"] not in schemas:
                    schemas.append(holder["schema"])
        if len(schemas) > 1:
            return {"anyOf": schemas}, headers
        return next(iter(schemas), None), headers

    def _declared_parameters(self) -> list[Schema]:
        found = {}
        for listed in self._shared_parameters, self.source.get("parameters"):
            if not isinstance(listed, list | None):
                raise Malformed("its parameters must be a list")
            for given in listed or ():
                parameter = self.document.follow(given, "a parameter")
                name, place = parameter.get("name"), parameter.get("in")
                if type(name) is int:
                    name = str(name)
                    parameter = parameter | {"name": name}
                if not (name and isinstance(name, str) and isinstance(place, str)):
                    raise Malformed("a parameter needs a `name` and an `in`")
                found[place, name.lower() if place == "header" else name] = parameter
        return list(found.values())

    def _parameter(self, given: Schema) -> Parameter:
        if id(given) not in self._known:
            parameter = self._read_parameter(given)
            self.document.check_schema(parameter.schema)
            self._known[id(given)] = given, parameter
        return self._known[id(given)][1]

    def _read_parameter(self, given: Schema) -> Parameter:
        name, place = given["name"], given["in"]
        if place not in _STYLES:
            raise Malformed(f"the parameter {preview(name)} cannot be in {preview(place)}")
        if place in ("header", "cookie") and not HEADER_NAME.fullmatch(name):
            raise Malformed(f"{preview(name)} cannot be the name of a {place}")
        if self.document.is_swagger:
            parameter = styled(name, place, _swagger_encoding(given))
            parameter.schema = given.get("schema") or _swagger_schema(given)
        else:
            parameter = styled(name, place, given)
            in_swagger_form = "type" in given
            parameter.schema = given.get(
                "schema", _swagger_schema(given) if in_swagger_form else True
            )
        for media_type, form in list(_object(given, "content").items())[:1]:
            parameter.schema = self.document.follow(form or {}, "content").get("schema", True)
            parameter.style = "json" if is_json(media_type) else parameter.style
        parameter.required = place == "path" or is_set(given, "required")
        parameter.description = text_of(given, "description")
        return parameter

    def _body(self) -> Body | None:
        given = self.document.follow(self.source.get("requestBody") or {}, "its request body")
        content = _object(given, "content")
        if not content:
            return None
        media_type = min(content, key=_preference)
        form = self.document.follow(content[media_type] or {}, "content")
        body = self._typed_body(media_type, form.get("schema", True), given)
        for name, encoding in _object(form, "encoding").items():
            body.encodings[name] = self.document.follow(encoding, "an encoding")
            styled(name, "query", body.encodings[name])  # so that a bad style is found now
        return body

    def _swagger_body(self, parts: list[Schema]) -> Body:
        listed = self.source.get("consumes") or self.document.root.get("consumes")
        consumes = [str(media_type) for media_type in as_list(listed)]
        for part in parts:
            if part["in"] == "body":
                media_type = min(consumes or [JSON], key=_preference)
                return self._typed_body(media_type, part.get("schema", True), part)
        required = [part["name"] for part in parts if is_set(part, "required")]
        properties = {part["name"]: _swagger_schema(part) for part in parts}
        schema = {"type": "object", "properties": properties, "required": required}
        has_file = any(part.get("type") == "file" for part in parts)
        is_multipart = has_file or (MULTIPART in consumes and FORM not in consumes)
        form = {"required": bool(required)}
        body = self._typed_body(MULTIPART if is_multipart else FORM, schema, form)
        body.encodings = {part["name"]: _swagger_encoding(part) for part in parts}
        return body

    def _typed_body(self, media_type: str, schema: Any, given: Schema) -> Body:
        if not (isinstance(media_type, str) and re.fullmatch(r"[ -~]+", media_type)):
            raise Malformed(f"{preview(media_type)} is not a media type")
        kind = _kind(media_type)
        if "*" in media_type:  # a range, from which we must pick
            shape = self.document.follow(schema, "a schema") if isinstance(schema, dict) else {}
            is_data = kind == "json" or (shape and shape.get("type") not in ("string", "file"))
            kind, media_type = ("json", JSON) if is_data else ("raw", "application/octet-stream")
        required = is_set(given, "required")
        return Body(kind, media_type, schema, required, text_of(given, "description"))


def operations(document: Document) -> Iterator[Operation | Malformed]:
    """Each operation under a name of its own, or what is wrong in its place."""
    taken: dict[str, int] = {}
    known: _Known = {}
    for path, given in document.paths.items():
        if str(path).startswith("x-"):
            continue
        try:
            if not str(path).startswith("/"):
                raise Malformed("a path must begin with /")
            item = document.follow(given, "a path")
        except Malformed as error:
            yield Malformed(f"{path} is left out: {error}")
            continue
        for method in [key for key in item if str(key).lower() in METHODS]:
            try:
                operation = Operation(document, path, method, item, known)
            except Malformed as error:
                yield Malformed(f"{method.upper()} {path} is left out: {error}")
                continue
            wanted = operation.name
            while operation.name in taken:
                taken[wanted] += 1
                operation.name = f"{wanted}_{taken[wanted]}"
            taken[operation.name] = 1
            yield operation


def styled(name: str, place: str, given: Schema) -> Parameter:
    """A parameter with the style that `given` asks for."""
    style = given.get("style") or "simple"
    if style in ("simple", "form"):  # descriptions mix these up, and no place has both
        style = _STYLES[place][0]
    if style not in _STYLES[place]:
        raise Malformed(f"{preview(name)} cannot have the style {preview(style)}")
    explode = is_set(given, "explode", style == "form")
    return Parameter(name, place, style, explode, is_set(given, "allowReserved"))


def is_json(media_type: str) -> bool:
    return bool(_JSON_TYPE.fullmatch(_essence(media_type).replace("*", "any")))


def _essence(media_type: str) -> str:
    return str(media_type).partition(";")[0].strip().lower()


def _kind(media_type: str) -> BodyKind:
    kinds: dict[str, BodyKind] = {FORM: "form", MULTIPART: "multipart"}
    return "json" if is_json(media_type) else kinds.get(_essence(media_type), "raw")


def _preference(media_type: str) -> int:
    """Multipart comes before a form, since it can also carry files."""
    essence = _essence(media_type)
    if is_json(essence):
        return {JSON: 0, "application/merge-patch+json": 1}.get(essence, 2)
    return {MULTIPART: 3, FORM: 4, "*/*": 5}.get(essence, 6)


def _object(holder: Schema, key: str) -> dict[str, Any]:
    value = holder.get(key) or {}
    if not isinstance(value, dict):
        raise Malformed(f"`{key}` must be an object")
    return value


def _made_up_name(method: str, path: str) -> str:
    return "_".join(re.findall(r"[^\W_]+", f"{method.lower()} {path}"))


def _undeclared_variable(name: str) -> Parameter:
    return Parameter(name, "path", "simple", False, required=True, schema={"type": "string"})


def _swagger_schema(parameter: Schema) -> Schema:
    return {key: value for key, value in parameter.items() if key != "required"}


def _swagger_encoding(parameter: Schema) -> Schema:
    written = str(parameter.get("collectionFormat"))
    return {"style": _COLLECTION_FORMATS.get(written), "explode": written == "multi"}
