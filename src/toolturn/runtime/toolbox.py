"""`Toolbox`: the same executor, for people who keep their own loop and SDK."""

import os
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

import msgspec
from msgspec.structs import replace

from toolturn._util.concurrency import Closing, block, owned
from toolturn._util.masking import Masker
from toolturn._util.options import as_list, checked
from toolturn._util.text import encode
from toolturn.core.events import ModelReplied, Pending, RunStarted
from toolturn.core.failures import unsettled_call
from toolturn.core.history import with_unique_ids
from toolturn.core.messages import Assistant, Note, Reply, ToolCall, Unsettled
from toolturn.core.state import Call, RunState
from toolturn.core.steps import refusal
from toolturn.errors import ApprovalRequired, UsageError
from toolturn.providers.codec import Codec
from toolturn.providers.config import dialect_codec
from toolturn.providers.services import SERVICES
from toolturn.runtime.config import Approver, Hooks, RunConfig
from toolturn.runtime.journal import open_journals
from toolturn.runtime.run import Run
from toolturn.runtime.start import new_nonce
from toolturn.telemetry import Listener, Spans, read_listeners
from toolturn.tools.registry import ScopedTools, ToolOwner, ToolRegistry, Tools
from toolturn.tools.tool import Tool, scope_set

if TYPE_CHECKING:
    from toolturn.store import Store, StoreLocation

_MAX_KEPT_CHARACTERS = 256 << 20

OnEvent = Callable[[Any], Awaitable[object]]


class ExecuteOptions(TypedDict, total=False):
    """The options of `Toolbox.execute` and `Toolbox.acall`."""

    deps: Any
    """Anything that the tools need, as `Context.deps`."""
    approver: Approver | None
    """In place of the toolbox's."""
    conversation: str
    """Whose calls these are. An unknown outcome affects only its own conversation."""


