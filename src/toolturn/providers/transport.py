"""The HTTP connections: one pool for each event loop, closed with that loop."""

import asyncio
import atexit
import contextlib
import os
import urllib.request
from collections.abc import AsyncGenerator

import aiohttp
from yarl import URL


class Pool:
    """One event loop's HTTP session."""

    def __init__(self) -> None:
        self.session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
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


def _after_fork() -> None:
    _inherited.extend(_pools.values())  # kept, since closing them would disturb the parent
    _pools.clear()


atexit.register(_forget_pools)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def proxy_for(url: URL) -> str | None:
    """Resolved by us, once: aiohttp's `trust_env` does it on each request and also reads .netrc."""
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or urllib.request.proxy_bypass(f"{url.host_subcomponent}:{url.port}"):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"
