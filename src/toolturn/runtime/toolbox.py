"""`Toolbox`: the same executor, for people who keep their own loop and SDK."""

import asyncio
import contextlib
import os
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

import msgspec
from msgspec.structs import replace

from toolturn._util.concurrency import Closing, ShieldedTask, block, owned
from toolturn._util.options import as_list, checked
from toolturn._util.text import encode
from toolturn.core.events import ModelReplied, Pending, RunEnded, RunStarted
from toolturn.core.failures import unsettled_call
from toolturn.core.history import unsettled_in, with_unique_ids
from toolturn.core.masking import Masker
from toolturn.core.messages import Assistant, Note, Reply, ToolCall, Unsettled
from toolturn.core.state import Call, RunState
from toolturn.core.steps import refusal
from toolturn.errors import ApprovalRequired, UsageError
from toolturn.providers.codec import Codec
from toolturn.providers.config import dialect_codec
from toolturn.providers.services import SERVICES
from toolturn.runtime.calls.executor import Executor
from toolturn.runtime.calls.run import Run
from toolturn.runtime.config import Approver, Hooks, Policy, checked_approver
from toolturn.runtime.journal import Journal, Listener, in_store, store_at
from toolturn.runtime.loop.opening import new_nonce
from toolturn.runtime.telemetry import Spans, listeners_for_run, read_listeners
from toolturn.tools.registry import ScopedTools, ToolRegistry, Tools
from toolturn.tools.tool import Tool, scope_set

if TYPE_CHECKING:
    from toolturn.store import StoreLocation

_KEPT_CHARACTERS = 256 << 20

OnEvent = Callable[[Any], Awaitable[object]]


class ExecuteOptions(TypedDict, total=False):
    deps: Any
    approver: Approver | None
    conversation: str


