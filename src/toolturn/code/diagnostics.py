"""Which of the type checker's complaints stop a program.

Models write untyped Python, so a complaint counts only if the line is wrong whenever it runs.
"""

import re
from collections.abc import Collection

_COMPLAINT = re.compile(r"^\S+?:(\d+):\d+: \w+\[([\w-]+)\] (.*)$", re.MULTILINE)
_MISMATCH = re.compile(r"[Ee]xpected `(.*)`, found `(.*)`")
_FIELD_MISMATCH = re.compile(r"declared type `(.*)` on TypedDict .*value of type `(.*)`")
_UNKNOWN_KEY = re.compile(r'Unknown key "(.*?)"')
_ONLY_ABOUT_DECLARATIONS = ("invalid-assignment", "invalid-return-type", "invalid-type-form")
_MAX_SHOWN = 10


def mistakes(report: str, code: str, type_names: Collection[str]) -> list[str]:
    """From the checker's concise report."""
    complaints = _COMPLAINT.findall(report)
    if not complaints:
        return [report]
    certain = [
        f"line {line}: {message}"
        for line, rule, message in complaints
        if not _may_be_right(rule, message, code, type_names)
    ]
    return list(dict.fromkeys(certain))[:_MAX_SHOWN]


def _may_be_right(rule: str, message: str, code: str, type_names: Collection[str]) -> bool:
    if rule in _ONLY_ABOUT_DECLARATIONS or rule.startswith(("possibly-", "deprecated")):
        return True
    if key := _UNKNOWN_KEY.search(message):  # the program may add it
        return bool(re.search(rf"""\[['"]{re.escape(key[1])}['"]\]\s*=(?!=)""", code))
    if mismatch := _MISMATCH.search(message) or _FIELD_MISMATCH.search(message):
        return _may_fit(mismatch[1], mismatch[2], type_names)
    # The checker reports on each member of a union, so `None` is seldom all that a value can be.
    return " | " in message or "`None`" in message or rule == "no-matching-overload"


def _may_fit(expected: str, found: str, type_names: Collection[str]) -> bool:
    """Whether some values of the type that was found are of the expected one."""
    wanted, given = set(re.findall(r"\w+", expected)), set(re.findall(r"\w+", found))
    if " | " in found or "object" in given:
        return True
    if "Literal" in wanted and "Literal" not in given:
        return bool(given & {"str", "LiteralString", "int"})
    if "float" in wanted and "int" in given:  # in a list, say
        return True
    objects = {"dict", *type_names}
    return bool(wanted & objects and given & objects)
