"""Pure functions that steer a small model. Nothing in them is keyed to a tool or a question."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from toolturn._util.patterns import lazy_pattern
from toolturn._util.text import sendable_arguments
from toolturn.core import cues
from toolturn.core.cues import INSTRUCTIONS, Cue
from toolturn.core.messages import (
    Assistant,
    Declaration,
    Message,
    Note,
    Request,
    Results,
    ToolCall,
    ToolResult,
    User,
)

Round = list[tuple[ToolCall, ToolResult]]

OPENING_CHARS = 120
"""A reply is judged by this much of its text, so that the rest can stream."""

_CORRECTABLE = ("validation", "unknown_tool", "transient")
_COMMON_STEMS = {
    "abou",
    "from",
    "give",
    "have",
    "that",
    "thei",
    "this",
    "what",
    "when",
    "whic",
    "with",
}
_MAX_CORRECTIONS = 2
_MAX_ID_LENGTH = 40
_ID_NAME = lazy_pattern(r"(?:^|_)(?:id|ref|reference|sku)$|[a-z]I[dD]$|_(?:code|number)$")
_ID_IN_RESULT = lazy_pattern(r'\b[A-Za-z]+[-_]?\d+\b|(?:_id|_code|_number|"id|Id|reference)":')
_NOT_FOUND = lazy_pattern(
    r"\bno\b|not.found|unknown|invalid|n[o']t (?:exist|find|an?\b)|KeyError|找不到|不存在|查[無无]",
    re.IGNORECASE,
)
_STANDARD_CODE = lazy_pattern(r"[A-Za-z]{2,3}")  # a currency, a country or an airport
_ANNOUNCES = lazy_pattern(
    r"\b(?:I|we)(?:'ll| will| first| need to)\b|\blet(?: me|'s) "
    r"(?!know)|我們?(?:需要|將|會先)|我们?(?:需要|将|会先)",
    re.IGNORECASE,
)
_ASKS = lazy_pattern(r"[?？]|\bplease\b|請|请", re.IGNORECASE)
_DECLINES = lazy_pattern(
    r"^\s*\{\s*[\"']name[\"']"  # a call of a tool that does not exist
    r"|\b(?:tools?|functions?|unable|cannot|can't|not able|(?:don't|do not) have)\b"
    r"|工具|函[數数式]|[無无]法",
    re.IGNORECASE,
)
_NAMES_A_LANGUAGE = lazy_pattern(r"\bin [A-Z][a-z]+(?:ish|ese|an|ch)\b|[英日韓韩][文語语]")
_LANGUAGES = (  # in this order, since Japanese has Chinese characters too
    ("Japanese", lazy_pattern(r"[\u3040-\u30ff]")),
    ("Korean", lazy_pattern(r"[\uac00-\ud7a3]")),
    ("Chinese", lazy_pattern(r"[\u4e00-\u9fff]")),
)


class _Id(NamedTuple):
    """An argument that is named like an id."""

    tool: str
    parameter: str
    value: str


def guided_instructions(own: str) -> str:
    """The user's own come last, and win."""
    if not own:
        return INSTRUCTIONS
    return f"{INSTRUCTIONS}\n\nThese instructions override those above:\n{own}"


def cue_before(request: Request, tools: Mapping[str, Declaration]) -> Cue | None:
    """The cue that the latest results call for, before the model has replied to them."""
    prompt, rounds = _latest_turn(request.messages)
    if not rounds or not isinstance(request.messages[-1], Results):
        return None
    *earlier, latest = rounds
    if any(result.error in _CORRECTABLE for _, result in latest):
        return None  # their own hints say what to do
    if all(result.error for _, result in latest):
        failed = [any(result.error for _, result in one) for one in earlier]
        stuck = sum(failed) >= _MAX_CORRECTIONS or any(failed[-1:])
        if not stuck and len(tools) > 1 and (wrong := _maybe_wrong_id(latest)):
            return cues.FIND_RIGHT_ID.about(tool=wrong.tool, parameter=wrong.parameter)
        return cues.REPORT_FAILURE
    if any(result.error for _, result in latest):
        return None
    called = {result.name for one in rounds for _, result in one if not result.error}
    takers = [tool for name, tool in tools.items() if name not in called and _takes_an_id(tool)]
    if not takers or not any(_ID_IN_RESULT.search(result.text) for _, result in latest):
        return None
    # The firmer cue nearly always brings a call, so the prompt must ask for what a tool offers.
    uncovered = _stems(prompt) - _vocabulary(tools[name] for name in called & tools.keys())
    return cues.GO_ON if uncovered & _vocabulary(takers) else cues.FOLLOW_ID


def language_note(request: Request) -> Note | None:
    """Tools and results in English draw a small model into English."""
    prompt, _ = _latest_turn(request.messages)
    language = _language(prompt)
    if not language or _NAMES_A_LANGUAGE.search(f"{request.instructions} {prompt}"):
        return None
    return Note(cues.ANSWER_IN[language])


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
    ids = [found for call in calls for found in _ids(call, tools.get(call.name))]
    given = _bare(" ".join(_given_texts(request))) if ids else ""
    for tool, parameter, value in ids:
        if _bare(value) not in given:
            cue = cues.FIND_ID if len(tools) > 1 else cues.ASK_FOR_ID
            return cue.about(tool=tool, parameter=parameter)
    return None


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


def _maybe_wrong_id(failures: Round) -> _Id | None:
    """A denial, a timeout or a call that may have had an effect is not to be worked around."""
    for _, result in failures:
        if result.unsettled or result.unconfirmed or result.error in ("permission", "timeout"):
            return None
        if not _NOT_FOUND.search(result.text):
            return None
    return next((found for call, _ in failures for found in _ids(call, None)), None)


def _takes_an_id(tool: Declaration) -> bool:
    return any(map(_ID_NAME.search, tool.schema.get("properties", ())))


def _vocabulary(tools: Iterable[Declaration]) -> set[str]:
    return _stems(" ".join(f"{tool.name} {tool.description}" for tool in tools))


def _stems(text: str) -> set[str]:
    """The first four letters of each longer word, so that "manages" meets "manager"."""
    return {word[:4] for word in re.findall(r"[a-z]{4,}", text.lower())} - _COMMON_STEMS


def _ids(call: ToolCall, tool: Declaration | None) -> Iterator[_Id]:
    """The call's arguments that are named like ids, and that no enum offers."""
    properties = tool.schema.get("properties", {}) if tool else {}
    for name, value in json.loads(sendable_arguments(call.arguments), strict=False).items():
        schema = properties.get(name)
        offered = isinstance(schema, dict) and ("enum" in schema or schema.get("default") == value)
        if type(value) in (str, int) and _ID_NAME.search(name) and not offered:
            text = str(value)
            standard = name.endswith("_code") and _STANDARD_CODE.fullmatch(text)
            if len(text) <= _MAX_ID_LENGTH and not standard:
                yield _Id(call.name, name, text)


def _given_texts(request: Request) -> Iterator[str]:
    """Not errors, which quote the model's own guesses back."""
    yield request.instructions
    for message in request.messages:
        if isinstance(message, User | Note):
            yield message.text
        elif isinstance(message, Results):
            yield from (result.text for result in message.results if not result.error)


def _bare(text: str) -> str:
    return re.sub(r"[\W_]+", "", text).casefold()
