"""Tool names and call ids as a provider accepts them."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable

_VALID_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
_VALID_ID = re.compile(r"[A-Za-z0-9_-]+")
_ALPHABET = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"


def _digest(text: str, length: int) -> str:
    return "".join(_ALPHABET[byte % 62] for byte in hashlib.sha256(text.encode()).digest()[:length])


def _sanitized_name(name: str) -> str:
    safe = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    return (safe if re.match("[A-Za-z_]", safe) else f"_{safe}")[:64]


class Names:
    """Provisional. Maps tools' own names to the names that are sent, and back.

    A name never changes once given, and a batch's order does not matter.
    """

    def __init__(self, given: dict[str, str] | None = None) -> None:
        self._to_wire = dict(given or {})
        self._to_own = {wire: own for own, wire in self._to_wire.items()}

    def extended(self, names: Iterable[str]) -> "Names":
        """A copy that also maps these names."""
        new = [name for name in dict.fromkeys(names) if name not in self._to_wire]
        wanted = {
            name: name if _VALID_NAME.fullmatch(name) else _sanitized_name(name) for name in new
        }
        claims = Counter(wanted.values())
        for name, wire in wanted.items():
            if wire in self._to_own or (wire != name and claims[wire] > 1):
                wanted[name] = f"{wire[:55]}_{_digest(name, 8)}"
        return Names(self._to_wire | wanted)

    def wire(self, name: str) -> str:
        """The name to send for a tool."""
        return self._to_wire.get(name) or _sanitized_name(name)

    def own(self, wire: str) -> str:
        """The tool's own name, for a name that the model used."""
        return self._to_own.get(wire, wire)

    def __contains__(self, wire: str) -> bool:
        return wire in self._to_own


def wire_id(call_id: str, max_length: int = 64, *, exactly: int | None = None) -> str:
    """The id itself where it fits, else a digest of it."""
    if exactly:
        fits = len(call_id) == exactly and call_id.isascii() and call_id.isalnum()
    else:
        fits = len(call_id) <= max_length and bool(_VALID_ID.fullmatch(call_id))
    return call_id if fits else _digest(call_id, exactly or 24)
