"""Helping a small model through the loop, whichever back end reaches it."""

from collections.abc import AsyncGenerator, Callable, Mapping, Sequence

from msgspec.structs import replace

from toolturn._util.generators import owned
from toolturn._util.log import log
from toolturn.core import guidance
from toolturn.core.cues import ANSWER_UNAIDED, CALL_FOR_IT, Cue
from toolturn.core.events import TextDelta
from toolturn.core.guidance import OPENING_CHARS
from toolturn.core.messages import Declaration, Note, Reply, Request, Results, ToolsAdded, Usage
from toolturn.providers.decoder import Delta
from toolturn.providers.text.prompt import offered_tools

Batches = AsyncGenerator[Sequence[Delta | Reply]]
Ask = Callable[[Request, Cue | None], Batches]


def with_note(request: Request, cue: Cue | None) -> Request:
    """How a cue reaches a model whose thoughts cannot be written for it."""
    return replace(request, messages=[*request.messages, Note(cue.note)]) if cue else request


async def guided(request: Request, ask: Ask) -> Batches:
    """Ask, and ask once more with a cue if the draft guesses, calls needlessly or only talks.

    Nothing of a draft is passed on until it is accepted, so a dropped one leaves no trace.
    """
    tools = offered_tools(request)
    sent = guidance.with_guidance(request)
    reminder = guidance.language_note(request) if tools else None
    reminded = replace(sent, messages=[*sent.messages, reminder]) if reminder else sent
    has_results = bool(request.messages) and isinstance(request.messages[-1], Results)
    opening = guidance.cue_before(request, tools)
    call_is_due = not has_results or (opening and opening.brings_a_call)
    first = sent if call_is_due else reminded
    held: list[Delta | Reply] = []
    text, spent = "", Usage()
    cue: Cue | None = None
    async with owned(ask(first, opening)) as draft:
        async for batch in draft:
            held += batch
            text += "".join(item.text for item in batch if isinstance(item, TextDelta))
            if isinstance(reply := batch[-1], Reply):
                cue, spent = await _judge(reply, request, tools, ask), reply.usage
                break
            if len(text) >= OPENING_CHARS or not tools:
                if tools and guidance.doubt_about_text(text, request):
                    continue  # the model is busy, so the doubt must wait for the whole draft
                cue = guidance.cue_for_text(text, request, tools)
                break
        if cue is None:
            yield held
            async for batch in draft:
                yield batch
            return
    log.debug("Asking again: %s", cue.note)
    again = sent if cue.brings_a_call else reminded
    if cue == ANSWER_UNAIDED:
        again = _without_tools(again)
    async with owned(ask(again, cue)) as batches:
        async for batch in batches:
            if isinstance(last := batch[-1], Reply):
                batch = [*batch[:-1], replace(last, usage=last.usage + spent)]
            yield batch


async def _judge(
    reply: Reply, request: Request, tools: Mapping[str, Declaration], ask: Ask
) -> Cue | None:
    """The cue to ask again with, if a whole draft will not do."""
    if reply.calls:
        doubt = guidance.doubt_about_calls(reply.calls, request, tools)
        if doubt and await _says_yes(ask(doubt, None)):
            return ANSWER_UNAIDED
        return guidance.cue_for_calls(reply.calls, request, tools)
    doubt = guidance.doubt_about_text(reply.text, request) if tools else None
    if doubt and not await _says_yes(ask(doubt, None)):
        return CALL_FOR_IT
    return guidance.cue_for_text(reply.text, request, tools)


async def _says_yes(reply: Batches) -> bool:
    """Only the first word is waited for, since a model goes on to explain itself."""
    text = ""
    async with owned(reply):
        async for batch in reply:
            text += "".join(item.text for item in batch if isinstance(item, TextDelta))
            if len(text.strip()) >= len("no."):
                break
    return text.strip().lower().startswith("yes")


def _without_tools(request: Request) -> Request:
    """While it sees tools, a small model will not answer by itself."""
    messages = [message for message in request.messages if not isinstance(message, ToolsAdded)]
    return Request(messages, request.instructions)
