"""Secrets that the model types by placeholder, and never reads."""

import re
from collections.abc import Mapping

from toolturn.computer.allowlist import AllowList, Origin, origin_of, read_rule
from toolturn.errors import ToolError, UsageError

_PLACEHOLDER = re.compile(r"\{\{\s*([\w.-]+)\s*\}\}")
MIN_REWRITE_LENGTH = 4


def encodings_pattern(text: str) -> str:
    """A pattern for the text as a URL, a form body, JSON or a snapshot may spell it."""
    return r"(?:\s|\+|%(?:25)?(?:20|09|0a|0d)|\\[nrt])+".join(
        "".join(map(_character, word)) for word in text.split()
    )


def _character(character: str) -> str:
    encoded = "".join(f"%(?:25)?{byte:02x}" for byte in character.encode(errors="replace"))
    units = character.encode("utf-16-be", "replace").hex(" ", 2).split()
    forms = [re.escape(character), encoded, "".join(rf"\\u{unit}" for unit in units)]
    if not character.isalnum():
        forms[0] = "'{1,2}" if character == "'" else rf"\\{{0,3}}{forms[0]}"
    return f"(?:{'|'.join(forms)})"


class Secrets:
    """Secrets by origin and name, and the mask that puts placeholders in their place."""

    def __init__(self, given: Mapping[str, Mapping[str, str]] | None, allowed: AllowList) -> None:
        self._values: dict[tuple[Origin, str], str] = {}
        self._masks: dict[str, str] = {}
        self._pattern: re.Pattern[str] | None = None
        shape = "secrets maps an origin to names and values: {'https://a.example': {'pin': ...}}."
        if not isinstance(given, Mapping | None):
            raise UsageError(shape)
        for entry, named in (given or {}).items():
            if not isinstance(named, Mapping):
                raise UsageError(shape)
            origin = read_rule(entry)
            if not origin.scheme or "*" in origin.host:
                raise UsageError(f"A secret needs one origin, with its scheme, not {entry!r}.")
            if origin not in allowed:
                raise UsageError(f"{origin} has secrets but is not allowed. Add it to allow.")
            for name, value in named.items():
                if not _PLACEHOLDER.fullmatch(placeholder := "{{" + str(name) + "}}"):
                    raise UsageError(f"The secret's name {name!r} must be one word.")
                if not (isinstance(value, str) and value.strip()):
                    raise UsageError(f"The secret {name!r} must be text, and not empty.")
                self._values[origin, name] = value
                self._hide(value, placeholder)

    def __bool__(self) -> bool:
        return bool(self._values)

    def __str__(self) -> str:
        return ", ".join(f"{{{{{name}}}}} on {origin}" for origin, name in self._values)

    @property
    def texts(self) -> list[str]:
        return list(self._masks)

    def fill_in(self, text: str, url: str) -> str:
        """Replace the placeholders in text that is bound for a field of the document at `url`."""
        origin = origin_of(url)

        def value(found: re.Match[str]) -> str:
            if all(name != found[1] for _, name in self._values):
                return found[0]
            if origin is None or (origin, found[1]) not in self._values:
                raise ToolError(
                    f"{found[0]} cannot be typed here. The secrets: {self}.", kind="permission"
                )
            return self._values[origin, found[1]]

        return _PLACEHOLDER.sub(value, text)

    def learn(self, rewritten: str, placeholder: str) -> None:
        """Also hide what a page made of a secret, such as a card number with spaces put in."""
        if len(rewritten.strip()) >= MIN_REWRITE_LENGTH and not self.occur_in(rewritten):
            self._hide(rewritten, placeholder)

    def _hide(self, value: str, placeholder: str) -> None:
        self._masks[value] = placeholder
        self._masks = dict(sorted(self._masks.items(), key=lambda item: -len(item[0])))
        self._pattern = re.compile("|".join(f"({encodings_pattern(v)})" for v in self._masks), re.I)

    def occur_in(self, text: str) -> bool:
        return bool(self._pattern and self._pattern.search(text))

    def mask(self, text: str) -> str:
        if self._pattern is None:
            return text
        placeholders = list(self._masks.values())
        return self._pattern.sub(lambda found: placeholders[(found.lastindex or 1) - 1], text)
