"""Keeping secrets out of results, errors and logs."""

import json
import re
from collections.abc import Iterable
from urllib.parse import quote

from toolturn._util.options import check_each
from toolturn._util.patterns import lazy_pattern

MARKER = "[masked by toolturn]"
MIN_CREDENTIAL_LENGTH = 12
"""Shorter keys are placeholders, such as "ollama", that occur in real data."""
_RECENT_CREDENTIALS = 16

_PATTERNS = lazy_pattern(
    r"""(?ix)
      (\bbearer\s+) (?=[a-z._~+/=-]{0,200}\d | [a-z._~+/=-]{20}) [\w.~+/=-]{8,}
    | (\bauthorization["']?\s*[:=]\s*["']?basic\s+) [\w+/=]+
    | (://[^\s/:@"']{0,200}:) [^\s/"']{1,500} (?=@)
    | (://[^\s?"'<>]{1,500}\?) [\w.~%+/-]{12,}+ (?![=\[:;$])
    """
)
# With or without the rest of its URL: some libraries quote only the path.
_QUERY_FIELD = lazy_pattern(
    rf"""(?x)
    (?P<lead> (?:[?&\#]|\\u0026) (?:amp;)? (?P<name>[\w.~%+:$\[\]-]{{1,100}}) = )
    (?P<value> (?: {re.escape(MARKER)} | \\/ | '(?=\w) | [^\s&"'\\<>] )++ )
    """
)
_HARMLESS_NAME = lazy_pattern(
    r"(?i)page|(per|max)[_-]?(page|results)|page[_-]?size|limit|offset|count|size|sort|order"
    r"|format|alt|type|units?|lang|language|locale|(api[_-]?)?version|v|date|start|end|from|to"
    r"|q|query|city|country|currency|status|fields|id"
)
# A few short words or numbers, such as "New+York" or "2024-10-21".
_PLAIN_VALUE = lazy_pattern(r"(?:(?:[A-Z]?[a-z]{1,12}|[A-Z]{1,3}|\d{1,6})(?:[-+_.,]|%20|$)){1,4}")
_PUNCTUATION = ").,;:"  # of the sentence that quotes the URL


def _masked_field(field: re.Match[str]) -> str:
    value = field["value"].rstrip(_PUNCTUATION)
    plain = _HARMLESS_NAME.fullmatch(field["name"]) and _PLAIN_VALUE.fullmatch(value)
    if plain or value.lower() in ("", "true", "false"):
        return field[0]
    return field["lead"] + MARKER + field["value"][len(value) :]


def mask_shapes(text: str) -> str:
    """Mask bearer tokens, passwords in URLs, and a query's values unless plainly harmless."""
    text = _PATTERNS.sub(lambda found: found[found.lastindex or 0] + MARKER, text)
    return _QUERY_FIELD.sub(_masked_field, text)


def _spellings(secret: str) -> set[str]:
    as_json = (json.dumps(secret, ensure_ascii=escape)[1:-1] for escape in (True, False))
    return {secret, *as_json, repr(secret)[1:-1], quote(secret, safe="", errors="replace")}


class Masker:
    """Masks its own secrets and those of the maskers that it includes."""

    def __init__(self, secrets: Iterable[str] = (), including: Iterable["Masker"] = ()) -> None:
        given = [secrets] if isinstance(secrets, str) else list(secrets or ())
        check_each("secrets", given, str | None, "text")
        self._registered = [secret.strip() for secret in given if secret and secret.strip()]
        self._credentials: list[str] = []
        self._including = tuple(including)
        self._index()

    def add_credential(self, credential: str) -> None:
        if len(credential) >= MIN_CREDENTIAL_LENGTH and credential not in self._credentials:
            self._credentials = [*self._credentials[1 - _RECENT_CREDENTIALS :], credential]
            self._index()

    def _index(self) -> None:
        forms = {form for s in (*self._registered, *self._credentials) for form in _spellings(s)}
        self._forms = sorted(forms, key=lambda form: (-len(form), form))

    def _found(self, text: str) -> list[str]:
        found = list(filter(text.__contains__, self._forms)) if self._forms else []
        for other in self._including:
            found += other._found(text)
        return found

    def values(self, text: str) -> str:
        """Mask known secrets only, so that data which merely looks secret is left alone."""
        found = self._found(text)
        if not found:
            return text
        # One pass, longest first: a secret inside another, or inside the marker, leaves no trace.
        longest_first = sorted(found, key=len, reverse=True)
        return re.sub("|".join(map(re.escape, longest_first)), MARKER, text)

    def error(self, text: str) -> str:
        """Mask known secrets, and anything that is shaped like one."""
        return mask_shapes(self.values(text))

    def __repr__(self) -> str:
        return "Masker()"
