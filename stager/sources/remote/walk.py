"""Listing a file or tree on a store."""

import hashlib
import os
from collections import Counter

from stager.errors import Cause, StagerError
from stager.model import limits, urls
from stager.model.endpoints import Remote
from stager.model.manifest import DIRECTORY, FILE, NO_TIME, Item, format_notes
from stager.sources import versions
from stager.sources.contract import Emit, Tracker, Walked
from stager.sources.remote import checksums
from stager.sources.remote.bounds import refuse_if_guarded
from stager.sources.remote.pace import each
from stager.sources.remote.store import Node, Piece, Store
from stager.system import files, identity
from stager.units import format_size


def version_of(node: Node) -> bytes:
    return urls.escape(node.version).replace("~", "%7E").encode()


class Walker:
    def __init__(self, store: Store, endpoint: Remote, emit: Emit, spool: str) -> None:
        self._store = store
        self._endpoint = endpoint
        self._emit = emit
        self._spool = spool
        self._settling = versions.Settling()
        self._directories: list[str] = []
        self._whereabouts: Counter[str] = Counter()
        self._offline = self._spooled = self._spooled_bytes = 0

    async def walk(self, url: str) -> Walked:
        top = await self._store.stat(url)
        await self._add(top)
        while self._directories:
            level, self._directories = self._directories, []
            await each(level, self._scan, self._endpoint.streams)
        settled_at = self._settling.settled_at
        return Walked(
            url,
            url + "/",
            settled_at,
            top.readable or top.size is None,
            self._offline,
            whereabouts=dict(self._whereabouts),
        )

    async def _scan(self, directory: str) -> None:
        if len(os.fsencode(directory)) > limits.PATH_BYTES:
            raise StagerError(Cause.BAD_INPUT, f"{directory[:200]}... is too deep; is there a loop of links?")
        seen = set()
        async for node in self._store.scan(directory):
            try:
                urls.checked_name(node.url[len(directory) + 1 :])
                if node.url in seen:
                    raise ValueError
            except ValueError:
                raise StagerError(
                    Cause.CONFLICT,
                    f"{node.url} cannot be laid out as a file beside the others; rename it at the source",
                ) from None
            seen.add(node.url)
            refuse_if_guarded(self._endpoint, node.url)
            await self._store.check_name(node.url)
            await self._add(await self._store.stat(node.url) if node.size is None else node)

    async def _add(self, node: Node) -> None:
        path = os.fsencode(node.url)
        if node.directory:
            self._directories.append(node.url)
            self._emit(Item(path, DIRECTORY, 0o755, 0, node.mtime_ns, b""))
            return
        if node.size is None:
            self._emit(await self._download(node))
            return
        version = version_of(node)
        if node.mtime_ns != NO_TIME:
            version = version if self._store.atomic else self._settling.judge(version, node.mtime_ns)
        elif not version:
            version = versions.never_reused(version)
        notes = [node.checksum[:2]] if node.checksum else []
        if node.offline:
            self._offline += 1
            notes.append(("offline", ""))
        self._whereabouts.update(node.whereabouts)
        mode = 0o755 if node.executable else 0o644
        self._emit(Item(path, FILE, mode, node.size, node.mtime_ns, version, b"", format_notes(notes)))

    async def _download(self, node: Node) -> Item:
        """Room cannot be reserved for a file of unknown size, so it waits in the spool. Its content is its version."""
        self._spooled += 1
        path = f"{self._spool}.{self._spooled}"
        identity.be_service()
        with os.fdopen(files.create(os.fsencode(path), 0o600), "rb") as file:
            piece = Piece(file.fileno(), 0, limits.UNSIZED_BYTES - self._spooled_bytes, Tracker())
            try:
                theirs = await self._store.stream(node.url, piece)
            except OverflowError:
                raise StagerError(
                    Cause.BAD_INPUT,
                    f"the server gives no size for {node.url}, and such files may have "
                    f"{format_size(limits.UNSIZED_BYTES)} in all; stage it from another source",
                ) from None
            self._spooled_bytes += piece.offset
            if theirs:
                checksums.compare(theirs, file.fileno(), piece.offset, piece.adler32, node.url)
            os.fsync(file)
            version = hashlib.file_digest(file, "sha256").hexdigest().encode()
        notes = format_notes([("spooled", path), (checksums.ADLER32, f"{piece.adler32:08x}")])
        return Item(os.fsencode(node.url), FILE, 0o644, piece.offset, node.mtime_ns, version, b"", notes)
