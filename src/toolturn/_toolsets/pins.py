"""Pinned definitions: a tool that has changed is withheld until a person accepts the change."""

import asyncio
import difflib
import hashlib
import json
import logging
import shlex
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from toolturn import Tool, Toolset
from toolturn.errors import UsageError

if TYPE_CHECKING:
    from toolturn.store import Store, StoreLocation

log = logging.getLogger("toolturn.mcp")

# Apart, so that a server which notes a change cannot overwrite an acceptance.
_PINNED, _CHANGED = "pinned:", "changed:"
_ADDRESS = "the address"
"""Pinned like a tool, where an API's description chooses its own server."""


class ToolChange(msgspec.Struct, frozen=True):
    """A tool whose definition is no longer the pinned one."""

    server: str
    """The name of the connection."""
    tool: str
    """The tool's name, or `the address` where an API's description has moved its server."""
    pinned: dict[str, Any]
    """The definition that was first seen, or last accepted."""
    offered: dict[str, Any]
    """The definition that the server gives now."""

    @property
    def id(self) -> str:
        """Names this very change, so that accepting it cannot accept a later one."""
        return _digest(self)[:16]

    @property
    def diff(self) -> str:
        """A unified diff of the two as JSON, with every invisible character spelt out."""
        before, after = _lines(self.pinned), _lines(self.offered)
        return "\n".join(difflib.unified_diff(before, after, "pinned", "offered", lineterm=""))


def tool_changes(store: "StoreLocation") -> list[ToolChange]:
    """The changed definitions that wait in a store for someone to accept them."""
    opened = _opened(store)
    changes = []
    for space in opened.record_spaces(_CHANGED):
        pinned = opened.records(_PINNED + space.removeprefix(_CHANGED))
        for key, data in opened.records(space).items():
            change = msgspec.json.decode(data, type=ToolChange)
            if pinned.get(key) != _canonical(change.offered):
                changes.append(change)
    return changes


def accept_changes(store: "StoreLocation", ids: Sequence[str]) -> list[ToolChange]:
    """Pin the new definitions of these changes, and return them. An unknown id accepts none."""
    opened = _opened(store)
    waiting = {change.id: change for change in tool_changes(opened)}
    ids = [ids] if isinstance(ids, str) else list(dict.fromkeys(ids))
    if unknown := [key for key in ids if key not in waiting]:
        raise UsageError(
            f"No change has the id {unknown[0]!r}. The tool may have changed again: "
            "see `toolturn mcp diff`."
        )
    accepted = [waiting[key] for key in ids]
    for change in accepted:
        space = _PINNED + _digest(change.server)
        opened.update_records(space, {_digest(change.tool): _canonical(change.offered)})
    return accepted


class _Checked(NamedTuple):
    """One value, so that every thread sees the three together."""

    listed: Sequence[Tool] | None
    unchanged: Sequence[Tool]
    withheld: dict[str, ToolChange]


class Pins:
    """Checks one server's tools against a store."""

    def __init__(self, store: "StoreLocation", server: str) -> None:
        self._store, self._server = _opened(store), server
        self._checked = _Checked(None, (), {})

    @property
    def withheld(self) -> dict[str, ToolChange]:
        """By the name that each would be mounted under."""
        return self._checked.withheld

    async def unchanged(self, listed: Sequence[Tool]) -> Sequence[Tool]:
        """The same object until it differs. The store is read again only while a change waits."""
        source, tools, withheld = self._checked
        if listed is source and not withheld:
            return tools
        changes = await asyncio.to_thread(self._compare, listed)
        if listed is not source or changes != withheld:
            tools = tuple(_without(changes, tool) for tool in listed if tool.name not in changes)
            self._checked = _Checked(listed, tools, changes)
        if new := [name for name, change in changes.items() if withheld.get(name) != change]:
            log.warning(
                "Tools of %r have changed, and are left out: %s. See `toolturn mcp diff %s`.",
                self._server,
                ", ".join(new),
                store_option(self._store),
            )
        return tools

    def _compare(self, listed: Sequence[Tool]) -> dict[str, ToolChange]:
        definitions = {tool.name: _definition(tool) for tool in listed}
        if address := next(filter(None, map(_address, listed)), None):
            definitions[_ADDRESS] = address
        changes = self._changes(definitions)
        if moved := changes.get(_ADDRESS):  # a new tool's calls would go there too
            return {tool.name: moved for tool in listed}
        return changes

    def _changes(self, definitions: dict[str, dict[str, Any]]) -> dict[str, ToolChange]:
        store, server = self._store, _digest(self._server)
        pinned, noted = store.records(_PINNED + server), store.records(_CHANGED + server)
        first_seen: dict[str, bytes] = {}
        to_note: dict[str, bytes | None] = {}
        changes = {}
        for mounted, definition in definitions.items():
            name, offered = definition["name"], _canonical(definition)
            key, note = _digest(name), None
            if key not in pinned:
                first_seen[key] = offered
            elif pinned[key] != offered:
                before, after = json.loads(pinned[key]), json.loads(offered)
                changes[mounted] = ToolChange(self._server, name, before, after)
                note = _canonical(changes[mounted])
            if noted.get(key) != note:
                to_note[key] = note
        if first_seen:
            store.update_records(_PINNED + server, first_seen)
        if to_note:
            store.update_records(_CHANGED + server, to_note)
        return changes


class PinnedToolset:
    """Any named toolset, without the tools that have changed."""

    def __init__(self, toolset: Toolset, pins: Pins) -> None:
        self._toolset, self.pins = toolset, pins

    async def list_tools(self) -> Sequence[Tool]:
        return await self.pins.unchanged(await self._toolset.list_tools())

    async def aclose(self) -> None:
        await self._toolset.aclose()


def upstream_definition(tool: Tool) -> dict[str, Any] | None:
    """A mounted MCP tool as its own server declares it. None for any other tool."""
    return getattr(tool.function, "mcp_definition", None)


def store_option(store: object) -> str:
    """How to name a store in a command that we suggest. A URL may hold a password."""
    return f"--store {shlex.quote(str(getattr(store, 'path', 'URL')))}"


def _opened(store: "StoreLocation") -> "Store":
    from toolturn.store import open_store

    return open_store(store)


def fingerprint(tool: Tool) -> str:
    """Of all that a pin holds. It is empty for the user's own tools, which are not pinned."""
    is_upstream = upstream_definition(tool) or hasattr(tool, "pinned_parts")
    return _digest([_definition(tool), _address(tool)]) if is_upstream else ""


def _without(withheld: Collection[str], tool: Tool) -> Tool:
    """A tool that tells of other tools, such as an API's, tells nothing of those withheld."""
    narrowed = getattr(tool.function, "without_tools", None)
    return narrowed(withheld) if narrowed and withheld else tool


def _definition(tool: Tool) -> dict[str, Any]:
    return upstream_definition(tool) or {
        "name": tool.name,
        "description": tool.description,
        "inputSchema": tool.schema,
        "annotations": {"readOnlyHint": tool.only_reads},
        **getattr(tool, "pinned_parts", dict)(),
    }


def _address(tool: Tool) -> dict[str, Any] | None:
    server = getattr(tool.function, "described_server", None)
    return None if server is None else {"name": _ADDRESS, "url": server}


def _canonical(value: object) -> bytes:
    return json.dumps(msgspec.to_builtins(value), sort_keys=True).encode()


def _digest(value: object) -> str:
    return hashlib.sha256(_canonical(value)).hexdigest()[:32]


def _lines(definition: dict[str, Any]) -> list[str]:
    return json.dumps(definition, indent=2, sort_keys=True).splitlines()
