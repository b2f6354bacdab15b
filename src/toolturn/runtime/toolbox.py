"""`Toolbox`: the same executor, for people who keep their own loop and SDK."""

import asyncio
import functools
import os
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

import msgspec
from msgspec.structs import replace

from toolturn._util.blocking import Closing, block
from toolturn._util.generators import owned
from toolturn._util.loops import ShieldedTask
from toolturn._util.masking import Masker
from toolturn._util.options import as_list, check_each, checked
from toolturn._util.text import encode, fix_surrogates, sendable_arguments
from toolturn.core.calls import Call
from toolturn.core.events import CallFinished, ModelReplied, Pending, RunStarted
from toolturn.core.history import with_unique_ids
from toolturn.core.messages import Assistant, Fact, Note, Reply, ToolCall, ToolResult, Unsettled
from toolturn.core.state import RunState
from toolturn.core.steps import refusal
from toolturn.errors import ApprovalRequired, UsageError
from toolturn.providers.codec import Codec
from toolturn.providers.config import dialect_codec
from toolturn.providers.services import SERVICES
from toolturn.runtime.config import Approver, Hooks, RunConfig
from toolturn.runtime.journal import Journal, open_journals
from toolturn.runtime.paused_calls import (
    CallPaused,
    NewStart,
    Pausing,
    acknowledged,
    open_call,
)
from toolturn.runtime.run import Run
from toolturn.runtime.start import new_nonce
from toolturn.runtime.toolbox_memory import Client, RecentJournals, ToolboxMemory, digest
from toolturn.telemetry import Listener, Spans, read_listeners
from toolturn.tools.registry import ScopedTools, ToolOwner, ToolRegistry, Tools
from toolturn.tools.tool import Tool, scope_set

if TYPE_CHECKING:
    from toolturn.store import Store, StoreLocation

_MAX_KEPT_CHARACTERS = 256 << 20
_MAX_WAIT_FOR_DELIVERY = 600

OnEvent = Callable[[Any], Awaitable[object]]


