"""Creating the files and links that a manifest describes."""

import os

from stager.model.manifest import NO_TIME, SPARSE, Item


def create(path: bytes, mode: int) -> int:
    return os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, mode)


def stamp(item: Item, file: bytes | int) -> None:
    if item.mtime_ns != NO_TIME:
        os.utime(file, ns=(item.mtime_ns, item.mtime_ns))


def complete(item: Item, descriptor: int) -> None:
    """Set the length and time first, so that one fsync covers them and the data."""
    if item.kind == SPARSE:
        os.ftruncate(descriptor, item.size)
    stamp(item, descriptor)
    os.fsync(descriptor)


def create_link(item: Item, path: bytes) -> None:
    os.symlink(item.origin, path)
    os.utime(path, ns=(item.mtime_ns, item.mtime_ns), follow_symlinks=False)
