"""moto's S3 server on loopback, behind a relay that can break its answers."""

import http.client
import socket
import threading
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Relay(ThreadingHTTPServer):
    """`faults` lists what to do to the coming ranged reads: "drop", "cut", "short" or "stall"."""

    daemon_threads = True

    def __init__(self, upstream_port):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream_port = upstream_port
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.faults, self.ranges = [], []
        self.released = threading.Event()

    def handle_error(self, request, client_address):
        pass  # clients hang up on broken answers


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def relay(self):
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with closing(http.client.HTTPConnection("127.0.0.1", self.server.upstream_port)) as upstream:
            upstream.request(self.command, self.path, sent, dict(self.headers))
            answer = upstream.getresponse()
            body = answer.read()
        fault = None
        if self.command == "GET" and "Range" in self.headers:
            self.server.ranges.append(len(body))
            fault = next(iter(self.server.faults), None)
            del self.server.faults[:1]
        if fault == "stall":
            self.server.released.wait(60)
        if fault == "drop":
            self.connection.shutdown(socket.SHUT_RDWR)
            return
        body = body[: len(body) // 2] if fault == "short" else body
        self.send_response_only(answer.status)
        for name, value in answer.getheaders():
            if name.lower() not in ("content-length", "connection") and "checksum" not in name.lower():
                self.send_header(name, value)
        self.send_header("Content-Length", answer.getheader("Content-Length") if self.command == "HEAD" else len(body))
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if fault == "cut" else body)
        self.close_connection = fault == "cut"

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def log_message(self, *_):
        pass


@contextmanager
def s3_server():
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        with Relay(server.get_host_and_port()[1]) as relay:
            threading.Thread(target=relay.serve_forever, daemon=True).start()
            yield relay
            relay.released.set()
            relay.shutdown()
    finally:
        server.stop()
