"""One request to the engine. It speaks Chat Completions, so the usual codec and transport serve."""

import json
import re
from collections.abc import AsyncGenerator, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from toolturn import Reply, Request
from toolturn._util.concurrency import owned
from toolturn._util.masking import Masker
from toolturn.errors import ProviderError
from toolturn.events import TextDelta
from toolturn.local.engine import Engine
from toolturn.messages import Assistant, Text
from toolturn.providers import transport
from toolturn.providers.codec import EncodedHistory, Outgoing
from toolturn.providers.credentials import KeyAuth
from toolturn.providers.decoder import Delta
from toolturn.providers.http import HttpBackend
from toolturn.providers.openai.chat import ChatCodec, ChatQuirks

# llama.cpp reads these as control tokens wherever they stand, so a result could end its own turn.
_CONTROL_TOKEN = re.compile(
    r"<(?=(?:\||｜)[\w▁]{1,40}(?:\||｜)>|/s>|(?:start|end)_of_turn>)|\[(?=/?INST\])"
)
# llama.cpp promises keep-alive, then hangs up after a stream: "Server disconnected" on reuse.
_NO_REUSE = {"Connection": "close"}


class _Codec(ChatCodec):
    def assemble(self, request: Request, wire: EncodedHistory) -> Outgoing:
        outgoing = super().assemble(request, wire)
        body = _CONTROL_TOKEN.sub("\\g<0>\u200b", outgoing.body.decode())
        return outgoing._replace(body=body.encode())


class _Direct(HttpBackend):
    def __init__(self, codec: ChatCodec, address: str, key: str, idle: float) -> None:
        authoriser = KeyAuth(key, (), codec.auth_headers, Masker(), required=True)
        super().__init__(codec, f"{address}/v1", authoriser, _NO_REUSE, idle)
        self._proxy = None


class Client:
    def __init__(
        self, engine: Engine, quirks: ChatQuirks, settings: Mapping[str, Any], idle: float
    ) -> None:
        self._engine, self._quirks, self._settings, self._idle = engine, quirks, settings, idle

    async def has_tool_template(self) -> bool:
        engine = self._engine
        if engine.has_tool_template is None:
            url, headers = f"{await engine.address()}/props", {"X-Api-Key": engine.key, **_NO_REUSE}
            try:
                async with (await transport.pool()).session.get(url, headers=headers) as response:
                    able = json.loads(await response.read())["chat_template_caps"]
            except Exception as error:
                message = f"llama.cpp does not answer: {error!r}"
                raise ProviderError(message, kind="connection") from None
            engine.has_tool_template = bool(able["supports_tool_calls"])
        return engine.has_tool_template

    async def stream(
        self, request: Request, **fields: Any
    ) -> AsyncGenerator[Sequence[Delta | Reply]]:
        # Progress events keep a long prompt on a slow machine from counting as silence.
        settings = {**self._settings, "return_progress": True, **fields}
        codec = _Codec("the embedded model", "local", self._quirks, settings)
        backend = _Direct(codec, await self._engine.address(), self._engine.key, self._idle)
        # llama.cpp goes on from a last assistant turn, and streams only what it adds.
        last = request.messages[-1]
        opening = unsaid = last.text if isinstance(last, Assistant) else ""
        async with owned(backend.respond(request)) as batches:
            async for batch in batches:
                if opening and isinstance(reply := batch[-1], Reply):
                    message = Assistant((Text(opening + reply.text),))
                    batch = [*batch[:-1], replace(reply, message=message)]
                yield [TextDelta(unsaid), *batch] if unsaid else batch
                unsaid = ""

    async def whole(self, request: Request, **fields: Any) -> Reply:
        reply = [batch[-1] async for batch in self.stream(request, **fields)][-1]
        assert isinstance(reply, Reply)
        return reply
