"""One HTTP exchange, with no redirect followed."""

import os
import ssl
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from io import BytesIO

import pycurl

from stager import __version__
from stager.errors import Cause, StagerError
from stager.model.endpoints import Remote
from stager.sources.remote.bounds import untrusted
from stager.sources.remote.store import Piece

Write = Callable[[memoryview], object]
Signature = tuple[str, str, str]
"""For AWS: the provider, the key's id and its secret."""

_BUFFER_BYTES = 512 * 1024
_LARGEST_ANSWER_BYTES = 512 * 1024**2
_UNREACHABLE = (pycurl.E_COULDNT_RESOLVE_HOST, pycurl.E_COULDNT_RESOLVE_PROXY, pycurl.E_COULDNT_CONNECT)
_UNTRUSTED = (pycurl.E_PEER_FAILED_VERIFICATION, pycurl.E_SSL_CACERT_BADFILE)
_CERTIFICATE_REFUSED = ("alert certificate", "alert bad certificate", "alert unknown ca", "alert access denied")


class Enough(Exception):
    """Raised by a receiver that needs no more of the body."""


@dataclass
class Response:
    url: str
    status: int = 0
    headers: dict[str, str] = field(default_factory=dict)
    body: bytearray = field(default_factory=bytearray)

    def keep(self, data: memoryview) -> None:
        self.body += data
        if len(self.body) > _LARGEST_ANSWER_BYTES:
            raise StagerError(Cause.BAD_INPUT, "a server's answer exceeds 512 MiB; stage a smaller directory")


Receive = Callable[[Response], Write]
"""Sees a successful response's headers, and returns where its body goes."""


@dataclass
class Request:
    method: str
    url: str
    """Escaped, as it is sent."""
    what: str
    """How a message about it starts: "cannot read URL"."""
    headers: list[bytes] = field(default_factory=list)
    body: bytes | Piece | None = None
    receive: Receive | None = None
    thinking_s: float = 0
    """How much longer than usual the server may stay silent."""
    signature: Signature | None = field(default=None, repr=False)


class _Exchange:
    def __init__(self, request: Request) -> None:
        self.lines: list[bytes] = []
        self.response = Response(request.url)
        self.error: Exception | None = None
        self._request = request
        self._write: Write | None = None
        self._body = BytesIO(request.body) if isinstance(request.body, bytes) else request.body

    def begin(self) -> Write:
        if not self._write:
            response = self.response
            for line in self.lines:
                name, colon, value = line.decode("latin-1").partition(":")
                if name.startswith("HTTP/"):
                    response.status, response.headers = int(name.split()[1]), {}
                elif colon:
                    name, value = name.lower(), value.strip()
                    earlier = response.headers.get(name)
                    response.headers[name] = value if earlier in (None, value) else f"{earlier},{value}"
            receive = self._request.receive if 200 <= response.status < 300 else None
            self._write = receive(response) if receive else response.keep
        return self._write

    def write(self, data: memoryview) -> int | None:
        try:
            (self._write or self.begin())(data)
        except Exception as error:
            self.error = error
            return -1
        return None

    def read(self, most: int) -> bytes | int:
        try:
            return self._body.read(most) if self._body else b""
        except OSError as error:
            self.error = error
            return int(pycurl.READFUNC_ABORT)

    def rewind(self, *_: int) -> int:
        """libcurl starts again when a connection that it kept turns out to be closed."""
        if isinstance(self._body, Piece):
            self._body.rewind()
        elif self._body:
            self._body.seek(0)
        return int(pycurl.SEEKFUNC_OK)


