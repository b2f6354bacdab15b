"""Who may read the page, and what each address answers, apart from any HTTP server."""

import hashlib
import hmac
import re
import secrets
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any, NamedTuple

from msgspec import Raw

from toolturn._util.text import encode
from toolturn.errors import ToolturnError, UsageError
from toolturn.viewer.source import Source

# Any port, so that a forwarded one works. Any other name may be another site's, rebound to here.
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?", re.IGNORECASE)
HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class Answer(NamedTuple):
    status: HTTPStatus
    body: bytes
    kind: str = "text/plain"


class Access:
    """Lets in whoever has the printed address."""

    def __init__(self) -> None:
        self._token = secrets.token_urlsafe(24)

    def url(self, port: int) -> str:
        return f"http://127.0.0.1:{port}/?token={self._token}"

    def refusal(
        self, path: str, query: Mapping[str, str], headers: Mapping[str, str]
    ) -> Answer | None:
        """The names of the headers are in lower case."""
        host = headers.get("host", "")
        if not _OWN_HOST.fullmatch(host):
            return Answer(HTTPStatus.FORBIDDEN, b"Use the address 127.0.0.1 or localhost.")
        own_origin = headers.get("origin", f"http://{host}") == f"http://{host}"
        own_site = headers.get("sec-fetch-site", "none") in ("none", "same-origin")
        followed_link = path == "/" and headers.get("sec-fetch-dest") == "document"
        if not (own_origin and (own_site or followed_link)):
            return Answer(HTTPStatus.FORBIDDEN, b"Requests from other sites are refused.")
        if not hmac.compare_digest(query.get("token", "").encode(), self._token.encode()):
            told = b"Open the whole address that toolturn printed, with its token."
            return Answer(HTTPStatus.FORBIDDEN, told)
        return None


class Routes:
    """The page and its data. `get` blocks, and may be called from several threads."""

    def __init__(self, source: Source, page: bytes) -> None:
        self._source, self._page = source, page

    def get(self, path: str, query: Mapping[str, str]) -> Answer:
        """Data comes with a version, and is left out if that is the one `known` to the page."""
        if path == "/":
            return Answer(HTTPStatus.OK, self._page, "text/html")
        try:
            data = self._encoded(path, query)
        except ToolturnError as error:
            missing = isinstance(error, UsageError)
            status = HTTPStatus.NOT_FOUND if missing else HTTPStatus.SERVICE_UNAVAILABLE
            return Answer(status, str(error).encode(errors="replace"))
        version = hashlib.sha256(data).hexdigest()[:16]
        news = None if version == query.get("known") else Raw(data)
        return Answer(HTTPStatus.OK, encode({"version": version, "data": news}), "application/json")

    def _encoded(self, path: str, query: Mapping[str, str]) -> bytes:
        if path == "/runs":  # without the lock, since a search may read the whole store
            text, status, before = (query.get(key) or None for key in ("text", "status", "before"))
            return encode(self._source.runs(text, status, before, _number(query, "limit")))
        with self._source.lock:
            return encode(self._data(path, query))

    def _data(self, path: str, query: Mapping[str, str]) -> Any:
        source, name = self._source, query.get("name", "")
        match path:
            case "/index":
                return source.index()
            case "/run":
                return source.run(name)
            case "/step":
                return source.step(name, _number(query, "number"))
            case "/turn":
                return source.turn(name)
            case "/thread":
                return source.thread(name, _number(query, "limit"))
            case "/report":
                return source.report(name)
        raise UsageError("There is nothing at this address.")


def _number(query: Mapping[str, str], key: str) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", query.get(key, "")):
        raise UsageError(f"{key} must be a whole number.")
    return int(query[key])
