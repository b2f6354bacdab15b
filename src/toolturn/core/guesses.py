"""Telling the arguments that a model was given from those that it made up."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from toolturn._util.patterns import lazy_pattern
from toolturn._util.text import arguments_data
from toolturn.core.messages import Declaration, Note, Request, Results, ToolCall, User

_MAX_ID_LENGTH = 40
_ID_NAME = lazy_pattern(
    r"(?:^|_)(?:id|ref|reference|sku|slug|username|handle|email)$|[a-z]I[dD]$|_(?:code|number)$"
)
_STANDARD_CODE = lazy_pattern(r"currency|country|airport|lang|state|region|iata|iso")
_TOKEN = lazy_pattern(r"[a-z0-9]+(?:[-_.@][a-z0-9]+)*|[^\W_]")  # a Chinese character stands alone


class Id(NamedTuple):
    """An argument that is named like an id."""

    tool: str
    parameter: str
    value: str


class Given:
    """The values in a request. Not those in errors, which quote the model's own guesses back."""

    def __init__(self, request: Request) -> None:
        texts = [request.instructions]
        for message in request.messages:
            if isinstance(message, User | Note):
                texts.append(message.text)
            elif isinstance(message, Results):
                texts += [result.text for result in message.results if not result.error]
        self._tokens = _tokens(" ".join(texts))

    def __contains__(self, value: object) -> bool:
        return _tokens(str(value)) in self._tokens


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


def _tokens(text: str) -> str:
    """Spaced, so that one text is in another only as whole words. A-7 and a7 are the same."""
    words = " ".join(_TOKEN.findall(text.casefold()))
    return f" {re.sub(r'[-_.@]', '', words)} "
