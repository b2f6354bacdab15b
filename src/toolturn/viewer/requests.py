"""Rebuilding a step's request from the journal, with the codec that first wrote it."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from toolturn import Agent, Model, Request
from toolturn._util.text import encode
from toolturn.core.steps import next_request
from toolturn.errors import ToolturnError
from toolturn.events import Entry, ModelReplied, RunState
from toolturn.providers.codec import Codec
from toolturn.providers.services import find_service

_FROM_AGENT = "Rebuilt from the journal with the agent's own settings."
_FROM_DEFAULTS = "Rebuilt from the journal with default settings. --agent adds the model's own."
_NEUTRAL = "In toolturn's own form, since this model's wire form cannot be rebuilt."


class Sent(Struct):
    path: str
    note: str
    body: str


class Requests:
    """Going forward, each message is encoded once, as in the run itself."""

    def __init__(self, entries: Sequence[Entry], agent: Agent[Any] | None) -> None:
        self._entries, self._agent = entries, agent
        self._codecs: dict[tuple[str, str], tuple[Codec[Any] | None, str]] = {}
        self._memo: dict[Any, Any] = {}
        self._rewind()

    def _rewind(self) -> None:
        self._state = RunState.replay(self._entries[:1])
        self._applied = 1

    def before(self, position: int) -> Sent:
        """The request that the entry at this position answers."""
        if position < self._applied:
            self._rewind()
        state = self._state
        for entry in self._entries[self._applied : position]:
            state.apply(entry)
        self._applied = position
        # A request with no reply went to the same place as the one before it.
        answer = self._entries[position]
        known = answer if isinstance(answer, ModelReplied) else next(reversed(state.replies), None)
        key = state.start.model, ""
        if known:
            key = known.reply.model, known.reply.message.producer
        if key not in self._codecs:
            self._codecs[key] = self._codec(*key)
        codec, note = self._codecs[key]
        sent = _encoded(next_request(state, state.start.tools, state.messages, self._memo), codec)
        body = self._agent.config.masker.values(sent.body) if self._agent else sent.body
        return Sent(sent.path, sent.note or note, body)

    def _codec(self, spec: str, producer: str) -> tuple[Codec[Any] | None, str]:
        own = [m for m in self._agent.config.models if m.spec == spec] if self._agent else []
        if own:
            codecs: list[Any] = [getattr(model.backend, "codec", None) for model in own]
            return next((c for c in codecs if c and c.producer == producer), codecs[0]), _FROM_AGENT
        service = find_service(spec.partition(":")[0])
        if service is None or service.backend:  # making a back end may load or start a model
            return None, _NEUTRAL
        try:  # it is never connected
            model = Model(spec, base_url="http://localhost", api_key="unused")
        except ToolturnError:
            return None, _NEUTRAL
        if codec := getattr(model.backend, "codec", None):
            codec.producer = producer or codec.producer
        return codec, _FROM_DEFAULTS


def _encoded(request: Request, codec: Codec[Any] | None) -> Sent:
    if codec:
        try:
            outgoing = codec.assemble(request, codec.wire(request))
            return Sent(outgoing.path, "", outgoing.body.decode())
        except ToolturnError:
            pass  # such as more tools than the defaults allow
    fields = "instructions", "tools", "messages", "choice", "parallel", "output_schema"
    return Sent("", _NEUTRAL, encode({name: getattr(request, name) for name in fields}).decode())
