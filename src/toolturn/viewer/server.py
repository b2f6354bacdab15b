"""The viewer's HTTP server: on loopback, behind a token, and answering only GET."""

import hmac
import re
import secrets
import socketserver
import sys
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any
from urllib.parse import parse_qsl

from toolturn._util.text import encode
from toolturn.errors import ToolturnError, UsageError
from toolturn.viewer.page import page
from toolturn.viewer.source import Source

# Any port, so that a forwarded one works. Any other name may be another site's, rebound to here.
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?", re.IGNORECASE)
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class Viewer(socketserver.ThreadingTCPServer):
    daemon_threads = True
    allow_reuse_address = sys.platform != "win32"  # there it lets another program take the port
    request_queue_size = 32

    def __init__(self, source: Source, port: int = 0) -> None:
        self.source = source
        self.page = page()
        self.token = secrets.token_urlsafe(24)
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except OSError as error:
            raise UsageError(f"Cannot listen on port {port}: {error.strerror}.") from None
        self.url = f"http://127.0.0.1:{self.server_address[1]}/?token={self.token}"

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), OSError):  # a closed tab is no error
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    server: Viewer
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    timeout = 60

    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        given = dict(parse_qsl(query))
        if not _OWN_HOST.fullmatch(self.headers.get("Host", "")):
            return self._send(HTTPStatus.FORBIDDEN, b"Use the address 127.0.0.1 or localhost.")
        if not hmac.compare_digest(given.get("token", "").encode(), self.server.token.encode()):
            told = b"Open the whole address that `toolturn view` printed, with its token."
            return self._send(HTTPStatus.FORBIDDEN, told)
        if path == "/":
            return self._send(HTTPStatus.OK, self.server.page, "text/html")
        try:
            with self.server.source.lock:
                body = encode(self._answer(path, given))
        except ToolturnError as error:
            missing = isinstance(error, UsageError)
            status = HTTPStatus.NOT_FOUND if missing else HTTPStatus.SERVICE_UNAVAILABLE
            return self._send(status, str(error).encode(errors="replace"))
        self._send(HTTPStatus.OK, body, "application/json")

    def _answer(self, path: str, given: dict[str, str]) -> Any:
        source = self.server.source
        name = given.get("name", "")
        match path:
            case "/index":
                return source.index()
            case "/run":
                return source.run(name, given.get("known", ""))
            case "/step" if re.fullmatch(r"[0-9]{1,9}", number := given.get("number", "")):
                return source.step(name, int(number))
            case "/report":
                return source.report(name)
        raise UsageError("There is nothing at this address.")

    def _send(self, status: HTTPStatus, body: bytes, kind: str = "text/plain") -> None:
        self.send_response(status)
        self.send_header("Content-Type", f"{kind}; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        for name, value in _HEADERS.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        pass  # each address holds the token
