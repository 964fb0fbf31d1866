"""dCache's WebDAV doors. They redirect to pools, where the redirect's own UUID is the credential."""

from collections.abc import AsyncIterator, Sequence
from contextlib import suppress

from stager.errors import Cause, StagerError
from stager.model import urls
from stager.model.endpoints import DCache
from stager.model.manifest import NO_TIME
from stager.sources.dcache.frontend import File, Frontend
from stager.sources.dcache.tape import Tape
from stager.sources.http.client import Client
from stager.sources.http.curl import Request
from stager.sources.http.webdav import WebDav
from stager.sources.remote import checksums
from stager.sources.remote.balance import Room, choose
from stager.sources.remote.credential import Credential
from stager.sources.remote.store import Node, Store


class DCacheStore(WebDav):
    atomic = always_asks_first = True
    wanted_properties = (
        WebDav.wanted_properties
        + '<Checksums xmlns="http://www.dcache.org/2013/webdav"/>'
        + '<FileLocality xmlns="http://srm.lbl.gov/StorageResourceManager"/>'
    )

    def __init__(self, endpoint: DCache, credential: Credential, door: str | None = None) -> None:
        self._door = door or endpoint.root
        roots = [self._door, *([endpoint.frontend + "/api"] if endpoint.frontend else [])]
        super().__init__(Client(endpoint, credential, roots))
        self._endpoint = endpoint
        self._frontend = Frontend(endpoint, self.client)
        self._tape = Tape(endpoint, self.client)

    def request(self, method: str, url: str, action: str, *headers: bytes) -> Request:
        request = super().request(method, url, action, *headers)
        request.url = urls.escaped(self._door + url[len(self._endpoint.root) :])
        return request

    def may_hide_refusals(self) -> bool:
        return True

    async def check_name(self, url: str) -> None:
        if not urls.is_utf8(url):
            raise StagerError(Cause.BAD_INPUT, f"{url} is not UTF-8, which dCache needs; rename it")

    def node(self, url: str, found: dict[str, str]) -> Node:
        node = super().node(url, found)
        # The ETag is the PNFS id, which names the content, and a number that changes with the attributes.
        node = node._replace(
            version=node.version.partition("_")[0], checksum=checksums.parse(found.get("Checksums", ""))
        )
        return self._located(node, found.get("FileLocality"))

    def _from_frontend(self, url: str, file: File) -> Node:
        mtime_ns = NO_TIME if file.mtime is None else file.mtime // 1000 * 10**9
        if file.file_type == "DIR":
            return Node(url, True, 0, mtime_ns)
        checksum = checksums.cheapest((c.type.removesuffix("_TYPE"), c.value) for c in file.checksums or ())
        whereabouts = [f"site {site}" for site in self._frontend.sites_of(file)]
        whereabouts += [f"QoS {file.current_qos}"] if file.current_qos else []
        node = Node(url, False, file.size, mtime_ns, file.pnfs_id, checksum, whereabouts=tuple(whereabouts))
        return self._located(node, file.file_locality)

    def _located(self, node: Node, locality: str | None) -> Node:
        if node.size is None:
            raise StagerError(Cause.CHANGED, f"{node.url} is still being uploaded; let that finish")
        if locality == "LOST":
            raise StagerError(Cause.NOT_FOUND, f"dCache has lost {node.url}; tell its admin")
        if locality == "UNAVAILABLE":
            raise StagerError(Cause.OUTAGE, f"source {self._endpoint.name} has an input on a pool that is down")
        return node._replace(offline=locality == "NEARLINE")

    async def stat(self, url: str) -> Node:
        if self._endpoint.frontend and (file := await self._frontend.file(url)).file_type != "LINK":
            return self._from_frontend(url, file)
        return await super().stat(url)

    async def scan(self, url: str) -> AsyncIterator[Node]:
        if not self._endpoint.frontend:
            async for node in super().scan(url):
                yield node
            return
        async for file in self._frontend.children(url):
            child = f"{url}/{file.file_name}"
            if file.file_type in ("REGULAR", "DIR", "LINK"):
                yield await super().stat(child) if file.file_type == "LINK" else self._from_frontend(child, file)

    async def door_for(self, size_bytes: int) -> Store:
        rooms = []
        for door in self._endpoint.doors:
            store = DCacheStore(self._endpoint, self.client.credential, door.url)
            # A door that is down, or whose pools cannot be asked, is passed over.
            with suppress(StagerError):
                await store.client.send(store.request("HEAD", self._endpoint.root, "reach"), (403, 404, 405))
                rooms.append(Room(store, *(await self._frontend.space(door.pool_group) if door.pool_group else ())))
        return choose(rooms, size_bytes, self._endpoint.full) or self

    async def recall(self, files: Sequence[str]) -> list[str]:
        return await self._tape.stage([self._frontend.path_of(url) for url in files])

    async def pending(self, ticket: str) -> int:
        return await self._tape.pending(ticket)

    async def release(self, ticket: str) -> None:
        await self._tape.release(ticket)
