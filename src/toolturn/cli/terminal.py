"""Keeping other people's text from acting on the terminal."""

import re

# Control characters, and the marks that reorder or hide text.
_ACTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def safe(text: object) -> str:
    """The text, with anything that a terminal would act on spelt out."""
    shown = str(text).replace("\r\n", "\n")
    return _ACTIVE.sub(lambda match: f"\\u{ord(match[0]):04x}", shown)


def one_line(text: object) -> str:
    return safe(" ".join(str(text).split()))
