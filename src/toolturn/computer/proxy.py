"""The browser's only way out: a SOCKS5 proxy on loopback that holds it to the allow list.

SOCKS names the host and port of every connection, whatever runs inside it, so redirects, workers
and WebSockets need no handling of their own.
"""

import asyncio
import contextlib
import ipaddress
import socket
from collections.abc import AsyncIterator

from toolturn.computer.origins import AllowList, Origin, canonical_host

_CONNECT_BY_NAME = b"\x05\x01\x00\x03"  # Chromium sends addresses as names too
_GRANTED, _NOT_ALLOWED, _UNREACHABLE = 0, 2, 4
_TLS_HANDSHAKE = b"\x16"
_CONNECT_TIMEOUT = 10.0

Stream = tuple[asyncio.StreamReader, asyncio.StreamWriter]


@contextlib.asynccontextmanager
async def confining_proxy(allowed: AllowList) -> AsyncIterator[str]:
    """Yields the proxy's URL."""
    tunnels: set[asyncio.Task[None]] = set()

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        tunnel = asyncio.create_task(_tunnel(allowed, reader, writer))
        tunnels.add(tunnel)
        tunnel.add_done_callback(tunnels.discard)

    server = await asyncio.start_server(accept, "127.0.0.1", 0)
    try:
        yield f"socks5://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    finally:
        server.close()
        for tunnel in tunnels:
            tunnel.cancel()
        await asyncio.gather(*tunnels, return_exceptions=True)


async def _tunnel(
    allowed: AllowList, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    with contextlib.closing(writer), contextlib.suppress(OSError, EOFError, ValueError):
        target = await _requested(reader, writer)
        if target not in allowed:
            return _answer(writer, _NOT_ALLOWED)
        if (upstream := await _connect(allowed, target)) is None:
            return _answer(writer, _UNREACHABLE)
        with contextlib.closing(upstream[1]):
            _answer(writer, _GRANTED)
            first = await reader.readexactly(1)
            if target._replace(scheme="https" if first == _TLS_HANDSHAKE else "http") in allowed:
                upstream[1].write(first)
                await asyncio.gather(_relay(reader, upstream[1]), _relay(upstream[0], writer))


async def _requested(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> Origin:
    _, methods = await reader.readexactly(2)
    await reader.readexactly(methods)
    writer.write(b"\x05\x00")
    if await reader.readexactly(4) != _CONNECT_BY_NAME:
        raise ValueError("not a request to connect")
    host = await reader.readexactly(ord(await reader.readexactly(1)))
    return Origin("", canonical_host(host.decode()), int.from_bytes(await reader.readexactly(2)))


def _answer(writer: asyncio.StreamWriter, status: int) -> None:
    writer.write(bytes([5, status, 0, 1, 0, 0, 0, 0, 0, 0]))


async def _connect(allowed: AllowList, target: Origin) -> Stream | None:
    local = target.host.rpartition(".")[2] == "localhost"
    try:
        found = await asyncio.get_running_loop().getaddrinfo(
            "localhost" if local else target.host, target.port, type=socket.SOCK_STREAM
        )
    except OSError:
        return None
    for address in (str(entry[4][0]) for entry in found):
        # Whoever runs a name's DNS could otherwise point it at this machine or its metadata.
        if local or not _is_own(address) or target._replace(host=address) in allowed:
            with contextlib.suppress(OSError):
                async with asyncio.timeout(_CONNECT_TIMEOUT):
                    return await asyncio.open_connection(address, target.port)
    return None


def _is_own(text: str) -> bool:
    address = ipaddress.ip_address(text)
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_link_local or address.is_unspecified


async def _relay(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    with contextlib.closing(sink), contextlib.suppress(OSError):
        while data := await source.read(1 << 16):
            sink.write(data)
            await sink.drain()
