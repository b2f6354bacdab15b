"""The back end that sends a codec's requests over HTTP."""

import asyncio
from collections.abc import AsyncGenerator, Mapping, Sequence
from time import monotonic
from typing import Any

import aiohttp
from msgspec.structs import replace
from yarl import URL

from toolturn._util.log import log
from toolturn.core.compaction import weight
from toolturn.core.messages import Reply, Request, ToolChoice
from toolturn.errors import ProviderError
from toolturn.providers import transport
from toolturn.providers.backend import Backend
from toolturn.providers.codec import Codec, EncodedHistory
from toolturn.providers.credentials import Auth
from toolturn.providers.decoder import Decoder, Delta
from toolturn.providers.failures import as_minute_quota, provider_error
from toolturn.providers.text.calls import warn_of_text_call

_DEFAULT_HEADERS = {"Content-Type": "application/json", "User-Agent": "toolturn"}
MAX_ERROR_BYTES = 1 << 16
_AFTER_FINISH = 5.0  # seconds to wait for usage
_LINGER = 0.25  # seconds to wait for the body's end
_SUSPECT_CHARACTERS_PER_TOKEN = 14


class HttpBackend(Backend):
    """Sends what a codec encodes, and feeds the response to the codec's decoder."""

    def __init__(
        self,
        codec: Codec[Any],
        base_url: str,
        auth: Auth,
        headers: Mapping[str, str],
        timeout: float,
    ) -> None:
        self.codec = codec
        self.quirks = codec.quirks
        self.base_url = base_url
        self.auth = auth
        self.headers = {name: value.strip() for name, value in headers.items()}
        self.timeout = timeout
        self._base = URL(base_url)
        self._urls: dict[str, tuple[URL, str]] = {}
        self._proxy = transport.proxy_for(self._base)
        self._tls = transport.tls_for(self._base)
        self._warned_of_truncation = False

    def supports_tool_choice(self, choice: ToolChoice) -> bool:
        return self.codec.supports_tool_choice(choice)

    def supports_output_schema(self, schema: dict[str, Any]) -> bool:
        return self.codec.supports_output_schema(schema)

    def stop_forcing(self) -> None:
        self.quirks = self.codec.quirks = replace(self.codec.quirks, forcing="none", subsets=False)

    def make_decoder(self, history: EncodedHistory, content_type: str) -> Decoder:
        """The decoder for one successful response."""
        decoder = self.codec.decoder(history, content_type)
        decoder.tools = history.tools
        return decoder

    def recover(self, error: ProviderError, request: Request) -> bool:
        """Whether to send a rejected request again at once, encoded differently."""
        return self.codec.recover(error, request)

    def _url(self, path: str) -> tuple[URL, str]:
        if path not in self._urls:
            base = str(self._base.with_query(None)).rstrip("/")
            url = URL(_joined(base, path), encoded=True).extend_query(self._base.query)
            self._urls[path] = url, str(url)
        return self._urls[path]

    async def respond(self, request: Request) -> AsyncGenerator[Sequence[Delta | Reply]]:
        pool = await transport.pool()
        pool.in_flight += 1
        idle = _IdleTimeout(self.timeout)
        try:
            response, history, size = await self._send(pool.session, request, idle)
            try:
                content = transport.body_of(response)
                decoder = self.make_decoder(history, response.headers.get("Content-Type", ""))
                decoder.stream_arguments = request.stream_arguments
                closing: list[Delta] = []
                while chunk := await (_trailer(content) if decoder.complete else content.readany()):
                    events = decoder.events
                    deltas = decoder.feed(chunk)
                    if decoder.closed:
                        closing = deltas
                        break
                    if deltas:
                        idle.since = None  # the consumer's time is not the server's
                        yield deltas
                    if deltas or decoder.events > events:  # keep-alive comments do not count
                        idle.since = monotonic()
                if not content.is_eof():
                    await _trailer(content, _LINGER)  # to keep the connection
            finally:
                response.release()
        except (TimeoutError, asyncio.CancelledError) as error:
            if isinstance(error, asyncio.CancelledError) and not idle.was_the_cause():
                raise
            message = f"{self._base.host} sent nothing for {self.timeout:g} s."
            raise ProviderError(message, kind="timeout") from None
        except ProviderError as error:
            raise as_minute_quota(error) if self.quirks.minute_quota else error from None
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError) as error:
            raise _connection_failure(self._base, self._proxy, error) from None
        finally:
            idle.timer.cancel()
            pool.in_flight -= 1
        last = [*closing, *decoder.finish()]
        if isinstance(reply := last[-1], Reply):
            if not self._warned_of_truncation:
                self._warn_if_truncated(request, size, reply.usage.input_tokens)
            if history.declared and not self.quirks.recover_calls:
                warn_of_text_call(reply, self.codec.model)
        yield last

    async def _send(
        self, session: aiohttp.ClientSession, request: Request, idle: "_IdleTimeout"
    ) -> tuple[aiohttp.ClientResponse, EncodedHistory, int]:
        while True:
            history = self.codec.wire(request)
            path, body, extra = self.codec.assemble(request, history)
            url, text = self._url(path)
            credentials = await self.auth.headers(text, body)
            response = await session.post(
                url,
                data=transport.payload(body),
                headers={**_DEFAULT_HEADERS, **extra, **credentials, **self.headers},
                proxy=self._proxy,
                ssl=self._tls,
                allow_redirects=False,
            )
            idle.since = monotonic()
            if 200 <= response.status < 300:
                idle.watch(response.content)
                return response, history, len(body)
            async with response:
                error = await _failure(response)
            if not self.recover(error, request):
                raise error

    def _warn_if_truncated(self, request: Request, size: int, tokens: int) -> None:
        suspect = max(tokens * _SUSPECT_CHARACTERS_PER_TOKEN, 16_000)
        if not tokens or size <= suspect:
            return
        sent = sum(map(weight, request.messages))
        if sent > suspect:
            self._warned_of_truncation = True
            log.warning(
                "%s counted %d prompt tokens for %d characters, so it has probably truncated the "
                "prompt. Raise its context size.",
                *(self.codec.model, tokens, sent),
            )

    async def aclose(self) -> None:
        await transport.release()


