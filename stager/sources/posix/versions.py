"""Telling one state of a file from the next by its metadata."""

import os

from stager.model.manifest import Item

SETTLE_NS = 2_000_000_000
"""How long a second write might leave the same ctime: whole-second time stamps, plus clock skew."""


def version(status: os.stat_result) -> bytes:
    return b"%x.%x" % (status.st_ctime_ns, status.st_ino)


def never_reused(version: bytes) -> bytes:
    """For a ctime in the future, which says nothing about later writes."""
    return version + b"~" + os.urandom(8).hex().encode()


def unchanged(item: Item, status: os.stat_result) -> bool:
    return (
        status.st_size == item.size
        and status.st_mtime_ns == item.mtime_ns
        and version(status) == item.version.partition(b"~")[0]
    )
