"""Reading the tool calls that a model wrote as text."""

import json
import re
import secrets
from collections.abc import Mapping
from typing import Any, NamedTuple

from toolturn._util.limits import MAX_CALLS_PER_REPLY
from toolturn._util.log import log
from toolturn._util.patterns import lazy_pattern
from toolturn._util.schemas import resolve
from toolturn._util.text import exact_json, parse, parse_repairing
from toolturn.core.messages import Declaration, Reply, ToolCall

Offered = Mapping[str, Declaration]

OPEN, CLOSE = "<tool_call>", "</tool_call>"
TAGS = (OPEN, "<function=")
_TAG = lazy_pattern("|".join(TAGS))
_FENCE_OR_TAG = lazy_pattern(
    rf"^ {{0,3}}(```+|~~~+)|`[^`\n]*+`|(?:^ {{0,3}}|(?<=[.!?。！？]) ?)(?={_TAG.pattern})", re.M
)
_FENCED = lazy_pattern(r"```\w*+\s*+(.*)```", re.S)
_BARE = lazy_pattern(r'\s*+\[?\s*+\{\s*+"(?:name|arguments|parameters)"\s*+:')
_NAME = lazy_pattern(r'(?:"name"\s*+:\s*+"|<function=)([^"<>\s]++)[">]')
_ARGUMENTS = lazy_pattern(r'"(?:arguments|parameters)"\s*+:')
_FUNCTION = lazy_pattern(r"<function=([^<>\s]++)>")
_PARAMETER = lazy_pattern(r"\s*+<parameter=([^<>]++)>\n?(.*?)\n?</parameter>", re.S)
_SPACE = lazy_pattern(r"\s*")
_TYPE_NAMES = {str: "string", type(None): "null"}
_find_end = json.JSONDecoder(strict=False).raw_decode


class ParsedText(NamedTuple):
    """A reply's text, split around the calls in it."""

    prose: str
    """What precedes the calls; everything where there are none."""
    calls: tuple[ToolCall, ...] = ()
    rest: str = ""
    """What follows the last call."""
    malformed: bool = False


def read_calls(text: str, offered: Offered, *, cut_off: bool = False) -> ParsedText:
    """Markup counts only where a line or sentence starts, and never in code."""
    start = _markup_start(text)
    if start is None or _BARE.match(text):
        return _read_bare(text, offered, cut_off)
    calls: list[ToolCall] = []
    position = start
    try:
        while text.startswith(TAGS, after_space := _skip(text, position)):
            position = after_space
            more, position = _read_block(text, position, offered, cut_off)
            calls += more
            if len(calls) > MAX_CALLS_PER_REPLY:
                return ParsedText(text[:start], malformed=True)
    except (ValueError, RecursionError):
        if not (cut_off and (name := _NAME.search(text, position))):
            return ParsedText(text[:start], malformed=True)
        return ParsedText(text[:start], (*calls, _cut_off_call(name[1])))
    return ParsedText(text[:start], tuple(calls), text[position:].rstrip())


def warn_of_text_call(reply: Reply, model: str) -> None:
    """Log a warning if a reply with no calls has one in its text."""
    if reply.calls:
        return
    text = reply.text
    bare = _BARE.match(text) and _NAME.search(text) and _ARGUMENTS.search(text)
    if bare or _markup_start(text) is not None:
        log.warning(
            "%s wrote a tool call as text, which the server did not parse, so nothing was run. "
            "Turn on the server's tool parser, or use recover_calls=True or tool_protocol='text'.",
            model,
        )


def _markup_start(text: str) -> int | None:
    if not _TAG.search(text):
        return None
    fence = ""
    for match in _FENCE_OR_TAG.finditer(text):
        if mark := match[1]:
            if not fence:
                fence = mark
            elif mark.startswith(fence):
                fence = ""
        elif not fence and not match[0].startswith("`"):
            return match.end()
    return None


