"""Getting calls from a model that has no tool template."""

import asyncio
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from toolturn import Reply, Request, Usage
from toolturn.local.client import Client
from toolturn.local.grammar import calls_grammar
from toolturn.local.profile import Profile
from toolturn.local.prompts import Turn, arguments_of, plan_request
from toolturn.messages import Assistant, ToolCall
from toolturn.providers.text.calls import CLOSE, read_calls


class Planner:
    """Plans one step of one request."""

    def __init__(
        self, client: Client, profile: Profile, request: Request, *, grammar: bool
    ) -> None:
        self._client, self._profile, self._request = client, profile, request
        self._grammar = grammar
        self._forced = request.choice.mode == "required"
        self.usage = Usage()

    async def plan(self, turns: Sequence[Turn]) -> Reply | None:
        """The reply with the calls to make next, or None where it is time to answer."""
        *earlier, turn = turns
        if turn.compacted and not self._forced:
            return None  # the model would make the same calls again, writes included
        if self._forced or not turn.rounds:
            return self._step(await self._ask(turns))
        made = {_identity(call) for call, _ in turn.outcomes}
        rounds = len(turn.rounds)
        if not self._request.parallel:
            # Asked for one call at a time, the model repeats its first. So it plans them all.
            first = await self._ask([*earlier, Turn(turn.question)])
            if waiting := [call for call in first.calls if _identity(call) not in made]:
                return self._step(first, waiting)
            rounds -= max(len(first.calls) - 1, 0)
        if rounds > self._profile.follow_ups:
            return None
        reply = await self._ask(turns)
        calls = [c for c in reply.calls if _identity(c) not in made and follows_from(c, turn)]
        return self._step(reply, calls) if calls else None

    def _step(self, reply: Reply, calls: Sequence[ToolCall] | None = None) -> Reply | None:
        calls = reply.calls if calls is None else calls
        if not calls and reply.ending != "malformed":
            return None
        parts = tuple(calls if self._request.parallel else calls[:1])
        return replace(reply, message=Assistant(parts), usage=self.usage)

    async def _ask(self, turns: Sequence[Turn]) -> Reply:
        profile, tools = self._profile, self._request.tools
        fields: dict[str, Any] = {"stop": [CLOSE]}
        if self._grammar:
            refusal = None if self._forced else profile.refusal
            grammar = await asyncio.to_thread(calls_grammar, tools, profile.most_calls, refusal)
            fields = {"grammar": grammar}
        request = plan_request(profile, self._request.instructions, tools, turns)
        reply = await self._client.whole(request, **fields)
        self.usage += reply.usage
        offered = {tool.name: tool for tool in tools}
        reading = read_calls(reply.text, offered, cut_off=reply.ending == "length")
        calls = tuple({_identity(call): call for call in reading.calls}.values())
        ending = "malformed" if reading.malformed else reply.ending
        return replace(reply, message=Assistant(calls), ending=ending)


def follows_from(call: ToolCall, turn: Turn) -> bool:
    """Whether a later call uses something that the last round brought, or retries a failure.

    Shown results, a small model goes on calling whether it needs to or not.
    """
    latest = turn.rounds[-1]
    if any(
        call.name in result.reveals or (result.error == "validation" and made.name == call.name)
        for made, result in latest
    ):
        return True
    learnt = " ".join(result.text for _, result in latest if not result.error)
    known = " ".join([turn.question, *(made.arguments for made, _ in latest)])
    return any(
        _mentions(learnt, value) and not _mentions(known, value)
        for value in _values(arguments_of(call))
    )


def _mentions(text: str, value: str) -> bool:
    return bool(re.search(rf"(?<![a-z0-9]){re.escape(value)}(?![a-z0-9])", text, re.IGNORECASE))


def _values(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _values(item)
    elif not isinstance(value, bool | None) and value != "":
        yield str(value).removesuffix(".0")


def _identity(call: ToolCall) -> tuple[str, str]:
    return call.name, json.dumps(arguments_of(call), sort_keys=True)
