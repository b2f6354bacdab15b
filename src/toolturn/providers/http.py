"""The back end that sends a codec's requests over HTTP."""

import asyncio
import io
import logging
import time
from collections.abc import AsyncGenerator, Mapping, Sequence
from typing import Any

import aiohttp
from msgspec.structs import replace
from yarl import URL

from toolturn.core.errors import ProviderError
from toolturn.core.exchange import Reply, Request, ToolChoice
from toolturn.core.rewrites import weight
from toolturn.providers import transport
from toolturn.providers.backend import Backend
from toolturn.providers.codec import Codec
from toolturn.providers.credentials import Authoriser
from toolturn.providers.decoder import Delta
from toolturn.providers.failures import provider_error

log = logging.getLogger("toolturn")

_ERROR_BYTES = 1 << 16
_LARGE_BODY = 1 << 20  # aiohttp warns about larger bytes objects
_LINGER = 0.25  # seconds to wait for the body's end after its last event, to keep the connection
_SUSPECT_CHARACTERS_PER_TOKEN = 14


class HttpBackend(Backend):
    def __init__(
        self,
        codec: Codec[Any],
        base_url: str,
        authoriser: Authoriser,
        headers: Mapping[str, str],
        idle: float,
    ) -> None:
        self.codec, self.quirks, self._authoriser, self._idle = (
            codec,
            codec.quirks,
            authoriser,
            idle,
        )
        self._base = URL(base_url)
        self._urls: dict[str, URL] = {}
        self._proxy = transport.proxy_for(self._base)
        self._headers = {"Content-Type": "application/json", "User-Agent": "toolturn"}
        self._own_headers = {name: value.strip() for name, value in headers.items()}
        self._timeout = aiohttp.ClientTimeout(total=None, connect=min(idle, 30), sock_read=idle)
        self._warned_of_cut = False

    def expresses(self, choice: ToolChoice) -> bool:
        return self.codec.expresses(choice)

    def stop_forcing(self) -> bool:
        before = self.quirks
        self.quirks = self.codec.quirks = replace(before, forcing="none", subsets=False)
        return self.quirks != before

    def _url(self, path: str) -> URL:
        if path not in self._urls:
            base = str(self._base.with_query(None)).rstrip("/")
            self._urls[path] = URL(base + path, encoded=True).extend_query(self._base.query)
        return self._urls[path]

    async def respond(self, request: Request) -> AsyncGenerator[Sequence[Delta | Reply]]:
        wire = self.codec.wire(request)
        path, body, extra = self.codec.assemble(request, wire)
        url = self._url(path)
        credentials = await self._authoriser.headers(str(url), body)
        headers = {**self._headers, **extra, **credentials, **self._own_headers}
        pool = await transport.pool()
        pool.in_flight += 1
        try:
            async with await self._post(pool.session, url, body, headers) as response:
                content = response.content
                if not 200 <= response.status < 300:
                    raise await _failure(response)
                decoder = self.codec.decoder(wire, response.headers.get("Content-Type", ""))
                quiet_since = None
                while not decoder.closed and (chunk := await content.readany()):
                    events = decoder.events
                    if deltas := decoder.feed(chunk):
                        yield deltas
                    if decoder.events > events:
                        quiet_since = None
                    # Comments and padding keep a socket busy without answering.
                    elif (
                        time.monotonic() - (quiet_since := quiet_since or time.monotonic())
                        > self._idle
                    ):
                        raise TimeoutError
                if not content.is_eof():
                    await _linger(content)
        except TimeoutError:
            message = f"{url.host} sent nothing for {self._idle:g} s."
            raise ProviderError(message, kind="timeout") from None
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError) as error:
            raise _connection_failure(url, error) from None
        finally:
            pool.in_flight -= 1
        last = decoder.finish()
        if isinstance(reply := last[-1], Reply) and not self._warned_of_cut:
            self._check_prompt_was_read(request, len(body), reply.usage.input_tokens)
        yield last

    async def _post(
        self, session: aiohttp.ClientSession, url: URL, body: bytes, headers: Mapping[str, str]
    ) -> aiohttp.ClientResponse:
        large = len(body) > _LARGE_BODY
        # The read timeout starts once the body is sent, so sending a large one needs its own.
        async with asyncio.timeout(2 * self._idle if len(body) > _ERROR_BYTES else None):
            return await session.post(
                url,
                data=io.BytesIO(body) if large else body,
                headers=headers,
                proxy=self._proxy,
                timeout=self._timeout,
                allow_redirects=False,
            )

    def _check_prompt_was_read(self, request: Request, size: int, tokens: int) -> None:
        suspect = max(tokens * _SUSPECT_CHARACTERS_PER_TOKEN, 16_000)
        if tokens and size > suspect and (sent := sum(map(weight, request.messages))) > suspect:
            self._warned_of_cut = True
            log.warning(
                "%s counted %d prompt tokens for %d characters, so it has probably truncated the "
                "prompt. Raise its context size.",
                *(self.codec.model, tokens, sent),
            )

    async def aclose(self) -> None:
        await transport.release()


async def _failure(response: aiohttp.ClientResponse) -> ProviderError:
    if 300 <= response.status < 400:
        message = f"HTTP {response.status}: redirects are not followed. Correct base_url."
        return ProviderError(message, status=response.status)
    body = b""
    try:
        while len(body) < _ERROR_BYTES and (chunk := await response.content.read(_ERROR_BYTES)):
            body += chunk
    except aiohttp.ClientError:
        pass  # the status says enough
    return provider_error(body, response.status, response.headers)


def _connection_failure(url: URL, error: Exception) -> ProviderError:
    # Not str(error) for these: it shows the URL, and a proxy's may hold a password.
    why = error.message if isinstance(error, aiohttp.ClientResponseError) else str(error)
    message = f"The connection to {url.host}:{url.port} failed: {why or type(error).__name__}"
    failure = ProviderError(message, kind="connection")
    failure.retryable = not isinstance(error, aiohttp.ClientSSLError | aiohttp.InvalidURL)
    return failure


async def _linger(content: aiohttp.StreamReader) -> None:
    try:
        async with asyncio.timeout(_LINGER):
            await content.wait_eof()
    except (TimeoutError, aiohttp.ClientError):
        pass  # the reply is whole; only the connection is lost
