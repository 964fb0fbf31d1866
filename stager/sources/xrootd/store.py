"""An XRootD server, or a cluster of them behind a redirector."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

from pyxrootd.client import File
from XRootD.client.flags import DirListFlags, MkDirFlags, OpenFlags, StatInfoFlags
from XRootD.client.responses import XRootDStatus

from stager.errors import Cause, StagerError, tolerating
from stager.model import urls
from stager.model.endpoints import Remote
from stager.model.manifest import Item
from stager.sources.contract import changed
from stager.sources.remote import checksums
from stager.sources.remote.checksums import Checksum
from stager.sources.remote.credential import Credential
from stager.sources.remote.pace import each, in_thread
from stager.sources.remote.renaming import RenamingStore
from stager.sources.remote.store import Node, Piece, Reading
from stager.sources.xrootd.calls import EXISTS, UNSUPPORTED, Answer, Calls
from stager.sources.xrootd.cluster import Cluster
from stager.sources.xrootd.names import refuse_odd_name
from stager.sources.xrootd.summing import Summing

# kXR_dcksm, for which the bindings have no name.
_WITH_CHECKSUMS = 64
_WRITES_AT_ONCE = 8


class XRootDStore(RenamingStore):
    range_bytes = 1024**2

    def __init__(self, endpoint: Remote, credential: Credential) -> None:
        self._calls = Calls(endpoint, credential)
        self._cluster = Cluster(self._calls, endpoint.root)
        self.is_cluster = self._cluster.is_one
        self._summing = Summing(self._calls, endpoint)

    async def check_name(self, url: str) -> None:
        refuse_odd_name(url)
        if not urls.is_utf8(url):
            raise _not_utf8(url)

    async def stat(self, url: str) -> Node:
        await self.check_name(url)
        return _node(url, await self._calls.on_server(url, "read", "stat"))

    async def scan(self, url: str) -> AsyncIterator[Node]:
        listings = []
        # In a cluster each server may hold a part of a directory, and the manager knows of none.
        for part in await self._cluster.everywhere(url):
            with tolerating(Cause.NOT_FOUND):
                listings.append(await self._calls.ask(part, f"cannot list {url}", partial(self._list, url)))
        if not listings:
            raise changed(url)
        for name, info in {entry.name: entry.statinfo for listing in listings for entry in listing}.items():
            if not info or not info.flags & StatInfoFlags.OTHER:
                yield _node(f"{url}/{name}", info) if info else Node(f"{url}/{name}", size=None)

    async def _list(self, url: str, origin: str, path: str) -> Answer:
        flags = DirListFlags.STAT | (_WITH_CHECKSUMS if self._summing.supported else 0)
        try:
            # Given a callback, the bindings would never call it for a name that is not UTF-8.
            answer: Answer = await in_thread(
                partial(self._calls.server(origin).dirlist, path, flags, self._calls.timeout_s)
            )
        except (SystemError, UnicodeDecodeError):
            raise _not_utf8(f"a name in {url}") from None
        if answer[0].errno == UNSUPPORTED and flags & _WITH_CHECKSUMS:
            self._summing.supported = False
            return await self._list(url, origin, path)
        return answer

    @asynccontextmanager
    async def _opened(self, url: str, action: str, flags: int, mode: int = 0) -> AsyncIterator[File]:
        file, what = None, f"cannot {action} {url}"

        def call(origin: str, path: str) -> Awaitable[Answer]:
            nonlocal file
            file = self._calls.file(origin, writing=flags != OpenFlags.READ)
            return self._calls.call(file.open, f"{origin}/{path}", flags, mode)

        await self.check_name(url)
        await self._calls.ask(url, what, call)
        assert file is not None
        try:
            yield file
        except Exception:
            with suppress(StagerError, ValueError):
                await self._calls.on_file(url, what, file.close)
            raise
        await self._use(url, what, file.close)

    async def _use(self, url: str, what: str, method: Callable[..., XRootDStatus], *arguments: object) -> Any:
        try:
            return await self._calls.on_file(url, what, method, *arguments)
        except ValueError:
            # The bindings' word for a file that an earlier error has closed.
            raise StagerError(Cause.IO, f"{what}: the connection was lost") from None

    @asynccontextmanager
    async def open(self, url: str, item: Item) -> AsyncIterator[Reading]:
        async with self._opened(url, "read", OpenFlags.READ) as file:
            read = partial(self._use, url, f"cannot read {url}", file.read)
            yield _Reading(item.size, read, partial(self.checksum, url, item.size))

    async def prove(self, url: str, item: Item) -> None:
        async with self._opened(url, "read", OpenFlags.READ):
            pass

    async def checksum(self, url: str, size: int) -> Checksum | None:
        return await self._summing.checksum(url, size)

    async def make_directory(self, url: str) -> None:
        await self._calls.on_server(url, "create", "mkdir", MkDirFlags.NONE, 0o755, tolerated=EXISTS)

    async def put(self, url: str, local: Piece) -> Checksum | None:
        what, pieces = f"cannot write {url}", local.cut(self.range_bytes)
        async with self._opened(url, "write", OpenFlags.NEW | OpenFlags.UPDATE | OpenFlags.MAKEPATH, 0o644) as file:

            async def write(piece: Piece) -> None:
                if not (data := piece.read(self.range_bytes)):
                    raise changed(url)
                await self._use(url, what, file.write, data, piece.start, len(data))

            await each(pieces, write, _WRITES_AT_ONCE)
            await self._use(url, what, file.sync)
        local.join(pieces)
        return None

    async def move(self, url: str, to: str) -> None:
        # A rename happens on one server, and an older file on another would go on being served.
        for older in await self._cluster.holders(to):
            await self.stat(url)
            if not await self.find(urls.split(older)[0] + urls.split(url)[1]):
                with tolerating(Cause.NOT_FOUND):
                    await self.remove(older)
        await self._calls.on_server(url, "rename", "mv", urls.split(to)[1])

    async def remove(self, url: str) -> None:
        await self._calls.on_server(url, "remove", "rm")


class _Reading:
    def __init__(
        self,
        size: int,
        read: Callable[[int, int], Awaitable[bytes | None]],
        checksum: Callable[[], Awaitable[Checksum | None]],
    ) -> None:
        self._size = size
        self._read = read
        self._checksum = checksum

    async def checksum(self) -> Checksum | None:
        return await self._checksum()

    async def read(self, piece: Piece) -> None:
        # One byte more at the end shows whether the file has grown.
        count = piece.end - piece.offset + (piece.end == self._size)
        piece.write(await self._read(piece.offset, count) or b"")


def _node(url: str, info: Any) -> Node:
    # Not its ctime, which changes when the server stores a checksum.
    flags, mtime_ns = info.flags, info.modtime * 10**9
    if flags & StatInfoFlags.IS_DIR:
        return Node(url, True, 0, mtime_ns)
    checksum = checksums.parse(info.checksum) if getattr(info, "haschecksum", False) else None
    return Node(url, False, info.size, mtime_ns, info.id, checksum, executable=bool(flags & StatInfoFlags.X_BIT_SET))


def _not_utf8(what: str) -> StagerError:
    return StagerError(Cause.BAD_INPUT, f"{what} is not UTF-8, which XRootD's bindings need; rename it, or use HTTP")
