"""Helping a small model through the loop, whichever back end reaches it."""

from collections.abc import AsyncGenerator, Callable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from toolturn._util.generators import owned
from toolturn._util.log import log
from toolturn.core.events import TextDelta
from toolturn.core.guidance import cues, drafts
from toolturn.core.guidance.cues import Cue, Wants
from toolturn.core.guidance.next_step import next_step
from toolturn.core.guidance.progress import MAX_QUESTION_CHARS, Progress
from toolturn.core.guidance.prompting import request_for
from toolturn.core.messages import Note, Reply, Request, Text, Usage, User
from toolturn.providers.decoder import Delta
from toolturn.providers.text.prompt import offered_tools

Batch = Sequence[Delta | Reply]
Batches = AsyncGenerator[Batch]
Ask = Callable[[Request, Cue | None], Batches]

_MAX_DRAFTS = 4
_TRANSLATIONS_KEPT = 64


class _Review(NamedTuple):
    held: Batch
    """As much of a draft as was read to judge it."""
    again: Cue | None
    """The cue to ask again with, if the draft will not do."""


def with_note(request: Request, cue: Cue | None) -> Request:
    """How a cue reaches a model whose thoughts cannot be written for it."""
    return replace(request, messages=[*request.messages, Note(cue.note)]) if cue else request


class Guide:
    """Asks, and asks again with a cue if a draft guesses, calls needlessly or only talks."""

    def __init__(self) -> None:
        self._translations: dict[str, str] = {}  # each round of a run needs the same one

    async def respond(self, request: Request, ask: Ask) -> Batches:
        """A draft is passed on only once it is accepted, so a dropped one leaves no trace."""
        progress = Progress(request, offered_tools(request))
        if progress.language and progress.tools and len(progress.prompt) <= MAX_QUESTION_CHARS:
            progress.english = await self._translated(progress.prompt, ask)
        tried, spent = [next_step(progress)], Usage()
        while True:
            cue = tried[-1]
            async with owned(ask(request_for(progress, cue), cue)) as draft:
                held, again = await _review(draft, progress, cue, ask)
                if again is None or _is_in_vain(again, tried):
                    yield _having_spent(held, spent)
                    async for batch in draft:
                        yield _having_spent(batch, spent)
                    return
            log.debug("Asking again: %s", again.note)
            tried.append(again)
            if isinstance(dropped := held[-1], Reply):
                spent += dropped.usage

    async def _translated(self, prompt: str, ask: Ask) -> str:
        if (english := self._translations.get(prompt)) is None:
            english = await _aside(cues.TRANSLATE.format(prompt=prompt), MAX_QUESTION_CHARS, ask)
            if len(self._translations) >= _TRANSLATIONS_KEPT:
                self._translations.clear()
            self._translations[prompt] = english
        return english


def _is_in_vain(again: Cue, tried: Sequence[Cue | None]) -> bool:
    """No cue is used twice, but for going back to an answer after a call that came to nothing."""
    goes_back = again.wants is Wants.ANSWER and again != tried[-1]
    return len(tried) == _MAX_DRAFTS or (again in tried and not goes_back)


async def _review(draft: Batches, progress: Progress, cue: Cue | None, ask: Ask) -> _Review:
    held: list[Delta | Reply] = []
    text = ""
    async for batch in draft:
        held += batch
        text += _text_of(batch)
        if isinstance(reply := batch[-1], Reply):
            return _Review(held, await _judge(reply, progress, cue, ask))
        if not progress.tools:
            break
        # The model is busy, so a question to it must wait for the whole draft.
        if len(text) >= drafts.OPENING_CHARS and (cue or not drafts.may_be_made_up(text, progress)):
            break
    return _Review(held, drafts.cue_for_text(text, progress, cue))


async def _judge(reply: Reply, progress: Progress, cue: Cue | None, ask: Ask) -> Cue | None:
    may_doubt = progress.tools and cue is None
    if reply.calls:
        in_doubt = may_doubt and drafts.may_be_needless(reply.calls, progress)
        if in_doubt and await _is_common_knowledge(progress, ask):
            return cues.ANSWER_UNAIDED
        return drafts.cue_for_calls(reply.calls, progress, cue)
    in_doubt = may_doubt and drafts.may_be_made_up(reply.text, progress)
    if in_doubt and not await _is_common_knowledge(progress, ask):
        return cues.CALL_FOR_IT
    return drafts.cue_for_text(reply.text, progress, cue)


async def _is_common_knowledge(progress: Progress, ask: Ask) -> bool:
    question = cues.IS_COMMON_KNOWLEDGE.format(prompt=progress.question)
    verdict = await _aside(question, len("no."), ask)
    return verdict.lower().startswith("yes")


async def _aside(question: str, enough_chars: int, ask: Ask) -> str:
    """The start of the reply to a question outside the conversation. A model goes on and on."""
    text = ""
    async with owned(ask(Request([User((Text(question),))]), None)) as reply:
        async for batch in reply:
            text += _text_of(batch)
            if len(text.strip()) >= enough_chars:
                break
    return text.strip()


def _text_of(batch: Batch) -> str:
    return "".join(item.text for item in batch if isinstance(item, TextDelta))


def _having_spent(batch: Batch, spent: Usage) -> Batch:
    """The reply's usage counts the drafts that were dropped."""
    if isinstance(last := batch[-1], Reply):
        return [*batch[:-1], replace(last, usage=last.usage + spent)]
    return batch
