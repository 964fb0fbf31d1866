"""What the frontend knows: a file's locality, pools and QoS, and how full a pool group is."""

from collections.abc import AsyncIterator
from fnmatch import fnmatchcase

from msgspec import Struct

from stager.errors import Cause, StagerError
from stager.model import urls
from stager.model.endpoints import DCache
from stager.sources.dcache import api
from stager.sources.http.client import Client

_PAGE = 1000
_DETAILS = "locality=true&locations=true&qos=true&checksum=true"


class _Checksum(Struct):
    type: str
    value: str


class File(Struct, rename="camel"):
    file_type: str
    file_name: str = ""
    pnfs_id: str = ""
    size: int | None = None
    mtime: int | None = None
    """In milliseconds."""
    file_locality: str | None = None
    current_qos: str | None = None
    locations: list[str] | None = None
    checksums: list[_Checksum] | None = None
    children: list["File"] | None = None


class _Space(Struct):
    total: int
    free: int
    removable: int = 0


class _Group(Struct, rename="camel"):
    group_space_data: _Space


class Frontend:
    def __init__(self, endpoint: DCache, client: Client) -> None:
        self._endpoint = endpoint
        self._client = client

    def path_of(self, url: str) -> str:
        return self._endpoint.namespace + url[len(self._endpoint.root) :] or "/"

    def sites_of(self, file: File) -> set[str]:
        pools = file.locations or ()
        return {site for pattern, site in self._endpoint.pools for pool in pools if fnmatchcase(pool, pattern)}

    async def file(self, url: str, more: str = "") -> File:
        what = f"cannot {'list' if more else 'read'} {url}"
        # A semicolon is escaped too, or it would start a matrix parameter.
        resource = f"{self._endpoint.frontend}/api/v1/namespace{urls.escape(self.path_of(url))}?{_DETAILS}{more}"
        return api.decode(await api.call(self._client, resource, what), File, what)

    async def children(self, url: str) -> AsyncIterator[File]:
        """Pages go by offset, so each repeats the last name of the one before: a shift then shows."""
        offset, last = 0, None
        while True:
            page = (await self.file(url, f"&children=true&limit={_PAGE}&offset={offset}")).children or []
            if last is not None and (not page or page[0].file_name != last):
                raise StagerError(Cause.CHANGED, f"{url} changed while it was listed")
            for child in page[last is not None :]:
                yield child
            if len(page) < _PAGE:
                return
            offset, last = offset + _PAGE - 1, page[-1].file_name

    async def space(self, pool_group: str) -> tuple[int, int]:
        """Its total and free bytes. Cached copies make way, so they count as free."""
        what = f"cannot ask source {self._endpoint.name} how full {pool_group} is"
        resource = f"{self._endpoint.frontend}/api/v1/poolgroups/{urls.escape(pool_group)}/space"
        space = api.decode(await api.call(self._client, resource, what), _Group, what).group_space_data
        return space.total, space.free + space.removable
