"""A web server on loopback that serves a folder by ranges, and can refuse."""

import io
import re
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


class WebServer(ThreadingHTTPServer):
    """`refusal(method, target)` gives a status with its headers, or None to serve the file."""

    daemon_threads = True

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), partial(_Handler, directory=folder))
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.refusal, self.targets = lambda method, target: None, []


class _Handler(SimpleHTTPRequestHandler):
    def send_head(self):
        self.server.targets.append(self.path)
        if refusal := self.server.refusal(self.command, self.path):
            return self._answer(*refusal)
        path = Path(self.translate_path(self.path))
        if path.is_file() and (span := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))):
            return self._answer(206, {}, path.read_bytes()[int(span[1]) : int(span[2]) + 1])
        return super().send_head()

    def _answer(self, status, headers, body=b""):
        if not status:  # hangs up
            return None
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        return io.BytesIO(body)

    def log_message(self, *_):
        pass


@contextmanager
def web_server(folder):
    with WebServer(folder) as server:
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        yield server
        server.shutdown()
