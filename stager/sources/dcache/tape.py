"""WLCG's Tape REST API. A ticket is the URL of a stage request."""

import os
from collections.abc import Sequence
from contextlib import suppress

from msgspec import Struct

from stager.errors import Cause, StagerError
from stager.model import urls
from stager.model.endpoints import DCache
from stager.sources.dcache import api
from stager.sources.http.client import Client

_FILES_A_REQUEST = 500
_DISK_LIFETIME = "P2D"
"""How long the pins last if Stager cannot release them."""


class _Accepted(Struct, rename="camel"):
    request_id: str


class _File(Struct, rename="camel"):
    path: str
    state: str | None = None
    on_disk: bool = False
    error: str | None = None

    @property
    def arrived(self) -> bool:
        return self.on_disk or self.state == "COMPLETED"


class _Request(Struct):
    files: list[_File] = []


class Tape:
    def __init__(self, endpoint: DCache, client: Client) -> None:
        self._endpoint = endpoint
        self._client = client
        self._what = f"cannot recall files from the tape of source {endpoint.name}"

    async def stage(self, paths: Sequence[str]) -> list[str]:
        # Not from /.well-known, which names example.org until the site edits it: the user's token would go there.
        if paths and not self._endpoint.frontend:
            raise StagerError(Cause.BAD_SETUP, f"{self._what}; an admin must give the source its 'frontend'")
        base, tickets = f"{self._endpoint.frontend}/api/v1/tape", list[str]()
        try:
            for start in range(0, len(paths), _FILES_A_REQUEST):
                files = [
                    {"path": path, "diskLifetime": _DISK_LIFETIME} for path in paths[start : start + _FILES_A_REQUEST]
                ]
                answer = await api.call(self._client, f"{base}/stage", self._what, {"files": files})
                tickets.append(f"{base}/stage/{urls.escape(api.decode(answer, _Accepted, self._what).request_id)}")
        except StagerError:
            for ticket in tickets:
                with suppress(StagerError):
                    await self.release(ticket)
            raise
        return tickets

    async def _files(self, ticket: str) -> list[_File]:
        """None of a request that the server has forgotten."""
        answer = await api.call(self._client, ticket, self._what, tolerated=[404])
        return api.decode(answer, _Request, self._what).files if answer else []

    async def pending(self, ticket: str) -> int:
        files = await self._files(ticket)
        if not files:
            raise StagerError(Cause.DAMAGED, f"source {self._endpoint.name} has forgotten a recall")
        for file in files:
            if not file.arrived and (file.error or file.state in ("FAILED", "CANCELLED")):
                why = (file.error or "it was cancelled")[:200]
                raise StagerError(
                    Cause.DAMAGED, f"cannot recall {file.path} from the tape of source {self._endpoint.name}: {why}"
                )
        return sum(not file.arrived for file in files)

    async def release(self, ticket: str) -> None:
        if not (files := await self._files(ticket)):
            return
        # Cancelling keeps the pins of what has arrived, and one path without a pin can spoil a release.
        if waiting := [
            file.path for file in files if file.state in (None, "SUBMITTED", "STARTED") and not file.arrived
        ]:
            await api.call(self._client, f"{ticket}/cancel", self._what, {"paths": waiting})
            files = await self._files(ticket)
        if pinned := [file.path for file in files if file.arrived]:
            base, name = os.path.split(ticket)
            await api.call(self._client, f"{os.path.dirname(base)}/release/{name}", self._what, {"paths": pinned})