class Toolbox(Closing):
    """Declares tools in any dialect, and validates and runs the calls of a provider's reply."""

    def __init__(
        self,
        tools: Tools,
        *,
        scopes: Iterable[str] = (),
        approver: Approver | None = None,
        hooks: Hooks | Sequence[Hooks] = (),
        listeners: Listener | Spans | Sequence[Listener | Spans] = (),
        secrets: Iterable[str] = (),
        store: "StoreLocation | None" = None,
        embeddings: bool | str = False,
        parallel: bool = True,
        max_concurrency: int = 64,
        max_result_bytes: int | None = 5 * 1024,
        tool_timeout: float | None = 120,
    ) -> None:
        self.catalog = ToolRegistry(tools, embeddings=embeddings).unguarded()
        self.catalog.guarded = bool(hooks or secrets)
        self.scopes, self._parallel = scope_set(scopes), parallel
        self.listeners = read_listeners(listeners)
        masker = Masker(secrets)
        # The client is the caller's, so its key is most likely one of these.
        for variable in {name for service in SERVICES.values() for name in service.key_variables}:
            masker.add_credential(os.environ.get(variable, "").strip())
        self.policy = Policy(
            masker=masker,
            approver=checked_approver(approver),
            hooks=as_list(hooks),
            tool_timeout=tool_timeout,
            max_result_bytes=max_result_bytes,
            max_concurrency=max_concurrency,
        )
        self.store = store_at(store)
        self._codecs: dict[str, Codec[Any]] = {}
        self._full_results: dict[str, str] = {}
        self._unsettled: dict[str, dict[str, Unsettled]] = {}

    async def list_tools(self) -> Sequence[Tool]:
        """The tools within the grant."""
        return (await self._shelf()).granted

    async def _shelf(self) -> ScopedTools:
        await self.catalog.refresh()
        return self.catalog.shelf(self.scopes)

    def _shelf_now(self) -> ScopedTools:
        return block(self._shelf) if self.catalog.dynamic else self.catalog.shelf(self.scopes)

    def search(self, query: str, k: int = 10) -> list[Tool]:
        """The tools that best match a query, best first."""
        return self._shelf_now().search(query, k)

    def declare(self, dialect: str) -> list[dict[str, Any]]:
        """The dialect's `tools` value, as plain JSON data."""
        shelf = self._shelf_now()
        if dialect == "mcp":
            from toolturn.tools.mcp_declarations import mcp_declaration

            return [mcp_declaration(tool) for tool in shelf.granted]
        codec, tools = self._codec(dialect), shelf.everything(self._pages(shelf))
        declared: list[dict[str, Any]] = msgspec.json.decode(codec.start(tools).declared or b"[]")
        return declared

    def _codec(self, dialect: str) -> Codec[Any]:
        if dialect == "mcp":
            raise UsageError("MCP has no replies to execute. Run one of its calls with acall.")
        return self._codecs.get(dialect) or self._codecs.setdefault(dialect, dialect_codec(dialect))

    def _pages(self, shelf: ScopedTools) -> bool:
        return self.policy.max_result_bytes is not None or any(
            t.max_result_bytes for t in shelf.granted
        )

    def execute(
        self, reply: Any, dialect: str, **options: Unpack[ExecuteOptions]
    ) -> list[dict[str, Any]]:
        """Run a reply's calls, and return what to append: the assistant's turn, then the results.

        A write with an unknown outcome makes later writes in the same `conversation` need approval.
        """
        return block(lambda: self.aexecute(reply, dialect, **options))

    async def aexecute(
        self, reply: Any, dialect: str, **options: Unpack[ExecuteOptions]
    ) -> list[dict[str, Any]]:
        codec, shelf = self._codec(dialect), await self._shelf()
        wire = codec.start(shelf.everything(self._pages(shelf)))
        decoder = codec.decoder(wire, "application/json")
        try:
            decoder.feed(encode(codec.sdk_reply(reply)))
        except (TypeError, AttributeError):
            raise UsageError(
                f"execute takes a {dialect} reply, as an SDK object or a dict."
            ) from None
        decoded = decoder.finish()[-1]
        assert isinstance(decoded, Reply)
        if decoded.discarded and (decoded.calls or not decoded.text):
            raise refusal(decoded)
        state = await self._run(decoded, shelf, options)
        messages = state.history()[len(state.start.messages) :] or [decoded.message]
        items = []
        for message in messages:
            items += codec.render(message, wire)
            wire.last = items[-1] if items else None
        return codec.sdk_messages(msgspec.json.decode(encode(items)), reply)

    async def acall(
        self,
        name: str,
        arguments: str,
        *,
        on_event: OnEvent | None = None,
        **options: Unpack[ExecuteOptions],
    ) -> Call:
        """Run one call, given its arguments as JSON text. The result is whole, not capped."""
        reply = Reply(Assistant((ToolCall("call", name, arguments),)))
        state = await self._run(reply, await self._shelf(), options, on_event, for_model=False)
        return state.calls[0]

    @property
    def unsettled(self) -> list[Unsettled]:
        """The calls whose outcome is unknown."""
        return [doubt for doubts in list(self._unsettled.values()) for doubt in doubts.values()]

    def settle(self, call_id: str) -> None:
        """Say that an unknown outcome has been looked into, so that writes go on unasked."""
        if not [doubts.pop(call_id) for doubts in self._unsettled.values() if call_id in doubts]:
            raise UsageError(f"No call with an unknown outcome has the id {call_id!r}.")

    async def _run(
        self,
        reply: Reply,
        shelf: ScopedTools,
        options: ExecuteOptions,
        on_event: OnEvent | None = None,
        for_model: bool = True,
    ) -> RunState:
        conversation = checked(options, ExecuteOptions).get("conversation", "")
        approver = options.get("approver") or self.policy.approver or _nobody
        policy = replace(self.policy, approver=approver, for_model=for_model)
        now, nonce = time.time(), new_nonce()
        doubts = tuple(self._unsettled.get(conversation, {}).values())
        earlier = (
            (Note("Earlier calls have unknown outcomes.", unsettled=doubts),) if doubts else ()
        )
        scopes = tuple(sorted(self.scopes))
        start = RunStarted(
            now, f"run-{nonce[:16]}", nonce, earlier, parallel=self._parallel, scopes=scopes
        )
        journal = await Journal.create(start, self.store)
        assert journal
        journal.listeners, state = listeners_for_run(self.listeners, policy.masker), journal.state
        state.full_results = self._full_results
        # The caller's history is not at hand, so an id that is filled in must be new to it too.
        turn = with_unique_ids(reply.message, set(), f"call{nonce[:12]}")
        reply = replace(reply, message=turn)
        journal.record(ModelReplied(now, reply, now))
        executor = Executor(Run(journal, policy, shelf, options.get("deps")), paging=for_model)
        try:
            await _refuse_if_held(executor)
            with self._unsettled_if_lost(state, conversation):
                async with owned(executor.run_round()) as batches:
                    async for events in batches:
                        if on_event:
                            for event in events:
                                await on_event(event)
        finally:
            ending = ShieldedTask(
                self._end(executor, conversation), loop=asyncio.get_running_loop()
            )
            with self._unsettled_if_lost(state, conversation):
                await asyncio.shield(ending)
        return state

    @contextlib.contextmanager
    def _unsettled_if_lost(self, state: RunState, conversation: str) -> Iterator[None]:
        """A caller that is cancelled gets no results, and may retry while its write still runs."""
        try:
            yield
        except BaseException:
            for call in state.calls:
                if call.attempt and call.attempt.effect != "read":
                    doubt = unsettled_call(call.request, call.id)
                    self._unsettled.setdefault(conversation, {})[call.id] = doubt
            raise

    async def _end(self, executor: Executor, conversation: str) -> None:
        await executor.stop()
        state = executor.state
        started = {call.id for call in state.calls if call.attempt}
        found = unsettled_in(state.history()[len(state.start.messages) :])
        if doubts := {key: doubt for key, doubt in found.items() if key in started}:
            self._unsettled.setdefault(conversation, {}).update(doubts)
        for settled in unsettled_in(state.start.messages).keys() - state.unsettled.keys():
            self._unsettled[conversation].pop(settled, None)
        if any(call.result and call.result.handle for call in state.calls):
            kept = 0
            for handle, text in reversed(list(self._full_results.items())):
                if kept > _KEPT_CHARACTERS:
                    self._full_results.pop(handle, None)
                kept += len(text)
        executor.journal.record(RunEnded(time.time(), "abandoned" if state.round else "completed"))
        await executor.journal.flush(release=True)

    def __repr__(self) -> str:
        return f"Toolbox({len(self.catalog.every())} tools)"

    async def aclose(self) -> None:
        await self.catalog.aclose()
        if self.store:
            await in_store(self.store, self.store.close)


async def _refuse_if_held(executor: Executor) -> None:
    """Nothing here can pause, so find out before anything runs."""
    run = executor.run
    for call in run.state.round:
        tool = run.tool(call.name)
        gated = tool and (tool.approval or (tool.effect == "write" and run.state.unsettled))
        if tool and (tool.external or (gated and run.policy.approver is _nobody)):
            await executor.gate.admit(call, ask=False)
    if pending := tuple(run.state.pending):
        names = ", ".join(dict.fromkeys(item.name for item in pending))
        message = f"Nothing was run: {names} needs a decision. Pass approver=."
        if any(item.reason == "external" for item in pending):
            message = f"Nothing was run: a Toolbox cannot wait for an external tool ({names})."
        elif pending[0].unsettled:
            message += " An earlier write's outcome is unknown: see Toolbox.settle."
        raise ApprovalRequired(message, pending)


async def _nobody(pending: Pending) -> str:
    """Answers where the need for approval arises only once calls have run."""
    return "it needs approval, and there is nobody to ask"
