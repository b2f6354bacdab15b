"""The proxy alone, with no browser in front of it."""

import asyncio
import contextlib

import pytest

from toolturn.computer.allowlist import AllowList, confining_proxy


async def fetched(proxy, host, port):
    reader, writer = await asyncio.open_connection("127.0.0.1", int(proxy.rpartition(":")[2]))
    with contextlib.closing(writer):
        writer.write(bytes([5, 1, 0, 5, 1, 0, 3, len(host), *host.encode(), *port.to_bytes(2)]))
        if (await reader.readexactly(12))[3] != 0:
            return False
        writer.write(b"GET / HTTP/1.0\r\n\r\n")
        return b"Thank you" in await reader.read()


@pytest.mark.parametrize(
    ("allow", "host", "passes"),
    [
        ("http://127.0.0.1:{port}", "127.0.0.1", True),
        ("127.0.0.1", "127.0.0.1", True),
        ("http://127.0.0.1:{another}", "127.0.0.1", False),
        ("https://127.0.0.1:{port}", "127.0.0.1", False),
        # To the proxy, 127.1 is a name that resolves to this machine.
        ("127.1", "127.1", False),
        ("127.1 127.0.0.1:{port}", "127.1", True),
    ],
)
async def test_only_what_is_allowed_passes(site, other, allow, host, passes):
    rules = allow.format(port=site.server_port, another=other.server_port).split()
    async with confining_proxy(AllowList(rules)) as proxy:
        assert await fetched(proxy, host, site.server_port) == passes
    assert len(site.requests) == passes
