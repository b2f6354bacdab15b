"""Telling the arguments that a model was given from those that it made up."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from toolturn._util.patterns import lazy_pattern
from toolturn._util.text import arguments_data
from toolturn.core.messages import Declaration, ToolCall

_MAX_ID_LENGTH = 40
_ID_NAME = lazy_pattern(
    r"(?:^|_)(?:id|ref|reference|sku|slug|username|handle|email)$|[a-z](?:I[dD]|No)$"
    r"|_(?:code|number|no)$"
)
_STANDARD_CODE = lazy_pattern(r"(?:^|_)(?:currency|country|airport|lang|state|region|iata|iso)")
_POSSESSIVE = lazy_pattern(r"(.{1,60}?)(?:['’]s [a-z]|的)")
_TOKEN = lazy_pattern(r"[a-z0-9]+(?:[-_.@][a-z0-9]+)*|[^\W_]")  # a Chinese character stands alone


class Id(NamedTuple):
    """An argument that is named like an id."""

    tool: str
    parameter: str
    value: str


class Given:
    """The values that some texts hold, however a model spaces or capitalises them."""

    def __init__(self, *texts: str) -> None:
        self._tokens = _tokens(" ".join(texts))

    def __contains__(self, value: object) -> bool:
        return _tokens(str(value)) in self._tokens

    def has_digits(self, digits: str) -> bool:
        """Within a number too, as 378 is in 1378.25."""
        return digits in self._tokens

    def values_in(self, *calls: ToolCall) -> set[str]:
        """Those of the calls' arguments that were given."""
        values = (value for call in calls for value in arguments_data(call.arguments).values())
        return {str(value).casefold() for value in values if value in self}


def is_id(parameter: str) -> bool:
    return bool(_ID_NAME.search(parameter))


def ids_in(call: ToolCall, tool: Declaration | None) -> Iterator[Id]:
    """The call's arguments that are named like ids, and that no enum offers."""
    properties = tool.schema.get("properties", {}) if tool else {}
    for name, value in arguments_data(call.arguments).items():
        schema = properties.get(name)
        offered = isinstance(schema, dict) and ("enum" in schema or schema.get("default") == value)
        if type(value) in (str, int) and is_id(name) and not offered:
            text = str(value)
            standard = name.endswith("_code") and _STANDARD_CODE.search(name)
            if len(text) <= _MAX_ID_LENGTH and not standard:
                yield Id(call.name, name, text)


def owner_in(call: ToolCall, given: Given) -> str:
    """Ada, if the model passed "Ada's team" in place of the team's name."""
    phrases = map(_POSSESSIVE.match, _texts_in(call))
    return next((phrase[1] for phrase in phrases if phrase and phrase[1] in given), "")


def respelled_in(call: ToolCall, prompt: str) -> str:
    """Ada Byrne, if the prompt says so and the model passed "ada-byrne"."""
    for text in _texts_in(call):
        letters = [letter for letter in text[:_MAX_ID_LENGTH] if letter.isalnum()]
        found = re.search(r"[\W_]?".join(letters), prompt, re.IGNORECASE)
        if found and found[0].casefold() not in text.casefold():
            return found[0]
    return ""


def joined_in(call: ToolCall, given: Given) -> list[str]:
    """Ada and Bo, if the model made one value "Ada, Bo" of them."""
    texts = (text for text in _texts_in(call) if " and " in text or text not in given)
    lists = (re.split(", and |,| and ", text) for text in texts)
    parts = next((parts for parts in lists if all(part in given for part in parts)), [])
    return [part.strip() for part in parts]


def paired_with(call: ToolCall, prompt: str) -> Iterator[str]:
    """Bo, if the model passed Ada and the prompt says "Ada and Bo". They must look alike."""
    for value in map(str, arguments_data(call.arguments).values()):
        first = re.escape(value[:_MAX_ID_LENGTH])
        found = re.search(rf"\b((?i:{first})),? and (\w[\w.@-]*\w(?: [A-Z]\w+)*)", prompt)
        if found and _shape(found[1]) == _shape(found[2]):
            yield found[2]


def _shape(value: str) -> tuple[bool, bool]:
    return value[:1].isupper(), any(letter.isdigit() for letter in value)


def _texts_in(call: ToolCall) -> list[str]:
    return [value for value in arguments_data(call.arguments).values() if isinstance(value, str)]


def _tokens(text: str) -> str:
    """Spaced, so that one text is in another only as whole words. A-7 and a7 are the same."""
    words = " ".join(_TOKEN.findall(text.casefold()))
    return f" {re.sub(r'[-_.@]', '', words)} "
