"""Finding a model's credential and putting it in a header."""

import asyncio
import inspect
import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Protocol

from toolturn._util.masking import Masker
from toolturn.errors import ProviderError, UsageError

Credential = str | Callable[[], str | Awaitable[str]] | None


class Auth(Protocol):
    """Gives the headers that authenticate one request."""

    async def headers(self, url: str, body: bytes) -> Mapping[str, str]: ...


class KeyAuth:
    """A key that is given, read from the environment, or asked of a function for each request."""

    def __init__(
        self,
        credential: Credential,
        variables: Sequence[str],
        to_headers: Callable[[str], Mapping[str, str]],
        masker: Masker,
        *,
        required: bool,
    ) -> None:
        self._credential = credential
        self._variables = variables
        self._to_headers = to_headers
        self._masker = masker
        self._required = required
        self._fixed: Mapping[str, str] | None = None
        if not callable(credential):
            masker.add_credential(self._find())

    def _find(self) -> str:
        if isinstance(self._credential, str):  # even if blank: the environment's may be another's
            return self._credential.strip()
        keys = (os.environ.get(name, "").strip() for name in self._variables)
        return next(filter(None, keys), "")

    async def headers(self, url: str, body: bytes) -> Mapping[str, str]:
        if callable(self._credential):
            return self._headers_for(await _fetch(self._credential))
        if self._fixed is None:
            self._fixed = self._headers_for(self._find())
        return self._fixed

    def _headers_for(self, key: str) -> Mapping[str, str]:
        if not key and self._required:
            raise UsageError(f"No API key. {self._missing_key_advice()}")
        self._masker.add_credential(key)
        if not (key.isascii() and key.isprintable()):
            raise UsageError("The API key has a line break or another character that no key has.")
        return self._to_headers(key) if key else {}

    def _missing_key_advice(self) -> str:
        if self._credential is not None:
            return "api_key is empty."
        names = " or ".join(self._variables)
        return f"Set {names}, or pass api_key=." if names else "Pass api_key=."


async def _fetch(source: Callable[[], str | Awaitable[str]]) -> str:
    try:
        # A token refresh is a blocking network call.
        key = source() if inspect.iscoroutinefunction(source) else await asyncio.to_thread(source)
        text: str = await key if inspect.isawaitable(key) else key
        return text.strip()
    except Exception as error:
        message = f"The api_key function failed: {type(error).__name__}: {error}"
        raise ProviderError(message, kind="auth") from None