def _joined(base: str, path: str) -> str:
    """A base that ends with the path's first segments, such as `/v1`, does not get them twice."""
    segments = path.split("/")
    for count in range(len(segments), 1, -1):
        shared = "/".join(segments[:count])
        if URL(base).raw_path.endswith(shared):
            return base.removesuffix(shared) + path
    return base + path


class _IdleTimeout:
    """Times out a request that hears nothing. One timer: aiohttp's own is reset for each chunk."""

    def __init__(self, limit: float) -> None:
        self.since: float | None = monotonic()
        self._limit = limit
        self._loop = asyncio.get_running_loop()
        self._sender = asyncio.current_task()
        self._content: aiohttp.StreamReader | None = None
        self._cancelled = False
        self.timer = self._loop.call_later(limit, self._check)

    def watch(self, content: aiohttp.StreamReader) -> None:
        self._content = content

    def _check(self) -> None:
        left = self._limit if self.since is None else self.since + self._limit - monotonic()
        if left > 0:
            self.timer = self._loop.call_later(left, self._check)
        elif self._content:  # any task may be reading by now
            self._content.set_exception(TimeoutError())
        elif self._sender:
            self._cancelled = self._sender.cancel()

    def was_the_cause(self) -> bool:
        """Whether a cancellation was this timer's alone."""
        return self._cancelled and self._sender is not None and self._sender.uncancel() == 0


async def _failure(response: aiohttp.ClientResponse) -> ProviderError:
    if 300 <= response.status < 400:
        message = f"HTTP {response.status}: redirects are not followed. Correct base_url."
        return ProviderError(message, status=response.status)
    body = b""
    try:
        while len(body) < MAX_ERROR_BYTES and (
            chunk := await response.content.read(MAX_ERROR_BYTES)
        ):
            body += chunk
    except aiohttp.ClientError:
        pass  # the status says enough
    return provider_error(body, response.status, response.headers)


def _connection_failure(url: URL, proxy: str | None, error: Exception) -> ProviderError:
    # Not str(error) for these: it shows the URL, and a proxy's may hold a password.
    why = error.message if isinstance(error, aiohttp.ClientResponseError) else str(error)
    lasting = isinstance(error, aiohttp.ClientSSLError | aiohttp.InvalidURL)
    if proxy and proxy.lower().startswith("socks"):
        why, lasting = f"SOCKS is not supported. Set {url.scheme}_proxy to an HTTP proxy.", True
    route = f"{url.host}:{url.port}" + (" through the environment's proxy" if proxy else "")
    message = f"The connection to {route} failed: {why or type(error).__name__}"
    failure = ProviderError(message, kind="connection")
    failure.retryable = not lasting
    return failure


async def _trailer(content: aiohttp.StreamReader, wait: float = _AFTER_FINISH) -> bytes:
    """What follows a whole reply. A server that hangs or hangs up by now has still answered."""
    try:
        async with asyncio.timeout(wait):
            return await content.readany()
    except (TimeoutError, aiohttp.ClientError):
        return b""
