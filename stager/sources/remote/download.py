"""Copying one file from a store: small ones whole, large ones in ranges, and all of them verified."""

import os
from functools import partial

from stager.errors import Cause, StagerError
from stager.model.manifest import NO_TIME, Item, parse_notes
from stager.sources import versions
from stager.sources.contract import changed
from stager.sources.remote import checksums
from stager.sources.remote.checksums import ADLER32
from stager.sources.remote.pace import Blocking, each, in_thread
from stager.sources.remote.store import Piece, Reading, Store
from stager.sources.remote.walk import version_of
from stager.system import identity

SMALL_BYTES = 1024**2
_RANGES_AT_ONCE = 32


async def download(store: Store, url: str, item: Item, whole: Piece, blocking: Blocking) -> None:
    """Fill the piece. Raises OSError if it cannot be written."""
    notes = parse_notes(item.notes)
    expected = checksums.cheapest(notes) if notes else None
    if spooled := dict(notes).get("spooled"):
        await in_thread(partial(_copy_spooled, spooled, whole))
    else:
        async with store.open(url, item) as reading:
            try:
                await _read(reading, url, whole, store.range_bytes if _has_validator(item) else None)
            except OverflowError:
                raise changed(url) from None
            expected = expected or await reading.checksum()
    if expected:
        compare = partial(checksums.compare, expected, whole.descriptor, item.size, whole.adler32, url)
        await blocking(compare, lengthy=expected.algorithm != ADLER32 and item.size > SMALL_BYTES)
    elif not store.atomic and _has_validator(item):
        node = await store.stat(url)
        if (node.size, node.mtime_ns, version_of(node)) != (item.size, item.mtime_ns, versions.bare(item.version)):
            raise changed(url)


def _has_validator(item: Item) -> bool:
    return item.mtime_ns != NO_TIME or bool(versions.bare(item.version))


async def _read(reading: Reading, url: str, whole: Piece, range_bytes: int | None) -> None:
    """Without `range_bytes` it takes one request, as nothing would show that two were of one version."""

    async def fill(piece: Piece) -> None:
        while True:
            before = piece.offset
            try:
                await reading.read(piece)
            except StagerError as error:
                # A connection that broke after some bytes is resumed. One that gave none has failed.
                if error.cause is not Cause.IO or piece.offset == before or not range_bytes:
                    raise
            if piece.offset == piece.end:
                return
            if piece.offset == before or not range_bytes:
                raise StagerError(Cause.IO, f"{url} ends after {piece.offset} of its {size} bytes; tell its admin")

    size = whole.end
    if not range_bytes or size <= range_bytes:
        await fill(whole)
        return
    # The first range goes alone, to learn whether the server knows ranges.
    first = whole.part(0, SMALL_BYTES)
    await fill(first)
    rest = whole.part(first.end, size).cut(range_bytes)
    await each(rest, fill, _RANGES_AT_ONCE)
    whole.join([first, *rest])


def _copy_spooled(path: str, whole: Piece) -> None:
    identity.be_service()
    with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW), "rb") as file:
        while data := file.read(SMALL_BYTES):
            whole.write(data)
