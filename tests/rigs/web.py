"""A WebDAV server after RFC 4918 over a local directory, with the habits of worse ones to order."""

import hashlib
import os
import re
import shutil
import ssl
import threading
from base64 import b64encode
from collections import namedtuple
from contextlib import contextmanager, suppress
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote_to_bytes, urlsplit

Seen = namedtuple("Seen", "method path headers")


def sha256_digest(content):
    return {"Digest": "sha-256=" + b64encode(hashlib.sha256(content).digest()).decode()}


class Web(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, root):
        super().__init__(("127.0.0.1", 0), Handler)
        self.root, self.address = root, f"127.0.0.1:{self.server_port}"
        self.reset()

    def reset(self):
        self.log = []
        self.ranges = self.lengths = self.validators = self.webdav = True
        self.digest = sha256_digest
        """From a file's content to the headers that give its checksum."""
        self.intercept = lambda request: None
        """May answer a request instead, with (status, headers, body)."""

    def handle_error(self, *_):
        """Clients hang up."""

    def gets(self):
        return [seen for seen in self.log if seen.method == "GET"]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def local(self, target):
        return self.server.root / os.fsdecode(unquote_to_bytes(urlsplit(target).path)).lstrip("/")

    def answer(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.log.append(seen := Seen(self.command, self.path, self.headers))
        path = self.local(self.path)
        if not self.server.webdav and self.command not in ("GET", "HEAD"):
            answer = 405, {}, b""
        elif not path.exists() and self.command not in ("PUT", "MKCOL"):
            answer = 404, {}, b""
        else:
            answer = None
        status, headers, body = self.server.intercept(seen) or answer or getattr(self, self.command.lower())(path)
        self.send_response(status)
        chunked = not self.server.lengths and status == 200
        framing = {"Transfer-Encoding": "chunked"} if chunked else {"Content-Length": len(body)}
        for name, value in (framing | headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(b"%x\r\n%b\r\n" % (len(body), body) * bool(body) + b"0\r\n\r\n" if chunked else body)

    do_GET = do_HEAD = do_PUT = do_PROPFIND = do_MKCOL = do_MOVE = do_DELETE = do_OPTIONS = answer

    def validators(self, path):
        status = path.stat()
        tag = f'"{status.st_ino:x}-{status.st_mtime_ns:x}"'
        return (
            {"ETag": tag, "Last-Modified": formatdate(status.st_mtime, usegmt=True)} if self.server.validators else {}
        )

    def get(self, path):
        if path.is_dir():
            return (200, {}, b"<html>") if self.path.endswith("/") else (301, {"Location": self.path + "/"}, b"")
        content = path.read_bytes()
        headers = self.validators(path) | self.server.digest(content)
        if self.server.ranges and (asked := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))):
            part = content[(start := int(asked[1])) : int(asked[2]) + 1]
            return 206, headers | {"Content-Range": f"bytes {start}-{start + len(part) - 1}/{len(content)}"}, part
        return 200, headers, content

    head = get

    def options(self, _):
        return 200, {"DAV": "1"}, b""

    def propfind(self, path):
        def describe(item):
            found = {"resourcetype": "<collection/>" * item.is_dir()}
            found |= {"get" + name.lower().replace("-", ""): value for name, value in self.validators(item).items()}
            if item.is_file() and self.server.lengths:
                found["getcontentlength"] = item.stat().st_size
            href = "/" + quote(os.fsencode(item.relative_to(self.server.root))) + "/" * item.is_dir()
            properties = "".join(f"<{name}>{value}</{name}>" for name, value in found.items())
            status = "<status>HTTP/1.1 200 OK</status>"
            return f"<response><href>{href}</href><propstat><prop>{properties}</prop>{status}</propstat></response>"

        children = list(path.iterdir()) if path.is_dir() and self.headers["Depth"] == "1" else []
        return 207, {}, f'<multistatus xmlns="DAV:">{"".join(map(describe, [*children, path]))}</multistatus>'.encode()

    def put(self, path):
        if path.is_dir() or not path.parent.is_dir():
            return 405 if path.is_dir() else 409, {}, b""
        if len(self.body) == int(self.headers["Content-Length"]):
            path.write_bytes(self.body)
        return 201, {}, b""

    def mkcol(self, path):
        if path.exists() or not path.parent.is_dir():
            return 405 if path.exists() else 409, {}, b""
        if not self.path.endswith("/"):  # As nginx does.
            return 409, {}, b""
        with suppress(FileExistsError):
            path.mkdir()
        return 201, {}, b""

    def move(self, path):
        target = self.local(self.headers["Destination"])
        if target.exists() and self.headers["Overwrite"] == "F":
            return 412, {}, b""
        if target.is_dir():
            shutil.rmtree(target)
        path.rename(target)
        return 201, {}, b""

    def delete(self, path):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
        return 204, {}, b""


@contextmanager
def web(root, pki=None):
    root.mkdir(parents=True, exist_ok=True)
    with Web(root) as server:
        if pki:
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            tls.load_cert_chain(pki.certificate, pki.key)
            server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        server.url = f"http{'s' * bool(pki)}://{server.address}"
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
