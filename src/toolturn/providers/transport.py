"""The HTTP connections: one pool for each event loop, closed with that loop."""

import asyncio
import atexit
import contextlib
import functools
import ipaddress
import os
import socket
import ssl
import urllib.request
from collections.abc import AsyncGenerator

import aiohttp
from aiohttp.abc import AbstractStreamWriter
from yarl import URL

from toolturn._util.fork import after_fork
from toolturn._util.log import log

_LARGE_BODY = 1 << 20  # aiohttp warns about larger bytes objects
_SLICE = 1 << 18
_PROBE_SECONDS = 60
_PROBE_OPTIONS = ("TCP_KEEPIDLE", "TCP_KEEPALIVE", "TCP_KEEPINTVL")  # the second is macOS's first
_LOOPBACK = "localhost,127.0.0.0/8,::1,0.0.0.0"


def _probing_socket(address: aiohttp.AddrInfoType) -> socket.socket:
    """With TCP keep-alive, since a NAT gateway drops a silent connection while a model thinks."""
    made = socket.socket(*address[:3])
    with contextlib.suppress(OSError):  # some sandboxes refuse these
        made.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name in _PROBE_OPTIONS:
            if hasattr(socket, name):
                made.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), _PROBE_SECONDS)
    return made


class Pool:
    """One event loop's HTTP session."""

    def __init__(self) -> None:
        self.session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, socket_factory=_probing_socket),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=30),
            read_bufsize=1 << 18,
        )
        self.in_flight = 0
        self.closer = self._close_with_loop(asyncio.get_running_loop())

    async def _close_with_loop(self, loop: asyncio.AbstractEventLoop) -> AsyncGenerator[None]:
        # A loop closes its suspended generators as it shuts down; it offers no other hook.
        try:
            yield
        finally:
            if _pools.get(loop) is self:
                del _pools[loop]
            await self.session.close()


_pools: dict[asyncio.AbstractEventLoop, Pool] = {}
_inherited: list[Pool] = []


async def pool() -> Pool:
    """The running loop's pool, made on first use."""
    loop = asyncio.get_running_loop()
    found = _pools.get(loop)
    if found is None:
        _forget_pools(only_closed=True)
        found = _pools[loop] = Pool()
        await anext(found.closer)
    return found


async def release() -> None:
    """Close this loop's connections, unless another model is using them."""
    found = _pools.get(asyncio.get_running_loop())
    if found and not found.in_flight:
        await found.closer.aclose()


def _forget_pools(*, only_closed: bool = False) -> None:
    """Close the pools of loops that ended without shutting down their generators."""
    for loop, found in list(_pools.items()):
        if loop.is_closed() or not (only_closed or loop.is_running()):
            with contextlib.suppress(StopIteration, RuntimeError):
                found.closer.aclose().send(None)


def _reset_in_child() -> None:
    _inherited.extend(_pools.values())  # kept, since closing them would disturb the parent
    _pools.clear()


atexit.register(_forget_pools)
after_fork(_reset_in_child)


def proxy_for(url: URL) -> str | None:
    """Resolved by us, once: aiohttp's `trust_env` does it on each request and also reads .netrc."""
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or _is_exempt(url, proxies.get("no", _LOOPBACK)):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _is_exempt(url: URL, no_proxy: str) -> bool:
    """urllib knows names and the system's own exceptions, but not ranges such as 10.0.0.0/8."""
    for entry in map(str.strip, no_proxy.split(",")):
        if entry in (url.host, "*"):
            return True
        with contextlib.suppress(ValueError):  # one of them is a name
            if ipaddress.ip_address(url.host or "") in ipaddress.ip_network(entry, strict=False):
                return True
    return bool(urllib.request.proxy_bypass(f"{url.host_subcomponent}:{url.port}"))


def tls_for(url: URL) -> ssl.SSLContext | bool:
    """aiohttp's `ssl` option. OpenSSL reads `SSL_CERT_FILE` by itself, but not these variables."""
    bundle = os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE")
    return _also_trusting(bundle) if bundle and url.scheme == "https" else True


@functools.cache
def _also_trusting(bundle: str) -> ssl.SSLContext:
    context = ssl.create_default_context()
    context.set_alpn_protocols(["http/1.1"])
    file, folder = (None, bundle) if os.path.isdir(bundle) else (bundle, None)
    try:
        context.load_verify_locations(file, folder)
    except OSError as error:
        log.warning("The CA bundle %s cannot be read, so it is not used: %s", bundle, error)
    return context


def body_of(response: aiohttp.ClientResponse) -> aiohttp.StreamReader:
    """A response's body, for a reader who always takes all that has arrived.

    After it hands over each HTTP chunk, aiohttp runs its parser again if the buffer is below a
    mark, and a stream has one chunk for each token. With this mark, it waits for an empty buffer.
    """
    content = response.content
    if hasattr(content, "_low_water"):  # aiohttp has no public way to lower it
        content._low_water = 1
    return content


def payload(body: bytes) -> bytes | aiohttp.Payload:
    """A request's body as aiohttp's `data`."""
    return _SlicedBody(body) if len(body) > _LARGE_BODY else body


class _SlicedBody(aiohttp.Payload):
    """Sent as views of the bytes, each once the last has drained, so it is never copied whole."""

    _autoclose = True

    def __init__(self, body: bytes) -> None:
        super().__init__(body)
        self._size = len(body)

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        return str(self._value, encoding, errors)

    async def write(self, writer: AbstractStreamWriter) -> None:
        view = memoryview(self._value)
        for start in range(0, len(view), _SLICE):
            await writer.write(view[start : start + _SLICE])
