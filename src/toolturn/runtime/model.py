"""`Model`: one request, with retries, to any service."""

import asyncio
import os
import random
import time
from collections.abc import AsyncGenerator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, TypedDict, Unpack

import msgspec
from msgspec.structs import replace

from toolturn._util.blocking import Closing, block
from toolturn._util.generators import owned
from toolturn._util.log import log
from toolturn._util.masking import Masker
from toolturn._util.options import check_number, checked
from toolturn._util.textfile import read_text
from toolturn.core.events import ReplyRestarted
from toolturn.core.history import History, Prompt, instructions_with, opening_messages
from toolturn.core.messages import Note, Reply, Request
from toolturn.core.steps import instruction_for, refusal
from toolturn.errors import ProviderError, UsageError
from toolturn.providers.backend import Backend
from toolturn.providers.config import ModelConfig, connect
from toolturn.providers.credentials import Credential
from toolturn.providers.decoder import Delta
from toolturn.providers.live_arguments import LiveArguments
from toolturn.providers.pacing import MAX_PAUSE, Ticket, pacer_for
from toolturn.providers.prices import cost
from toolturn.tools.choice import Choice, read_choice
from toolturn.tools.registry import ToolRegistry, Tools

_MAX_FREE_RETRIES = 10
BLOCK_VARIABLE = "TOOLTURN_BLOCK_REAL_MODELS"

Batch = Sequence[Delta | ReplyRestarted | Reply]


class ReplyOptions(TypedDict, total=False):
    tools: Tools
    instructions: str
    history: History
    tool_choice: Choice
    parallel: bool


