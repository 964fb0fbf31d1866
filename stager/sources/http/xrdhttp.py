"""A WebDAV store that may turn out to be XRootD's, which has ways of its own.

Above all, HTTP is no way to ask it for checksums. It computes a dozen at a time and stalls the other
requests for 30 s, and before 5.9.2 it can crash when a computation ends quickly. Nor can HTTP list
or rename across a cluster. All that goes by its own protocol, which as a rule is on the same port.
"""

import asyncio
import re
from collections.abc import AsyncIterator
from contextlib import suppress

from msgspec.structs import replace

from stager.errors import Cause, StagerError, tolerating
from stager.model import urls
from stager.model.endpoints import Remote
from stager.sources.http.client import Client
from stager.sources.http.curl import Response
from stager.sources.http.webdav import WebDav
from stager.sources.remote.checksums import Checksum
from stager.sources.remote.store import Node
from stager.sources.xrootd.names import refuse_odd_name
from stager.sources.xrootd.store import XRootDStore
from stager.sources.xrootd.summing import SUMS_AT_ONCE

_MAY_CRASH = re.compile(r"xrootd/v?(4\.|5\.[0-8]\b|5\.9\.[01]\b)")
_SLOW_TO_SUM_BYTES = 64 * 1024**2


class AnyWebDav(WebDav):
    def __init__(self, endpoint: Remote, client: Client) -> None:
        super().__init__(client)
        self._endpoint = endpoint
        self._meeting = asyncio.Lock()
        self._summing = asyncio.Semaphore(SUMS_AT_ONCE)
        self._root_door: asyncio.Task[XRootDStore | None] | None = None

    async def _is_xrootd(self, url: str) -> bool:
        if self.client.server is None:
            async with self._meeting:
                if self.client.server is None:
                    await self.client.send(self.request("OPTIONS", url.partition("?")[0], "reach"), range(300, 600))
        return self.client.is_xrootd

    async def check_name(self, url: str) -> None:
        if await self._is_xrootd(url):
            refuse_odd_name(url)

    def destination(self, url: str) -> str:
        # It takes the header as it stands, less what is no ASCII at its end.
        return url + "?" if self.client.is_xrootd else super().destination(url)

    async def gives_digests(self, url: str) -> bool:
        return not await self._is_xrootd(url)

    async def _by_root(self, url: str) -> XRootDStore | None:
        if not await self._is_xrootd(url) or not urls.is_utf8(url):
            return None
        self._root_door = self._root_door or asyncio.create_task(self._find_root_door(url))
        return await self._root_door

    async def _find_root_door(self, url: str) -> XRootDStore | None:
        store = XRootDStore(replace(self._endpoint, root=_as_root(self._endpoint.root)), self.client.credential)
        with suppress(StagerError):
            await store.find(_as_root(url))
            return store
        return None

    async def scan(self, url: str) -> AsyncIterator[Node]:
        nodes = None
        if store := await self._by_root(url):
            try:
                nodes = [node async for node in store.scan(_as_root(url))]
            except StagerError as error:
                if error.transient or await store.is_cluster():
                    raise
        if nodes is None:
            async for node in super().scan(url):
                yield node
        # With no version, as over HTTP, so that a file is the same alone and in a tree.
        for node in nodes or ():
            yield node._replace(url=f"{url}/{node.url.rpartition('/')[2]}", version="")

    def check_listing(self, url: str, response: Response) -> None:
        if self.client.is_xrootd and urls.split(response.url)[0] != urls.split(url)[0]:
            raise StagerError(
                Cause.BAD_SETUP,
                f"over HTTP, a cluster lists only one server's part of {url}; name its files, or use a root: source",
            )

    async def move(self, url: str, to: str) -> None:
        if (store := await self._by_root(to)) and await store.is_cluster():
            await store.move(_as_root(url), _as_root(to))
        else:
            await super().move(url, to)

    async def checksum_apart(self, url: str, size: int) -> Checksum | None:
        if store := await self._by_root(url):
            return await store.checksum(_as_root(url), size)
        if self.client.is_xrootd and (size >= _SLOW_TO_SUM_BYTES or not _MAY_CRASH.match(self.client.server or "")):
            # With 405 it says that it keeps no checksums.
            async with self._summing:
                with tolerating(Cause.CONFLICT):
                    return await self.head_digest(url, size)
        return None


def _as_root(url: str) -> str:
    host, port = urls.address(url)
    return urls.canonical(f"{'roots' if url.startswith('https') else 'root'}://{host}:{port}") + urls.split(url)[1]
