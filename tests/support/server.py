"""A scripted HTTP server on loopback, and builders for Chat Completions replies."""

import dataclasses
import json
import socket
import ssl
import subprocess
import threading
from collections import deque
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from support import need_program
from toolturn import Model

SSE = "text/event-stream"
HANG = object()
"""As a piece: stay silent until the server closes."""
DROP = object()
"""As a piece: break the connection."""


@dataclasses.dataclass
class Response:
    pieces: list
    """Bytes to send, one write each, or functions to call between the writes."""
    content_type: str = "application/json"
    status: int = 200
    headers: dict = dataclasses.field(default_factory=dict)


@dataclasses.dataclass
class Received:
    path: str
    headers: object
    raw: bytes

    @property
    def body(self):
        return json.loads(self.raw)


def respond(body, status=200, **headers):
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    return Response([json.dumps(body).encode()], status=status, headers=named)


def sse(*events):
    """A stream of JSON events. Anything else is passed on as a piece."""
    framed = (f"data: {json.dumps(e)}\n\n".encode() if isinstance(e, dict) else e for e in events)
    return Response(list(framed), SSE)


class Server(ThreadingHTTPServer):
    """Answers from `script`: each a `Response`, JSON data, or a function of the `Received`."""

    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.script, self.requests = deque(), []
        self.fallback = respond({"error": {"message": "the script is empty"}}, 400)
        self.closing = threading.Event()
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    def says(self, *responses):
        self.script.extend(responses)
        return self

    def model(self, spec="compatible:mock", **options):
        return Model(spec, **{"base_url": self.url, "api_key": "test", "retries": 0, **options})

    def use_tls(self, folder):
        """Serve HTTPS with a new self-signed certificate, `folder / "cert"`. Returns the URL."""
        request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -keyout key"
        subject = "-out cert -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
        command = [need_program("openssl"), *request.split(), *subject.split()]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(folder / "cert", folder / "key")

        def accept():
            connection, address = self.socket.accept()
            return context.wrap_socket(connection, server_side=True), address

        self.get_request = accept
        self.url = self.url.replace("http:", "https:")
        return self.url

    def handle_error(self, request, client_address):
        pass  # clients hang up on purpose

    def __exit__(self, *exception):
        self.closing.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        server = self.server
        raw = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        server.requests.append(received := Received(self.path, self.headers, raw))
        response = server.script.popleft() if server.script else server.fallback
        while callable(response):
            response = response(received)
        response = response if isinstance(response, Response) else respond(response)
        self.send_response(response.status)
        chunked = {"Content-Type": response.content_type, "Transfer-Encoding": "chunked"}
        for name, value in (chunked | response.headers).items():
            self.send_header(name, value)
        self.end_headers()
        for piece in response.pieces:
            if piece is HANG or piece is DROP:
                if piece is HANG:
                    server.closing.wait()
                self.close_connection = True
                return self.connection.shutdown(socket.SHUT_RDWR)
            if callable(piece):
                piece()
            elif piece:
                self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))
        self.wfile.write(b"0\r\n\r\n")

    do_GET = do_POST

    def log_message(self, *arguments):
        pass


DONE = b"data: [DONE]\n\n"
USAGE = {"prompt_tokens": 10, "completion_tokens": 5}


def call(name, arguments=None, id=None, **more):
    text = arguments if isinstance(arguments, str) else json.dumps(arguments or {})
    function = {"name": name, "arguments": text}
    return {
        "id": f"id_{name}" if id is None else id,
        "type": "function",
        "function": function,
        **more,
    }


def chunk(finish=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def completion(*items, finish=None, **fields):
    """An unstreamed Chat reply of text and calls."""
    calls = [item for item in items if isinstance(item, dict)]
    text = "".join(item for item in items if isinstance(item, str))
    message = {"role": "assistant", "content": text or None, **fields}
    if calls:
        message["tool_calls"] = calls
    finish = finish or ("tool_calls" if calls else "stop")
    return {"choices": [{"index": 0, "message": message, "finish_reason": finish}], "usage": USAGE}


def streamed(*items, finish=None, **fields):
    """The same reply as `completion` gives, as a stream of small pieces."""
    choice = completion(*items, finish=finish)["choices"][0]
    text = choice["message"]["content"] or ""
    events = [chunk(role="assistant", **fields)]
    events += [chunk(content=text[i : i + 3]) for i in range(0, len(text), 3)]
    for index, whole in enumerate(choice["message"].get("tool_calls", ())):
        arguments = whole["function"]["arguments"]
        head = {**whole, "index": index, "function": {**whole["function"], "arguments": ""}}
        events.append(chunk(tool_calls=[head]))
        for i in range(0, len(arguments), 5):
            piece = {"index": index, "function": {"arguments": arguments[i : i + 5]}}
            events.append(chunk(tool_calls=[piece]))
    return sse(*events, chunk(choice["finish_reason"]), {"choices": [], "usage": USAGE}, DONE)


def assert_sendable(messages):
    """The rules that Chat servers hold a history to."""
    waiting, seen = [], set()
    for message in messages:
        if message["role"] == "tool":
            assert message["tool_call_id"] == waiting.pop(0)
            assert message["content"].strip()
            continue
        assert not waiting, f"unanswered: {waiting}"
        assert message.get("tool_calls") or message["content"], "an empty turn"
        for made in message.get("tool_calls", ()):
            assert made["id"] and made["id"] not in seen
            assert isinstance(json.loads(made["function"]["arguments"]), dict)
            seen.add(made["id"])
            waiting.append(made["id"])
    assert not waiting, f"unanswered: {waiting}"