class Model(Closing):
    """A model on a service, such as `Model("anthropic:claude-sonnet-5-6")`.

    Args:
        spec: `service:model`. With a `backend`, any name for the model.
        backend: Your own way to reach the model, in place of the service that `spec` names.
        base_url: As in the vendor's own SDK.
        api_key: A key, or a function that gives one for each request. By default, the service's
            environment variable.
        retries: How many times a request is sent again after a transient failure.
        timeout: Seconds that the server may stay silent.
        stream: False for a server that cannot stream.
        tool_protocol: `"text"` for a model without function calling.
        recover_calls: Run calls that the server failed to parse and returned as text.
        headers: Sent with each request.
        quirks: Overrides for the service's record, or the path of a JSON file of them.
        settings: `max_tokens`, `reasoning_effort`, `temperature`, `top_p`, `stop`,
            `provider_tools`, or any field of the request.
    """

    is_real = True
    """False for a stand-in, which `toolturn.testing.block_real_models` lets through."""

    def __init__(
        self,
        spec: str,
        *,
        backend: Backend | None = None,
        base_url: str | None = None,
        api_key: Credential = None,
        retries: int = 3,
        timeout: float = 300,
        stream: bool | None = None,
        tool_protocol: Literal["native", "text"] | None = None,
        recover_calls: bool = False,
        headers: Mapping[str, str] | None = None,
        quirks: Mapping[str, Any] | str | os.PathLike[str] | None = None,
        **settings: Any,
    ) -> None:
        if not isinstance(spec, str):
            raise UsageError(f"A model is a Model or a 'service:model' string, not {spec!r}.")
        check_number("retries", retries, 0, whole=True)
        check_number("timeout", timeout, 1e-3)
        self.spec, self.retries, self.masker = spec.strip(), retries, Masker()
        given = {
            "stream": stream,
            "tool_protocol": tool_protocol,
            "recover_calls": recover_calls or None,
        }
        chosen = _read_quirks(quirks) | {
            key: value for key, value in given.items() if value is not None
        }
        service, _, name = self.spec.partition(":")
        config = ModelConfig(
            service, name, base_url, api_key, timeout, headers or {}, chosen, settings, self.masker
        )
        if backend is not None:
            _check_own_backend(backend, config)
        self.backend: Backend = connect(config) if backend is None else backend
        self._pacer = pacer_for(self.backend.account)

    async def respond(self, request: Request) -> AsyncGenerator[Batch]:
        """Yield batches of deltas, ending with the reply. A retry is announced."""
        if self.is_real and os.environ.get(BLOCK_VARIABLE, "0") not in ("", "0"):
            raise UsageError(
                f"{self.spec} is a real model, and those are blocked ({BLOCK_VARIABLE}). Use "
                "Scripted, a Recorded whose file exists, or allow_real_models()."
            )
        ticket = Ticket(self.spec, self.retries)
        attempt = free_retries = 0
        limited = False
        while True:
            getting_through = await self._pacer.admit(ticket)
            if limited and getting_through and free_retries < _MAX_FREE_RETRIES:
                # It only lost its turn to others, which is no sign that it will fail.
                attempt, free_retries = attempt - 1, free_retries + 1
            begun = False
            live = LiveArguments() if request.stream_arguments else None
            try:
                async with owned(self.backend.respond(request)) as batches:
                    async for batch in batches:
                        begun = True
                        if isinstance(last := batch[-1], Reply):
                            retries = attempt + free_retries
                            batch = [*batch[:-1], replace(last, model=self.spec, retries=retries)]
                            if last.ending == "done" and last.empty:
                                log.warning("%s gave an empty reply.", self.spec)
                        if shown := live.follow(batch) if live else batch:
                            yield shown
                return
            except ProviderError as caught:
                error = caught
            # Outside the `except`, so that no exception that may quote a key stays chained.
            error.args = (self.masker.error(f"{self.spec}: {error}"),)
            error.__context__ = error.__cause__ = None
            worth_waiting = error.retryable and (error.retry_after or 0) <= MAX_PAUSE
            limited = worth_waiting and error.kind == "rate_limit"
            if limited:
                self._pacer.refused(ticket, error)
            if begun:
                yield [ReplyRestarted(str(error))]
            if not worth_waiting or attempt >= self.retries:
                raise error
            if limited:
                log.info("Retrying when the rate limit allows: %s", error)
            else:
                wait = _backoff(error, attempt)
                log.info("Retrying in %.1f s: %s", wait, error)
                await asyncio.sleep(wait)
            attempt += 1

    async def areply(self, prompt: Prompt | None = None, **options: Unpack[ReplyOptions]) -> Reply:
        """Make one request and run nothing."""
        registry = ToolRegistry(checked(options, ReplyOptions).get("tools") or ())
        await registry.refresh()
        messages = opening_messages(options.get("history"), prompt)
        steps, then = read_choice(options.get("tool_choice"))
        choice = steps[0] if steps else then
        if not self.backend.supports_tool_choice(choice):
            log.warning("%s cannot enforce this tool_choice, so it is only told of it.", self.spec)
            messages.append(Note(instruction_for(choice)))
        declared = tuple(tool.declaration for tool in registry.all())
        instructions = instructions_with(options.get("instructions", ""), messages)
        request = Request(messages, instructions, declared, choice, options.get("parallel", True))
        reply = [batch[-1] async for batch in self.respond(request)][-1]
        assert isinstance(reply, Reply)
        if reply.discarded and reply.calls:  # they must not be run
            raise refusal(reply)
        usage = replace(reply.usage, cost=cost(self.spec, reply.usage, time.time()))
        return replace(reply, usage=usage)

    def reply(self, prompt: Prompt | None = None, **options: Unpack[ReplyOptions]) -> Reply:
        """Make one request and run nothing."""
        return block(lambda: self.areply(prompt, **options))

    async def aclose(self) -> None:
        """Release the connections. The model stays usable."""
        await self.backend.aclose()

    def __repr__(self) -> str:
        return f"Model({self.spec!r})"


def _backoff(error: ProviderError, attempt: int) -> float:
    """Seconds to wait, with jitter so that requests which failed together come back apart."""
    if error.kind == "connection" and not attempt:
        return 0  # a kept connection that the server has just closed is no reason to wait
    if error.retry_after is not None:
        return error.retry_after * random.uniform(1, 1.25)
    return min(0.5 * 2.0 ** min(attempt, 4), 8) * random.uniform(0.6, 1)


def _check_own_backend(backend: Backend, config: ModelConfig) -> None:
    if not isinstance(backend, Backend):
        raise UsageError(f"backend is an instance of a Backend subclass, not {backend!r}.")
    if config.base_url or config.api_key or config.headers or config.quirks or config.settings:
        raise UsageError(
            "A backend brings its own address, key, quirks and settings. Give them to it."
        )


def _read_quirks(given: Mapping[str, Any] | str | os.PathLike[str] | None) -> dict[str, Any]:
    if not isinstance(given, str | os.PathLike):
        return dict(given or {})
    text = read_text(Path(given))
    try:
        data = msgspec.json.decode(text, type=dict[str, Any])
        return dict(data["profile"]) if "profile" in data else data  # a whole probe report
    except (ValueError, TypeError) as error:
        raise UsageError(f"Cannot read the quirks in {os.fspath(given)}: {error}") from None
