"""The server of `toolturn view`: on loopback, behind a token, and answering only GET."""

import socketserver
import sys
from http.server import BaseHTTPRequestHandler
from typing import Any
from urllib.parse import parse_qsl

from toolturn.errors import UsageError
from toolturn.viewer.page import page
from toolturn.viewer.routes import HEADERS, Access, Routes
from toolturn.viewer.source import Source


class Viewer(socketserver.ThreadingTCPServer):
    daemon_threads = True
    allow_reuse_address = sys.platform != "win32"  # there it lets another program take the port
    request_queue_size = 32

    def __init__(self, source: Source, port: int = 0) -> None:
        self.routes = Routes(source, page())
        self.access = Access()
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except OSError as error:
            raise UsageError(f"Cannot listen on port {port}: {error.strerror}.") from None
        self.url = self.access.url(self.server_address[1])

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
        headers = {name.lower(): value for name, value in self.headers.items()}
        refusal = self.server.access.refusal(path, given, headers)
        status, body, kind = refusal or self.server.routes.get(path, given)
        self.send_response(status)
        self.send_header("Content-Type", f"{kind}; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        for name, value in HEADERS.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        pass  # each address holds the token
