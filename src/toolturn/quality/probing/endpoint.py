"""Sending a request exactly as asked, whatever toolturn believes about the service."""

import contextlib
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from toolturn import Model, Reply, Request
from toolturn.errors import ProviderError, UsageError
from toolturn.providers import Decoder, EncodedHistory
from toolturn.providers.http import HttpBackend
from toolturn.quality.probing.results import Check, unknown
from toolturn.quality.probing.samples import HELLO, asking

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


class Observation(NamedTuple):
    """A reply, and whether it came as a stream."""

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


class RequestFailed(Exception):
    """A request failed, and `check` says what that shows."""

    def __init__(self, error: ProviderError, spec: str) -> None:
        self.error = error
        detail = str(error).removeprefix(f"{spec}: ")
        if error.kind == "request":
            self.check = Check("refused", detail)
        elif error.kind == "server" and error.status in (500, 501):
            # llama.cpp refuses with a 500, and also gives one for output that it cannot parse.
            refuses = error.status == 501 or _SAYS_UNSUPPORTED.search(detail)
            self.check = Check("refused", detail) if refuses else unknown(detail)
        else:
            self.check = unknown(detail)


class _ProbeBackend(HttpBackend):
    """The same endpoint as `original`, but it reports every rejection and notes what streamed."""

    def __init__(self, original: HttpBackend) -> None:
        super().__init__(
            original.codec, original.base_url, original.auth, original.headers, original.timeout
        )
        self.streamed = False
        """Whether the latest response was a stream."""

    def make_decoder(self, history: EncodedHistory, content_type: str) -> Decoder:
        decoder = super().make_decoder(history, content_type)
        self.streamed = decoder.framing(content_type) is not None
        return decoder

    def recover(self, error: ProviderError, request: Request) -> bool:
        return False  # a request sent again without the feature would hide the rejection


class _ProbeModel(Model):
    """A configured model, on a `_ProbeBackend`."""

    backend: _ProbeBackend

    def __init__(self, original: Model) -> None:
        if not isinstance(original.backend, HttpBackend):
            raise UsageError(
                f"{original.spec} is not an HTTP endpoint, so there is nothing to probe."
            )
        backend = _ProbeBackend(original.backend)
        super().__init__(original.spec, backend=backend, retries=original.retries)
        self.masker = original.masker  # it knows the credentials, which errors may quote


class Endpoint:
    """The server under test. It keeps one model for each set of quirks that a check asks for."""

    def __init__(self, make: Callable[..., Model]) -> None:
        self._make = make
        self.requests = 0
        self._models: dict[str, _ProbeModel] = {}
        self.required_quirks: dict[str, Any] = {}
        """The quirks found to be needed for any request."""
        default = _ProbeModel(make(quirks={}))
        self.spec = default.spec
        self._default_quirks = default.backend.quirks

    def has_quirk(self, name: str) -> bool:
        """Whether the endpoint's dialect has this quirk."""
        return hasattr(self._default_quirks, name)

    def _model(self, overrides: dict[str, Any]) -> _ProbeModel:
        quirks = _ALL_ON | self.required_quirks | overrides
        key = repr(quirks)
        if key not in self._models:
            self._models[key] = _ProbeModel(self._make(quirks=quirks))
        return self._models[key]

    def encoded(self, request: Request, **quirks: Any) -> bytes:
        """The body that `ask` would send."""
        codec = self._model(quirks).backend.codec
        return codec.assemble(request, codec.wire(request)).body

    async def ask(self, request: Request, **quirks: Any) -> Observation:
        """Send a request with every feature on, except as `quirks` say. Raises `RequestFailed`."""
        self.requests += 1
        model = self._model(quirks)
        try:
            batches = [batch async for batch in model.respond(request)]
        except ProviderError as error:
            raise RequestFailed(error, self.spec) from None
        reply = batches[-1][-1]
        assert isinstance(reply, Reply)
        return Observation(reply, model.backend.streamed)

    async def first_request(self) -> Observation:
        """If even this fails, every other failure would mean nothing, so its error is raised."""
        try:
            return await self.ask(asking(HELLO, ()))
        except RequestFailed as failure:
            error = failure.error
        if "max_completion_tokens" in str(error) and self.has_quirk("max_tokens_field"):
            self.required_quirks["max_tokens_field"] = "max_completion_tokens"
        elif "stream" in str(error).lower():
            self.required_quirks["stream"] = True
        if self.required_quirks:
            with contextlib.suppress(RequestFailed):
                return await self.ask(asking(HELLO, ()))
        raise error

    async def aclose(self) -> None:
        for model in self._models.values():
            await model.aclose()
