"""A WebDAV server, or a plain HTTP one, whose files can be read but not listed."""

from collections.abc import AsyncIterator, Collection
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import replace

from stager.errors import Cause, StagerError
from stager.model import urls
from stager.model.manifest import NO_TIME, Item
from stager.sources.http import multistatus
from stager.sources.http.client import Client, header, parse_time
from stager.sources.http.curl import Receive, Request, Response
from stager.sources.http.reading import PLAIN, HttpReading, checksum_in, extent, headers_only
from stager.sources.remote.checksums import Checksum
from stager.sources.remote.renaming import RenamingStore
from stager.sources.remote.store import CHECKSUM_BYTES_A_SECOND, Node, Piece, Reading

_WANT_DIGEST = b"Want-Digest: adler32, md5;q=0.5, sha-256;q=0.3"
_NO_WEBDAV = (400, 403, 404, 405, 411, 422, 501)
_WORTH_ASKING_FIRST_BYTES = 1024**2


class WebDav(RenamingStore):
    wanted_properties = "<resourcetype/><getcontentlength/><getlastmodified/><getetag/>"
    always_asks_first = False
    """Whether even a small PUT waits for a redirect before it sends its body."""

    def __init__(self, client: Client) -> None:
        self.client = client
        self._lists = False

    def request(self, method: str, url: str, action: str, *headers: bytes) -> Request:
        return Request(method, urls.escaped(url), f"cannot {action} {url}", list(headers))

    def may_hide_refusals(self) -> bool:
        return (self.client.server or "").startswith("dcache")

    def check_listing(self, url: str, response: Response) -> None:
        """Raise if the answer may be only a part of the directory."""

    def destination(self, url: str) -> str:
        return urls.escaped(url)

    async def gives_digests(self, url: str) -> bool:
        """Whether a GET or HEAD may ask for the file's checksum."""
        return True

    async def checksum_apart(self, url: str, size: int) -> Checksum | None:
        """For a server that gives no digests, yet has checksums."""
        return None

    async def _send(self, url: str, request: Request, tolerated: tuple[int, ...] = ()) -> Response:
        if await self.gives_digests(url):
            request.headers.append(_WANT_DIGEST)
        return await self.client.send(request, tolerated)

    async def _propfind(self, url: str, depth: int, tolerated: Collection[int] = ()) -> Response:
        body = f'<?xml version="1.0"?><propfind xmlns="DAV:"><prop>{self.wanted_properties}</prop></propfind>'
        request = self.request("PROPFIND", url, "list" if depth else "read", b"Depth: %d" % depth, *PLAIN, b"Expect:")
        request.headers.append(b"Content-Type: application/xml")
        request.body, request.url = body.encode(), request.url + "/" * depth
        return await self.client.send(request, tolerated)

    def _resources(self, url: str, response: Response) -> list[tuple[list[str], dict[str, str]]]:
        """The one that was asked for comes first."""
        try:
            found = sorted(multistatus.properties(response, self.client.is_xrootd), key=lambda row: len(row[0]))
            if not found or any(names[:-1] != found[0][0] for names, _ in found[1:]):
                raise ValueError("it names other files")
        except ValueError as error:
            raise StagerError(Cause.IO, f"cannot list {url}: the server's answer makes no sense ({error})") from None
        return found

    def node(self, url: str, found: dict[str, str]) -> Node:
        mtime_ns = parse_time(found.get("getlastmodified"))
        if multistatus.COLLECTION in found:
            return Node(url, True, 0, mtime_ns)
        size, executable = _number(found.get("getcontentlength")), found.get("executable") == "T"
        return Node(url, False, size, mtime_ns, _version(found.get("getetag")), executable=executable)

    async def stat(self, url: str) -> Node:
        response = await self._propfind(url, 0, () if self._lists else _NO_WEBDAV)
        await self.check_name(url)
        if response.status == 207:
            self._lists = True
            if (node := self.node(url, self._resources(url, response)[0][1])).size is not None:
                return node
        return await self._head(url, plain=response.status not in (207, 404))

    async def _head(self, url: str, plain: bool) -> Node:
        request = self.request("HEAD", url, "read", *PLAIN)
        response = await self._send(url, request, (403, 405, 501, *[404] * plain))
        if response.status == 404:
            # Some servers know a directory only by its slash.
            response = await self.client.send(replace(request, url=request.url + "/"), range(400, 500))
            if response.status >= 400:
                raise self.client.failure(request, replace(response, status=404))
        elif response.status >= 400:
            # Some signed URLs, and some scripts, answer nothing but GET.
            response = await self.client.send(replace(request, method="GET", receive=headers_only))
        if response.url.partition("?")[0].endswith("/") or not urls.split(url)[1]:
            raise StagerError(Cause.BAD_INPUT, f"{url} is a directory on a server without WebDAV; name its files")
        headers, checksum = response.headers, checksum_in(response)
        renamed = response.url.partition("?")[0].rpartition("/")[2] != request.url.rpartition("/")[2]
        if renamed and headers.get("content-type", "").startswith("text/html") and not url.endswith((".html", ".htm")):
            raise StagerError(Cause.DENIED, f"{url} leads to a web page, such as a login form, and not to the file")
        mtime_ns, version = parse_time(headers.get("last-modified")), _version(headers.get("etag"))
        if checksum and not version and mtime_ns == NO_TIME:
            version = str(checksum)
        return Node(url, False, _number(headers.get("content-length")), mtime_ns, version, checksum)

    async def scan(self, url: str) -> AsyncIterator[Node]:
        self.check_listing(url, response := await self._propfind(url, 1))
        children = self._resources(url, response)[1:]
        if not children and self.may_hide_refusals():
            # dCache answers a listing that it refuses as if it were empty, but not one for a browser.
            request = self.request("GET", url, "list")
            await self.client.send(replace(request, url=request.url + "/", receive=headers_only))
        for names, found in children:
            yield self.node(f"{url}/{names[-1]}", found)

    def open(self, url: str, item: Item) -> AbstractAsyncContextManager[Reading]:
        async def get(headers: list[bytes], receive: Receive, with_checksum: bool) -> None:
            request = self.request("GET", url, "read", *PLAIN, *headers)
            request.receive = receive
            if with_checksum:
                request.thinking_s = item.size / CHECKSUM_BYTES_A_SECOND
            # A checksum that the walk noted is the one that counts.
            await (self._send(url, request) if with_checksum and not item.notes else self.client.send(request))

        async def checksum(response: Response) -> Checksum | None:
            return checksum_in(response) or await self.checksum_apart(url, item.size)

        return nullcontext(HttpReading(url, item.size, get, checksum))

    async def stream(self, url: str, piece: Piece) -> Checksum | None:
        request = replace(self.request("GET", url, "read", *PLAIN), receive=lambda _: piece.write)
        return checksum_in(await self._send(url, request))

    async def prove(self, url: str, item: Item) -> None:
        # Storage systems answer HEAD from their name space, to those who may only look.
        request = self.request("GET", url, "read", *PLAIN, *[b"Range: bytes=0-0"] * bool(item.size))
        request.receive = lambda response: (
            response.keep if response.status == 206 or not item.size else headers_only(response)
        )
        # An answer of another size is no proof: it may be a login form.
        extent(url, await self.client.send(request), item.size)

    async def make_directory(self, url: str) -> None:
        request = self.request("MKCOL", url, "create")
        await self.client.send(replace(request, url=request.url + "/"), (405,))

    async def put(self, url: str, local: Piece) -> Checksum | None:
        asks_first = self.always_asks_first or local.end > _WORTH_ASKING_FIRST_BYTES
        request = self.request("PUT", url, "write", b"Expect: 100-continue" if asks_first else b"Expect:")
        request.body, request.thinking_s = local, local.end / CHECKSUM_BYTES_A_SECOND
        response = await self._send(url, request)
        # Of the checksums that an answer may have, only these are not of its own body.
        response.headers = {name: text for name, text in response.headers.items() if name in ("digest", "oc-checksum")}
        return checksum_in(response)

    async def head_digest(self, url: str, size: int) -> Checksum | None:
        request = replace(
            self.request("HEAD", url, "verify", *PLAIN, _WANT_DIGEST), thinking_s=size / CHECKSUM_BYTES_A_SECOND
        )
        return checksum_in(await self.client.send(request))

    async def checksum(self, url: str, size: int) -> Checksum | None:
        return await (self.head_digest if await self.gives_digests(url) else self.checksum_apart)(url, size)

    async def move(self, url: str, to: str) -> None:
        await self.check_name(to)
        request = replace(
            self.request("MOVE", url, "", header("Destination", self.destination(to))), what=f"cannot replace {to}"
        )
        # To overwrite a directory, a server would delete all that it holds.
        response = await self.client.send(replace(request, headers=[*request.headers, b"Overwrite: F"]), (412,))
        if response.status == 412:
            if (await self.stat(to)).directory:
                raise StagerError(Cause.CONFLICT, f"{to} is a directory, not a file; move it away, or use into=")
            await self.client.send(replace(request, headers=[*request.headers, b"Overwrite: T"]))

    async def remove(self, url: str) -> None:
        await self.client.send(self.request("DELETE", url, "remove"))


def _number(text: str | None) -> int | None:
    return int(text) if text and text.isdecimal() and len(text) < 19 else None


def _version(etag: str | None) -> str:
    """A weak ETag allows the bytes to differ."""
    return "" if not etag or etag.startswith("W/") else etag.strip('"')
