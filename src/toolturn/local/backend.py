"""The back end of `local:`."""

import asyncio
from collections.abc import AsyncGenerator, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from toolturn import Reply, Request, ToolChoice, Usage
from toolturn._util.concurrency import owned
from toolturn.core.steps import instruction_for
from toolturn.errors import ContextOverflow
from toolturn.local.client import Client
from toolturn.local.engine import Engine, Launch, engine_for
from toolturn.local.grammar import answer_grammar
from toolturn.local.planner import Planner
from toolturn.local.profile import Profile
from toolturn.local.prompts import answer_request, turns_of, typed_instructions
from toolturn.messages import ToolsAdded
from toolturn.providers import transport
from toolturn.providers.backend import Backend
from toolturn.providers.decoder import Delta
from toolturn.providers.openai.chat import ChatQuirks
from toolturn.providers.text.prompt import offered_tools

Batches = AsyncGenerator[Sequence[Delta | Reply]]


class LocalBackend(Backend):
    quirks: ChatQuirks

    def __init__(
        self,
        launch: Launch,
        quirks: ChatQuirks,
        sampling: Mapping[str, Any],
        profile: Profile,
        *,
        grammar: bool,
        idle: float,
    ) -> None:
        self.quirks, self._launch, self._sampling = quirks, launch, sampling
        self._profile, self._grammar, self._idle = profile, grammar, idle
        self._engine: Engine | None = None

    async def respond(self, request: Request) -> Batches:
        self._engine = await asyncio.to_thread(engine_for, self._launch)
        client = Client(self._engine, self.quirks, self._sampling, self._idle)
        native = self.quirks.tool_protocol == "native" and await client.has_tool_template()
        # Any choice can be expressed, by showing the model only the tools that it allows.
        tools = tuple(t for t in offered_tools(request).values() if request.choice.allows(t.name))
        messages = [m for m in request.messages if not isinstance(m, ToolsAdded)]
        choice = ToolChoice(request.choice.mode)
        request = replace(request, messages=messages, tools=tools, choice=choice, encode_cache={})
        try:
            path = self._by_template if native else self._by_profile
            async with owned(path(client, request)) as batches:
                async for batch in batches:
                    yield batch
        except ContextOverflow as error:
            advice = f"Raise context_size, which is {self._launch.context_size}."
            raise ContextOverflow(f"{error} {advice}", status=error.status) from None

    async def _by_template(self, client: Client, request: Request) -> Batches:
        plain, spent = replace(request, output_schema=None), Usage()
        if request.choice.mode == "required":  # llama.cpp lets a model talk first, without end
            told = f"{request.instructions}\n\n{instruction_for(request.choice)}"
            plain = replace(plain, instructions=told.lstrip())
        if request.output_schema is not None:
            if request.tools:  # an answer held to a schema leaves no room for calls
                reply = await client.whole(plain, parallel_tool_calls=request.parallel)
                if reply.calls:
                    yield [reply]
                    return
                spent = reply.usage
            told = f"{request.instructions}\n\n{typed_instructions(self._profile, request)}"
            plain = Request(request.messages, told.lstrip())
        fields = {"parallel_tool_calls": request.parallel} if plain.tools else {}
        async with owned(self._answer(client, plain, request, spent, fields)) as batches:
            async for batch in batches:
                yield batch

    async def _by_profile(self, client: Client, request: Request) -> Batches:
        turns = turns_of(request.messages)
        planner = Planner(client, self._profile, request, grammar=self._grammar)
        if request.tools and (reply := await planner.plan(turns)):
            yield [reply]
            return
        sent = answer_request(self._profile, request, turns)
        fields = {"max_tokens": most} if (most := self._profile.answer_tokens) else {}
        async with owned(self._answer(client, sent, request, planner.usage, fields)) as batches:
            async for batch in batches:
                yield batch

    async def _answer(
        self, client: Client, sent: Request, request: Request, spent: Usage, fields: dict[str, Any]
    ) -> Batches:
        if request.output_schema is not None and self._grammar:
            fields["grammar"] = await asyncio.to_thread(answer_grammar, request.output_schema)
        async with owned(client.stream(sent, **fields)) as batches:
            async for batch in batches:
                if isinstance(reply := batch[-1], Reply):
                    batch = [*batch[:-1], replace(reply, usage=reply.usage + spent)]
                yield batch

    async def aclose(self) -> None:
        self._engine = None
        await transport.release()
