"""HTTP servers on loopback that record their requests: a relay to a bucket, and static files."""

import hashlib
import http.client
import re
import threading
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit


@dataclass
class Seen:
    method: str
    path: str
    headers: dict
    body: bytes
    received: int = 0  # by the client

    @property
    def lists(self):
        return self.method == "GET" and "prefix=" in self.path


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle_any(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = {name.title(): value for name, value in self.headers.items()}
        seen = Seen(self.command, self.path, headers, body)
        self.server.seen.append(seen)
        answer = self.server.intercept(seen) or self.server.answer(seen)
        if answer == "hang up":
            self.close_connection = True
            return
        status, headers, data = answer
        headers = {name.title(): value for name, value in headers.items()}
        headers.pop("Transfer-Encoding", None)
        headers.setdefault("Content-Length", str(len(data)))
        data = b"" if self.command == "HEAD" else data
        seen.received = len(data)
        self.send_response_only(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = handle_any

    def log_message(self, *arguments):
        pass


class Server(ThreadingHTTPServer):
    """`intercept(request)` may give (status, headers, body) or "hang up" in place of an answer."""

    request_queue_size = 256

    def __init__(self, answer, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.answer, self.intercept, self.seen = answer, lambda request: None, []

    def handle_error(self, request, client_address):
        pass  # a client that hung up

    def since(self):
        """The requests since the last call."""
        seen, self.seen = self.seen, []
        return seen


@contextmanager
def serve(answer, tls=None):
    with Server(answer, tls) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def relay(endpoint):
    def answer(request):
        headers = {name: value for name, value in request.headers.items() if name != "Expect"}
        with closing(http.client.HTTPConnection(urlsplit(endpoint).netloc)) as connection:
            connection.request(request.method, request.path, request.body, headers)
            reply = connection.getresponse()
            return reply.status, dict(reply.getheaders()), reply.read()

    return answer


def files(folder, *, etags=True, ranges=True):
    def answer(request):
        path = Path(folder, unquote(urlsplit(request.path).path).lstrip("/"))
        if not path.is_file():
            return 404, {}, b""
        data = path.read_bytes()
        headers = {"ETag": f'"{hashlib.md5(data).hexdigest()}"'} if etags else {}
        if request.headers.get("If-Match") not in (None, headers.get("ETag")):
            return 412, {}, b""
        match = re.fullmatch(r"bytes=(\d*)-(\d+)", request.headers.get("Range", ""))
        if not (ranges and match):
            return 200, headers, data
        size, number = len(data), int(match[2])
        start, stop = (int(match[1]), number + 1) if match[1] else (max(size - number, 0), size)
        if start >= size:
            return 416, {}, b""
        headers["Content-Range"] = f"bytes {start}-{min(stop, size) - 1}/{size}"
        return 206, headers, data[start:stop]

    return answer