class Curl:
    def __init__(self, endpoint: Remote, proxy: str | None) -> None:
        self._endpoint = endpoint
        self._multi = pycurl.AsyncCurlMulti()
        self._multi.setopt(pycurl.M_MAXCONNECTS, 4 * endpoint.streams)
        # A handle that has signed cannot be told not to.
        self._idle: defaultdict[Signature | None, list[pycurl.Curl]] = defaultdict(list)
        system = ssl.get_default_verify_paths()
        # A directory is read as far as needed. A bundle would be parsed whole for every connection.
        self._bundle = None if system.capath and os.listdir(system.capath) else system.cafile
        self._options: dict[int, object] = {
            pycurl.PROTOCOLS: pycurl.PROTO_HTTP | pycurl.PROTO_HTTPS,
            # Many connections fill a long link better than many streams in one.
            pycurl.HTTP_VERSION: pycurl.CURL_HTTP_VERSION_1_1,
            pycurl.USERAGENT: f"stager/{__version__}",
            pycurl.NOSIGNAL: True,
            pycurl.BUFFERSIZE: _BUFFER_BYTES,
            pycurl.UPLOAD_BUFFERSIZE: _BUFFER_BYTES,
            pycurl.CAPATH: os.fsencode(":".join(filter(None, (endpoint.ca_directory, system.capath)))),
            pycurl.CONNECTTIMEOUT_MS: int(endpoint.timeout_s * 1000),
            pycurl.EXPECT_100_TIMEOUT_MS: int(endpoint.timeout_s * 500),
            pycurl.LOW_SPEED_LIMIT: 1,
            **({pycurl.SSLCERT_BLOB: proxy.encode(), pycurl.SSLKEY_BLOB: proxy.encode()} if proxy else {}),
        }

    def _handle(self, signature: Signature | None) -> pycurl.Curl:
        if self._idle[signature]:
            return self._idle[signature].pop()
        handle = pycurl.Curl()
        for option, value in self._options.items():
            handle.setopt(option, value)
        handle.setopt(pycurl.CAINFO, self._bundle)
        for option, text in zip((pycurl.AWS_SIGV4, pycurl.USERNAME, pycurl.PASSWORD), signature or (), strict=False):
            handle.setopt(option, text.encode())
        return handle

    async def send(self, request: Request) -> Response:
        """Raises ConnectionRefusedError if the server turns down the client's certificate."""
        handle, exchange, body = self._handle(request.signature), _Exchange(request), request.body
        handle.setopt(pycurl.URL, request.url)
        handle.setopt(pycurl.HTTPGET, True)
        handle.setopt(pycurl.CUSTOMREQUEST, request.method)
        handle.setopt(pycurl.HTTPHEADER, request.headers or None)
        handle.setopt(pycurl.LOW_SPEED_TIME, max(round(self._endpoint.timeout_s + request.thinking_s), 1))
        handle.setopt(pycurl.HEADERFUNCTION, exchange.lines.append)
        handle.setopt(pycurl.WRITEFUNCTION, exchange.write, use_memoryview=True)
        if request.method == "HEAD":
            handle.setopt(pycurl.NOBODY, True)
        elif body is not None:
            exchange.rewind()
            handle.setopt(pycurl.UPLOAD, True)
            handle.setopt(pycurl.INFILESIZE_LARGE, len(body) if isinstance(body, bytes) else body.end - body.start)
            handle.setopt(pycurl.READFUNCTION, exchange.read)
            handle.setopt(pycurl.SEEKFUNCTION, exchange.rewind)
        try:
            await self._multi.add_handle(handle)
            with suppress(Enough):
                exchange.begin()
        except pycurl.error as error:
            if not isinstance(exchange.error, Enough):
                raise exchange.error or _translate(self._endpoint, error, request, handle) from None
        finally:
            self._idle[request.signature].append(handle)
        return exchange.response


def is_certificate_refused(openssl_text: str) -> bool:
    return any(alert in openssl_text for alert in _CERTIFICATE_REFUSED)


def _translate(endpoint: Remote, error: Exception, request: Request, handle: pycurl.Curl) -> Exception:
    code, text = error.args[0], os.fsdecode(error.args[-1])
    origin = "/".join(request.url.partition("?")[0].split("/")[:3])
    never_connected = code == pycurl.E_OPERATION_TIMEDOUT and not handle.getinfo(pycurl.PRETRANSFER_TIME)
    if code in _UNREACHABLE or never_connected:
        return StagerError(Cause.OUTAGE, f"{origin} does not answer")
    if code in _UNTRUSTED:
        return untrusted(endpoint, origin, text)
    if code == pycurl.E_SSL_CERTPROBLEM or is_certificate_refused(text):
        return ConnectionRefusedError()
    return StagerError(Cause.IO, f"{request.what}: {'it stalled' if code == pycurl.E_OPERATION_TIMEDOUT else text}")
