"""Tools as Python functions: their names in a program, and their typed stubs."""

import keyword
import re
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from toolturn import Tool
from toolturn._util.schemas import Schema, closes_itself, resolve
from toolturn._util.text import truncate
from toolturn.tools.mcp_declarations import WRAPPER, output_of

_RESERVED = frozenset(
    {"asyncio", "json", "print", "bool", "dict", "float", "int", "list", "str"}
    | {"Any", "Literal", "NotRequired", "TypedDict", "ToolError", "RuntimeError"}
)
_SCALARS = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}
_ANY_OBJECT = "dict[str, Any]"
_MAX_DEPTH = 10
_MAX_FIELDS = 120
"""For a function's parameters, and again for its result. Further objects are plain dicts."""
_MAX_CHOICES = 40


def python_names(names: Collection[str], reserved: Collection[str] = ()) -> dict[str, str]:
    """The names, by a distinct identifier for each. One that is usable stays as it is."""
    usable = {name for name in names if _is_identifier(name) and name not in reserved}
    found: dict[str, str] = {}
    for name in names:
        new = name
        if name not in usable:
            new = re.sub(r"[^A-Za-z0-9_]|^(?=\d)|^$", "_", name)
            while keyword.iskeyword(new) or new in usable or new in found or new in reserved:
                new += "_"
        found[new] = name
    return found


def _is_identifier(name: str) -> bool:
    return name.isascii() and name.isidentifier() and not keyword.iskeyword(name)


def functions_of(tools: Sequence[Tool]) -> dict[str, Tool]:
    """The tools, by their names in a program."""
    by_name = {tool.name: tool for tool in tools}
    return {new: by_name[name] for new, name in python_names(by_name, _RESERVED).items()}


def parameters_of(tool: Tool) -> dict[str, str]:
    """A tool's parameters, by their names in a program."""
    return python_names(tool.schema.get("properties") or {})


