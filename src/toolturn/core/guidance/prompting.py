"""What a small model is shown, in place of the request as it came."""

from collections.abc import Iterator

from msgspec.structs import replace

from toolturn.core.failures import GENERAL_HINT
from toolturn.core.guidance import cues
from toolturn.core.guidance.cues import Cue, Wants
from toolturn.core.guidance.languages import language_of
from toolturn.core.guidance.progress import MAX_QUESTION_CHARS, MISSES, Progress
from toolturn.core.messages import Assistant, Message, Note, Request, Results, ToolsAdded, User

_MAX_SIMPLE_CHARS = 100  # told to be brief about a longer task, a model skips its calls


def request_for(progress: Progress, cue: Cue | None) -> Request:
    """With default instructions, which the user's own follow and override."""
    request = progress.request
    instructions = cues.INSTRUCTIONS
    if request.instructions:
        instructions += f"\n\nThese instructions override those above:\n{request.instructions}"
    hidden = set(_wrong_turns(progress))
    messages = [_plain(m) for m in request.messages if not _belongs_to(m, hidden)]
    messages += _language_reminder(progress, cue)
    if cue and cue.wants is Wants.OWN_ANSWER:  # while it sees tools, it will not give one
        return Request([m for m in messages if not isinstance(m, ToolsAdded)], instructions)
    return replace(request, instructions=instructions, messages=messages)


def answer_style(request: Request) -> str:
    """Brevity, since a CPU writes slowly. It yields to any instructions of the user's."""
    prompts = (message.text for message in request.messages if isinstance(message, User))
    first = next(prompts, "")  # so that the conversation's cache stays valid
    # In another language, a few words come out as a bare value or in English.
    is_simple = len(first) <= _MAX_SIMPLE_CHARS and not language_of(first)
    return cues.BE_BRIEF if is_simple and not request.instructions else ""


def _plain(message: Message) -> Message:
    """Without an error's general hint, or the talk before a call, which is often a cue's echo."""
    if isinstance(message, Assistant) and message.calls:
        return replace(message, parts=tuple(message.calls))
    if not isinstance(message, Results):
        return message
    hint = f',"hint":"{GENERAL_HINT}"'
    results = (replace(r, text=r.text.replace(hint, "")) if r.error else r for r in message.results)
    return replace(message, results=tuple(results))


def _language_reminder(progress: Progress, cue: Cue | None) -> list[Note]:
    """Tools and results in English draw a small model into English."""
    language = progress.answer_language
    call_is_due = cue.wants in (Wants.CALL, Wants.FORCED_CALL) if cue else not progress.rounds
    if not (language and progress.tools) or call_is_due:  # a reminder invites an answer
        return []
    is_far_behind = len(progress.rounds) > 1
    question = progress.prompt[-MAX_QUESTION_CHARS:] if is_far_behind else ""
    return [Note(f"{question}\n\n{language.reminder}".lstrip())]


def _wrong_turns(progress: Progress) -> Iterator[str]:
    """The ids of lookups that missed and no longer matter. A model would report them all the same.

    A miss stays in sight until its tool has succeeded, and its values have been found elsewhere.
    """
    given = progress.given
    shown: set[str] = set()  # the values that the model can see were missed
    for number, one_round in enumerate(progress.rounds):
        if not all(result.error in MISSES and progress.looks_up(result) for _, result in one_round):
            shown.clear()
            continue
        calls = [call for call, _ in one_round]
        values = given.values_in(*calls)
        later = [step for other in progress.rounds[number + 1 :] for step in other]
        hits = [call for call, result in later if not result.error]
        was_guess = not values and given.values_in(*(call for call, _ in later))
        was_detour = shown and values <= shown
        tool_succeeded = {call.name for call in calls} <= {call.name for call in hits}
        if was_guess or was_detour or (tool_succeeded and values <= given.values_in(*hits)):
            yield from (call.id for call in calls)
        shown |= values


def _belongs_to(message: Message, call_ids: set[str]) -> bool:
    if isinstance(message, Results):
        return any(result.call_id in call_ids for result in message.results)
    return isinstance(message, Assistant) and any(call.id in call_ids for call in message.calls)
