"""Text as the terms that searches match: stems of words, and pairs of characters for CJK."""

import functools
import re
import unicodedata
from itertools import pairwise

WEAK = "~"
"""Starts a term that is only a hint: the beginning of a word, two words together, one character."""

# Scripts that put no space between a word and the next, or its particles.
_UNSPACED = "\u0e00-\u0eff\u3005\u3040-\u30fa\u30fc-\u30ff\u3400-\u9fff\uac00-\ud7af"
_UNSPACED += "\U00020000-\U0003134f"
# `\w` leaves out the vowel signs of Indic scripts, so their blocks are named.
_RUN = re.compile(rf"[{_UNSPACED}]+|(?:[^\W_{_UNSPACED}]|[\u0900-\u0963\u0970-\u0dff])+")
_ASCII_RUN = re.compile("[A-Za-z0-9]+")
_IS_UNSPACED = re.compile(f"[{_UNSPACED}]").match
_PART = re.compile(r"[A-Z]{2,}s(?![a-z])|[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
_JOINT = re.compile(r"[_./:-]+|(?<=[a-z])(?=[A-Z])")
_ACCENT = re.compile("[\u0300-\u036f]")
_STOP_TEXT = """a about after all also am an and any are as at be been before being both but by can
could d did do does doing for from had has have having he her here hers him his how i if in into is
it its just let like ll m me might must my myself need of on or our ours please re s shall she
should so some such t than thank thanks that the their them then there these they this those to us
ve very want was we were what when where which while who whom why will wish with would you your"""
_STOP_WORDS = frozenset(_STOP_TEXT.split())
_ENDINGS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"(?<=..[^su])(?<!^new)s$", ""),
        (r"^(.*[aeiouy].+?)(?:ing|(?<!e)ed)$", r"\1"),
        (r"(?<=..)e$", ""),
        (r"(?<=.{4})(?:ment|ness|ly|(?<=[st])ion)$", ""),
        (r"(?<=.{5})(?:at|ator|[ae]nc|al|ity)$", ""),
        (r"(?<=..)y$", "i"),
        (r"(?<=..)([bdgmnprt])\1$", r"\1"),
    )
]
_BEGINNING = 4
_MAX_WORD = 40


def terms(text: str) -> list[str]:
    """Identifiers are split into words, and case, accents and English endings do not count."""
    found: list[str] = []
    stems: list[str] = []
    for run in _runs(text):
        if not run.isascii() and _IS_UNSPACED(run):
            found += map("".join, pairwise(run))
            found += (WEAK + character for character in run if not "ぁ" <= character <= "ゟ")
        else:
            stems += _stems(run[: _MAX_WORD * 4])
    found += stems
    found += [WEAK + stem[:_BEGINNING] for stem in stems if len(stem) >= _BEGINNING]
    return found + [f"{WEAK}{first} {second}" for first, second in pairwise(stems)]


def _runs(text: str) -> list[str]:
    if text.isascii():  # the same runs, found faster
        return _ASCII_RUN.findall(text)
    return _RUN.findall(unicodedata.normalize("NFKC", text))


def spaced(name: str) -> str:
    """An identifier as words."""
    return _JOINT.sub(" ", name).strip()


@functools.lru_cache(maxsize=1 << 15)
def _stems(run: str) -> tuple[str, ...]:
    if not run.isascii():
        run = _ACCENT.sub("", unicodedata.normalize("NFKD", run))
    words = [part.lower() for part in _PART.findall(run)] if run.isascii() else [run.casefold()]
    if len(words) > 1:  # so that "github" finds "GitHub", and "s3" is a word
        words.append(run.lower())
    return tuple(_stem(word[:_MAX_WORD]) for word in words if word not in _STOP_WORDS)


def _stem(word: str) -> str:
    for ending, replacement in _ENDINGS:
        word = ending.sub(replacement, word)
    return word
