"""The HTTP plumbing that doors, pool and frontend share."""

import posixpath
import socket
import sys
import threading
from collections import namedtuple
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote

Record = namedtuple("Record", "server method path headers status query")


class Refusal(Exception):
    def __init__(self, status, reason="", headers=None):
        self.status, self.reason, self.headers = status, reason, headers


def normal(path):
    return posixpath.normpath("/" + path.lstrip("/"))


class Request(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def dispatch(self):
        target, _, query = self.path.partition("?")
        self.name, self.query = normal(unquote(target)), dict(parse_qsl(query))
        self.expecting = self.headers.get("Expect", "").lower() == "100-continue"
        self.body = self.receive()
        try:
            self.server.answer(self.server.dcache, self)
        except Refusal as refusal:
            self.reply(refusal.status, refusal.reason.encode(), refusal.headers)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = do_PROPFIND = do_MKCOL = do_MOVE = dispatch

    def handle_expect_100(self):
        return True  # A door redirects instead, so "100 Continue" waits until the body is wanted.

    def receive(self):
        if self.expecting:
            self.expecting = False
            self.wfile.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        if self.headers.get("Transfer-Encoding") != "chunked":
            yield from self.exactly(int(self.headers.get("Content-Length", 0)))
            return
        while line := self.rfile.readline():
            size = int(line.partition(b";")[0], 16)
            yield from self.exactly(size)
            self.rfile.readline()
            if not size:
                return
        raise ConnectionResetError

    def exactly(self, size):
        while size:
            if not (block := self.rfile.read(min(size, 1 << 20))):
                raise ConnectionResetError
            size -= len(block)
            yield block

    def reply(self, status, body=b"", headers=None):
        headers = {"Content-Length": len(body), **(headers or {})}
        if self.expecting:
            headers["Connection"] = "close"  # The body may come or not, so the next request cannot be found.
        else:
            for _ in self.body:
                pass
        # Before the answer leaves, so that a client that has it finds it in the log.
        self.server.dcache.log.append(
            Record(self.server.name, self.command, self.name, self.headers, status, self.query)
        )
        self.send_response_only(status)
        for name, value in headers.items():
            if value is not None:
                self.send_header(name, str(value))
        self.end_headers()
        if body and self.command != "HEAD":
            self.wfile.write(body)

    def handle(self):
        self.on_close = []
        self.server.connections.add(self.connection)
        try:
            super().handle()
        finally:
            self.server.connections.discard(self.connection)
            for action in self.on_close:
                action()


class Server(ThreadingHTTPServer):
    request_queue_size = 4096

    def get_request(self):
        connection, address = super().get_request()
        if self.tls:  # The handshake is left to the connection's thread, where a slow client holds up nobody.
            connection = self.tls.wrap_socket(connection, server_side=True, do_handshake_on_connect=False)
        return connection, address

    def handle_error(self, request, client_address):
        error = sys.exception()
        if not isinstance(error, OSError) or error.filename:  # Clients may hang up, or distrust the certificate.
            super().handle_error(request, client_address)


@contextmanager
def serving(dcache, name, answer, tls):
    with Server(("127.0.0.1", 0), Request) as server:
        server.dcache, server.name, server.answer, server.tls, server.connections = dcache, name, answer, tls, set()
        server.address = f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server.address
        finally:
            server.shutdown()
            for connection in list(server.connections):
                with suppress(OSError):  # Not SSLSocket's own shutdown, which would pull TLS from under its thread.
                    socket.socket.shutdown(connection, socket.SHUT_RDWR)
