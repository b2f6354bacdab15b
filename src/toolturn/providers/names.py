"""Tool names, parameter names and call ids as a provider accepts them."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from toolturn._util.schemas import Schema, nodes, transform
from toolturn.core.messages import Assistant, Declaration, ToolCall

_VALID_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
_VALID_ID = re.compile(r"[A-Za-z0-9_-]+")
_PLAIN_PARAMETER = re.compile(r"[A-Za-z0-9_.-]{1,64}")
_JSON_STRING = re.compile(r'("(?:[^"\\]|\\.)*+"?)(\s*+:)?', re.DOTALL)
_ALPHABET = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"


def _digest(text: str, length: int) -> str:
    return "".join(_ALPHABET[byte % 62] for byte in hashlib.sha256(text.encode()).digest()[:length])


def _sanitized_name(name: str) -> str:
    safe = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    return (safe if re.match("[A-Za-z_]", safe) else f"_{safe}")[:64]


class Names:
    """Provisional. Maps tools' own names to the names that are sent, and back.

    A name never changes once given, and a batch's order does not matter.
    """

    def __init__(
        self,
        given: dict[str, str] | None = None,
        renamed: Mapping[str, Mapping[str, str]] | None = None,
    ) -> None:
        self.renamed = renamed or {}
        """By tool, the name to send for each parameter that cannot go under its own."""
        self._to_wire = dict(given or {})
        self._to_own = {wire: own for own, wire in self._to_wire.items()}
        self.verbatim = {wire: own for wire, own in self._to_own.items() if own not in self.renamed}
        """By the name that is sent, the tools whose arguments can be shown as they arrive."""

    def extended(self, names: Iterable[str]) -> "Names":
        """A copy that also maps these names."""
        new = [name for name in dict.fromkeys(names) if name not in self._to_wire]
        wanted = {
            name: name if _VALID_NAME.fullmatch(name) else _sanitized_name(name) for name in new
        }
        claims = Counter(wanted.values())
        for name, wire in wanted.items():
            if wire in self._to_own or (wire != name and claims[wire] > 1):
                wanted[name] = f"{wire[:55]}_{_digest(name, 8)}"
        return Names(self._to_wire | wanted, self.renamed)

    def with_plain_parameters(self, tools: Iterable[Declaration]) -> "Names":
        """A copy that also maps those of these tools' parameters whose names are not plain."""
        renamed = dict(self.renamed)
        for tool in tools:
            own = (name for node, _ in nodes(tool.schema) for name in node.get("properties", ()))
            if odd := [name for name in own if not _PLAIN_PARAMETER.fullmatch(name)]:
                renamed[tool.name] = {name: _plain_parameter(name) for name in odd}
        return Names(self._to_wire, renamed)

    def wire_declaration(self, tool: Declaration) -> Declaration:
        """The declaration to send. Where a name loses its meaning, the description gives it."""
        name, description, schema = self.wire(tool.name), tool.description, tool.schema
        if name != tool.name and _letters(tool.name) not in _letters(name):
            description = _described_as(tool.name, description)
        if renamed := self.renamed.get(tool.name):
            from toolturn.providers.adapt.refs import gathered

            # Gathered first, since a reference may lead through a property's name.
            schema = transform(
                gathered(schema), lambda node: _with_properties_renamed(node, renamed)
            )
        return replace(tool, name=name, description=description, schema=schema)

    def with_wire_parameters(self, turn: Assistant) -> Assistant:
        """The turn with its calls' arguments under the names that the model knows."""
        parts = list(turn.parts)
        for position, part in enumerate(parts):
            if isinstance(part, ToolCall) and (renamed := self.renamed.get(part.name)):
                parts[position] = replace(part, arguments=_with_keys(part.arguments, renamed))
        return replace(turn, parts=tuple(parts))

    def own_call(self, call: ToolCall) -> ToolCall:
        """A call from the model, with the tool's own name and parameter names."""
        name = self.own(call.name)
        if renamed := self.renamed.get(name):
            to_own = {wire: own for own, wire in renamed.items()}
            return replace(call, name=name, arguments=_with_keys(call.arguments, to_own))
        return call if name == call.name else replace(call, name=name)

    def wire(self, name: str) -> str:
        """The name to send for a tool."""
        return self._to_wire.get(name) or _sanitized_name(name)

    def own(self, wire: str) -> str:
        """The tool's own name, for a name that the model used."""
        return self._to_own.get(wire, wire)

    def __contains__(self, wire: str) -> bool:
        return wire in self._to_own


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name))


def _described_as(name: str, description: str) -> str:
    return f"{name}: {description}" if description else name


def _plain_parameter(name: str) -> str:
    """Always with a digest, so that it meets no other parameter and no key of the model's own."""
    words = "_".join(re.findall("[A-Za-z0-9]+", name))
    return f"{words[:55] or 'p'}_{_digest(name, 6)}"


def _with_properties_renamed(node: Schema, renamed: Mapping[str, str]) -> Schema:
    def each(names: Iterable[str]) -> list[str]:
        return [renamed.get(name, name) for name in names]

    for name, child in node.get("properties", {}).items():
        if name in renamed and isinstance(child, dict):
            child["description"] = _described_as(name, child.get("description", ""))
    if isinstance(node.get("required"), list):
        node["required"] = each(node["required"])
    if needs := node.get("dependentRequired"):
        node["dependentRequired"] = {name: each(needed) for name, needed in needs.items()}
    for keyword in node.keys() & {"properties", "dependentRequired", "dependentSchemas"}:
        node[keyword] = dict(zip(each(node[keyword]), node[keyword].values(), strict=True))
    return node


def _with_keys(arguments: str, renamed: Mapping[str, str]) -> str:
    """Rename keys in JSON text. It is not parsed, since it may be broken and every digit counts."""

    def rename(found: re.Match[str]) -> str:
        string, colon = found.groups()
        try:
            new = renamed.get(json.loads(string)) if colon else None
        except ValueError:
            new = None
        return found[0] if new is None else json.dumps(new, ensure_ascii=False) + colon

    return _JSON_STRING.sub(rename, arguments)


def wire_id(call_id: str, max_length: int = 64, *, exactly: int | None = None) -> str:
    """The id itself where it fits, else a digest of it."""
    if exactly:
        fits = len(call_id) == exactly and call_id.isascii() and call_id.isalnum()
    else:
        fits = len(call_id) <= max_length and bool(_VALID_ID.fullmatch(call_id))
    return call_id if fits else _digest(call_id, exactly or 24)
