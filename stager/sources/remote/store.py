"""What a protocol provides. `walk`, `download` and `upload` make a source of it.

A store takes canonical URLs. It makes each request once, and translates its failure into a StagerError.
"""

import os
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import NamedTuple, Protocol

from zlib_ng.zlib_ng import adler32

from stager.errors import Cause, StagerError, tolerating
from stager.model import urls
from stager.model.manifest import NO_TIME, Item
from stager.sources.contract import Tracker
from stager.sources.posix.copy import RANGE_BYTES
from stager.sources.remote.checksums import Checksum
from stager.system import checksum

Note = Callable[[dict[str, str]], None]

CHECKSUM_BYTES_A_SECOND = 50e6
"""A server may read all of a file before it answers."""


class Node(NamedTuple):
    url: str
    directory: bool = False
    size: int | None = 0
    mtime_ns: int = NO_TIME
    version: str = ""
    checksum: Checksum | None = None
    offline: bool = False
    executable: bool = False
    whereabouts: tuple[str, ...] = ()
    readable: bool = False
    """The request that found it needs the permission to read it."""


class Piece:
    """A range of a local file, with the Adler-32 of what has been written to it or read from it."""

    def __init__(self, descriptor: int, start: int, end: int, tracker: Tracker) -> None:
        self.descriptor = descriptor
        self.start = self.offset = start
        self.end = end
        self.adler32 = checksum.EMPTY
        self._tracker = tracker

    def write(self, data: bytes | memoryview) -> None:
        if self.offset + len(data) > self.end:
            raise OverflowError
        self.adler32 = adler32(data, self.adler32)
        self._tracker.moved(len(data))
        while data:
            written = os.pwrite(self.descriptor, data, self.offset)
            data, self.offset = data[written:], self.offset + written

    def read(self, most: int) -> bytes:
        if self.offset == self.end:
            return b""
        data = os.pread(self.descriptor, min(most, self.end - self.offset), self.offset)
        self.adler32, self.offset = adler32(data, self.adler32), self.offset + len(data)
        self._tracker.moved(len(data))
        return data

    def rewind(self) -> None:
        self.offset, self.adler32 = self.start, checksum.EMPTY

    def part(self, start: int, end: int) -> "Piece":
        return Piece(self.descriptor, start, end, self._tracker)

    def cut(self, size: int) -> list["Piece"]:
        return [self.part(start, min(start + size, self.end)) for start in range(self.start, self.end, size)]

    def join(self, pieces: Sequence["Piece"]) -> None:
        """Take on the checksum of the pieces that it was cut into."""
        self.adler32 = checksum.join_all((piece.adler32, piece.end - piece.start) for piece in pieces)


class Reading(Protocol):
    """One open file."""

    async def read(self, piece: Piece) -> None:
        """Write what follows the piece's offset; fewer bytes are no error.

        A server that knows no ranges sends all of the file, and the piece then grows to hold it.
        """

    async def checksum(self) -> Checksum | None:
        """What the server says that the file has. Asked after the reading."""


class Store(ABC):
    atomic = False
    """A file is never changed in place, and a reading is of one version."""
    range_bytes = RANGE_BYTES

    @abstractmethod
    async def stat(self, url: str) -> Node: ...

    @abstractmethod
    def scan(self, url: str) -> AsyncIterator[Node]:
        """All that a directory holds."""

    @abstractmethod
    def open(self, url: str, item: Item) -> AbstractAsyncContextManager[Reading]: ...

    @abstractmethod
    async def prove(self, url: str, item: Item) -> None:
        """Raise unless the user may read the file's data."""

    @abstractmethod
    async def make_directory(self, url: str) -> None:
        """Its parent exists. It is no error if it does too."""

    @abstractmethod
    async def stage(self, url: str, local: Piece, token: str, note: Note) -> None:
        """Upload a file, and verify it, out of sight of its URL. Note how to find it before it takes any room."""

    @abstractmethod
    async def publish(self, url: str, size: int, notes: dict[str, str], replace: bool = True) -> None:
        """Put a staged file at its URL. Safe to repeat."""

    @abstractmethod
    async def abandon(self, url: str, notes: dict[str, str]) -> None:
        """Remove a staged file, if it is still there."""

    async def withdraw(self, url: str, size: int, notes: dict[str, str]) -> None:  # noqa: B027
        """Remove a published file, if it is certain to be the one that was staged."""

    async def check_name(self, url: str) -> None:  # noqa: B027
        """Raise if the server would take the URL for another."""

    async def stream(self, url: str, piece: Piece) -> Checksum | None:
        """Write a file whose size `stat` does not give."""
        raise StagerError(Cause.IO, f"the server gives no size for {url}; tell its admin")

    async def door_for(self, size_bytes: int) -> "Store":
        """The store through which to upload this much."""
        return self

    async def recall(self, files: Sequence[str]) -> list[str]:
        """Ask for offline files, and return tickets. With none, reading them is what brings them online."""
        return []

    async def pending(self, ticket: str) -> int:
        """How many of the ticket's files are yet to come. Raises if one never will."""
        return 0

    async def release(self, ticket: str) -> None:  # noqa: B027
        """The ticket's files are no longer needed online. Safe to repeat."""

    async def make_parents(self, url: str) -> None:
        """For a place whose root is not known. What is denied may exist; if not, the upload into it fails."""
        parent = os.path.dirname(url)
        try:
            await self.make_directory(parent)
        except StagerError as error:
            if error.cause in (Cause.NOT_FOUND, Cause.CONFLICT) and urls.split(parent)[1].count("/") > 1:
                await self.make_parents(parent)
                await self.make_directory(parent)
            elif error.cause is not Cause.DENIED:
                raise

    async def find(self, url: str) -> Node | None:
        with tolerating(Cause.NOT_FOUND):
            return await self.stat(url)
        return None
