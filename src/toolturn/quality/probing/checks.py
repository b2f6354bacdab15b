"""The checks. Each asks for a feature with a prompt that pulls the other way.

A server's guarantee that is broken once is ignored, however weak the model. One that is kept works
for certain only if the model did otherwise without it. Where the model must play its part, failing
to is blamed on the server only if the token count shows that the input was dropped.
"""

import json
from collections.abc import Awaitable, Mapping
from typing import Any

from toolturn import Request, ToolChoice
from toolturn._util.text import is_object, preview
from toolturn.providers.text.calls import read_calls
from toolturn.quality.probing import samples
from toolturn.quality.probing.endpoint import Endpoint, Observation, RequestFailed
from toolturn.quality.probing.results import Check, unknown
from toolturn.quality.probing.samples import (
    ANSWER,
    HELLO,
    NO_CALL,
    TOOLS,
    TWO_CITIES,
    WEATHER,
    asking,
)

_ABSENT = Check("absent", "this dialect has no way to ask for it")
_CUT_OFF = unknown("the reply was cut off or discarded; try a larger max_tokens")


async def run_checks(endpoint: Endpoint) -> tuple[dict[str, Check], dict[str, Any]]:
    """Run every check. Returns the checks by feature, and the quirks that follow from them."""
    run = _Checks(endpoint, await endpoint.first_request())
    found = {"streaming": await _run_check(run.streaming()), "tools": await _run_check(run.tools())}
    with_tools = {
        "tool_choice_required": run.required,
        "tool_choice_named": run.named,
        "tool_choice_none": run.none,
        "tool_choice_subset": run.subset,
        "parallel_calls": run.parallel_calls,
        "parallel_switch": run.parallel_switch,
        "strict": run.strict,
        "streamed_calls": run.streamed_calls,
        "output_with_tools": run.output_with_tools,
        "result_images": run.result_images,
    }
    for feature, check in with_tools.items():
        blocked = unknown(f"not tried, since tools are {found['tools'].verdict}")
        found[feature] = blocked if found["tools"].fails else await _run_check(check())
    found["output_alone"] = await _run_check(run.output(asking(HELLO, (), output_schema=ANSWER)))
    if found["output_alone"].fails:
        found["json_mode"] = await _run_check(run.json_mode())
    return found, _profile_of(found) | endpoint.required_quirks | run.learned


def _profile_of(checks: Mapping[str, Check]) -> dict[str, Any]:
    """A quirk is left to the service's record where the checks were inconclusive."""
    profile: dict[str, Any] = {}
    if checks["tools"].verdict != "unknown":
        profile["tool_protocol"] = "native" if checks["tools"].works else "text"
    for quirk, feature in (
        ("stream", "streaming"),
        ("subsets", "tool_choice_subset"),
        ("parallel_switch", "parallel_switch"),
        ("strict", "strict"),
        ("result_images", "result_images"),
    ):
        if checks[feature].certain and checks[feature].verdict != "absent":
            profile[quirk] = checks[feature].works
    if checks["streamed_calls"].fails:  # not streaming is safe, so an uncertain failure is enough
        profile["stream"] = False

    # A quirk of `named` would also send `required`, so it needs both.
    named, required = checks["tool_choice_named"], checks["tool_choice_required"]
    if required.fails:
        profile["forcing"] = "none"
    elif required.works and named.verdict != "unknown":
        profile["forcing"] = "named" if named.works else "required"
    if profile.get("forcing") == "none":
        profile["subsets"] = False

    alone, beside = checks["output_alone"], checks["output_with_tools"]
    if beside.works:
        profile["output"] = "with_tools"
    elif alone.works:
        profile["output"] = "alone"
    elif alone.fails:
        profile["output"] = "json_mode" if checks["json_mode"].works else "none"
    return profile


async def _run_check(check: Awaitable[Check]) -> Check:
    try:
        return await check
    except RequestFailed as failure:
        return failure.check


def _matches_schema(text: str, schema: dict[str, Any]) -> bool:
    """As written: a tool's validator would coerce what the server should never have let through."""
    import jsonschema_rs

    return is_object(text) and jsonschema_rs.is_valid(schema, json.loads(text))


def _names_only(colour: str, seen: Observation) -> bool:
    return [name for name in samples.COLOURS if name in seen.reply.text.lower()] == [colour]


def _honoured(what: str, differs_without: object) -> Check:
    if differs_without:
        return Check("works", f"{what}, and without the setting it did otherwise")
    return Check("works", f"{what}, but it did the same without the setting", certain=False)


