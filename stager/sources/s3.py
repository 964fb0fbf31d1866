"""S3, by path-style requests. A slash in a key separates directories.

An upload is always multipart, since that is the one way to send a file now and have it appear later.
"""

import base64
import hashlib
import os
import re
from collections.abc import AsyncIterator, Collection
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import replace
from datetime import datetime
from functools import partial
from urllib.parse import quote, unquote_to_bytes
from xml.etree import ElementTree
from xml.sax.saxutils import escape

from stager.credentials.secrets import KEYS
from stager.errors import Cause, StagerError, tolerating
from stager.model import urls
from stager.model.endpoints import S3
from stager.model.manifest import Item
from stager.sources.contract import removed
from stager.sources.http.client import Client, header, parse_time, unavailable
from stager.sources.http.curl import Receive, Request, Response
from stager.sources.http.reading import PLAIN, HttpReading
from stager.sources.remote import checksums
from stager.sources.remote.checksums import MD5, SHA256, Checksum
from stager.sources.remote.credential import Credential
from stager.sources.remote.pace import Blocking, each
from stager.sources.remote.store import Node, Note, Piece, Reading, Store

_PART_BYTES, _MOST_PARTS, _PARTS_AT_ONCE = 16 * 1024**2, 10_000, 16
_LONGEST_KEY_BYTES = 1024
_ETAG = re.compile(r'"?([0-9a-f]{32})(?:-([0-9]{1,5}))?"?')
_CAUSES = {
    "BadDigest": Cause.DAMAGED,
    "ExpiredToken": Cause.EXPIRED,
    "QuotaExceeded": Cause.NO_SPACE,
    "RequestTimeTooSkewed": Cause.BAD_SETUP,
    "PermanentRedirect": Cause.BAD_SETUP,
    "AuthorizationHeaderMalformed": Cause.BAD_SETUP,
}
_MENDS = {Cause.BAD_SETUP: "; an admin must check the source's 'region' and 'server', and the clock"}


class _Client(Client):
    sends_keys = True

    def __init__(self, endpoint: S3, credential: Credential) -> None:
        super().__init__(endpoint, credential, [f"{endpoint.server}/{urls.split(endpoint.root)[0][5:]}"])
        self._provider = f"aws:amz:{endpoint.region}:s3"

    def authorise(self, request: Request, origin: str) -> Request:
        secret = self.credential.get(KEYS)
        if not secret or "name" not in secret.keys:
            return request
        payload = hashlib.sha256(request.body).hexdigest() if isinstance(request.body, bytes) else "UNSIGNED-PAYLOAD"
        headers = [*request.headers, header("x-amz-content-sha256", payload)]
        if "session" in secret.keys:
            if not urls.is_private(origin):
                raise StagerError(Cause.DENIED, f"{request.what}: a session token needs TLS, which {origin} lacks")
            headers.append(header("x-amz-security-token", secret.keys["session"]))
        return replace(
            request, headers=headers, signature=(self._provider, secret.keys["name"], secret.keys["password"])
        )

    def outage(self, origin: str, response: Response) -> StagerError | None:
        # S3's 503 is "Slow Down".
        return unavailable(origin, response.status, response.headers.get("retry-after", ""))

    def failure(self, request: Request, response: Response) -> StagerError:
        code = re.search(rb"<Code>(\w{1,60})</Code>", response.body)
        if code and (cause := _CAUSES.get(code[1].decode())):
            return StagerError(cause, f"{request.what}: the server answers {code[1].decode()}{_MENDS.get(cause, '')}")
        return super().failure(request, response)


