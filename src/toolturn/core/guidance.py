"""Pure functions that steer a small model. Nothing in them is keyed to a tool or a question."""

import re
from collections.abc import Container, Mapping, Sequence

from msgspec.structs import replace

from toolturn._util.patterns import lazy_pattern
from toolturn._util.text import arguments_data
from toolturn.core import cues
from toolturn.core.cues import INSTRUCTIONS, Cue
from toolturn.core.failures import GENERAL_HINT
from toolturn.core.guesses import Given, ids_in
from toolturn.core.lookups import (
    Round,
    first_tools,
    is_action,
    is_lookup,
    literals,
    next_tool,
    stems,
    vocabulary,
)
from toolturn.core.messages import (
    Assistant,
    Declaration,
    Message,
    Note,
    Request,
    Results,
    Text,
    ToolCall,
    ToolResult,
    User,
)

OPENING_CHARS = 120
"""A reply is judged by this much of its text, so that the rest can stream."""

_CORRECTABLE = ("validation", "unknown_tool")
_MAX_CORRECTIONS = 2
_MAX_NAMED = 3
_MAX_QUESTION_CHARS = 300
_NAMES_A_RECORD = lazy_pattern(r"[A-Za-z][-_]?\d|\w@\w|\d{4}|\B['\"][A-Z]|[‘“《「]")
_NOT_FOUND = lazy_pattern(
    r"\bno\b|not.found|unknown|invalid|n[o']t (?:exist|find|an?\b)|KeyError|找不到|不存在|查[無无]",
    re.IGNORECASE,
)
_ANNOUNCES = lazy_pattern(
    r"\b(?:I|we)(?:'ll| will| first| need to)\b|\blet(?: me|'s) "
    r"(?!know)|我們?(?:需要|將|會先)|我们?(?:需要|将|会先)",
    re.IGNORECASE,
)
_ASKS = lazy_pattern(r"[?？]|\bplease\b|請|请", re.IGNORECASE)
_ONLY_ASKS = lazy_pattern(r"(?:was|were|is|are|did|has|have|wh\w+|how)\b[^?]*\?\s*", re.IGNORECASE)
_DECLINES = lazy_pattern(
    r"^\s*\{\s*[\"']name[\"']"  # a call of a tool that does not exist
    r"|\b(?:tools?|functions?|unable|cannot|can't|not able|(?:don't|do not) have)\b"
    r"|\bI(?:'m| am) (?:an AI|here to|only|sorry)|\bI can only\b"
    r"|工具|函[數数式]|[無无]法",
    re.IGNORECASE,
)
_NAMES_A_LANGUAGE = lazy_pattern(r"\bin [A-Z][a-z]+(?:ish|ese|an|ch)\b|[英日韓韩][文語语]")
_LANGUAGES = (  # in this order, since Japanese has Chinese characters too
    ("Japanese", lazy_pattern(r"[\u3040-\u30ff]")),
    ("Korean", lazy_pattern(r"[\uac00-\ud7a3]")),
    ("Chinese", lazy_pattern(r"[\u4e00-\u9fff]")),
)


def with_guidance(request: Request) -> Request:
    """Default instructions, which the user's own follow and override, and nothing to parrot."""
    instructions = INSTRUCTIONS
    if request.instructions:
        instructions += f"\n\nThese instructions override those above:\n{request.instructions}"
    messages = list(map(_plain, request.messages))
    return replace(request, instructions=instructions, messages=messages)


def _plain(message: Message) -> Message:
    """Without an error's general hint, or the talk before a call, which is often a cue's echo."""
    if isinstance(message, Assistant) and message.calls:
        return replace(message, parts=tuple(message.calls))
    if not isinstance(message, Results):
        return message
    hint = f',"hint":"{GENERAL_HINT}"'
    results = (replace(r, text=r.text.replace(hint, "")) if r.error else r for r in message.results)
    return replace(message, results=tuple(results))


