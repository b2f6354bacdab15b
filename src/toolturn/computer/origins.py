"""Origins, and the list of those that a browser may reach."""

import ipaddress
import re
from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import urlsplit

from toolturn.errors import UsageError

_PORTS = {"http": 80, "https": 443}
_NAME = re.compile(r"(\*\.)?[a-z0-9_-]+(\.[a-z0-9_-]+)*")


class Origin(NamedTuple):
    """In a rule, an empty scheme or a port of 0 matches any."""

    scheme: str
    host: str
    port: int

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        port = "" if self.port in (0, _PORTS.get(self.scheme)) else f":{self.port}"
        return f"{self.scheme}://{host}{port}".removeprefix("://")


def canonical_host(host: str) -> str:
    """Raises `ValueError` for what is neither an address nor a name."""
    try:
        return str(ipaddress.ip_address(host))
    except ValueError:
        name = host.lower().removesuffix(".").encode("idna").decode()
    if not _NAME.fullmatch(name):
        raise ValueError(f"{host!r} is not a host")
    return name


def origin_of(url: str) -> Origin | None:
    """None unless the URL is http or https."""
    try:
        parts = urlsplit(url.replace("\\", "/"))  # as browsers read it
        port = _PORTS[parts.scheme] if parts.port is None else parts.port
        found = Origin(parts.scheme, canonical_host(parts.hostname or ""), port)
    except (KeyError, ValueError):
        return None
    return found if found.scheme in _PORTS and port and "*" not in found.host else None


def read_rule(entry: object) -> Origin:
    try:
        if not isinstance(entry, str):
            raise ValueError("it is not text")
        parts = urlsplit(entry if "://" in entry else f"//{entry}")
        if parts.scheme not in ("", *_PORTS):
            raise ValueError("only http and https can be opened")
        if parts.path.strip("/") or parts.query or parts.fragment or "@" in parts.netloc:
            raise ValueError("a path, query or user name cannot be enforced")
        if parts.port == 0:
            raise ValueError("0 is not a port")
        port = parts.port or _PORTS.get(parts.scheme, 0)
        return Origin(parts.scheme, canonical_host(parts.hostname or ""), port)
    except ValueError as error:
        raise UsageError(
            f"Cannot use {entry!r}: {error}. Give a host, such as 'example.com' or "
            "'*.example.com', or an origin, such as 'http://127.0.0.1:8000'."
        ) from None


class AllowList:
    def __init__(self, entries: Iterable[str]) -> None:
        if isinstance(entries, str) or not isinstance(entries, Iterable):
            entries = [entries]
        self._rules = [read_rule(entry) for entry in entries]
        if not self._rules:
            raise UsageError("allow is empty. List the hosts or origins that may be reached.")

    def __contains__(self, origin: Origin | None) -> bool:
        """An origin with no scheme is in the list if it is under either scheme."""
        return origin is not None and any(_covers(rule, origin) for rule in self._rules)

    def __str__(self) -> str:
        return ", ".join(map(str, self._rules))


def _covers(rule: Origin, origin: Origin) -> bool:
    below = rule.host.startswith("*.") and origin.host.endswith(rule.host[1:])
    return (
        (below or rule.host == origin.host)
        and rule.port in (0, origin.port)
        and (not rule.scheme or origin.scheme in ("", rule.scheme))
    )
