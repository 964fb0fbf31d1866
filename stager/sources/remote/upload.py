"""Checking a destination on a store, clearing the way there, and uploading one file."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import groupby, takewhile

from stager.errors import Cause, StagerError, tolerating
from stager.model.endpoints import Remote
from stager.model.manifest import DIRECTORY, Item, format_notes
from stager.model.paths import ancestors, within
from stager.sources.contract import WRITTEN, Emit, Tracker
from stager.sources.posix.reading import OpenFile
from stager.sources.remote.pace import Blocking, each
from stager.sources.remote.store import Node, Piece, Store


class Destination:
    def __init__(self, store: Store, endpoint: Remote) -> None:
        self._store = store
        self._endpoint = endpoint

    def _above(self, url: str) -> Iterator[str]:
        """The URL and its parents, up to the source's root."""
        return takewhile(lambda parent: within(parent, self._endpoint.root), ancestors(url))

    async def _look(self, url: str) -> Node | None:
        """A credential may allow creating a file, yet not looking at it."""
        with tolerating(Cause.DENIED):
            return await self._store.find(url)
        return None

    async def _missing(self, directory: str) -> list[str]:
        """The directories to create for this one to exist, outermost first."""
        missing: list[str] = []
        for url in self._above(directory):
            if node := await self._look(url):
                _must_be_directory(node)
                break
            missing.insert(0, url)
        return missing

    async def _make(self, directories: Iterable[str]) -> None:
        for url in directories:
            # What is denied may exist. If not, the upload into it fails.
            with tolerating(Cause.DENIED):
                await self._store.make_directory(url)

    async def probe(self, url: str, into: bool) -> None:
        """Only a write shows whether the user may write. It goes where it need create no directory, if it can."""
        await self._store.check_name(url)
        node = await self._look(url)
        directory = url if into or url == self._endpoint.root or (node and node.directory) else os.path.dirname(url)
        missing = await self._missing(directory)
        if missing and missing[0] != self._endpoint.root:
            with tolerating(Cause.DENIED):
                await try_writing(self._store, os.path.dirname(missing[0]))
                return
        await self._make(missing)
        await try_writing(self._store, directory)

    async def make_way(self, items: Iterable[Item], replace: bool) -> None:
        directories, files = list[str](), list[str]()
        for item in items:
            url = os.fsdecode(item.path)
            if any(within(url, closed) for closed in self._endpoint.closed):
                raise StagerError(Cause.NOT_ALLOWED, f"{url} lies in another source; give it an out line of its own")
            (directories if item.kind == DIRECTORY else files).append(url)
        known, new = set(directories), set()
        for parent in {os.path.dirname(url) for url in (*directories, *files)} - known:
            await self._make(await self._missing(parent))

        async def make(url: str) -> None:
            await self._store.check_name(url)
            if os.path.dirname(url) not in new and (node := await self._look(url)):
                _must_be_directory(node)
            else:
                await self._make([url])
                new.add(url)

        async def check(url: str) -> None:
            await self._store.check_name(url)
            # A rescue may replace nothing, so it must be able to look.
            node = (
                await self._store.find(url)
                if not replace
                else os.path.dirname(url) not in new and await self._look(url)
            )
            if node and node.directory:
                raise StagerError(Cause.CONFLICT, f"{url} is a directory, not a file; move it away, or use into=")
            if node and not replace:
                raise StagerError(Cause.CONFLICT, f"{url} exists; choose a new or empty directory")

        for _, level in groupby(sorted(directories, key=_depth), _depth):
            await each(level, make, self._endpoint.streams)
        await each(files, check, self._endpoint.streams)


def _depth(url: str) -> int:
    return url.count("/")


def _must_be_directory(node: Node) -> None:
    if not node.directory:
        raise StagerError(Cause.CONFLICT, f"{node.url} exists and is no directory; move it away")


async def try_writing(store: Store, directory: str) -> None:
    url, notes = f"{directory}/.stager-probe", dict[str, str]()
    try:
        await store.stage(url, Piece(-1, 0, 0, Tracker()), os.urandom(8).hex(), notes.update)
    except StagerError as error:
        written = notes.get("temporary", url)
        raise StagerError(error.cause, error.message.replace(written, f"in {directory}"), error.retry_after_s) from None
    finally:
        with suppress(StagerError):
            if notes:
                await store.abandon(url, notes)


async def upload(
    store: Store,
    url: str,
    item: Item,
    token: str,
    tracker: Tracker,
    journal: Emit,
    blocking: Blocking,
    notes: dict[str, str],
) -> str:
    """Stage a local file, and return its Adler-32. The journal gets the notes, and all that publishing takes."""
    notes = {"url": url, **notes}

    def note(more: dict[str, str]) -> None:
        notes.update(more)
        journal(item._replace(notes=format_notes(notes.items())))

    file = OpenFile(item)
    try:
        await blocking(file.open)
        local = Piece(file.descriptor, 0, item.size, tracker)
        try:
            await store.stage(url, local, token, note)
        except OSError as error:
            raise file.error(error) from None
        finally:
            await blocking(file.check)
    finally:
        file.close()
    note({WRITTEN: f"{local.adler32:08x}"})
    return notes[WRITTEN]