def cue_before(request: Request, tools: Mapping[str, Declaration]) -> Cue | None:
    """The cue that the latest results call for, before the model has replied to them."""
    prompt, rounds = _latest_turn(request.messages)
    if not rounds or not isinstance(request.messages[-1], Results):
        return None
    errors = [result.error for _, result in rounds[-1]]
    if "transient" in errors:  # its own hint says what to do
        return None
    given = Given(request) if any(errors) else ()
    if all(errors):
        return _cue_after_failure(prompt, rounds, tools, given)
    failed = (call for call, result in rounds[-1] if result.error)
    if any(value in given for call in failed for value in arguments_data(call.arguments).values()):
        return None  # a failure that is not a mere guess must not be passed over
    if (tool := next_tool(prompt, rounds, tools)) is None:
        # After a lookup too many, a model would answer about the last result.
        pressed = next_tool(prompt, rounds[:-1], tools) if len(rounds) > 1 else None
        return _answer_now(prompt) if pressed and is_lookup(pressed) else None
    # Only a lookup is pressed on the model. Anything else must be its own reading of the prompt.
    if is_lookup(tool):
        return cues.LOOK_UP.about(tool=tool.name)
    only_asks = is_action(tool) and _ONLY_ASKS.fullmatch(prompt)  # "Was it refunded?"
    return _answer_now(prompt) if only_asks else cues.FINISH_THE_TASK


def _answer_now(prompt: str) -> Cue:
    if language := _language(prompt):  # a thought in English would draw it into English
        return Cue(cues.ANSWER_IN[language], cues.ANSWER_IN[language])
    return cues.ANSWER_NOW.about(prompt=prompt[-_MAX_QUESTION_CHARS:])


def _cue_after_failure(
    prompt: str, rounds: Sequence[Round], tools: Mapping[str, Declaration], given: Container[object]
) -> Cue:
    *earlier, latest = rounds
    failed = [any(result.error for _, result in one) for one in earlier]
    if sum(failed) >= _MAX_CORRECTIONS or any(failed[-1:]):
        return cues.REPORT_FAILURE
    if any(result.error in _CORRECTABLE for _, result in latest):
        return cues.CORRECT_CALL
    call = latest[0][0]
    if len(tools) == 1 or not all(_found_nothing(result, tools) for _, result in latest):
        return cues.REPORT_FAILURE
    if not earlier and (starts := first_tools(prompt[:_MAX_QUESTION_CHARS], tools)):
        if not any(value in given for value in arguments_data(call.arguments).values()):
            starts = [name for name in starts if name != call.name] or starts
        return cues.REPORT_FAILURE if call.name in starts else _start_with(starts)
    wrong = next(ids_in(call, None), None)
    if wrong is None:
        return cues.REPORT_FAILURE
    return cues.FIND_RIGHT_ID.about(tool=wrong.tool, parameter=wrong.parameter)


def _found_nothing(failure: ToolResult, tools: Mapping[str, Declaration]) -> bool:
    """A denial, a timeout or a call that may have had an effect is not to be worked around."""
    if failure.unsettled or failure.unconfirmed or failure.error in ("permission", "timeout"):
        return False
    tool = tools.get(failure.name)
    return bool((tool and is_lookup(tool)) or _NOT_FOUND.search(failure.text))


def _start_with(names: Sequence[str]) -> Cue:
    return cues.START_WITH.about(tool=" or ".join(names[:_MAX_NAMED]))


def doubt_about_calls(
    calls: Sequence[ToolCall], request: Request, tools: Mapping[str, Declaration]
) -> Request | None:
    """A yes-or-no question, if a first call seems unrelated to the prompt. Yes means no call."""
    prompt, _ = _latest_turn(request.messages)
    if _NAMES_A_RECORD.search(prompt):
        return None
    given = Given(request)
    if any(value in given for call in calls for value in arguments_data(call.arguments).values()):
        return None
    called = vocabulary(tools[call.name] for call in calls if call.name in tools)
    guessed = any(next(ids_in(call, tools.get(call.name)), None) for call in calls)
    if called & stems(f"{request.instructions} {prompt}") and not guessed:
        return None
    return _is_common_knowledge(prompt, request)


def doubt_about_text(text: str, request: Request) -> Request | None:
    """The same question, if a prompt in another language is answered with no call. No means call.

    There, a model makes up private data in place of calling.
    """
    prompt, _ = _latest_turn(request.messages)
    is_question = prompt.rstrip().endswith(("?", "？"))
    asks_back = _ASKS.search(text) and _language(text)
    if not (is_question and _language(prompt)) or asks_back:
        return None
    return _is_common_knowledge(prompt, request)


def _is_common_knowledge(prompt: str, request: Request) -> Request | None:
    may_follow_up = any(isinstance(message, Assistant) for message in request.messages)
    if may_follow_up or request.choice.mode != "auto" or len(prompt) > _MAX_QUESTION_CHARS:
        return None
    return Request([User((Text(cues.IS_COMMON_KNOWLEDGE.format(prompt=prompt)),))])


