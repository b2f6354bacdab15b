"""The origins that a browser may reach, and the SOCKS5 proxy on loopback that enforces the list.

The proxy is the browser's only way out. SOCKS names the host and port of every connection, whatever
runs inside it, so redirects, workers and WebSockets need no handling of their own.
"""

import asyncio
import contextlib
import ipaddress
import re
import socket
from collections.abc import AsyncIterator, Iterable
from typing import NamedTuple
from urllib.parse import urlsplit

from toolturn.errors import UsageError

_PORTS = {"http": 80, "https": 443}
_NAME = re.compile(r"(\*\.)?[a-z0-9_-]+(\.[a-z0-9_-]+)*")


_CONNECT_BY_NAME = b"\x05\x01\x00\x03"  # Chromium sends addresses as names too
_GRANTED, _NOT_ALLOWED, _UNREACHABLE = 0, 2, 4
_TLS_HANDSHAKE = b"\x16"
_CONNECT_TIMEOUT = 10.0

Stream = tuple[asyncio.StreamReader, asyncio.StreamWriter]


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
    """Parse one entry of an allow list, or raise `UsageError`."""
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
    """The entries of `Browser(allow=...)`. Test an `Origin` with `in`."""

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
            scheme = "https" if first == _TLS_HANDSHAKE else "http"
            if target._replace(scheme=scheme) in allowed:
                upstream[1].write(first)
                await asyncio.gather(_relay(reader, upstream[1]), _relay(upstream[0], writer))


async def _requested(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> Origin:
    _, methods = await reader.readexactly(2)
    await reader.readexactly(methods)
    writer.write(b"\x05\x00")
    if await reader.readexactly(4) != _CONNECT_BY_NAME:
        raise ValueError("not a request to connect")
    length = ord(await reader.readexactly(1))
    host = await reader.readexactly(length)
    name = canonical_host(host.decode())
    port = int.from_bytes(await reader.readexactly(2))
    return Origin("", name, port)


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
        if local or not _is_local_address(address) or target._replace(host=address) in allowed:
            with contextlib.suppress(OSError):
                async with asyncio.timeout(_CONNECT_TIMEOUT):
                    return await asyncio.open_connection(address, target.port)
    return None


def _is_local_address(text: str) -> bool:
    address = ipaddress.ip_address(text)
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_link_local or address.is_unspecified


async def _relay(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    with contextlib.closing(sink), contextlib.suppress(OSError):
        while data := await source.read(1 << 16):
            sink.write(data)
            await sink.drain()
