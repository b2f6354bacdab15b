"""Where the user's credentials go in a request, by the description's security schemes."""

import base64
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from toolturn._toolsets.headers import checked_headers
from toolturn._util.options import as_list
from toolturn.errors import UsageError
from toolturn.openapi.document import Document
from toolturn.openapi.errors import Malformed
from toolturn.openapi.operations import Operation

Credential = str | tuple[str, str]
"""A key or a token, or a user's name and password."""
Auth = Credential | Mapping[str, Credential]


class Scheme(NamedTuple):
    """Where a credential goes: in a header, the query or a cookie, under a name."""

    place: str
    name: str
    prefix: str = ""

    def takes(self, credential: Credential) -> bool:
        is_pair = not isinstance(credential, str)
        return is_pair if self == BASIC else not is_pair

    def value(self, credential: Credential) -> str:
        return self.prefix + _token(credential)


BEARER = Scheme("header", "Authorization", "Bearer ")
BASIC = Scheme("header", "Authorization", "Basic ")


def check_auth(auth: Any) -> None:
    for credential in _each(auth):
        is_pair = isinstance(credential, tuple) and list(map(type, credential)) == [str, str]
        if not (is_pair or (isinstance(credential, str) and credential.strip())):
            raise UsageError(
                "auth is a key or token, a tuple of a user's name and password, "
                "or a dict of those by the names of the description's security schemes."
            )
        checked_headers({"auth": _token(credential)})


def secrets_of(auth: Auth | None) -> Iterator[str]:
    for credential in _each(auth):
        yield _token(credential).rpartition(" ")[2]
        if isinstance(credential, tuple):
            yield credential[1] or credential[0]  # some APIs take their key as the user's name


def plain_headers(auth: Auth | None) -> dict[str, str]:
    """For a request that is made before the schemes are known."""
    if auth is None or isinstance(auth, Mapping):
        return {}
    return {"Authorization": _plain_scheme(auth).value(auth)}


class Credentials:
    """The user's `auth`, checked against one description's security schemes."""

    def __init__(self, document: Document, auth: Auth | None) -> None:
        self._auth = auth
        self._default = document.root.get("security")
        self.schemes = dict(_schemes(document))
        for name, credential in auth.items() if isinstance(auth, Mapping) else ():
            if name not in self.schemes:
                known = ", ".join(self.schemes) or "none"
                raise UsageError(f"auth: there is no security scheme {name!r}. There are: {known}.")
            if not self.schemes[name].takes(credential):
                wanted = "a tuple of name and password" if isinstance(credential, str) else "text"
                raise UsageError(f"auth: the security scheme {name!r} takes {wanted}.")

    def for_operation(self, operation: Operation) -> list[tuple[Scheme, str]]:
        """The schemes to use, each with its value. An operation that is marked public gets none."""
        auth = self._auth
        stated = operation.source.get("security", self._default)
        if auth is None or operation.source.get("security") == []:
            return []
        options = [list(option) for option in as_list(stated) if isinstance(option, dict)]
        options = [option for option in options if option] or [list(self.schemes)]
        if isinstance(auth, Mapping):
            complete = [option for option in options if auth.keys() >= set(option)]
            partial = [name for option in options for name in option if name in auth]
            names = complete[0] if complete else partial
            return [(self.schemes[name], self.schemes[name].value(auth[name])) for name in names]
        named = (self.schemes.get(name) for option in options for name in option)
        scheme = next((s for s in named if s and s.takes(auth)), _plain_scheme(auth))
        return [(scheme, scheme.value(auth))]


def _schemes(document: Document) -> Iterator[tuple[str, Scheme]]:
    """Those that can be used. The others matter only if the user names one."""
    components = document.root.get("components")
    holder = components if isinstance(components, dict) else {}
    listed = holder.get("securitySchemes") or document.root.get("securityDefinitions")
    for name, given in listed.items() if isinstance(listed, dict) else ():
        try:
            source = document.follow(given, "a security scheme")
        except Malformed:
            continue
        kind, word = source.get("type"), str(source.get("scheme")).lower()
        if kind == "apiKey" and source.get("in") in ("header", "query", "cookie"):
            yield name, Scheme(source["in"], str(source.get("name")))
        elif kind == "basic" or (kind, word) == ("http", "basic"):
            yield name, BASIC
        elif kind == "http" and re.fullmatch("[a-z-]+", word):
            yield name, BEARER._replace(prefix=f"{word.capitalize()} ")
        elif kind in ("oauth2", "openIdConnect"):
            yield name, BEARER


def _each(auth: Any) -> list[Any]:
    if auth is None:
        return []
    return list(auth.values()) if isinstance(auth, Mapping) else [auth]


def _plain_scheme(credential: Credential) -> Scheme:
    return BEARER if isinstance(credential, str) else BASIC


def _token(credential: Credential) -> str:
    if isinstance(credential, str):
        return credential.strip()
    return base64.b64encode(":".join(credential).encode()).decode()