class Stubs:
    """The stubs of some functions. Only those for the model are `documented`."""

    def __init__(self, functions: dict[str, Tool], *, documented: bool) -> None:
        self._documented = documented
        self._taken = {*_RESERVED, *functions}
        self._classes: dict[tuple[tuple[str, str, str], ...], str] = {}
        self._root: Schema = {}
        self._fields_left = 0
        self._open: list[int] = []
        """The schemas that are being converted, outermost first."""
        stubs = [self._function(name, tool) for name, tool in functions.items()]
        self.type_names = list(self._classes.values())
        self.text = "\n".join([*(_class(n, fields) for fields, n in self._classes.items()), *stubs])

    def _function(self, name: str, tool: Tool) -> str:
        schema = self._root = tool.schema
        self._fields_left = _MAX_FIELDS
        parameters, notes = [], []
        for new, original in parameters_of(tool).items():
            node = schema["properties"][original]
            default = "" if original in schema.get("required", ()) else f" = {self._default(node)}"
            parameters.append(f"{new}: {self._type(node, original)}{default}")
            if note := self._note(node, 300):
                notes.append(f"{new}: {note}")
        if parameters:
            parameters.insert(0, "*")
        if not closes_itself(schema) and schema.get("additionalProperties") is not False:
            parameters.append("**more_: Any")
        self._fields_left = _MAX_FIELDS
        self._root, returned = _result_schema(tool)
        if self._documented and (returned_format := _format_of(returned)):
            notes.append(f"Returns: {returned_format}")
        head = f"async def {name}({', '.join(parameters)}) -> {self._type(returned, name)}:"
        about = "\n".join([tool.description.strip(), *notes]).strip()
        if not (self._documented and about):
            return f"{head} ..."
        indented = about.replace('"""', "'''").replace("\n", "\n    ")
        return f'{head}\n    """{indented}"""'

    def _default(self, node: Any) -> str:
        known = self._documented and isinstance(node, dict) and "default" in node
        return repr(node["default"]) if known and len(repr(node["default"])) <= 40 else "..."

    def _note(self, node: Any, length: int) -> str:
        if not (self._documented and isinstance(node, dict)):
            return ""
        form = _format_of(node)
        about = truncate(" ".join(str(node.get("description") or form).split()), length)
        # A program that takes an amount for plain text would join or sort it as text.
        return f"{about} (decimal)" if form == "decimal" and about != form else about

    def _type(self, node: Any, hint: str) -> str:
        """Never narrower than the schema: the gate checks the rest."""
        if not isinstance(node, dict) or id(node) in self._open or len(self._open) > _MAX_DEPTH:
            return "Any"
        self._open.append(id(node))
        found = _union(self._members(node, hint))
        self._open.pop()
        return found

    def _members(self, node: Schema, hint: str) -> list[str]:
        choices = [node["const"]] if "const" in node else node.get("enum")
        if choices and len(choices) <= _MAX_CHOICES:
            if all(isinstance(choice, str | int | None) for choice in choices):
                return [f"Literal[{', '.join(map(repr, choices))}]"]
        parts = node.get("anyOf") or node.get("oneOf") or node.get("allOf")
        if "properties" in node and (parts or "$ref" in node):
            return ["Any"]
        if "$ref" in node:
            name = str(node["$ref"]).rpartition("/")[2]
            return [self._type(resolve(self._root, node["$ref"]), name)]
        if parts:
            self._fields_left -= len(parts)
            if self._fields_left < 0 or len(node.get("allOf", ())) > 1:
                return ["Any"]
            return [self._type(part, hint) for part in parts]
        kinds = node.get("type") or ("object" if "properties" in node else "any")
        return [
            self._of_kind(k, node, hint) for k in ([kinds] if isinstance(kinds, str) else kinds)
        ]

    def _of_kind(self, kind: str, node: Schema, hint: str) -> str:
        if kind == "array":
            items = None if "prefixItems" in node else node.get("items")
            return f"list[{self._type(items, hint)}]"
        return self._object(node, hint) if kind == "object" else _SCALARS.get(kind, "Any")

    def _object(self, node: Schema, hint: str) -> str:
        properties, others = node.get("properties"), node.get("additionalProperties")
        if not properties:
            return f"dict[str, {self._type(others, hint)}]"
        if len(properties) > self._fields_left:
            return _ANY_OBJECT
        if not self._documented and (others or "patternProperties" in node):
            return _ANY_OBJECT  # a TypedDict would refuse the other keys
        self._fields_left -= len(properties)
        fields = []
        for key, child in properties.items():
            kind = self._type(child, key)
            kind = kind if key in node.get("required", ()) else f"NotRequired[{kind}]"
            fields.append((key, kind, self._note(child, 80)))
        if tuple(fields) not in self._classes:
            self._classes[tuple(fields)] = self._new_name(str(node.get("title") or hint))
        return self._classes[tuple(fields)]

    def _new_name(self, hint: str) -> str:
        words = re.findall("[A-Za-z][A-Za-z0-9]*", hint[:40])
        name = stem = "".join(word[0].upper() + word[1:] for word in words) or "Object"
        count = 1
        while name in self._taken or keyword.iskeyword(name):
            count += 1
            name = f"{stem}{count}"
        self._taken.add(name)
        return name


def _format_of(node: Any) -> str:
    """Such as `date`, which a bare `str` would hide. It may be in a union or a container."""
    if not isinstance(node, dict):
        return ""
    members = node.get("anyOf") or node.get("oneOf") or ()
    inner = [*members, node.get("items"), node.get("additionalProperties")]
    return str(node.get("format") or next(filter(None, map(_format_of, inner)), ""))


def _result_schema(tool: Tool) -> tuple[Schema, Any]:
    """The schema that references point into, and the part of it that describes the value."""
    if schema := getattr(tool.function, "output_schema", None):
        return schema, schema
    if output := output_of(tool):
        whole = output.schema
        return whole, whole["properties"][WRAPPER] if output.wrapped else whole
    is_text = tool.validator.return_type() is str
    return {}, {"type": "string"} if is_text else None


def _union(members: Iterable[str]) -> str:
    distinct = dict.fromkeys(members)
    return "Any" if "Any" in distinct or not distinct else " | ".join(distinct)


def _class(name: str, fields: Sequence[tuple[str, str, str]]) -> str:
    if all(_is_identifier(key) for key, _, _ in fields):
        lines = [f"    {key}: {kind}{_comment(note)}" for key, kind, note in fields]
        return "\n".join([f"class {name}(TypedDict):", *lines])
    lines = [f"    {key!r}: {kind},{_comment(note)}" for key, kind, note in fields]
    return "\n".join([f"{name} = TypedDict({name!r}, {{", *lines, "})"])


def _comment(note: str) -> str:
    return f"  # {note}" if note else ""
