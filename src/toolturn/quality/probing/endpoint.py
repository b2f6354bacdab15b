"""Sending a request exactly as asked, whatever toolturn believes about the service."""

import contextlib
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from toolturn.core.messages import Reply, Request
from toolturn.errors import ProviderError, UsageError
from toolturn.providers.codec import EncodedHistory
from toolturn.providers.http import HttpBackend
from toolturn.quality.probing.results import Check, unknown
from toolturn.quality.probing.samples import HELLO, asking
from toolturn.runtime.model import Model

_ALL_ON = {
    "tool_protocol": "native",
    "recover_calls": False,
    "stream": False,
    "forcing": "named",
    "subsets": True,
    "parallel_switch": True,
    "strict": False,
    "output": "with_tools",
    "result_images": True,
}
_SAYS_UNSUPPORTED = re.compile(
    r"not (be )?support|unsupported|requires|cannot use|not allowed", re.I
)


class Seen(NamedTuple):
    reply: Reply
    streamed: bool

    @property
    def called(self) -> list[str]:
        return [call.name for call in self.reply.calls]

    @property
    def tokens(self) -> int:
        return self.reply.usage.input_tokens

    @property
    def unfinished(self) -> bool:
        return self.reply.ending != "done"


class Failed(Exception):
    """A request failed, and `check` says what that shows."""

    def __init__(self, error: ProviderError, spec: str) -> None:
        self.error = error
        said = str(error).removeprefix(f"{spec}: ")
        if error.kind == "request":
            self.check = Check("refused", said)
        elif error.kind == "server" and error.status in (500, 501):
            # llama.cpp refuses with a 500, and also gives one for output that it cannot parse.
            refuses = error.status == 501 or _SAYS_UNSUPPORTED.search(said)
            self.check = Check("refused", said) if refuses else unknown(said)
        else:
            self.check = unknown(said)


class Endpoint:
    def __init__(self, make: Callable[..., Model]) -> None:
        self._make = make
        self.requests = 0
        self._streamed = False
        self._models: dict[str, Model] = {}
        self.needs: dict[str, Any] = {}
        """The quirks found to be needed for any request."""
        model = self._model({})
        if not isinstance(model.backend, HttpBackend):
            raise UsageError(f"{model.spec} is not an HTTP endpoint, so there is nothing to probe.")
        self.spec, self._usual = model.spec, model.backend.quirks

    def has_quirk(self, name: str) -> bool:
        return hasattr(self._usual, name)

    def _model(self, quirks: dict[str, Any]) -> Model:
        if (key := repr(quirks)) not in self._models:
            model = self._models[key] = self._make(quirks=quirks)
            if isinstance(model.backend, HttpBackend):
                self._instrument(model.backend.codec)
        return self._models[key]

    def _instrument(self, codec: Any) -> None:
        """Note how each reply is framed, and let no refusal be mended out of sight."""
        make_decoder = codec.decoder

        def decoder(wire: EncodedHistory, content_type: str) -> Any:
            made = make_decoder(wire, content_type)
            self._streamed = made.framing(content_type) is not None
            return made

        codec.decoder, codec.recover = decoder, lambda error, request: False

    def encoded(self, request: Request, **quirks: Any) -> bytes:
        backend = self._model(_ALL_ON | self.needs | quirks).backend
        assert isinstance(backend, HttpBackend)
        return backend.codec.assemble(request, backend.codec.wire(request)).body

    async def ask(self, request: Request, **quirks: Any) -> Seen:
        self.requests += 1
        model = self._model(_ALL_ON | self.needs | quirks)
        try:
            batches = [batch async for batch in model.respond(request)]
        except ProviderError as error:
            raise Failed(error, self.spec) from None
        reply = batches[-1][-1]
        assert isinstance(reply, Reply)
        return Seen(reply, self._streamed)

    async def first_contact(self) -> Seen:
        """If even this fails, every other failure would mean nothing, so its error is raised."""
        try:
            return await self.ask(asking(HELLO, ()))
        except Failed as failure:
            error = failure.error
        if "max_completion_tokens" in str(error) and self.has_quirk("max_tokens_field"):
            self.needs["max_tokens_field"] = "max_completion_tokens"
        elif "stream" in str(error).lower():
            self.needs["stream"] = True
        if self.needs:
            with contextlib.suppress(Failed):
                return await self.ask(asking(HELLO, ()))
        raise error

    async def aclose(self) -> None:
        for model in self._models.values():
            await model.aclose()
