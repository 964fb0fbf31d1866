"""Uploads to a store that can rename: under a temporary name beside the final one, as on a file system."""

import os
from abc import abstractmethod

from stager.errors import Cause, StagerError, tolerating
from stager.sources.contract import removed, temporary_name
from stager.sources.remote import checksums
from stager.sources.remote.checksums import ADLER32, Checksum
from stager.sources.remote.pace import Blocking
from stager.sources.remote.store import Note, Piece, Store


class RenamingStore(Store):
    @abstractmethod
    async def put(self, url: str, local: Piece) -> Checksum | None:
        """Create a file. Returns its checksum, if the server's answer has one."""

    @abstractmethod
    async def checksum(self, url: str, size: int) -> Checksum | None: ...

    @abstractmethod
    async def move(self, url: str, to: str) -> None:
        """Replace a file, but never a directory."""

    @abstractmethod
    async def remove(self, url: str) -> None: ...

    async def stage(self, url: str, local: Piece, token: str, note: Note) -> None:
        await self.check_name(url)
        temporary = os.fsdecode(temporary_name(os.fsencode(url), token))
        note({"temporary": temporary})
        theirs = await self.put(temporary, local) or await self.checksum(temporary, local.end)
        if theirs:
            await Blocking()(
                lambda: checksums.compare(theirs, local.descriptor, local.end, local.adler32, url),
                lengthy=theirs.algorithm != ADLER32,
            )
            note({"checksum": str(theirs)})
        elif (size := (await self.stat(temporary)).size) != local.end:
            raise StagerError(Cause.DAMAGED, f"{url} arrived with {size} of {local.end} bytes; tell the source's admin")

    async def publish(self, url: str, size: int, notes: dict[str, str], replace: bool = True) -> None:
        if not replace and await self.find(url):
            if not await self._holds(url, size, notes):
                raise StagerError(Cause.CONFLICT, f"{url} exists, and holds something else; use another name")
            await self.abandon(url, notes)
            return
        with tolerating(Cause.NOT_FOUND):
            await self.move(notes["temporary"], url)
            return
        # An earlier commit, whose report was lost, may have renamed it.
        if not await self._holds(url, size, notes):
            raise removed(url)

    async def _holds(self, url: str, size: int, notes: dict[str, str]) -> bool:
        """Without a checksum there is no telling it from an older file of its size."""
        node = await self.find(url)
        return bool(node and node.size == size and str(await self.checksum(url, size)) == notes.get("checksum"))

    async def withdraw(self, url: str, size: int, notes: dict[str, str]) -> None:
        if await self._holds(url, size, notes):
            await self.remove(url)

    async def abandon(self, url: str, notes: dict[str, str]) -> None:
        with tolerating(Cause.NOT_FOUND):
            await self.remove(notes["temporary"])
