"""GET, whole or in ranges."""

import re
from collections.abc import Awaitable, Callable

from stager.errors import Cause, StagerError
from stager.sources.contract import changed
from stager.sources.http.curl import Enough, Receive, Response, Write
from stager.sources.remote import checksums
from stager.sources.remote.checksums import Checksum
from stager.sources.remote.store import Piece

Get = Callable[[list[bytes], Receive, bool], Awaitable[object]]
"""Sends a GET with more headers. The flag asks for the file's checksum too."""

PLAIN = [b"Accept-Encoding: identity", b"Cache-Control: no-cache"]
_CONTENT_RANGE = re.compile(r"bytes[ =](\d{1,19})-\d+/(\d+|\*)")


def checksum_in(response: Response) -> Checksum | None:
    headers = response.headers
    listed = [headers.get("digest"), headers.get("repr-digest"), headers.get("oc-checksum")]
    # These two describe the body, which in a 206 is not the file.
    if response.status != 206:
        listed += [headers.get("content-digest"), "md5=" + headers.get("content-md5", "")]
    return checksums.parse(",".join(filter(None, listed)))


def headers_only(_: Response) -> Write:
    raise Enough


def extent(url: str, response: Response, listed_size: int) -> int:
    """Where the body starts in the file. Raises if the file has another size than it was listed with."""
    if response.status == 206:
        match = _CONTENT_RANGE.fullmatch(response.headers.get("content-range", ""))
        start, size = (int(match[1]), match[2]) if match else (-1, "*")
    else:
        start, size = 0, response.headers.get("content-length", "*")
    if size != "*" and size.lstrip("0") != str(listed_size).lstrip("0"):
        raise StagerError(Cause.CHANGED, f"{url} was listed with {listed_size} bytes, and is sent with {size[:20]}")
    return start


class HttpReading:
    def __init__(
        self, url: str, size: int, get: Get, checksum: Callable[[Response], Awaitable[Checksum | None]]
    ) -> None:
        """`checksum` sees the first response."""
        self._checksum = checksum
        self._first: Response | None = None
        self._url = url
        self._size = size
        self._get = get

    async def read(self, piece: Piece) -> None:
        whole = piece.offset == 0 and piece.end == self._size
        headers = [] if whole else [b"Range: bytes=%d-%d" % (piece.offset, piece.end - 1)]
        await self._get(headers, lambda response: self._receive(response, piece), not self._first)

    def _receive(self, response: Response, piece: Piece) -> Write:
        headers = response.headers
        self._first = self._first or response
        for name in ("etag", "last-modified"):
            if name in headers and headers[name] != self._first.headers.get(name, headers[name]):
                raise changed(self._url)
        if extent(self._url, response, self._size) != piece.offset:
            raise StagerError(Cause.IO, f"cannot read {self._url}: the server sends other bytes than were asked for")
        if response.status != 206:
            piece.end = self._size
        return piece.write

    async def checksum(self) -> Checksum | None:
        return await self._checksum(self._first) if self._first else None
