"""What the replies of Gemini's two APIs, generateContent and Interactions, have in common."""

import re
from typing import Any

import msgspec
from msgspec import Raw

from toolturn.core.messages import FinishReason, Usage

FINISH_REASONS: dict[str | None, FinishReason] = {
    "MAX_TOKENS": "length",
    **dict.fromkeys(("SAFETY", "RECITATION", "LANGUAGE", "BLOCKLIST", "SPII"), "refusal"),
    **dict.fromkeys(("PROHIBITED_CONTENT", "CONTENT_BLOCKED", "ESCALATION"), "refusal"),
    **dict.fromkeys(("IMAGE_SAFETY", "IMAGE_PROHIBITED_CONTENT", "IMAGE_RECITATION"), "refusal"),
    **dict.fromkeys(("MODEL_ARMOR", "PUP_LIMITED_DISABLED"), "refusal"),
    **dict.fromkeys(("MALFORMED_FUNCTION_CALL", "MALFORMED_TOOL_CALL"), "malformed"),
    **dict.fromkeys(("UNEXPECTED_TOOL_CALL", "TOO_MANY_TOOL_CALLS"), "malformed"),
    **dict.fromkeys(("MISSING_THOUGHT_SIGNATURE", "MALFORMED_RESPONSE"), "malformed"),
}

ANYTHING = msgspec.json.Decoder()

_ESCAPE = re.compile(r"\\(?:ud[89ab]..\\ud[c-f]..|(ud[89a-f]..)|.)", re.IGNORECASE | re.DOTALL)
_STRING_OR_NON_FINITE = re.compile(r'"(?:[^"\\]++|\\.)*+"?|NaN|-?Infinity', re.DOTALL)
# JSON has no such numbers, so while a reply is parsed they are strings, spelled as no server does.
_QUOTED = {"NaN": r'"\u004eaN"', "Infinity": r'"\u0049nfinity"', "-Infinity": r'"\u002dInfinity"'}
_UNQUOTED = {quoted: bare for bare, quoted in _QUOTED.items()}


def load_exactly(decoder: "msgspec.json.Decoder[Any]", data: bytes) -> Any:
    """Like `Decoder.load`, for shapes with `Raw` in them, which only text can fill."""
    try:
        return decoder.decode(data)
    except ValueError:
        text = data.decode(errors="replace")
        text = _ESCAPE.sub(lambda found: "\ufffd" if found[1] else found[0], text)
        return decoder.decode(_respelled(text, _QUOTED))


def _respelled(text: str, spellings: dict[str, str]) -> str:
    if not any(map(text.__contains__, spellings)):
        return text
    return _STRING_OR_NON_FINITE.sub(lambda found: spellings.get(found[0], found[0]), text)


def argument_text(arguments: Raw) -> str:
    """Every digit and repeated key, without the indentation that only unstreamed replies have."""
    text = msgspec.json.format(arguments or b"{}", indent=-1).decode(errors="replace")
    return "{}" if text == "null" else _respelled(text, _UNQUOTED)


def usage(*, prompt: int, tool_use: int, cached: int, answer: int, thoughts: int) -> Usage:
    """Gemini counts thoughts apart from the answer, and its tools' output apart from the prompt."""
    return Usage(prompt, answer + thoughts, cached, 0, thoughts, other_input_tokens=tool_use)
