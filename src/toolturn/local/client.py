"""One request to the engine. It speaks Chat Completions, so the usual codec and transport serve."""

import json
import re
from collections.abc import AsyncGenerator, Mapping, Sequence
from typing import Any

from toolturn import Reply, Request
from toolturn._util.generators import owned
from toolturn._util.masking import Masker
from toolturn.errors import ProviderError
from toolturn.local.engine import Engine, Template
from toolturn.providers import transport
from toolturn.providers.backend import Backend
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


class Client(Backend):
    quirks: ChatQuirks

    def __init__(
        self, engine: Engine, quirks: ChatQuirks, settings: Mapping[str, Any], idle: float
    ) -> None:
        self._engine, self.quirks, self._settings, self._idle = engine, quirks, settings, idle

    def sending(self, **fields: Any) -> "Client":
        """A client that adds these fields to each request."""
        return Client(self._engine, self.quirks, {**self._settings, **fields}, self._idle)

    def filling(self, **variables: str) -> "Client":
        """A client that gives the chat template these variables too."""
        earlier = self._settings.get("chat_template_kwargs", {})
        return self.sending(chat_template_kwargs={**earlier, **variables})

    async def template(self) -> Template:
        if self._engine.template is None:
            properties = await self.control("/props")
            self._engine.template = Template(
                has_tools=properties["chat_template_caps"]["supports_tool_calls"],
                takes_cues="toolturn's chat template" in properties["chat_template"],
            )
        return self._engine.template

    async def control(self, path: str, body: object = None) -> Any:
        """Ask the engine about itself, or with a `body`, tell it something."""
        url = f"{await self._engine.address()}{path}"
        headers = {"X-Api-Key": self._engine.key, **_NO_REUSE}
        session, method = (await transport.pool()).session, "GET" if body is None else "POST"
        try:
            async with session.request(method, url, json=body, headers=headers) as response:
                response.raise_for_status()
                return json.loads(await response.read())
        except Exception as error:
            raise ProviderError(f"llama.cpp does not answer: {error}", kind="connection") from None

    async def respond(self, request: Request) -> AsyncGenerator[Sequence[Delta | Reply]]:
        # Progress events keep a long prompt on a slow machine from counting as silence.
        settings = {**self._settings, "return_progress": True}
        codec = _Codec("the embedded model", "local", self.quirks, settings)
        backend = _Direct(codec, await self._engine.address(), self._engine.key, self._idle)
        async with owned(backend.respond(request)) as batches:
            async for batch in batches:
                yield batch
