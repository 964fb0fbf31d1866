"""A WebDAV store that may turn out to be XRootD's, which has ways of its own.

Above all, HTTP is no way to ask it for checksums. It computes a dozen at a time and stalls the other
requests for 30 s, and before 5.9.2 it can crash when a computation ends quickly. So they come by its
own protocol, which as a rule is on the same port, and has a directory's in one listing.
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
from stager.sources.http.webdav import WebDav
from stager.sources.remote.checksums import Checksum
from stager.sources.remote.store import Node
from stager.sources.xrootd.names import refuse_odd_name
from stager.sources.xrootd.store import XRootDStore

_MAY_CRASH = re.compile(r"xrootd/v?(4\.|5\.[0-8]\b|5\.9\.[01]\b)")
_SUMS_AT_ONCE = 2
_SLOW_TO_SUM_BYTES = 64 * 1024**2


class AnyWebDav(WebDav):
    def __init__(self, endpoint: Remote, client: Client) -> None:
        super().__init__(client)
        self._endpoint = endpoint
        self._meeting = asyncio.Lock()
        self._summing = asyncio.Semaphore(_SUMS_AT_ONCE)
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
        if not self.client.is_xrootd or not urls.is_utf8(url):
            return None
        self._root_door = self._root_door or asyncio.create_task(self._find_root_door(url))
        return await self._root_door

    async def _find_root_door(self, url: str) -> XRootDStore | None:
        store = XRootDStore(replace(self._endpoint, root=_as_root(self._endpoint.root)), self.client.credential)
        with suppress(StagerError):
            await store.find(_as_root(url))
            return store
        return None

    async def _listed_checksums(self, url: str) -> dict[str, Checksum | None]:
        """Those that the server has at hand. The others are asked for as their files are read."""
        with suppress(StagerError):
            if store := await self._by_root(url):
                return {node.url.rpartition("/")[2]: node.checksum async for node in store.scan(_as_root(url))}
        return {}

    async def scan(self, url: str) -> AsyncIterator[Node]:
        listing = asyncio.create_task(self._listed_checksums(url))
        async for node in super().scan(url):
            yield node._replace(checksum=(await listing).get(node.url.rpartition("/")[2]))
        await listing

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
