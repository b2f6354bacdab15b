"""`Recorded`: a model that is real once, and replayed from a file afterwards."""

import os
import re
import threading
import time
from collections import deque
from collections.abc import AsyncGenerator, Iterable, Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from toolturn._util.generators import owned
from toolturn._util.masking import Masker
from toolturn._util.options import as_list
from toolturn._util.schemas import Schema
from toolturn.core.events import ArgumentsDelta, TextDelta
from toolturn.core.messages import Reply, Request, ToolChoice
from toolturn.errors import ProviderError, UsageError
from toolturn.providers.backend import Backend
from toolturn.providers.decoder import Delta
from toolturn.providers.prices import cost
from toolturn.runtime.model import Model
from toolturn.testing import recording
from toolturn.testing.recording import Exchange, Failure, Shown
from toolturn.testing.requests import Outline, difference, outline, with_texts

Batches = AsyncGenerator[Sequence[Delta | Reply]]


class RequestChanged(UsageError, AssertionError):
    """A `Recorded` model got a request that is not in its file. The message has a diff."""


class Recorded(Model):
    """Records a model's traffic if there is no file at `path`, and otherwise replays it.

    A replay needs no key and sends nothing. To record again, delete the file.

    Args:
        path: A JSON file.
        model: A `Model`, or a `service:model` string.
        secrets: Values to keep out of the file, beside the model's own credentials.
        ignore: Regular expressions for text in requests that changes by itself, such as a date.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        model: str | Model,
        *,
        secrets: Iterable[str] = (),
        ignore: Sequence[str | re.Pattern[str]] | str = (),
    ) -> None:
        real = model if isinstance(model, Model) else Model(model)
        masker = Masker(secrets, [real.masker])
        try:
            patterns = [re.compile(pattern) for pattern in as_list(ignore)]
        except (re.error, TypeError) as error:
            raise UsageError(f"ignore takes regular expressions: {error}.") from None
        self.path = Path(path).expanduser().absolute()
        """The file."""
        self.recording = not self.path.exists()
        """False if it replays."""
        kind = _Recorder if self.recording else _Player
        backend = kind(self.path, real, masker, patterns)
        super().__init__(real.spec, backend=backend, retries=real.retries if self.recording else 0)
        self.masker = masker
        self.is_real = self.recording and real.is_real


class _StandIn(Backend):
    """It can do what the real back end can, so that the loop makes the same requests."""

    def __init__(
        self, path: Path, real: Model, masker: Masker, ignored: Sequence[re.Pattern[str]]
    ) -> None:
        self._path, self._spec, self._real = path, real.spec, real.backend
        self._masker, self._ignored = masker, ignored
        self.quirks = real.backend.quirks
        codec = getattr(real.backend, "codec", None)
        self._settings = dict(codec.settings) if codec else {}
        if codec and codec.provider_tools:
            self._settings["provider_tools"] = codec.provider_tools

    def supports_tool_choice(self, choice: ToolChoice) -> bool:
        return self._real.supports_tool_choice(choice)

    def supports_output_schema(self, schema: Schema) -> bool:
        return self._real.supports_output_schema(schema)

    def stop_forcing(self) -> None:
        self._real.stop_forcing()
        self.quirks = self._real.quirks

    def _outline(self, request: Request) -> Outline:
        found: Outline = with_texts(outline(self._spec, self._settings, request), self._settled)
        return found

    def _settled(self, text: str) -> str:
        text = self._masker.values(text)
        for pattern in self._ignored:
            text = pattern.sub("[ignored]", text)
        return text


class _Recorder(_StandIn):
    async def respond(self, request: Request) -> Batches:
        deltas: list[Shown] = []
        try:
            async with owned(self._real.respond(request)) as batches:
                async for batch in batches:
                    deltas += [item for item in batch if isinstance(item, Shown)]
                    if isinstance(reply := batch[-1], Reply):
                        # Today's price, so that the cost stays the same when prices change.
                        usage = replace(
                            reply.usage, cost=cost(self._spec, reply.usage, time.time())
                        )
                        reply = replace(reply, usage=usage)
                        self._save(request, reply=reply, deltas=self._maskable(deltas, reply))
                        batch = [*batch[:-1], reply]
                    yield batch
        except ProviderError as error:
            # The loop answers some failures with another request, so a replay needs them too.
            if not error.retryable and error.kind not in ("auth", "quota", "connection"):
                failure = Failure(self._masker.error(str(error)), error.kind, error.status)
                self._save(request, failure=failure)
            raise

    def _maskable(self, deltas: list[Shown], reply: Reply) -> list[Shown]:
        """A secret may be spread over several deltas, where it could not be masked."""
        whole = "".join(delta.text for delta in deltas)
        if self._masker.values(whole) == whole:
            return deltas
        return [TextDelta(reply.text)] if reply.text else []

    def _save(self, request: Request, **outcome: object) -> None:
        masked = with_texts(msgspec.to_builtins(outcome), self._masker.values)
        recording.append(self._path, {"request": self._outline(request), **masked})

    async def aclose(self) -> None:
        await self._real.aclose()


class _Player(_StandIn):
    """Finds a reply by its request, never by its turn, so that runs may be concurrent."""

    def __init__(
        self, path: Path, real: Model, masker: Masker, ignored: Sequence[re.Pattern[str]]
    ) -> None:
        super().__init__(path, real, masker, ignored)
        self._lock = threading.Lock()
        self._waiting: dict[bytes, deque[Exchange]] = {}
        self._unplayed: dict[bytes, Outline] = {}
        for exchange in recording.read(path):
            key = _key(exchange.request)
            self._waiting.setdefault(key, deque()).append(exchange)
            self._unplayed[key] = exchange.request

    async def respond(self, request: Request) -> Batches:
        exchange = self._take(self._outline(request))
        if exchange.failure:
            raise exchange.failure.error(self._path)
        for delta in exchange.deltas:
            if request.stream_arguments or not isinstance(delta, ArgumentsDelta):
                yield [delta]
        assert exchange.reply
        yield [exchange.reply]

    def _take(self, request: Outline) -> Exchange:
        """Equal requests get their replies in order, and the last one repeats."""
        key = _key(request)
        with self._lock:
            if same := self._waiting.get(key):
                self._unplayed.pop(key, None)
                return same.popleft() if len(same) > 1 else same[0]
            candidates = [*self._unplayed.values(), *(e[0].request for e in self._waiting.values())]
        raise RequestChanged(
            f"This request is not in {self._path}. The nearest one there differs so:\n"
            f"{difference(candidates, request)}\n"
            "If the change is meant, delete the file and run again with a key, to record again."
        )


def _key(request: Outline) -> bytes:
    return msgspec.json.encode(request, order="sorted")
