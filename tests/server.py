"""A loopback HTTP server that can misbehave on cue."""

import contextlib
import functools
import hashlib
import http.server
import os
import socket
import struct
import threading


class Server(http.server.ThreadingHTTPServer):
    """Serves `content` at every path. Each request first takes one of `faults`, if any is left."""

    def __init__(self, content):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.content, self.faults, self.requests = content, [], []
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.closing = threading.Event()


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.requests.append({"path": self.path, **self.headers})
        fault = server.faults.pop(0) if server.faults else ""
        if isinstance(fault, int):
            return self._head(fault, {"Content-Length": 0})
        if fault.startswith("http"):
            return self._head(302, {"Location": fault, "Content-Length": 0})
        if fault == "huge":
            return self._head(200, {"Content-Length": 1 << 60})
        if fault == "change":
            server.content = server.content[::-1]
        body, status = server.content, 200
        headers = {"ETag": f'"{hashlib.sha1(body).hexdigest()}"'}
        same = self.headers.get("If-Range", headers["ETag"]) == headers["ETag"]
        if "Range" in self.headers and same and fault != "ignore range":
            first = int(self.headers["Range"].removeprefix("bytes=").rstrip("-"))
            headers["Content-Range"] = f"bytes {first}-{len(body) - 1}/{len(body)}"
            body, status = body[first:], 206
        self._head(status, {**headers, "Content-Length": len(body)})
        self.wfile.write(body[: len(body) // 2] if fault in ("cut", "stall", "reset") else body)
        if fault == "reset":
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            os.close(self.connection.detach())
        if fault == "stall":
            server.closing.wait()
        return None

    def _head(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving(content):
    with Server(content) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()


@contextlib.contextmanager
def serving_folder(folder):
    """Gives the URL at which Python's own static server has `folder`."""
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
