"""Finding the data servers behind a manager."""

import asyncio
import re
from collections.abc import Awaitable

from XRootD.client.flags import HostTypes, OpenFlags

from stager.errors import Cause, tolerating
from stager.model import urls
from stager.sources.xrootd.calls import UNSUPPORTED, Answer, Calls

# kXR_prefname, for which the bindings have no name.
_HOST_NAMES = 256
_MOST_MANAGERS_DEEP = 4


class Cluster:
    def __init__(self, calls: Calls, root: str) -> None:
        self._calls = calls
        self._root = root
        self._role: asyncio.Task[object] | None = None
        self._servers: asyncio.Task[list[str]] | None = None

    async def is_one(self) -> bool:
        def call(origin: str, _: str) -> Awaitable[Answer]:
            return self._calls.call(self._calls.server(origin).protocol)

        self._role = self._role or asyncio.create_task(self._calls.ask(self._root, f"cannot reach {self._root}", call))
        return bool(getattr(await self._role, "hostinfo", 0) & HostTypes.IS_MANAGER)

    async def everywhere(self, url: str) -> list[str]:
        """The URL on each data server, whether or not it is there."""
        if not await self.is_one():
            return [url]
        self._servers = self._servers or asyncio.create_task(self._locate(self._root, "*", _MOST_MANAGERS_DEEP))
        return [origin + urls.split(url)[1] for origin in await self._servers] or [url]

    async def holders(self, url: str) -> list[str]:
        """The URL on each data server that has it. None outside a cluster."""
        with tolerating(Cause.NOT_FOUND):
            origins = await self._locate(url, "", _MOST_MANAGERS_DEEP) if await self.is_one() else []
            return [origin + urls.split(url)[1] for origin in origins]
        return []

    async def _locate(self, url: str, star: str, depth: int) -> list[str]:
        origin, path = urls.split(url)

        def call(origin: str, path: str) -> Awaitable[Answer]:
            return self._calls.call(self._calls.server(origin).locate, star + path, _HOST_NAMES | OpenFlags.REFRESH)

        found = set()
        for location in await self._calls.ask(url, f"cannot locate {url}", call, UNSUPPORTED) or ():
            address = re.sub(r"^\[::(?:ffff:)?([0-9]+\.[0-9.]+)\]", r"\1", location.address)
            server = self._calls.redirect(f"root://{address}/", origin, path)[0]
            below = location.is_manager and depth and server != origin
            found.update(await self._locate(server + path, star, depth - 1) if below else [server])
        return sorted(found)