def _read_bare(text: str, offered: Offered, cut_off: bool) -> ParsedText:
    """JSON with no tags is a call only if it is the whole reply and names an offered tool."""
    fenced = _FENCED.fullmatch(text.strip())
    body = fenced[1] if fenced else text
    name = _NAME.search(body) if _BARE.match(body) or body.startswith(TAGS) else None
    if not name or name[1] not in offered or not (_ARGUMENTS.search(body) or "<function=" in body):
        return ParsedText(text)
    if fenced:
        return ParsedText("", malformed=True)
    try:
        return ParsedText("", tuple(_calls_in(parse_repairing(body))))
    except ValueError:
        if cut_off:
            return ParsedText("", (_cut_off_call(name[1]),))
        return ParsedText("", malformed=True)


def _read_block(
    text: str, position: int, offered: Offered, cut_off: bool
) -> tuple[list[ToolCall], int]:
    wrapped = text.startswith(OPEN, position)
    position = _skip(text, position + len(OPEN) * wrapped)
    if function := _FUNCTION.match(text, position):
        call, position = _read_function(text, function, offered)
        calls = [call]
    else:
        value, position = _read_json(text, position)
        calls = _calls_in(value)
    if not wrapped:
        return calls, position
    position = _skip(text, position)
    if text.startswith(CLOSE, position):
        return calls, position + len(CLOSE)
    if cut_off or position < len(text):  # a server may strip the closing tag as a stop word
        raise ValueError("the block is not closed")
    return calls, position


def _read_function(text: str, opening: re.Match[str], offered: Offered) -> tuple[ToolCall, int]:
    name, position = opening[1], _skip(text, opening.end())
    schema = offered[name].schema if name in offered else {}
    arguments: dict[str, Any] = {}
    if text.startswith("{", position):
        arguments, position = _read_json(text, position)
    while parameter := _PARAMETER.match(text, position):
        key, position = parameter[1], parameter.end()
        if key in arguments:
            raise ValueError("a parameter is repeated")
        arguments[key] = _typed(parameter[2], _types(schema.get("properties", {}).get(key), schema))
    if not text.startswith("</function>", position := _skip(text, position)):
        raise ValueError("the function is not closed")
    return ToolCall(_new_id(), name, exact_json(arguments)), position + len("</function>")


def _read_json(text: str, position: int) -> tuple[Any, int]:
    end = _find_end(text, position)[1]
    return parse(text[position:end]), end


def _types(node: Any, root: dict[str, Any], depth: int = 0) -> set[str]:
    if not isinstance(node, dict) or depth > 4:
        return set()
    declared = node.get("type", [])
    found = {declared} if isinstance(declared, str) else set(declared)
    values = [node["const"]] if "const" in node else node.get("enum", ())
    found.update(_TYPE_NAMES.get(type(value), "other") for value in values)
    branches = [branch for key in ("anyOf", "oneOf", "allOf") for branch in node.get(key, ())]
    for branch in [*branches, resolve(root, node.get("$ref"))]:
        found |= _types(branch, root, depth + 1)
    return found


def _typed(value: str, types: set[str]) -> Any:
    """This markup has no quotes, so only the schema can tell 1234 from "1234"."""
    if "null" in types and value == "null":
        return None
    if "string" in types or not types:
        return value
    try:
        return parse(value.lower() if value in ("True", "False") else value)
    except ValueError:
        return value  # validation tells the model what is wrong with it


def _calls_in(value: Any) -> list[ToolCall]:
    items = value if isinstance(value, list) else [value]
    if len(items) > MAX_CALLS_PER_REPLY:
        raise ValueError("too many calls")
    calls = []
    for item in items:
        arguments: Any
        match item:
            case {"name": str(name), **rest} if name and rest.keys() <= {"id", "type"}:
                arguments = {}
            case {"name": str(name), "arguments": arguments} if name:
                pass
            case {"name": str(name), "parameters": arguments, **rest} if name:
                if "description" in rest:
                    raise ValueError("a declaration, not a call")
            case _:
                raise ValueError("not a call")
        name.encode()  # refuses a lone surrogate
        calls.append(ToolCall(_new_id(), name, exact_json(arguments)))
    return calls


def _skip(text: str, position: int) -> int:
    return _SPACE.match(text, position).end()  # type: ignore[union-attr]


def _cut_off_call(name: str) -> ToolCall:
    return ToolCall(_new_id(), name, "{}", cut_off=True)


def _new_id() -> str:
    return f"call_{secrets.token_hex(6)}"
