"""Judging a small model's draft: the cue to ask again with, or None if it will do."""

import re
from collections.abc import Sequence

from toolturn._util.patterns import lazy_pattern
from toolturn._util.text import arguments_data
from toolturn.core.guidance import cues
from toolturn.core.guidance.cues import Cue, Wants
from toolturn.core.guidance.guesses import ids_in
from toolturn.core.guidance.languages import language_of
from toolturn.core.guidance.lookups import (
    first_tools,
    is_action,
    is_lookup,
    literals,
    stems,
    vocabulary,
)
from toolturn.core.guidance.next_step import give_up
from toolturn.core.guidance.progress import MAX_QUESTION_CHARS, Progress
from toolturn.core.messages import Assistant, ToolCall

OPENING_CHARS = 120
"""A reply is judged by this much of its text, so that the rest can stream."""

_NAMES_A_RECORD = lazy_pattern(r"[A-Za-z][-_]?\d|\w@\w|\d{4}|\B['\"][A-Z]|[‘“《「]")
_NAMES_SOMEONE = lazy_pattern(r"[a-z,] [A-Z][a-z]")
_NUMBER = lazy_pattern(r"(?<![\d.])\d{2,}")  # not cents, which may be padded
_ANY_NUMBER = lazy_pattern(r"(?m)(?<![\d.])(?!^\d\. )\d+")  # but for those of a list
_WANTS_AN_ID = lazy_pattern(r"(?i)\b(?:need|provide)\b[^.?]*\b(?:id|number|code|reference)\b")
_ANNOUNCES = lazy_pattern(
    r"(?i)\b(?:I|we)(?:'ll| will| first| need to)\b|\blet(?: me|'s) "
    r"(?!know)|我們?(?:需要|將|會先)|我们?(?:需要|将|会先)"
)
_ASKS = lazy_pattern(r"(?i)[?？]|\bplease\b(?! use| call)|請|请")
_DECLINES = lazy_pattern(
    r"(?i)^\s*\{\s*[\"']name[\"']"  # a call of a tool that does not exist
    r"|\b(?:tools?|functions?|unable|cannot|can't|not able|(?:don't|do not) have)\b"
    r"|\bI(?:'m| am) (?:an AI|here to|only|sorry)|\bI can only\b"
    r"|工具|函[數数式]|[無无]法"
)


def may_be_needless(calls: Sequence[ToolCall], progress: Progress) -> bool:
    """Whether a first call seems unrelated to the prompt."""
    if not _stands_alone(progress) or _NAMES_A_RECORD.search(progress.prompt):
        return False
    tools, values = progress.tools, progress.given.values_in(*calls)
    if any(value.isdigit() for value in values):  # a sum is better left to a tool
        return False
    called = vocabulary(tools[call.name] for call in calls if call.name in tools)
    is_related = called & stems(f"{progress.request.instructions} {progress.question}")
    has_ids = any(next(ids_in(call, tools.get(call.name)), None) for call in calls)
    return not is_related or (has_ids and not values)


def may_be_made_up(text: str, progress: Progress) -> bool:
    """Whether a first answer may hold private data that the model made up in place of calling."""
    if not _stands_alone(progress):
        return False
    if progress.language:
        asks_back = _ASKS.search(text) and language_of(text)
        return _is_question(progress) and not asks_back
    only_acts = all(map(is_action, progress.tools.values()))
    if progress.request.instructions and not only_acts:  # told how to answer, it answers at once
        return _has_a_new_number(text, progress, _ANY_NUMBER) or _passes_a_lookup(text, progress)
    may_be_private = len(progress.tools) > 1 or _NAMES_A_RECORD.search(progress.prompt)
    return _has_a_new_number(text, progress) and len(text) < OPENING_CHARS and bool(may_be_private)


def _passes_a_lookup(text: str, progress: Progress) -> bool:
    """Whether it answers on a subject that a lookup covers, and the instructions do not."""
    asked = stems(progress.question) - stems(progress.request.instructions)
    covered = vocabulary(filter(is_lookup, progress.tools.values()))
    asks_back = "?" in text[:OPENING_CHARS]
    return bool(asked & covered) and not asks_back


def _has_a_new_number(text: str, progress: Progress, numbers: re.Pattern[str] = _NUMBER) -> bool:
    """Whether the text has a number whose digits are nowhere in the request."""
    return not all(progress.given.has_digits(number) for number in numbers.findall(text))


def _is_question(progress: Progress) -> bool:
    return progress.prompt.rstrip().endswith(("?", "？"))


def _stands_alone(progress: Progress) -> bool:
    """Whether the prompt can be judged without the rest of the request."""
    request = progress.request
    may_follow_up = any(isinstance(message, Assistant) for message in request.messages)
    is_short = len(progress.prompt) <= MAX_QUESTION_CHARS
    return is_short and not may_follow_up and request.choice.mode == "auto"


def cue_for_text(text: str, progress: Progress, cue: Cue | None) -> Cue | None:
    """For a reply that describes a call, excuses itself by its tools, or is in another language."""
    opening = text[:OPENING_CHARS]
    if not progress.tools:
        return None
    was_told_to_answer = cue and cue.wants in (Wants.ANSWER, Wants.OWN_ANSWER)
    # The report of a failure must never be talked away.
    if not (was_told_to_answer or any(progress.latest_errors)):
        if again := _cue_for_talk(opening, progress, cue):
            return again
    if lookups := _lookups_for_new_number(opening, progress):
        return cues.LOOK_UP.calling(*lookups).forced()
    if _copies_a_result(opening, progress):
        return cues.USE_WORDS.about(prompt=progress.prompt[-MAX_QUESTION_CHARS:])
    return _cue_for_language(opening, progress, cue if was_told_to_answer else None)