class Toolbox(ToolOwner, Closing):
    """Declares tools in any dialect, and validates and runs the calls of a provider's reply.

    Args:
        tools: Functions, `Tool`s, `Group`s, toolsets or agents.
        scopes: What each call is granted. A tool needs all of its scopes.
        approver: Decides the calls that need approval, since nothing here can pause.
        hooks: `Hooks` on calls.
        listeners: A `CallLog`, `Spans`, or functions that get the state and each journal entry.
        secrets: Values to mask in results, errors and logs.
        store: A SQLite path, a `postgresql://` URL or a `Store`, to journal the calls in.
        embeddings: Rank `search` by meaning too: True, or a model's name or folder.
        parallel: False runs one call at a time.
        max_concurrency: The most calls of one reply at once.
        max_result_bytes: A longer result is truncated, and the model can page through it.
        tool_timeout: Seconds for each call.
    """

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
        registry = ToolRegistry(tools, embeddings=embeddings).unguarded()
        registry.guarded = bool(hooks or secrets)
        masker = Masker(secrets)
        # The client is the caller's, so its key is most likely one of these.
        for variable in {name for service in SERVICES.values() for name in service.key_variables}:
            masker.add_credential(os.environ.get(variable, "").strip())
        self.config = RunConfig(
            registry=registry,
            journals=open_journals(store),
            masker=masker,
            scopes=scope_set(scopes),
            listeners=read_listeners(listeners),
            hooks=as_list(hooks),
            approver=approver,
            parallel=bool(parallel),
            tool_timeout=tool_timeout,
            max_result_bytes=max_result_bytes,
            max_concurrency=max_concurrency,
        ).checked()
        """The options, checked, for toolturn's own parts. It is not public."""
        self._codecs: dict[str, Codec[Any]] = {}
        self._full_results: dict[str, str] = {}
        self._unsettled: dict[str, dict[str, Unsettled]] = {}

    @property
    def store(self) -> "Store | None":
        """Where calls are journalled, if anywhere."""
        return self.config.journals.store

    @property
    def listeners(self) -> list[Listener | Spans]:
        """The toolbox's listeners. One that is appended hears of later calls."""
        return self.config.listeners

    def as_tool_source(self) -> ToolRegistry:
        """In another's list of tools, a toolbox stands for its own tools."""
        return self.config.registry

    async def list_tools(self) -> Sequence[Tool]:
        """The tools within the grant."""
        return (await self._scoped()).granted

    async def _scoped(self) -> ScopedTools:
        await self.config.registry.refresh()
        return self.config.registry.scoped(self.config.scopes)

    def _scoped_now(self) -> ScopedTools:
        registry = self.config.registry
        return block(self._scoped) if registry.dynamic else registry.scoped(self.config.scopes)

    def search(self, query: str, k: int = 10) -> list[Tool]:
        """The tools that best match a query, best first."""
        return self._scoped_now().search(query, k)

    def declare(self, dialect: str) -> list[dict[str, Any]]:
        """The dialect's `tools` value, as plain JSON data."""
        scoped = self._scoped_now()
        if dialect == "mcp":
            from toolturn.tools.mcp_declarations import mcp_declaration

            return [mcp_declaration(tool) for tool in scoped.granted]
        codec, tools = self._codec(dialect), scoped.everything(self._pages(scoped))
        declared: list[dict[str, Any]] = msgspec.json.decode(codec.start(tools).declared or b"[]")
        return declared

    def _codec(self, dialect: str) -> Codec[Any]:
        if dialect == "mcp":
            raise UsageError("MCP has no replies to execute. Run one of its calls with acall.")
        return self._codecs.get(dialect) or self._codecs.setdefault(dialect, dialect_codec(dialect))

    def _pages(self, scoped: ScopedTools) -> bool:
        return self.config.max_result_bytes is not None or any(
            t.max_result_bytes for t in scoped.granted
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
        """The async form of `execute`."""
        codec, scoped = self._codec(dialect), await self._scoped()
        encoded = codec.start(scoped.everything(self._pages(scoped)))
        decoder = codec.decoder(encoded, "application/json")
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
        state = (await self._run(decoded, scoped, options)).state
        messages = state.history()[len(state.start.messages) :] or [decoded.message]
        items = []
        for message in messages:
            items += codec.render(message, encoded)
            encoded.last = items[-1] if items else None
        return codec.sdk_messages(msgspec.json.decode(encode(items)), reply)

    async def acall(
        self,
        name: str,
        arguments: str,
        *,
        on_event: OnEvent | None = None,
        **options: Unpack[ExecuteOptions],
    ) -> Call:
        """Run one call, given its arguments as JSON text. The result is whole, not truncated."""
        reply = Reply(Assistant((ToolCall("call", name, arguments),)))
        run = await self._run(reply, await self._scoped(), options, on_event, for_model=False)
        return run.result().calls[0]

    @property
    def unsettled(self) -> list[Unsettled]:
        """The calls whose outcome is unknown."""
        return [call for calls in list(self._unsettled.values()) for call in calls.values()]

    def settle(self, call_id: str) -> None:
        """Say that an unknown outcome has been looked into, so that writes run unasked again."""
        if not [calls.pop(call_id) for calls in self._unsettled.values() if call_id in calls]:
            raise UsageError(f"No call with an unknown outcome has the id {call_id!r}.")

    async def _run(
        self,
        reply: Reply,
        scoped: ScopedTools,
        options: ExecuteOptions,
        on_event: OnEvent | None = None,
        for_model: bool = True,
    ) -> Run:
        conversation = checked(options, ExecuteOptions).get("conversation", "")
        approver = options.get("approver") or self.config.approver
        config = replace(self.config, approver=approver or _nobody, for_model=for_model)
        start = self._first_entry(conversation)
        journal = await config.journals.create(start, named=False)
        assert journal
        # The caller's history is not at hand, so an id that is filled in must be new to it too.
        turn = with_unique_ids(reply.message, set(), f"call{start.nonce[:12]}")
        journal.record(ModelReplied(start.time, replace(reply, message=turn), start.time))
        run = Run(
            journal,
            config,
            config.registry,
            scoped,
            deps=options.get("deps"),
            full_results=self._full_results,
            on_interrupt=lambda: self._results_lost(journal.state, conversation),
        )
        try:
            if pending := await run.find_pending(approvals=approver is None):
                raise _cannot_pause(pending)
            async with owned(run.events()) as batches:
                async for events in batches:
                    for event in events if on_event else ():
                        await on_event(event)  # type: ignore[misc]
        finally:
            await run.stop("cancelled")
            self._remember(journal.state, conversation)
        return run

    def _first_entry(self, conversation: str) -> RunStarted:
        nonce = new_nonce()
        unknown = tuple(self._unsettled.get(conversation, {}).values())
        earlier = (Note("Earlier calls have unknown outcomes.", unsettled=unknown),)
        return RunStarted(
            time.time(),
            f"run-{nonce[:16]}",
            nonce,
            earlier if unknown else (),
            parallel=self.config.parallel,
            scopes=tuple(sorted(self.config.scopes)),
        )

    def _results_lost(self, state: RunState, conversation: str) -> None:
        """A caller that is cancelled gets no results, and may retry while its write still runs."""
        for call in state.calls:
            if call.attempt and call.attempt.effect != "read":
                unknown = unsettled_call(call.request, call.id, None)
                self._unsettled.setdefault(conversation, {})[call.id] = unknown

    def _remember(self, state: RunState, conversation: str) -> None:
        for call in state.calls:
            if call.attempt and call.result and call.result.unsettled:
                self._unsettled.setdefault(conversation, {})[call.id] = call.result.unsettled
            for settled in call.result.settles if call.result else ():
                self._unsettled[conversation].pop(settled, None)
        if state.full_results:
            self._full_results.update(state.full_results)
            kept = 0
            for handle, text in reversed(list(self._full_results.items())):
                if kept > _MAX_KEPT_CHARACTERS:
                    self._full_results.pop(handle, None)
                kept += len(text)

    async def aclose(self) -> None:
        """Release connections and servers. The toolbox stays usable."""
        await self.config.registry.aclose()
        await self.config.journals.aclose()

    def __repr__(self) -> str:
        return f"Toolbox({len(self.config.registry.all())} tools)"


def _cannot_pause(pending: Sequence[Pending]) -> ApprovalRequired:
    names = ", ".join(dict.fromkeys(item.name for item in pending))
    message = f"Nothing was run: {names} needs a decision. Pass approver=."
    if any(item.reason == "external" for item in pending):
        message = f"Nothing was run: a Toolbox cannot wait for an external tool ({names})."
    elif pending[0].unsettled:
        message += " An earlier write's outcome is unknown: see Toolbox.settle."
    return ApprovalRequired(message, tuple(pending))


async def _nobody(pending: Pending) -> str:
    """Answers where the need for approval arises only once calls have run."""
    return "it needs approval, and there is nobody to ask"
