"""The API's server: the user's address, headers and credentials, added to each request."""

import functools
import re
import uuid
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, urlsplit

from toolturn import Context
from toolturn._toolsets.headers import (
    MIN_SECRET_LENGTH,
    Headers,
    computed_headers,
    secrets_in,
    secrets_in_url,
)
from toolturn._util.masking import Masker
from toolturn.errors import NoEffect, UsageError
from toolturn.openapi import styles
from toolturn.openapi.arguments import Arguments, Request
from toolturn.openapi.credentials import Auth, Credentials, plain_headers, secrets_of
from toolturn.openapi.document import origin
from toolturn.openapi.parsing import MAX_DESCRIPTION_BYTES
from toolturn.openapi.responses import raise_for_status, value_of

_DEFAULT_HEADERS = {"User-Agent": "toolturn", "Accept": "application/json, */*;q=0.8"}
_CREDENTIAL_HEADER = re.compile("(?i)key|token|secret|pass|auth|credential|cookie|session")


def checked_url(option: str, url: Any) -> str:
    try:
        scheme, host, _ = origin(url)
    except (ValueError, TypeError, AttributeError):
        scheme = host = ""
    if scheme not in ("http", "https") or not host:
        raise UsageError(f"{option} must be an http or https URL.")
    if "@" in urlsplit(url).netloc:
        raise UsageError(f"{option} cannot hold a password. Pass auth=(name, password).")
    return quote(url, safe="%/:?#[]@!$&'()*+,;=")


@dataclass(repr=False)
class Client:
    """Sends one API's requests, and masks the secrets in what comes back."""

    base_url: str | None
    auth: Auth | None
    headers: dict[str, str] | Callable[[], Headers]
    call_headers: Callable[[Context], Headers] | None
    secrets: Masker
    max_response_bytes: int
    start_timeout: float
    described_server: str | None = None
    """As much of `base_url` as the description chose. It may choose anew in the next process."""

    async def call(
        self, arguments: Arguments, values: dict[str, Any], credentials: Credentials, ctx: Any
    ) -> Any:
        """Carry out one call. `ctx` is None where the tool is called as a plain function."""
        from toolturn.openapi.http import send

        if self.base_url is None:
            raise NoEffect("Not sent: the application has not given this API's base_url.")
        request = arguments.request(values)
        own = await self._general_headers()
        if ctx and self.call_headers:
            own = _merged(own, await self._computed(functools.partial(self.call_headers, ctx)))
        if ctx and (parameter := arguments.idempotency_header):
            key = ctx.idempotency_key
            wants_uuid = isinstance(parameter.schema, dict) and parameter.schema.get("format")
            derived = str(uuid.uuid5(uuid.NAMESPACE_OID, key))
            request.headers[parameter.name] = derived if wants_uuid == "uuid" else key
        for scheme, value in credentials.for_operation(arguments.operation):
            if scheme.place == "header":
                request.headers[scheme.name] = value
            elif scheme.place == "query":
                request.query.append((scheme.name, styles.percent(value)))
            else:
                request.cookies.append((scheme.name, value))

        key_headers = {scheme.name.lower() for scheme in credentials.schemes.values()}
        in_errors = self._error_masker(own)
        response = await send(
            request.method,
            self.base_url + request.target,
            _headers_of(request, own),
            request.body.data if request.body else None,
            self.max_response_bytes,
            in_errors,
        )
        raise_for_status(response, in_errors)
        return value_of(response, arguments, self._result_masker(own, key_headers))

    async def fetch(self, url: str) -> bytes:
        """A file of the description. It gets credentials only on the API's own origin."""
        import asyncio

        from toolturn.openapi.http import send

        own: dict[str, str] = {}
        masker = Masker(secrets_in_url(url), [self.secrets])
        try:
            if self.base_url and origin(url) == origin(self.base_url):
                own = _merged(plain_headers(self.auth), await self._general_headers())
            masker = Masker((), [masker, self._error_masker(own)])
            headers = _merged(_DEFAULT_HEADERS, own)
            async with asyncio.timeout(self.start_timeout):
                response = await send("GET", url, headers, None, MAX_DESCRIPTION_BYTES, masker)
        except TimeoutError:
            why = f"there was no answer within {self.start_timeout:g} s"
        except (ConnectionError, NoEffect) as error:
            why = str(error)
        else:
            if response.status == 200 and not response.is_cut:
                return response.data
            why = "it is too large" if response.is_cut else f"HTTP {response.status}"
            if location := response.headers.get("Location"):
                why += f", a redirect to {location}, which is not followed"
        raise UsageError(masker.error(f"Cannot fetch {url}: {why}."))

    async def _general_headers(self) -> dict[str, str]:
        return await self._computed(self.headers) if callable(self.headers) else self.headers

    async def _computed(self, function: Callable[[], Headers]) -> dict[str, str]:
        def failure(why: str) -> NoEffect:
            masked = self._error_masker({}).error(why)
            return NoEffect(f"Not sent: the headers cannot be computed: {masked}")

        return await computed_headers(function, self.start_timeout, failure)

    def _error_masker(self, headers: Mapping[str, str]) -> Masker:
        credentials = secrets_in({f"key {n}": s for n, s in enumerate(secrets_of(self.auth))})
        return Masker([*credentials, *secrets_in(headers), *_cookies(headers)], [self.secrets])

    def _result_masker(self, headers: Mapping[str, str], key_headers: Iterable[str]) -> Masker:
        """Only what is surely a credential, since a version or a tenant also occurs in data."""
        secret = {
            name: value
            for name, value in headers.items()
            if name.lower() in key_headers or _CREDENTIAL_HEADER.search(name)
        }
        found = [*secrets_of(self.auth), *secrets_in(secret), *_cookies(headers)]
        return Masker([s for s in found if len(s) >= MIN_SECRET_LENGTH], [self.secrets])


def _cookies(headers: Mapping[str, str]) -> list[str]:
    lines = (value for name, value in headers.items() if name.lower() == "cookie")
    values = (pair.partition("=")[2] for line in lines for pair in line.split(";"))
    return [value for value in values if len(value) >= MIN_SECRET_LENGTH]


def _merged(*layers: Mapping[str, str]) -> dict[str, str]:
    """Later layers win, whatever the case of a name."""
    by_name = {name.lower(): (name, value) for layer in layers for name, value in layer.items()}
    return dict(by_name.values())


def _headers_of(request: Request, own: Mapping[str, str]) -> dict[str, str]:
    """The application's headers and cookies win over the model's."""
    given = next((value for name, value in own.items() if name.lower() == "cookie"), "")
    taken = {pair.partition("=")[0].strip() for pair in given.split(";")}
    cookies = [f"{styles.percent(n)}={value}" for n, value in request.cookies if n not in taken]
    last = {"Cookie": "; ".join(filter(None, [given, *cookies]))} if cookies else {}
    if request.body and request.body.media_type:
        last["Content-Type"] = request.body.media_type
    return _merged(_DEFAULT_HEADERS, request.headers, own, last)
