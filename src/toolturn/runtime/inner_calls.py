"""The calls that one tool makes through `Context.call`.

A tool that paused or crashed is run again from its start. The calls that it has made before are
then answered from the journal, so none of them runs twice.
"""

import asyncio
import contextlib
import json
import time
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

import msgspec

from toolturn._util.text import exact_json
from toolturn.core.calls import Call, took_effect
from toolturn.core.events import CallRequested
from toolturn.core.messages import ToolCall, ToolResult
from toolturn.core.state import RunState
from toolturn.errors import NoEffect, OutcomeUnknown, ToolError
from toolturn.runtime.journal import Journal
from toolturn.tools.arguments import as_shown
from toolturn.tools.context import Paused
from toolturn.tools.registry import DeclaredTools
from toolturn.tools.serialization import to_jsonable
from toolturn.tools.tool import Tool

MAX_DEPTH = 5
MAX_INNER_CALLS = 10_000
"""In one run."""
_TICKS_TO_CATCH_UP = 5

Advance = Callable[[Call, bool], Awaitable[None]]
"""Puts a call through the gate. It then runs it, or with False only lists what it waits for."""
Spawn = Callable[[Coroutine[Any, Any, None], Tool | None], asyncio.Task[None]]
Key = tuple[str, str]


class InnerCalls:
    """For one attempt of the parent."""

    def __init__(
        self,
        parent: Call,
        journal: Journal,
        tools: DeclaredTools,
        advance: Advance,
        spawn: Spawn,
        concurrency: int,
    ) -> None:
        self._parent, self._journal, self._tools = parent, journal, tools
        self._advance, self._spawn = advance, spawn
        self._places = asyncio.Semaphore(concurrency)
        self._recorded = _by_key(parent.children)
        """What earlier attempts called, and this one has not yet."""
        self._reusable = _EarlierWrites(parent, journal.state)
        self._tasks: set[asyncio.Task[None]] = set()
        self._barrier: list[asyncio.Task[None]] = []
        """The latest call that runs alone."""
        self._since_barrier: list[asyncio.Task[None]] = []
        self._closed = False
        self.paused = False
        """One of the calls cannot finish now, so the parent must be run again later."""

    async def call(self, name: str, arguments: dict[str, Any]) -> Any:
        text = exact_json(to_jsonable(arguments))
        key, tool = _key(name, text), self._tools.get_inner(name)
        if not self._recorded.get(key):
            await self._check_new(name, tool)
        if self._closed:
            raise NoEffect(f"{name} was not run: the call that made it has ended.")
        recorded = self._recorded.get(key)
        call = recorded.popleft() if recorded else self._new(key, text, tool)
        if call.result is None:
            await asyncio.shield(self._start(call, tool))
        if call.result is None:
            raise Paused
        return value_of(call.result)

    async def _check_new(self, name: str, tool: Tool | None) -> None:
        parent, state = self._parent, self._journal.state
        if parent.depth >= MAX_DEPTH:
            raise NoEffect(f"{name} was not run: calls may be nested only {MAX_DEPTH} deep.")
        if state.inner_calls >= MAX_INNER_CALLS:
            raise NoEffect(f"{name} was not run: a run may make {MAX_INNER_CALLS:,} inner calls.")
        if tool is None or tool.only_reads:
            return
        if parent.attempt and parent.attempt.effect == "read" and tool.effect is not None:
            details = f"{name} was not run: {parent.name} is a read, so it may call no write."
            raise NoEffect(details, kind="permission")
        # Other branches of a `gather` may be about to repeat their calls.
        idle = 0
        while (left := self._writes_not_repeated()) and idle < _TICKS_TO_CATCH_UP:
            await asyncio.sleep(0)
            idle = idle + 1 if self._writes_not_repeated() == left else 0
        if left:
            self._closed = True
            raise NoEffect(
                f"{name} was not run: {parent.name} was resumed, and makes other calls than before."
            )

    def _writes_not_repeated(self) -> int:
        for key in [key for key, calls in self._recorded.items() if not calls]:
            del self._recorded[key]
        tools = {key: self._tools.get_inner(key[0]) for key in self._recorded}
        return sum(
            len(self._recorded[k]) for k, tool in tools.items() if tool and not tool.only_reads
        )

    def _new(self, key: Key, text: str, tool: Tool | None) -> Call:
        parent = self._parent
        call_id = f"{parent.id}-{len(parent.children) + 1}"
        reuses = self._reusable.take(key, text, tool)
        request = ToolCall(call_id, key[0], text)
        self._journal.record(CallRequested(time.time(), call_id, parent.id, request, reuses))
        return parent.children[-1]

    def _start(self, call: Call, tool: Tool | None) -> asyncio.Task[None]:
        """As in a round: writes run alone and in order, and the rest together."""
        alone = bool(tool and (tool.runs_alone or tool.external))
        after = [*self._barrier, *(self._since_barrier if alone else ())]
        task = self._spawn(self._in_turn(call, [t for t in after if not t.done()]), tool)
        if alone:
            self._barrier, self._since_barrier = [task], []
        else:
            self._since_barrier.append(task)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def _in_turn(self, call: Call, after: list[asyncio.Task[None]]) -> None:
        if after:
            await asyncio.wait(after)
        async with self._places:
            if self.paused or not self._closed:
                await self._advance(call, not self.paused)
                self.paused |= call.result is None

    async def close(self) -> None:
        """Start no more, and wait for what has started."""
        self._closed = True
        if self._tasks:
            await asyncio.wait(list(self._tasks))


