"""Pure functions that steer a small model. Nothing in them is keyed to a tool or a question."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from toolturn._util.patterns import lazy_pattern
from toolturn._util.text import sendable_arguments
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

INSTRUCTIONS = (
    "You are a helpful assistant. Answer briefly, in plain sentences and in the user's language. "
    "Never make up an id: first call the function that returns it."
)


class Cue(NamedTuple):
    """What to do next, in two wordings. A small model heeds its own thought far better."""

    thought: str
    note: str


FIND_ID = Cue(
    "I don't know the id yet, so I first call the function that finds it.",
    "Do not guess an id. First call the function that finds it, or ask me for it.",
)
ASK_FOR_ID = Cue(
    "I don't know the id and must not make it up, so I ask the user for it.",
    "Do not guess an id. Ask me for it.",
)
MEND_ID = Cue(
    "That call failed. I call another function with that same value, to find the right id.",
    "That call failed. If another function can find the right id, call it. If not, tell me.",
)
REPORT_FAILURE = Cue(
    "That call failed, so I tell the user what failed, and claim nothing else.",
    "That call failed. Tell me what failed, and claim nothing else.",
)
MAKE_CALL = Cue(
    "I make the next function call now, without describing it.",
    "If you need a function, call it now. Do not describe the call.",
)
ANSWER_UNAIDED = Cue(
    "If this is general knowledge, I answer it myself, briefly. I never make up private data.",
    "If this is general knowledge, answer it yourself. Never make up private data.",
)

OPENING_CHARS = 120
"""A reply is judged by this much of its text, so that the rest can stream."""

_MENDABLE = ("validation", "unknown_tool", "transient")
_LONGEST_ID = 40
_LONGEST_QUOTED = 200
_ID_NAME = lazy_pattern(r"(?:^|_)(?:id|ref|reference|sku)$|[a-z]I[dD]$|_(?:code|number)$")
_STANDARD_CODE = lazy_pattern(r"[A-Za-z]{2,3}")  # a currency, a country or an airport
_ANNOUNCES = lazy_pattern(
    r"^\s*\{\s*[\"']name[\"']|\b(?:I|we)(?:'ll| will| first| need to)\b|\blet(?: me|'s) "
    r"(?!know)|我們?(?:需要|將|會先)|我们?(?:需要|将|会先)",
    re.IGNORECASE,
)
_ASKS = lazy_pattern(r"[?？]|\bplease\b|請|请", re.IGNORECASE)
_DECLINES = lazy_pattern(
    r"\b(?:tools?|functions?|unable|cannot|can't|not able|(?:don't|do not) have)\b"
    r"|工具|函[數数式]|[無无]法",
    re.IGNORECASE,
)
_NOT_LATIN = lazy_pattern(r"[^\W\d_\x00-\u024f]")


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
    failures = [(call, result) for call, result in rounds[-1] if result.error]
    if any(result.error in _MENDABLE for _, result in failures):
        return None  # their own hints say what to do
    if len(failures) == len(rounds[-1]):
        first_try = len(rounds) == 1 and len(tools) > 1
        if first_try and all(_may_have_wrong_id(call, result) for call, result in failures):
            return MEND_ID
        return _in_language_of(prompt, REPORT_FAILURE)
    return _in_language_of(prompt, None)


def cue_for_text(text: str, request: Request, tools: Mapping[str, Declaration]) -> Cue | None:
    """The cue to ask again with, if a reply describes a call or excuses itself by its tools."""
    _, rounds = _latest_turn(request.messages)
    if not tools or (rounds and any(result.error for _, result in rounds[-1])):
        return None  # the report of a failure must never be talked away
    opening = text[:OPENING_CHARS]
    done = [result for one_round in rounds for _, result in one_round]
    called = {result.name for result in done}
    if _ASKS.search(opening):
        return None
    # A name such as `refund` is also an ordinary word, so only one with an underscore counts.
    if any("_" in name and name in opening for name in tools.keys() - called):
        return MAKE_CALL
    if not rounds and _DECLINES.search(opening):
        return ANSWER_UNAIDED
    # After a write, "I will ..." is no reason to risk the same write again.
    if _ANNOUNCES.search(opening) and not any(result.wrote for result in done):
        return MAKE_CALL
    return None


def cue_for_calls(
    calls: Sequence[ToolCall], request: Request, tools: Mapping[str, Declaration]
) -> Cue | None:
    """The cue to ask again with, if a call has an id that the model was never given."""
    ids = [value for call in calls for value in _ids(call, tools.get(call.name))]
    if not ids:
        return None
    given = _bare(" ".join(_given_texts(request)))
    if all(_bare(value) in given for value in ids):
        return None
    return FIND_ID if len(tools) > 1 else ASK_FOR_ID


def _latest_turn(
    messages: Sequence[Message],
) -> tuple[str, list[list[tuple[ToolCall, ToolResult]]]]:
    """The latest prompt, and each round of calls and results since."""
    rounds: list[list[tuple[ToolCall, ToolResult]]] = []
    results: Sequence[ToolResult] = ()
    for message in reversed(messages):
        if isinstance(message, User):
            return message.text, rounds[::-1]
        if isinstance(message, Results):
            results = message.results
        elif isinstance(message, Assistant) and message.calls:
            rounds.append(list(zip(message.calls, results, strict=False)))
    return "", rounds[::-1]


def _in_language_of(prompt: str, cue: Cue | None) -> Cue | None:
    """Results in English draw a small model into English."""
    if not _NOT_LATIN.search(prompt):
        return cue
    quoted = prompt[:_LONGEST_QUOTED]
    thought = f'The user asked "{quoted}", so my final answer must be in that same language.'
    note = "Give your final answer in the language of my request."
    return Cue(f"{cue.thought} {thought}", f"{cue.note} {note}") if cue else Cue(thought, note)


def _may_have_wrong_id(call: ToolCall, result: ToolResult) -> bool:
    """A denial, a timeout or a call that may have had an effect is not to be worked around."""
    harmless = not (result.unsettled or result.unconfirmed)
    plain = result.error not in ("permission", "timeout")
    return harmless and plain and any(_ids(call, None))


def _ids(call: ToolCall, tool: Declaration | None) -> Iterator[str]:
    """The values of the call's parameters that are named like ids, and that no enum offers."""
    properties = tool.schema.get("properties", {}) if tool else {}
    for name, value in json.loads(sendable_arguments(call.arguments), strict=False).items():
        schema = properties.get(name)
        offered = isinstance(schema, dict) and ("enum" in schema or schema.get("default") == value)
        if type(value) in (str, int) and _ID_NAME.search(name) and not offered:
            text = str(value)
            standard = name.endswith("_code") and _STANDARD_CODE.fullmatch(text)
            if len(text) <= _LONGEST_ID and not standard:
                yield text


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
