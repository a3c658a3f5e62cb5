"""A loopback file server that can misbehave as real hosts do."""

import hashlib
from http.server import BaseHTTPRequestHandler, HTTPServer


class FileServer(HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.files: dict[str, bytes] = {}
        self.faults: list[int | str | None] = []  # for the next requests: a status, "cut", "no ranges" or None
        self.requests: list[tuple[str, str | None]] = []  # name, Range

    def address(self, name: str) -> str:
        return f"http://127.0.0.1:{self.server_port}/{name}"

    def offer(self, name: str, content: bytes) -> str:
        self.files[name] = content
        return self.address(name)


class _Handler(BaseHTTPRequestHandler):
    server: FileServer

    def do_GET(self):
        name, wanted = self.path.lstrip("/"), self.headers["Range"]
        self.server.requests.append((name, wanted))
        fault = self.server.faults.pop(0) if self.server.faults else None
        if isinstance(fault, int) or name not in self.server.files:
            self.send_error(fault or 404)
            return
        content = self.server.files[name]
        tag = f'"{hashlib.sha256(content).hexdigest()}"'
        resumes = wanted and fault != "no ranges" and self.headers["If-Range"] in (None, tag)
        start = int(wanted.removeprefix("bytes=").rstrip("-")) if resumes else 0
        body = content[start:]
        self.send_response(200 if not resumes else 206 if body else 416)
        if resumes:
            span = f"{start}-{len(content) - 1}" if body else "*"
            self.send_header("Content-Range", f"bytes {span}/{len(content)}")
        self.send_header("ETag", tag)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if fault == "cut" else body)

    def log_message(self, *_):
        pass