class ExecuteOptions(TypedDict, total=False):
    """The options of `Toolbox.execute` and `Toolbox.acall`."""

    deps: Any
    """Anything that the tools need, as `Context.deps`."""
    approver: Approver | None
    """In place of the toolbox's."""
    conversation: str
    """Whose calls these are. An unknown outcome affects only its own conversation."""
    prompt: str
    """The user's latest prompt. Its text is trusted, and a new one ends some stops."""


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
            journals=RecentJournals() if store is None else open_journals(store),
            masker=masker,
            scopes=scope_set(scopes),
            listeners=read_listeners(listeners),
            hooks=as_list(hooks),
            approver=approver,
            parallel=bool(parallel),
            can_pause=False,
            tool_timeout=tool_timeout,
            max_result_bytes=max_result_bytes,
            max_concurrency=max_concurrency,
        ).checked()
        """The options, checked, for toolturn's own parts. It is not public."""
        self._codecs: dict[str, Codec[Any]] = {}
        self._full_results: dict[str, str] = {}
        self._memory = ToolboxMemory(self.config.journals)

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

        Given the same reply again, it returns the recorded results of its writes. A write with an
        unknown outcome makes later writes in the same `conversation` need approval.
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
        run = await self._run(decoded, scoped, options, _client(options), reply_id=_id_of(reply))
        state = run.state
        run.journal.live.clear()  # the journal may be remembered for long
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
        client: Client | None = None,
        pausing: Pausing | None = None,
        **options: Unpack[ExecuteOptions],
    ) -> Call:
        """Run one call, given its arguments as JSON text. The result is whole, not truncated.

        `on_event` gets each event. `client` and `pausing` are for toolturn's MCP server.
        """
        reply = Reply(Assistant((ToolCall("call", name, arguments),)))
        scoped, client = await self._scoped(), client or _client(options)
        run = await self._run(
            reply, scoped, options, client, on_event=on_event, for_model=False, pausing=pausing
        )
        if run.state.status == "paused":
            raise CallPaused(run.state.start.id, run.state.pending)
        return run.result().calls[0]

    @property
    def unsettled(self) -> list[Unsettled]:
        """The calls whose outcome is unknown, in every conversation."""
        return block(self.aunsettled)

    async def aunsettled(self) -> list[Unsettled]:
        """The async form of `unsettled`."""
        return await self._memory.unsettled()

    def settle(self, call_id: str) -> None:
        """Say that an unknown outcome has been looked into, so that writes run unasked again."""
        block(lambda: self.asettle(call_id))

    async def asettle(self, call_id: str) -> None:
        """The async form of `settle`."""
        if not await self._memory.settle(call_id):
            raise UsageError(f"No call with an unknown outcome has the id {call_id!r}.")

    async def _run(
        self,
        reply: Reply,
        scoped: ScopedTools,
        options: ExecuteOptions,
        client: Client,
        *,
        reply_id: str | None = None,
        on_event: OnEvent | None = None,
        for_model: bool = True,
        pausing: Pausing | None = None,
    ) -> Run:
        approver = options.get("approver") or self.config.approver
        config = replace(self.config, approver=approver or _nobody, for_model=for_model)
        tools = [scoped.get(call.name) for call in reply.calls]
        writes = {position for position, tool in enumerate(tools) if tool and not tool.only_reads}
        may_be_steered = bool(client.conversation) and bool(scoped.untrusted)
        known: list[Fact] = []

        async def new_start() -> RunStarted:
            stops: tuple[Unsettled, ...] = ()
            if writes or client.prompt or may_be_steered:
                stops, known[:] = await self._memory.recall(client)
            return self._start(stops)

        said = [Fact("prompt", client.prompt_text)] if client.prompt_text else []
        if pausing:
            config = replace(config, approver=None, approval_ttl=pausing.ttl, can_pause=True)
            journal = await self._open_call(reply, tools[0], new_start, client, pausing)
            if journal.state.status != "running":
                return Run.stopped(journal, config)
        else:
            journal = await self._open_journal(reply, reply_id, writes, await new_start(), client)
        lost = functools.partial(self._memory.results_lost, client, journal.state)
        run = Run(
            journal,
            config,
            config.registry,
            scoped,
            deps=options.get("deps"),
            full_results=self._full_results,
            on_interrupt=lost if writes else None,
            earlier_facts=lambda: [*known, *said],
        )
        try:
            if writes:
                await self._memory.begin(client, journal.id)
            if pausing:
                await self._memory.forget(client, acknowledged(journal.state))
            pending = await run.find_pending(approvals=not (approver or pausing))
            if pending and not (pausing and pending[0].is_approval):
                raise _cannot_pause(pending)
            async with owned(run.events()) as batches:
                async for events in batches:
                    if on_event:
                        for event in events:
                            await on_event(event)
        finally:
            if writes:  # recorded even if the caller stops waiting
                ending = ShieldedTask(self._end(run, client), loop=asyncio.get_running_loop())
                await asyncio.shield(ending)
            else:
                await run.stop("cancelled")
        if client.conversation and run.trust.applies:
            facts = [fact for fact in run.trust.facts() if fact.text]
            await self._memory.learn(client, facts, known)
        self._keep_full_results(journal.state)
        return run

    async def _open_journal(
        self,
        reply: Reply,
        reply_id: str | None,
        writes: set[int],
        start: RunStarted,
        client: Client,
    ) -> Journal:
        """A journal that has the reply, and the results of its writes if it was given before."""
        recorded: dict[int, ToolResult] = {}
        if writes and reply_id:
            sent = [(call.id, call.name, _canonical(call.arguments)) for call in reply.calls]
            key = digest(client.conversation, reply_id, sent)
            journal, recorded = await self._memory.create_for_reply(
                start, key, _MAX_WAIT_FOR_DELIVERY
            )
        else:
            created = await self.config.journals.create(start, named=False)
            assert created
            journal = created
        _record_reply(journal, reply)
        for position, call in enumerate(journal.state.calls):
            if position in writes and position in recorded:
                result = replace(recorded[position], call_id=call.request.id)
                journal.record(CallFinished(start.time, call.id, result))
        return journal

    async def _open_call(
        self, reply: Reply, tool: Tool | None, new_start: NewStart, client: Client, pausing: Pausing
    ) -> Journal:
        """The journal of the identical call if that is paused, or else a new one with the reply."""

        async def declared() -> RunStarted:  # an edit is checked against the declaration
            return replace(await new_start(), tools=(tool.declaration,) if tool else ())

        (call,) = reply.calls
        key = digest(pausing.server, client.conversation, call.name, _canonical(call.arguments))
        journals = self.config.journals
        journal = await open_call(journals, call.name, key, declared, _MAX_WAIT_FOR_DELIVERY)
        if not journal.state.calls:
            _record_reply(journal, reply)
        return journal

    def _start(self, stops: tuple[Unsettled, ...]) -> RunStarted:
        nonce = new_nonce()
        return RunStarted(
            time.time(),
            f"run-{nonce[:16]}",
            nonce,
            (Note("Earlier calls have unknown outcomes.", unsettled=stops),) if stops else (),
            parallel=self.config.parallel,
            scopes=tuple(sorted(self.config.scopes)),
        )

    async def _end(self, run: Run, client: Client) -> None:
        try:
            await run.stop("cancelled")
        finally:
            await self._memory.end(client, run.state)

    def _keep_full_results(self, state: RunState) -> None:
        if not state.full_results:
            return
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