def is_same_call(call: Call, name: str, arguments: dict[str, Any]) -> bool:
    return _key(call.name, call.request.arguments) == _key(name, exact_json(to_jsonable(arguments)))


def _key(name: str, text: str) -> Key:
    return name, msgspec.json.encode(json.loads(text), order="sorted").decode()


def _by_key(calls: list[Call]) -> dict[Key, deque[Call]]:
    found: dict[Key, deque[Call]] = defaultdict(deque)
    for call in calls:
        found[_key(call.name, call.request.arguments)].append(call)
    return found


class _EarlierWrites:
    """What this tool's earlier calls did before they failed. A corrected call must not redo it."""

    def __init__(self, parent: Call, state: RunState) -> None:
        self._reused = state.reused
        self._writes: dict[Key, deque[Call]] = defaultdict(deque)
        """Each by its arguments as they were written, and as it ran with them."""
        failed = [call for call in state.parents if call.name == parent.name and call.error]
        for write in (child for call in failed for child in call.children if took_effect(child)):
            self._writes[_key(write.name, write.request.arguments)].append(write)
            if (arguments := arguments_that_ran(write)) is not None:
                self._writes[_key(write.name, exact_json(arguments))].append(write)
        self._names = {name for name, _ in self._writes}

    def take(self, key: Key, text: str, tool: Tool | None) -> str | None:
        """The id of the same write, if no other call has taken its result."""
        if tool is None or tool.name not in self._names:
            return None
        keys = [key]
        with contextlib.suppress(ToolError):  # a default spelt out, or 5.0 for 5, is the same
            keys.append(_key(tool.name, exact_json(as_shown(tool.validator.validate(text)))))
        for writes in (self._writes.get(key) for key in keys):
            while writes:
                if (write := writes.popleft()).id not in self._reused:
                    return write.id
        return None


def arguments_that_ran(call: Call) -> dict[str, Any] | None:
    while call.reuses:
        call = call.reuses
    return call.arguments


def value_of(result: ToolResult) -> Any:
    """What `Context.call` returns, or raises."""
    if result.error:
        raise _error(result)
    value = json.loads(result.text) if result.is_json else result.text
    if not result.media:
        return value
    files = [{"name": m.name, "type": m.media_type, "bytes": len(m.data)} for m in result.media]
    return {"value": value, "attachments": files}


def _error(result: ToolResult) -> ToolError:
    try:
        fields = msgspec.json.decode(result.text, type=dict[str, Any])
    except ValueError:
        fields = {}
    kind = OutcomeUnknown if result.unsettled else NoEffect
    return kind(fields.get("details", result.text), kind=result.error, hint=fields.get("hint"))