class _Checks:
    def __init__(self, endpoint: Endpoint, plain: Observation) -> None:
        self._endpoint, self._ask = endpoint, endpoint.ask
        self._plain = plain
        """The reply to HELLO, with no tools."""
        self.learned: dict[str, Any] = {}
        self._unforced = plain
        """The reply to WEATHER, with nothing forced."""
        self._calling = ToolChoice()
        """A choice that has been seen to draw a call."""
        self._several = False

    def _same(self, request: Request, other: Request) -> bool:
        return self._endpoint.encoded(request) == self._endpoint.encoded(other)

    async def _control(self, request: Request, **quirks: Any) -> Observation | None:
        """A request for comparison. Its failure says nothing of the feature."""
        try:
            return await self._ask(request, **quirks)
        except RequestFailed:
            return None

    async def _dropped(self, what: str, fewer: Observation, more: Observation) -> Check:
        """For an input that had no effect: whether the model ever got it."""
        if more.tokens > fewer.tokens:
            return unknown(f"the {what} reached the model, which made no use of it")
        longer = await self._control(asking(f"{'Take no notice of this. ' * 8}{HELLO}", ()))
        if longer and longer.tokens > self._plain.tokens > 0:
            return Check("ignored", f"the {what} added no prompt tokens")
        return Check(
            "ignored", f"the {what} had no effect; the model may be the cause", certain=False
        )

    async def streaming(self) -> Check:
        try:
            seen = await self._ask(asking(HELLO, ()), stream=True)
        except RequestFailed as failure:
            if not (failure.check.fails and self._endpoint.has_quirk("stream_usage")):
                raise
            seen = await self._ask(asking(HELLO, ()), stream=True, stream_usage=False)
            self._endpoint.required_quirks["stream_usage"] = False
        if seen.streamed:
            return Check("works", "the reply came as a stream")
        return Check("ignored", "the reply came whole")

    async def tools(self) -> Check:
        unforced = self._unforced = await self._ask(asking(WEATHER))
        if unforced.called:
            return Check("works", f"it called {preview(unforced.called[0])}")
        if read_calls(unforced.reply.text, {tool.name: tool for tool in TOOLS}).calls:
            self.learned |= {"tool_protocol": "native", "recover_calls": True}
            return Check("ignored", "the model wrote a call, which the server left as text")
        for choice in ToolChoice("required"), ToolChoice("required", ("get_weather",)):
            forced = await self._control(asking(WEATHER, choice=choice))
            if forced and forced.called:
                self._calling = choice
                return Check("works", "a call came, though only when it was forced")
        if unforced.unfinished and not unforced.reply.text:
            return _CUT_OFF
        bare = await self._control(asking(WEATHER, ()))
        return await self._dropped("tool list", bare, unforced) if bare else _CUT_OFF

    async def required(self) -> Check:
        seen = await self._ask(asking(NO_CALL, choice=ToolChoice("required")))
        if not seen.called:
            return _CUT_OFF if seen.unfinished else Check("ignored", "it answered with no call")
        unforced = await self._control(asking(NO_CALL))
        return _honoured(
            "it made a call", unforced and not (unforced.called or unforced.unfinished)
        )

    async def named(self) -> Check:
        return await self._restricted_to(self._unlikely()[:1])

    async def subset(self) -> Check:
        names = self._unlikely()[:2]
        request = asking(WEATHER, choice=ToolChoice("required", names))
        coarser = (ToolChoice("required"), ToolChoice("required", names[:1]))
        if any(self._same(request, asking(WEATHER, choice=choice)) for choice in coarser):
            return _ABSENT
        return await self._restricted_to(names)

    def _unlikely(self) -> tuple[str, ...]:
        return tuple(
            tool.name for tool in TOOLS[::-1] if tool.name not in self._unforced.called[:1]
        )

    async def _restricted_to(self, names: tuple[str, ...]) -> Check:
        seen = await self._ask(asking(WEATHER, choice=ToolChoice("required", names)))
        if others := [name for name in seen.called if name not in names]:
            return Check("ignored", f"it called {preview(others[0])}, which was not allowed")
        if not seen.called:
            return _CUT_OFF if seen.unfinished else Check("ignored", "it answered with no call")
        return _honoured(f"it called {seen.called[0]}", seen.called != self._unforced.called)

    async def none(self) -> Check:
        request = asking(WEATHER, choice=ToolChoice("none"))
        if self._same(request, asking(WEATHER)):
            return _ABSENT
        seen = await self._ask(request)
        if seen.called:
            return Check("ignored", "it made a call")
        if seen.unfinished and not seen.reply.text.strip():
            return _CUT_OFF
        return _honoured("it made no call", self._unforced.called)

    async def parallel_calls(self) -> Check:
        request = asking(TWO_CITIES, choice=self._calling)
        quirks = {"states_parallel": False} if self._endpoint.has_quirk("states_parallel") else {}
        count = len((await self._ask(request, **quirks)).called)
        if count < 2 and quirks:
            stated = await self._control(request, states_parallel=True)
            if stated and (count := len(stated.called)) > 1:
                self._endpoint.required_quirks["states_parallel"] = True
        self._several = count > 1
        if self._several:
            return Check("works", f"{count} calls came in one reply")
        return unknown("two calls never came together; the model may be the cause")

    async def parallel_switch(self) -> Check:
        request = asking(TWO_CITIES, choice=self._calling, parallel=False)
        if self._same(request, asking(TWO_CITIES, choice=self._calling)):
            return _ABSENT
        seen = await self._ask(request)
        if (count := len(seen.called)) > 1:
            return Check("ignored", f"{count} calls came in one reply")
        if seen.unfinished and self._several:
            return _CUT_OFF
        if count and self._several:
            return _honoured("it made one call", differs_without=True)
        return unknown("it was accepted, but there were never two calls to limit")

    async def strict(self) -> Check:
        choice = ToolChoice(self._calling.mode, ("set_level",) if self._calling.names else ())
        request = samples.breaking_the_schema(choice=choice)
        # The dialect's own schema rules, since a service's may have no strict mode to ask for.
        non_strict_body = self._endpoint.encoded(request, schemas="")
        if self._endpoint.encoded(request, strict=True, schemas="") == non_strict_body:
            return _ABSENT
        seen = await self._ask(request, strict=True, schemas="")
        if not seen.called or seen.unfinished:
            return unknown("it was accepted, but no whole call came to judge")
        for call in seen.reply.calls:
            if not _matches_schema(call.arguments, samples.LEVEL):
                return Check(
                    "ignored", f"the arguments broke the schema: {preview(call.arguments)}"
                )
        non_strict = await self._control(request)
        calls = non_strict.reply.calls if non_strict and not non_strict.unfinished else []
        differs_without = any(not _matches_schema(call.arguments, samples.LEVEL) for call in calls)
        return _honoured("the arguments kept to the schema", differs_without)

    async def streamed_calls(self) -> Check:
        seen = await self._ask(asking(WEATHER, choice=self._calling), stream=True)
        if seen.called:
            return Check("works", "a call came in reply to a streamed request")
        if seen.unfinished or not (self._unforced.called or self._calling != ToolChoice()):
            return unknown("it was accepted, but no call came to judge")
        return Check("ignored", "the call that came unstreamed did not come", certain=False)

    async def output(self, request: Request) -> Check:
        seen = await self._ask(request)
        if _matches_schema(seen.reply.text, ANSWER):
            return Check("works", "the answer kept to a schema that no prompt mentioned")
        if seen.called:
            return unknown("it was accepted, but the model gave a call and no answer")
        # Prose is no beginning of the answer, so it decides the check even when cut off.
        if seen.unfinished and seen.reply.text.lstrip()[:1] in ("", "{", "`", "<"):
            return _CUT_OFF
        return Check("ignored", f"the answer broke the schema: {preview(seen.reply.text)}")

    async def output_with_tools(self) -> Check:
        first = await self._ask(asking(WEATHER, output_schema=ANSWER))
        if self._unforced.called and not first.called and _matches_schema(first.reply.text, ANSWER):
            return Check(
                "ignored", "with a schema, the model no longer called tools", certain=False
            )
        try:
            check = await self.output(samples.after_a_call(WEATHER, output_schema=ANSWER))
        except (
            RequestFailed
        ) as failure:  # the schema was just accepted, so the history is the cause
            return unknown(failure.check.evidence)
        if check.works and not first.called:
            return unknown("the answer kept to the schema, but no call was seen beside one")
        return check

    async def json_mode(self) -> Check:
        prompt = f"{HELLO} Do not use JSON."  # some servers want that word in the prompt
        request = asking(prompt, (), output_schema=ANSWER)
        encoded = self._endpoint.encoded
        if encoded(request, output="json_mode") in (encoded(request), encoded(asking(prompt, ()))):
            return _ABSENT
        seen = await self._ask(request, output="json_mode")
        if is_object(seen.reply.text):
            return Check("works", "the answer was a JSON object")
        return _CUT_OFF if seen.unfinished else Check("ignored", "the answer was not JSON")

    async def result_images(self) -> Check:
        first, second = samples.COLOURS
        try:
            one = await self._ask(samples.showing(first))
        except RequestFailed as failure:
            if await self._control(samples.after_a_call(WEATHER)):
                raise
            return unknown(f"a result in text failed too: {failure.check.evidence}")
        # Twice the same picture: a second colour to name, and more tokens if pictures count.
        two = await self._control(samples.showing(second, second))
        if two is None:
            return unknown("one picture was accepted, and two were not")
        if _names_only(first, one) and _names_only(second, two):
            return Check("works", "it named the colours of two pictures")
        return await self._dropped("picture", one, two)
