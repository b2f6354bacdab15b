"""The rule that keeps an outsider's text from steering a call.

docs/guides/untrusted-text.md explains it.

A value is trusted only where a trusted source has it. That it is missing from the untrusted text
proves nothing, since an outsider can spell it in any way.
"""

import html
import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

from toolturn._util.patterns import lazy_pattern
from toolturn._util.text import parse_arguments, preview
from toolturn.core.messages import (
    Assistant,
    Fact,
    Message,
    Note,
    Results,
    System,
    ToolResult,
    User,
)

MAX_CARRIED_CHARACTERS = 256 << 10
"""Of trusted text, where the history that had it is gone. What is dropped is asked about again."""

_LINK = lazy_pattern(
    r"""(?ix)
    (?: \b[a-z][a-z0-9+.-]{1,20}:[/\\]{2} | \bhttps?: | \b(?:mailto|javascript):(?=\w)
      | \bdata:(?=\w+/) | (?<![\w:/])//(?=[\w-]+\.\w) | (?<![\w@.-])www\.
    ) [^\s<>"，。、）]+
    | (?<![\w@./\\-]) (?:[\w-]{1,63}\.){1,20}+
      (?: [^\W\d_]{2,24}(?::\d+)?[/?][^\s<>"，。、）]+
        | (?:com|net|org|info|biz|xyz|io|co|ru|cn)(?![\w@-]) )
    | (?<![\w.]) \d{1,3}(?:\.\d{1,3}){3} (?::\d+)? /[^\s<>"]+
    """
)
_MARKDOWN_ESCAPE = lazy_pattern(r"\\([^\w\s\\])")
_SCHEME = lazy_pattern(r"https?://")
_NOT_ALPHANUMERIC = lazy_pattern(r"[\W_]+")
_UNSPACED = "\u3000-\u30ff\u3400-\u9fff\uac00-\ud7af\uff00-\uffef"
_IS_UNSPACED_LETTER = lazy_pattern("[\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]")
_ENDS_BEFORE = lazy_pattern(
    rf"""(\A|[\s"(<\[{{;“‘«`|{_UNSPACED}]|\D[,:]|(?<!\w)['*$€£#]|\s\w+=)\Z"""
)
_STARTS_AFTER = lazy_pattern(rf"""[.:!?*]*(\Z|[\s")>\]}};”’»`|{_UNSPACED}]|,(?!\d)|'(?!\w))|'s\b""")


def objection(
    facts: Sequence[Fact], targets: Sequence[str] | None, links: Iterable[str], *, reads: bool
) -> str | None:
    """Why a call needs approval, in one sentence. None if it does not.

    Args:
        targets: The values of its target parameters that the model chose. None where the tool
            declares no targets or the call leaves them all empty.
    """
    source = untrusted_source(facts)
    if source is None:
        return None
    since = f"the result of {source} may have an outsider's text"
    if targets is None and not reads:
        return f"This call has no target to check, and {since}."
    for value in dict.fromkeys([*(targets or ()), *links]):
        if not is_trusted(value, facts):
            return f"{preview(value)} comes from no trusted source, and {since}."
    return None


def untrusted_source(facts: Sequence[Fact]) -> str | None:
    """The tool that gave the latest untrusted result."""
    return next((fact.text for fact in reversed(facts) if fact.kind == "untrusted"), None)


def is_trusted(value: str, facts: Iterable[Fact]) -> bool:
    spellings, letters = _spellings(value), squeezed(_SCHEME.sub("", value))
    planted = False  # the model has written it somewhere, so a read may only be giving it back
    for fact in facts:
        if fact.kind == "written":
            planted = planted or letters in fact.text
        elif fact.kind == "approved":
            if fact.text in spellings:
                return True
        elif fact.kind == "prompt" or (fact.kind == "result" and not planted):
            if _has_whole(fact, spellings) and not (fact.echo and letters in _echoed(fact.echo)):
                return True
    return False


def squeezed(text: str) -> str:
    """Only the letters and digits, so that an echo is seen through changes of case and spacing."""
    return _NOT_ALPHANUMERIC.sub("", text.casefold())


def _echoed(arguments: str) -> str:
    try:
        return squeezed(" ".join(leaves(parse_arguments(arguments), keys=False)) + arguments)
    except ValueError:
        return squeezed(arguments)


