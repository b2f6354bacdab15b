"""Finding values and links in text, for the rule in `trust.py`."""

import html
from collections.abc import Collection, Iterator
from typing import Any

from toolturn._util.patterns import lazy_pattern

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
# Chinese, Japanese and Korean, where a word need not have a space before it.
_UNSPACED = "\u3000-\u30ff\u3400-\u9fff\uac00-\ud7af\uff00-\uffef"
_UNSPACED_LETTER = lazy_pattern("[\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]")
_LOOK_BEHIND = 40  # characters
_BOUNDARY_BEFORE = lazy_pattern(
    rf"""(\A|[\s"(<\[{{;“‘«`|{_UNSPACED}]|\D[,:]|(?<!\w)['*$€£#]|\s\w+=)\Z"""
)
_BOUNDARY_AFTER = lazy_pattern(
    rf"""[.:!?*]*(\Z|[\s")>\]}};”’»`|{_UNSPACED}]|,(?!\d)|'(?!\w))|'s\b"""
)


def alphanumerics(text: str) -> str:
    """Only the letters and digits, so that an echo is seen through changes of case and spacing."""
    return _NOT_ALPHANUMERIC.sub("", text.casefold())


def without_schemes(text: str) -> str:
    return _SCHEME.sub("", text)


def spellings_of(value: str) -> list[str]:
    """People leave the scheme, and a host's last slash, out of an address."""
    bare = _SCHEME.sub("", value, count=1) if _SCHEME.match(value) else value
    if not _LINK.fullmatch(value):
        return [value]
    forms = [value, bare] if bare != value else [value, f"https://{value}", f"http://{value}"]
    if "/" not in bare.removesuffix("/"):
        forms += [form[:-1] if form.endswith("/") else f"{form}/" for form in forms]
    return forms


def is_whole_in(text: str, value: str) -> bool:
    """Whether the text has the value by itself, and not as a part of a longer one."""
    start = text.find(value)
    while start >= 0:
        end = start + len(value)
        if _stands_alone(text, start, end):
            return True
        start = text.find(value, end)
    return False


def _stands_alone(text: str, start: int, end: int) -> bool:
    before = text[start - _LOOK_BEHIND : start] if start > _LOOK_BEHIND else f" {text[:start]}"
    if not (_BOUNDARY_BEFORE.search(before) and _BOUNDARY_AFTER.match(text, end)):
        return False
    joins_previous = _is_one_word(before[-1], text[start])
    joins_next = _is_one_word(text[end - 1], text[end : end + 1])
    return not (joins_previous or joins_next)


def _is_one_word(first: str, second: str) -> bool:
    """In a script with no spaces, a name cannot be told from a part of a longer one."""
    return bool(_UNSPACED_LETTER.match(first) and _UNSPACED_LETTER.match(second))


def leaves(value: Any, *, keys: bool, known: Collection[str] = ()) -> Iterator[str]:
    """The texts and numbers in JSON data, never empty. With `keys`, the keys not `known` too."""
    if isinstance(value, dict):
        for key, item in value.items():
            if keys and key and key not in known:
                yield key
            yield from leaves(item, keys=keys, known=known)
    elif isinstance(value, list):
        for item in value:
            yield from leaves(item, keys=keys, known=known)
    elif not (value is None or isinstance(value, bool) or value == ""):
        yield str(value)


def links_in(arguments: Any) -> Iterator[str]:
    """Whatever a reader of these arguments could follow as a link."""
    for text in leaves(arguments, keys=True):
        # As a browser or a Markdown reader would see it.
        shown = _MARKDOWN_ESCAPE.sub(r"\1", html.unescape(text)).replace("](", "] (")
        if "." in shown or ":" in shown:
            yield from (found[0].rstrip(".,;:!?*'`)]}") for found in _LINK.finditer(shown))
