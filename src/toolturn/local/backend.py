"""The back end of `local:`."""

import asyncio
import functools
import json
from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from toolturn import Reply, Request, ToolChoice, Usage
from toolturn._util.generators import owned
from toolturn.core.guidance.cues import Cue, Wants
from toolturn.core.guidance.prompting import answer_style
from toolturn.core.steps import instruction_for
from toolturn.errors import ContextOverflow
from toolturn.events import ReasoningDelta, TextDelta
from toolturn.local.client import Client
from toolturn.local.engine import Engine, Launch, engine_for
from toolturn.local.grammar import answer_grammar, calls_grammar, opening_grammar
from toolturn.local.prompt_cache import PromptCache
from toolturn.local.status import Status
from toolturn.messages import ToolsAdded
from toolturn.providers import transport
from toolturn.providers.backend import Backend
from toolturn.providers.guided import Batches, Guide, with_note
from toolturn.providers.openai.chat import ChatQuirks
from toolturn.providers.text.backend import Recovery, TextProtocol
from toolturn.providers.text.prompt import offered_tools

_NAME = "the embedded model"
_MAX_FORCED_CALLS = 8
_TYPED = "Answer with one JSON object that fits this schema:"


class LocalQuirks(ChatQuirks, frozen=True, kw_only=True):
    guidance: bool = False
    """Give default instructions and cues, and ask again after a poor draft. For small models."""


class LocalBackend(Backend):
    quirks: LocalQuirks

    def __init__(
        self,
        launch: Launch,
        quirks: LocalQuirks,
        sampling: Mapping[str, Any],
        *,
        grammar: bool,
        status: bool,
        idle: float,
    ) -> None:
        self.quirks, self._launch, self._sampling = quirks, launch, sampling
        self._grammar, self._status, self._idle = grammar, status, idle
        self._engine: Engine | None = None
        self._guide = Guide()

    async def respond(self, request: Request) -> Batches:
        engine = self._engine = await asyncio.to_thread(engine_for, self._launch)
        client = Client(engine, self.quirks, self._sampling, self._idle)
        await engine.address()
        request = _narrowed(request)
        unsaved = await self._restore_cache(engine, client, request)
        status = Status(wanted=self._status)
        status.start()
        try:
            async with owned(self._respond(client, request)) as batches:
                async for batch in batches:
                    if any(isinstance(item, TextDelta | ReasoningDelta | Reply) for item in batch):
                        status.stop()
                    if unsaved and isinstance(batch[-1], Reply):
                        await unsaved.save()
                    yield batch
        except ContextOverflow as error:
            advice = f"Raise context_size, which is {self._launch.context_size}."
            raise ContextOverflow(f"{error} {advice}", status=error.status) from None
        finally:
            status.stop()

    async def _restore_cache(
        self, engine: Engine, client: Client, request: Request
    ) -> PromptCache | None:
        """Only an engine's first request uses the disk. Gives the cache if it must be saved."""
        first, engine.unused = engine.unused, False
        if not (first and self._launch.prompt_cache):
            return None
        cache = PromptCache(client, self._launch.prompt_cache, await engine.fingerprint(), request)
        return None if await cache.restore() else cache

    async def _respond(self, client: Client, request: Request) -> Batches:
        schema, spent = request.output_schema, Usage()
        if schema is None:
            answer = self._with_tools(client, request)
        else:
            if request.tools:  # an answer held to a schema leaves no room for calls
                free = self._with_tools(client, replace(request, output_schema=None))
                reply = [batch[-1] async for batch in free][-1]
                assert isinstance(reply, Reply)
                if reply.calls or reply.discarded:
                    yield [reply]
                    return
                spent = reply.usage
            answer = self._typed(client, request, schema)
        async with owned(answer) as batches:
            async for batch in batches:
                if isinstance(last := batch[-1], Reply):
                    batch = [*batch[:-1], replace(last, usage=last.usage + spent)]
                yield batch

    def _with_tools(self, client: Client, request: Request) -> Batches:
        if not self.quirks.guidance:
            return self._ask(client, request, None)
        client = client.filling(answer_style=answer_style(request))
        return self._guide.respond(request, functools.partial(self._ask, client))

    async def _ask(self, client: Client, request: Request, cue: Cue | None) -> Batches:
        if cue and (await client.template()).takes_cues:
            client = client.filling(cue=cue.thought)
        else:
            request = with_note(request, cue)
        if request.choice.mode == "required":  # llama.cpp lets a model talk first, without end
            request = _told(request, instruction_for(request.choice))
        native = await self._is_native(client)
        if native and request.tools:
            client = client.sending(parallel_tool_calls=request.parallel)
        backend = _protocol(client, native=native)
        if self._grammar and (grammar := await _own_grammar(request, cue, native=native)):
            client = client.sending(grammar=grammar)
            backend = Recovery(client, _NAME) if native else TextProtocol(client, _NAME)
            # So llama.cpp shows the tools, and leaves out its own grammar and parser.
            request = replace(request, choice=ToolChoice("none"))
        async with owned(backend.respond(request)) as batches:
            async for batch in batches:
                yield batch

    async def _typed(self, client: Client, request: Request, schema: dict[str, Any]) -> Batches:
        if self._grammar:
            client = client.sending(grammar=await asyncio.to_thread(answer_grammar, schema))
        wanted = f"{_TYPED}\n{json.dumps(schema, ensure_ascii=False)}"
        plain = _told(Request(request.messages, request.instructions), wanted)
        backend = _protocol(client, native=await self._is_native(client))
        async with owned(backend.respond(plain)) as batches:
            async for batch in batches:
                yield batch

    async def _is_native(self, client: Client) -> bool:
        return self.quirks.tool_protocol == "native" and (await client.template()).has_tools

    async def aclose(self) -> None:
        self._engine = None
        await transport.release()


def _narrowed(request: Request) -> Request:
    """Any choice can be expressed, by showing the model only the tools that it allows."""
    tools = tuple(t for t in offered_tools(request).values() if request.choice.allows(t.name))
    messages = [m for m in request.messages if not isinstance(m, ToolsAdded)]
    choice = ToolChoice(request.choice.mode)
    return replace(request, messages=messages, tools=tools, choice=choice, encode_cache={})


async def _own_grammar(request: Request, cue: Cue | None, *, native: bool) -> str | None:
    """The grammar of a reply that llama.cpp's own grammar cannot hold to what is wanted."""
    if cue and cue.first_words:
        return opening_grammar(cue.first_words)
    if cue and cue.wants is Wants.FORCED_CALL:
        tools = [tool for tool in request.tools if tool.name in cue.tools]
    elif request.choice.mode == "required" and request.tools and not native:
        tools = list(request.tools)
    else:
        return None
    most = _MAX_FORCED_CALLS if request.parallel else 1
    return await asyncio.to_thread(calls_grammar, tools, most)


def _told(request: Request, text: str) -> Request:
    return replace(request, instructions=f"{request.instructions}\n\n{text}".lstrip())


def _protocol(client: Client, *, native: bool) -> Backend:
    if not native:
        return TextProtocol(client, _NAME)
    return Recovery(client, _NAME) if client.quirks.recover_calls else client
