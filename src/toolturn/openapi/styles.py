"""Values as the text of a path, a query, a header, a cookie or a form."""

import re
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import quote

from toolturn._util.text import exact_json, preview
from toolturn.openapi.errors import Unsendable
from toolturn.openapi.operations import Parameter

Pair = tuple[str, str]
Escape = Callable[[str], str]

_DELIMITERS = {"spaceDelimited": " ", "pipeDelimited": "|", "tabDelimited": "\t"}
_RESERVED = ":/?@!$'()*,[]"  # without those that would end the value
_IN_COOKIES = "!#$&'()*+/:<=>?@[]^`{|}"


def as_text(value: Any) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else exact_json(value)


def percent(text: str) -> str:
    return quote(text, safe="")


def path_text(parameter: Parameter, value: Any) -> str:
    """What takes the place of a variable in the path."""
    value = _prepared(parameter, value)
    if parameter.style == "matrix":
        found = pairs(parameter, value, percent)
        return "".join(f";{percent(name)}={text}".removesuffix("=") for name, text in found)
    if parameter.style == "label":
        return "." + _joined(parameter, value, percent, "." if parameter.explode else ",")
    return _joined(parameter, value, percent, ",")


def header_text(parameter: Parameter, value: Any) -> str:
    text = _joined(parameter, _prepared(parameter, value), str, ",")
    if not re.fullmatch(r"[\t -~]*", text):
        raise Unsendable("a header must be one line of ASCII text")
    return text


def encoded_pairs(parameter: Parameter, value: Any) -> list[Pair]:
    """For a query, a form or a cookie. The values are escaped, and the names are not."""
    in_query = _RESERVED if parameter.allow_reserved else ""
    safe = _IN_COOKIES if parameter.place == "cookie" else in_query
    return pairs(parameter, value, lambda text: quote(text, safe=safe))


def pairs(parameter: Parameter, value: Any, escape: Escape) -> list[Pair]:
    name = parameter.name
    value = _prepared(parameter, value)
    if parameter.style == "deepObject":
        return [(key, escape(text)) for key, text in _bracketed(name, value)]
    if parameter.explode and isinstance(value, list):
        return [(name, escape(as_text(item))) for item in value]
    if parameter.explode and isinstance(value, dict):
        return [
            (key, escape(as_text(item)))
            for key, items in value.items()
            for item in (items if isinstance(items, list) else [items])
        ]
    return [(name, _joined(parameter, value, escape, ","))]


def query_text(found: list[Pair]) -> str:
    return "&".join(f"{percent(name)}={text}" for name, text in found)


def _prepared(parameter: Parameter, value: Any) -> Any:
    return exact_json(value) if parameter.style == "json" else value


def _joined(parameter: Parameter, value: Any, escape: Escape, separator: str) -> str:
    if not isinstance(value, list | dict):
        return escape(as_text(value))
    if parameter.style in _DELIMITERS:
        separator = escape(_DELIMITERS[parameter.style])

    def item(part: Any) -> str:
        text = escape(as_text(part))
        if separator in text:
            raise Unsendable(f"{preview(part)} holds the character that separates the items")
        return text

    if isinstance(value, list):
        return separator.join(map(item, value))
    between = "=" if parameter.explode else separator
    return separator.join(item(key) + between + item(part) for key, part in value.items())


def _bracketed(name: str, value: Any) -> Iterator[Pair]:
    """`a[b][0]=c`. OpenAPI defines one level, and deeper ones are as PHP and Stripe read them."""
    if not isinstance(value, list | dict):
        yield name, as_text(value)
    elif not value:
        yield name, ""
    else:
        for key, part in value.items() if isinstance(value, dict) else enumerate(value):
            if not re.fullmatch(r"[^\[\]]+", str(key)):
                raise Unsendable(f"the key {preview(key)} is empty or holds a square bracket")
            yield from _bracketed(f"{name}[{key}]", part)