def _spellings(value: str) -> list[str]:
    """People leave the scheme, and a host's last slash, out of an address."""
    bare = _SCHEME.sub("", value, count=1) if _SCHEME.match(value) else value
    if not _LINK.fullmatch(value):
        return [value]
    forms = [value, bare] if bare != value else [value, f"https://{value}", f"http://{value}"]
    if "/" not in bare.removesuffix("/"):
        forms += [form[:-1] if form.endswith("/") else f"{form}/" for form in forms]
    return forms


def _has_whole(fact: Fact, spellings: Sequence[str]) -> bool:
    text = fact.text
    if fact.kind == "result" and "\\" in text and text.lstrip().startswith(("{", "[")):
        escaped = (json.dumps(s, ensure_ascii=a)[1:-1] for s in spellings for a in (True, False))
        if not any(form in text for form in escaped):
            return False
        try:  # "\nbob@example.com" has no "nbob"
            text = "\n".join(leaves(json.loads(text), keys=True))
        except (ValueError, RecursionError):
            text = fact.text
    return any(_is_whole_in(text, spelling) for spelling in spellings)


def _is_whole_in(text: str, value: str) -> bool:
    start = text.find(value)
    while start >= 0:
        end = start + len(value)
        before = text[start - 40 : start] if start > 40 else f" {text[:start]}"
        if _ENDS_BEFORE.search(before) and _STARTS_AFTER.match(text, end):
            joined = _is_one_word(before[-1:], value[0]) or _is_one_word(
                value[-1], text[end : end + 1]
            )
            if not joined:
                return True
        start = text.find(value, end)
    return False


def _is_one_word(first: str, second: str) -> bool:
    """In a script with no spaces, a name cannot be told from a part of a longer one."""
    return bool(_IS_UNSPACED_LETTER.match(first) and _IS_UNSPACED_LETTER.match(second))


def leaves(value: Any, *, keys: bool, known: Collection[str] = ()) -> Iterator[str]:
    """The texts and numbers in JSON data. With `keys`, also the keys that are not `known`."""
    if isinstance(value, dict):
        for key, item in value.items():
            if keys and key not in known:
                yield key
            yield from leaves(item, keys=keys, known=known)
    elif isinstance(value, list):
        for item in value:
            yield from leaves(item, keys=keys, known=known)
    elif not (value is None or isinstance(value, bool) or value == ""):
        yield str(value)


def links_in(arguments: Any) -> Iterator[str]:
    for text in leaves(arguments, keys=True):
        # As a browser or a Markdown reader would see it.
        shown = _MARKDOWN_ESCAPE.sub(r"\1", html.unescape(text)).replace("](", "] (")
        if "." in shown or ":" in shown:
            yield from (found[0].rstrip(".,;:!?*'`)]}") for found in _LINK.finditer(shown))


def facts_in(messages: Iterable[Message], *, prompts: bool = True) -> Iterator[Fact]:
    """What a history says of trust, in order. Without `prompts`, those were a model's words."""
    arguments: dict[str, str] = {}
    for message in messages:
        if isinstance(message, System) or (prompts and isinstance(message, User)):
            yield Fact("prompt", message.text)
        elif isinstance(message, Assistant):
            arguments = {call.id: call.arguments for call in message.calls}
        elif isinstance(message, Results):
            for result in message.results:
                yield from facts_of(result, arguments.get(result.call_id, ""))
        elif isinstance(message, Note):
            yield from message.facts


def facts_of(result: ToolResult, arguments: str) -> Iterator[Fact]:
    if result.vouches:
        yield Fact("result", result.full or result.text, arguments)
    yield from result.facts


def carried(facts: Iterable[Fact]) -> tuple[Fact, ...]:
    """The facts to keep beyond their history: all warnings, and the latest trusted text."""
    unique = list(dict.fromkeys(facts))
    room, dropped = MAX_CARRIED_CHARACTERS, set()
    for kind in "prompt", "result":
        for fact in reversed(unique):
            if fact.kind == kind:
                size = len(fact.text) + len(fact.echo)
                if size > room:
                    dropped.add(fact)
                else:
                    room -= size
    return tuple(fact for fact in unique if fact not in dropped)