def _client(options: ExecuteOptions) -> Client:
    conversation = checked(options, ExecuteOptions).get("conversation") or ""
    prompt = options.get("prompt")
    check_each("conversation and prompt", [conversation, prompt], str | None, "text")
    session = "" if conversation else None
    if prompt is None:
        return Client(conversation, session)
    text = fix_surrogates(prompt)
    return Client(conversation, session, digest(text), prompt_text=text)


def _record_reply(journal: Journal, reply: Reply) -> None:
    start = journal.state.start
    # The caller's history is not at hand, so an id that is filled in must be new to it too.
    turn = with_unique_ids(reply.message, set(), f"call{start.nonce[:12]}")
    journal.record(ModelReplied(start.time, replace(reply, message=turn), start.time))


def _id_of(reply: Any) -> str | None:
    """The provider's id for a reply, or for the stream of which these are the chunks."""
    for part in reply if isinstance(reply, list | tuple) else [reply]:
        fields = part if isinstance(part, Mapping) else getattr(part, "__dict__", {})
        ids = [fields.get(name) for name in ("id", "responseId", "response_id")]
        ids.append((fields.get("ResponseMetadata") or {}).get("RequestId"))  # Bedrock
        if found := next(filter(None, ids), None):
            return str(found)
    return None


def _canonical(arguments: str) -> str:
    """A job queue may reorder keys and respace the text."""
    data = msgspec.json.decode(sendable_arguments(arguments))
    return msgspec.json.encode(data, order="sorted").decode()


def _cannot_pause(pending: Sequence[Pending]) -> ApprovalRequired:
    names = ", ".join(dict.fromkeys(item.name for item in pending))
    message = f"Nothing was run: {names} needs a decision. Pass approver=."
    if any(item.reason == "external" for item in pending):
        message = f"Nothing was run: a Toolbox cannot wait for an external tool ({names})."
    elif pending[0].unsettled:
        message += " An earlier write may have taken effect: see Toolbox.settle."
    return ApprovalRequired(message, tuple(pending))


async def _nobody(pending: Pending) -> str:
    """Answers where the need for approval arises only once calls have run."""
    return "it needs approval, and there is nobody to ask"