def language_note(request: Request) -> Note | None:
    """Tools and results in English draw a small model into English."""
    prompt, rounds = _latest_turn(request.messages)
    language = _language(prompt)
    if not language or _NAMES_A_LANGUAGE.search(f"{request.instructions} {prompt}"):
        return None
    question = prompt[-_MAX_QUESTION_CHARS:] if len(rounds) > 1 else ""  # it is far behind by now
    return Note(f"{question}\n\n{cues.ANSWER_IN[language]}".lstrip())


def cue_for_text(text: str, request: Request, tools: Mapping[str, Declaration]) -> Cue | None:
    """The cue to ask again with, if a reply describes a call or excuses itself by its tools."""
    _, rounds = _latest_turn(request.messages)
    if not tools or (rounds and any(result.error for _, result in rounds[-1])):
        return None  # the report of a failure must never be talked away
    if request.choice.mode == "required":
        return cues.MAKE_CALL
    opening = text[:OPENING_CHARS]
    done = [result for one_round in rounds for _, result in one_round]
    called = {result.name for result in done}
    # A name such as `refund` is also an ordinary word, so only one with an underscore counts.
    names_a_tool = any("_" in name and name in opening for name in tools.keys() - called)
    if not rounds and not names_a_tool and _DECLINES.search(opening):
        return cues.ANSWER_UNAIDED
    # After a write, "I will ..." is no reason to risk the same write again.
    announces = _ANNOUNCES.search(opening) and not any(result.wrote for result in done)
    if (names_a_tool or announces) and not _ASKS.search(opening):
        return cues.MAKE_CALL
    if rounds and (note := language_note(request)) and not _language(opening):
        return Cue("", note.text)  # a thought in English is what drew it into English
    return None


def cue_for_calls(
    calls: Sequence[ToolCall], request: Request, tools: Mapping[str, Declaration]
) -> Cue | None:
    """The cue to ask again with, if a call has an id that the model was never given."""
    given = Given(request)
    prompt, rounds = _latest_turn(request.messages)
    was_pressed = cue_before(request, tools) == cues.LOOK_UP.about(tool=calls[0].name)
    if was_pressed and not any(
        value in given for value in arguments_data(calls[0].arguments).values()
    ):
        return _answer_now(prompt)  # the results led nowhere after all
    ids = (found for call in calls for found in ids_in(call, tools.get(call.name)))
    guess = next((found for found in ids if found.value not in given), None)
    opening = prompt[:_MAX_QUESTION_CHARS]
    if not rounds and len(tools) > 1 and (guess or _ignores_a_code(opening, calls)):
        starts = first_tools(opening, tools)
        if starts and (guess.tool if guess else calls[0].name) not in starts:
            return _start_with(starts)
        if values := literals(opening):
            return cues.USE_GIVEN.about(values=" and ".join(f'"{value}"' for value in values))
    if guess is None:
        return None
    cue = cues.FIND_ID if len(tools) > 1 else cues.ASK_FOR_ID
    return cue.about(tool=guess.tool, parameter=guess.parameter)


def _ignores_a_code(prompt: str, calls: Sequence[ToolCall]) -> bool:
    """In another language, a model loses track of the code that it was given."""
    codes = list(filter(_NAMES_A_RECORD.search, literals(prompt))) if _language(prompt) else []
    sent = " ".join(call.arguments for call in calls).casefold()
    return bool(codes) and not any(code.casefold() in sent for code in codes)


def _latest_turn(
    messages: Sequence[Message],
) -> tuple[str, list[Round]]:
    """The latest prompt, and each round of calls and results since."""
    rounds: list[Round] = []
    results: Sequence[ToolResult] = ()
    for message in reversed(messages):
        if isinstance(message, User):
            return message.text, rounds[::-1]
        if isinstance(message, Results):
            results = message.results
        elif isinstance(message, Assistant) and message.calls:
            rounds.append(list(zip(message.calls, results, strict=False)))
    return "", rounds[::-1]


def _language(prompt: str) -> str | None:
    """The prompt's language, where its script tells. A name in an English prompt does not."""
    for language, script in _LANGUAGES:
        letters = "".join(script.findall(prompt))
        if len(letters) > len(prompt.split()):
            # GB 2312 lacks the traditional forms, and Big5 the simplified.
            fewer_in_gb = len(letters.encode("gb2312", "ignore")) < len(
                letters.encode("big5", "ignore")
            )
            return "Traditional Chinese" if language == "Chinese" and fewer_in_gb else language
    return None
