"""Sending one request, once."""

import functools
import io
from typing import Any

import aiohttp
from yarl import URL

from toolturn._util.masking import Masker
from toolturn._util.text import describe
from toolturn.openapi.responses import Response
from toolturn.providers import transport

_proxy_for = functools.lru_cache(maxsize=64)(transport.proxy_for)  # it may look a name up


async def send(
    method: str, url: str, headers: dict[str, str], data: bytes | None, limit: int, masker: Masker
) -> Response:
    """`url` is sent as it is. Raises a `ConnectionError` that has the cause in its chain."""
    address = URL(url, encoded=True)
    pool = await transport.pool()
    pool.in_flight += 1
    try:
        async with pool.session.request(
            method,
            address,
            headers=headers,
            data=None if data is None else io.BytesIO(data),
            skip_auto_headers=["Content-Type"],
            allow_redirects=False,
            proxy=_proxy_for(address.origin()),
            ssl=transport.tls_for(address),
            middlewares=[_without_resending],
        ) as response:
            return await _read(response, limit)
    except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, _NotResent, OSError) as error:
        cause = error.__cause__ if isinstance(error, _NotResent) and error.__cause__ else error
        raise ConnectionError(masker.error(describe(cause))) from None  # it may quote the URL
    finally:
        pool.in_flight -= 1


class _NotResent(Exception):
    """Hides a broken connection from aiohttp, which would send the request again."""


async def _without_resending(request: Any, handler: Any) -> Any:
    """aiohttp sends a PUT or a DELETE again if its connection breaks. The executor decides that."""
    try:
        return await handler(request)
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError) as error:
        raise _NotResent from error


async def _read(response: aiohttp.ClientResponse, limit: int) -> Response:
    data = bytearray()
    while len(data) <= limit and (chunk := await response.content.readany()):
        data += chunk
    return Response(
        response.status,
        response.headers,
        response.content_type,
        response.charset,
        _next_url(response),
        bytes(data[:limit]),
        len(data) > limit,
    )


def _next_url(response: aiohttp.ClientResponse) -> str | None:
    try:
        links = response.links.values()
    except ValueError:  # a bad link does not undo the call
        return None
    urls = (str(link["url"]) for link in links if "next" in str(link.get("rel")).lower().split())
    return next(urls, None)