class S3Store(Store):
    atomic = True

    def __init__(self, endpoint: S3, credential: Credential) -> None:
        self._server = endpoint.server
        self._client = _Client(endpoint, credential)
        self._hashing = Blocking()

    def _request(self, method: str, url: str, action: str, query: dict[str, str] | None = None) -> Request:
        arguments = "&".join(f"{name}={quote(os.fsencode(value), '')}" for name, value in sorted((query or {}).items()))
        target = f"{self._server}/{urls.escape(url.removeprefix('s3://'))}{'?' if query else ''}{arguments}"
        return Request(method, target, f"cannot {action} {url}", [b"Expect:"], b"" if method == "POST" else None)

    async def _document(self, request: Request) -> ElementTree.Element:
        response = await self._client.send(request)
        try:
            document = ElementTree.fromstring(response.body.strip())
        except ElementTree.ParseError:
            raise StagerError(Cause.IO, f"{request.what}: the server's answer is no XML") from None
        # A slow request is answered 200 before its outcome is known.
        if document.tag.endswith("Error"):
            raise self._client.failure(request, replace(response, status=500))
        for element in document.iter():
            element.tag = element.tag.rpartition("}")[2]
        return document

    async def check_name(self, url: str) -> None:
        if not urls.is_utf8(url) or len(urls.split(url)[1][1:].encode()) > _LONGEST_KEY_BYTES:
            raise StagerError(
                Cause.BAD_INPUT, f"{url} cannot be a key, which is UTF-8 of at most 1,024 bytes; rename it"
            )

    async def _page(self, url: str, **more: str) -> ElementTree.Element:
        bucket, path = urls.split(url)
        query = {"list-type": "2", "delimiter": "/", "encoding-type": "url", "prefix": (path + "/")[1:], **more}
        return await self._document(replace(self._request("GET", bucket, "", query), what=f"cannot list {url}"))

    async def _head(self, url: str, tolerated: Collection[int] = (), **query: str) -> Response:
        return await self._client.send(self._request("HEAD", url, "read", query), tolerated)

    async def stat(self, url: str) -> Node:
        is_bucket, node = not urls.split(url)[1], None
        if not is_bucket and (response := await self._head(url, (400, 403, 404))).status == 200:
            headers = response.headers
            mtime_ns, version = parse_time(headers.get("last-modified")), headers.get("etag", "").strip('"')
            node = Node(url, False, int(headers.get("content-length", 0)), mtime_ns, version, readable=True)
        # Some tools mark a directory with an empty object of its name.
        with tolerating(Cause.DENIED) if node else nullcontext():
            page = None if node and node.size else await self._page(url, **{"max-keys": "1"})
            if page is not None and (is_bucket or page.findall("Contents") or page.findall("CommonPrefixes")):
                return Node(url, True)
        if node:
            return node
        if response.status != 404:
            raise self._client.failure(self._request("HEAD", url, "read"), response)
        raise StagerError(Cause.NOT_FOUND, f"cannot read {url}: there is no such key or prefix")

    async def scan(self, url: str) -> AsyncIterator[Node]:
        empty, directories = [], set()
        async for node in self._entries(url):
            if node.directory:
                directories.add(node.url)
            if node.directory or node.size:
                yield node
            else:
                empty.append(node)
        for node in empty:
            if node.url not in directories:
                yield node

    async def _entries(self, url: str) -> AsyncIterator[Node]:
        bucket, more = urls.split(url)[0], dict[str, str]()
        while True:
            page = await self._page(url, **more)
            named = partial(_named, bucket, page.findtext("EncodingType") == "url")
            for prefix in page.findall("CommonPrefixes"):
                yield Node(named(prefix.findtext("Prefix", "")).removesuffix("/"), True)
            for entry in page.findall("Contents"):
                # A key that ends in a slash only marks a directory.
                if (found := named(entry.findtext("Key", ""))) != url + "/":
                    # In whole seconds, as HEAD gives it, so that a file is the same alone and in a tree.
                    mtime_ns = int(datetime.fromisoformat(entry.findtext("LastModified", "")).timestamp()) * 10**9
                    yield Node(
                        found, False, int(entry.findtext("Size", "")), mtime_ns, entry.findtext("ETag", "").strip('"')
                    )
            if page.findtext("IsTruncated") != "true":
                return
            if (token := page.findtext("NextContinuationToken", "")) in ("", more.get("continuation-token")):
                raise StagerError(Cause.IO, f"cannot list {url}: the server does not say where its next page starts")
            more = {"continuation-token": token}

    def open(self, url: str, item: Item) -> AbstractAsyncContextManager[Reading]:
        async def get(headers: list[bytes], receive: Receive, _: bool) -> None:
            request = self._request("GET", url, "read")
            request.headers += [*PLAIN, *headers, b"x-amz-checksum-mode: ENABLED"]
            request.headers += [b'If-Match: "%b"' % unquote_to_bytes(item.version)] * bool(item.version)
            await self._client.send(replace(request, receive=receive))

        return nullcontext(HttpReading(url, item.size, get, partial(self._checksum, url, item.size)))

    async def _checksum(self, url: str, size: int, response: Response) -> Checksum | None:
        headers, etag = response.headers, _ETAG.fullmatch(response.headers.get("etag", ""))
        # Under the customer's or KMS's keys, an ETag only looks like an MD5.
        sealed = "kms" in headers.get("x-amz-server-side-encryption", "")
        if not etag or sealed or "x-amz-server-side-encryption-customer-algorithm" in headers:
            whole = response.status == 200 and "-" not in headers.get("x-amz-checksum-sha256", "-")
            return checksums.cheapest([(SHA256, headers["x-amz-checksum-sha256"])]) if whole else None
        count = int(etag[2] or 0)
        sizes = dict.fromkeys(range(1, count + 1), size)

        async def measure(number: int) -> None:
            answer = await self._head(url, (400, 416, 501), partNumber=str(number))
            sizes[number] = int(answer.headers.get("content-length", 0)) if answer.status < 300 else 0

        await each(list(sizes) if count > 1 else (), measure, _PARTS_AT_ONCE)
        # A server that does not know partNumber gives sizes that do not add up.
        return Checksum(MD5, etag[1], tuple(sizes.values())) if not count or sum(sizes.values()) == size else None

    async def prove(self, url: str, item: Item) -> None:
        await self._head(url)

    async def make_directory(self, url: str) -> None:
        """A prefix exists once it has keys."""

    async def stage(self, url: str, local: Piece, token: str, note: Note) -> None:
        await self.check_name(url)
        upload = (await self._document(self._request("POST", url, "write", {"uploads": ""}))).findtext("UploadId", "")
        note({"upload": upload})
        parts = local.cut(max(_PART_BYTES, -(-local.end // _MOST_PARTS))) or [local]
        etags, digests = [""] * len(parts), [b""] * len(parts)

        async def send(index: int) -> None:
            part = parts[index]
            hashing = partial(checksums.digest, MD5, part.descriptor, part.start, part.end)
            digests[index] = await self._hashing(hashing, lengthy=part.end - part.start > 1024**2)
            request = self._request("PUT", url, "write", {"partNumber": str(index + 1), "uploadId": upload})
            request.headers.append(b"Content-MD5: " + base64.b64encode(digests[index]))
            etags[index] = (await self._client.send(replace(request, body=part))).headers.get("etag", "")

        await each(range(len(parts)), send, _PARTS_AT_ONCE)
        whole = hashlib.md5(b"".join(digests), usedforsecurity=False).hexdigest()
        note({"parts": " ".join(etags), "etag": f"{whole}-{len(parts)}"})

    async def publish(self, url: str, size: int, notes: dict[str, str], replace: bool = True) -> None:
        parts = "".join(
            f"<Part><PartNumber>{number}</PartNumber><ETag>{escape(etag)}</ETag></Part>"
            for number, etag in enumerate(notes["parts"].split(" "), 1)
        )
        request = self._request("POST", url, "write", {"uploadId": notes["upload"]})
        request.body = f"<CompleteMultipartUpload>{parts}</CompleteMultipartUpload>".encode()
        with tolerating(Cause.NOT_FOUND):
            await self._document(request)
            return
        # An earlier commit, whose report was lost, may have completed it.
        if not (node := await self.find(url)) or node.version != notes["etag"]:
            raise removed(url)

    async def abandon(self, url: str, notes: dict[str, str]) -> None:
        await self._client.send(
            self._request("DELETE", url, "abort the upload of", {"uploadId": notes["upload"]}), (404,)
        )


def _named(bucket: str, encoded: bool, key: str) -> str:
    return f"{bucket}/{os.fsdecode(unquote_to_bytes(key.replace('+', ' '))) if encoded else key}"