def _cue_for_talk(opening: str, progress: Progress, cue: Cue | None) -> Cue | None:
    if progress.request.choice.mode == "required":
        return cues.MAKE_CALL
    results = [result for _, result in progress.steps]
    unused = progress.tools.keys() - {result.name for result in results}
    names = (name for name in unused.union(cue.tools if cue else ()) if name in opening)
    # A name such as `refund` is also an ordinary word.
    names_a_tool = any("_" in name or not name.islower() for name in names)
    # After a write, "I will ..." is no reason to risk the same write again.
    wrote = any(result.wrote and not progress.looks_up(result) for result in results)
    announces = _ANNOUNCES.search(opening) and not wrote
    describes_a_call = names_a_tool or announces
    if describes_a_call and cue and cue.tools:
        return cue.forced()
    if describes_a_call and cue != cues.MAKE_CALL and not _ASKS.search(opening):
        return cues.MAKE_CALL
    if not results and (lookups := _lookups_for_wanted_id(opening, progress, cue)):
        return cues.START_WITH.calling(*lookups)
    if not results and not names_a_tool and _DECLINES.search(opening):
        return cues.ANSWER_UNAIDED
    return None


def _lookups_for_wanted_id(opening: str, progress: Progress, cue: Cue | None) -> list[str]:
    """A small model asks the user for an id that it could find from what the user gave."""
    question = progress.question
    has_a_lead = _NAMES_SOMEONE.search(question) or literals(question)
    may_find_it = has_a_lead and len(progress.tools) > 1 and cue in (None, cues.MAKE_CALL)
    if may_find_it and _WANTS_AN_ID.search(opening):
        return first_tools(question, progress.tools)
    return []


def _lookups_for_new_number(opening: str, progress: Progress) -> list[str]:
    """A model that stops short of a chain's end makes up the figure that it lacks."""
    follows_a_find = progress.rounds and not any(progress.latest_errors)
    if not (follows_a_find and _has_a_new_number(opening, progress)):
        return []
    used = {result.name for _, result in progress.steps if not result.error}
    unused = [tool for name, tool in progress.tools.items() if name not in used and is_lookup(tool)]
    asked = stems(progress.question)
    return [tool.name for tool in unused if asked & vocabulary([tool])]


def _copies_a_result(opening: str, progress: Progress) -> bool:
    """Told to be brief, a model may hand on some JSON, or whatever a chain ended with."""
    may_be_wanted = progress.request.instructions or "json" in progress.prompt.lower()
    if may_be_wanted or not progress.has_found_something:
        return False
    is_last_result = len(progress.rounds) > 1 and opening.strip() == progress.steps[-1][1].text
    return is_last_result or opening.lstrip().startswith("{")


def _cue_for_language(opening: str, progress: Progress, cue: Cue | None) -> Cue | None:
    language = progress.answer_language
    only_echoes = opening.strip().partition("\n")[0] in progress.prompt
    if language is None or (language_of(opening) and not only_echoes):
        return None
    again = cue or Cue("", language.reminder, Wants.ANSWER)
    if any(progress.latest_errors):
        return again._replace(first_words=language.from_failure)
    if progress.rounds:
        return again._replace(first_words=language.from_results)
    is_an_answer = _is_question(progress) and (only_echoes or not _ASKS.search(opening))
    return again._replace(first_words=language.from_memory) if is_an_answer else again


def cue_for_calls(calls: Sequence[ToolCall], progress: Progress, cue: Cue | None) -> Cue | None:
    """For a call with a value that the model was never given."""
    tools, first = progress.tools, calls[0]
    ids = (found for call in calls for found in ids_in(call, tools.get(call.name)))
    guess = next((found for found in ids if found.value not in progress.given), None)
    if cue and first.name in cue.tools:
        if progress.rounds and (guess or not _is_worth_making(first, progress)):
            return give_up(progress)
        if not _is_worth_making(first, progress):
            parameter = next(iter(arguments_data(first.arguments)), "value")
            return cues.ASK_FOR_ID.about(parameter=parameter)
    if not progress.rounds and len(tools) > 1 and (guess or _ignores_a_code(calls, progress)):
        if again := _better_start(guess.tool if guess else first.name, progress):
            return again
    if guess is None:
        return None
    again = cues.FIND_ID if len(tools) > 1 else cues.ASK_FOR_ID
    return again.about(tool=guess.tool, parameter=guess.parameter)


def _is_worth_making(pressed: ToolCall, progress: Progress) -> bool:
    """A model that is pressed to call a tool makes up a value, or repeats itself, if it must."""
    arguments = arguments_data(pressed.arguments)
    made = [(call.name, arguments_data(call.arguments)) for call, _ in progress.steps]
    if (pressed.name, arguments) in made:
        return False
    if progress.given.values_in(pressed):
        return True
    words = stems(" ".join(map(str, arguments.values())))  # "pancakes" for "the pancake recipe"
    return not progress.has_found_something and bool(words & stems(progress.question))


def _better_start(called: str, progress: Progress) -> Cue | None:
    starts = first_tools(progress.question, progress.tools)
    values = literals(progress.prompt[:MAX_QUESTION_CHARS])
    if values and (called in starts or not starts):
        return cues.USE_GIVEN.quoting(values)
    others = [name for name in starts if name != called]
    return cues.START_WITH.calling(*others) if others else None


def _ignores_a_code(calls: Sequence[ToolCall], progress: Progress) -> bool:
    """In another language, a model loses track of the code that it was given."""
    values = literals(progress.prompt[:MAX_QUESTION_CHARS]) if progress.language else []
    codes = list(filter(_NAMES_A_RECORD.search, values))
    sent = " ".join(call.arguments for call in calls).casefold()
    return bool(codes) and not any(code.casefold() in sent for code in codes)
