"""Opening a file as the user, and making sure that it stays the version that was listed."""

import errno
import os

from stager.errors import StagerError, from_os
from stager.model.manifest import Item
from stager.sources import versions
from stager.sources.contract import changed
from stager.system import identity, mounts

# O_NONBLOCK, so that a pipe swapped in for a file cannot hold a thread.
_READ = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
_SWAPPED = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENXIO, errno.ESTALE)


def version_of(status: os.stat_result) -> bytes:
    return b"%x.%x" % (status.st_ctime_ns, status.st_ino)


class OpenFile:
    def __init__(self, item: Item) -> None:
        self.descriptor = -1
        self._item = item
        self._path = item.origin or item.path
        self._cached = False

    def open(self) -> None:
        identity.be_user()
        try:
            self.descriptor = os.open(self._path, _READ)
            status = os.fstat(self.descriptor)
        except OSError as error:
            raise self.error(error) from None
        self._cached = mounts.trusted(status.st_dev).caches
        self._compare(status)

    def check(self) -> None:
        """After reading."""
        try:
            if self._cached:
                mounts.refresh(b"", self.descriptor)
            self._compare(os.fstat(self.descriptor))
            # Some file systems call a file empty until it is read.
            if not self._item.size and os.pread(self.descriptor, 1, 0):
                raise self.changed()
        except OSError as error:
            raise self.error(error) from None

    def _compare(self, status: os.stat_result) -> None:
        item = self._item
        if (status.st_size, status.st_mtime_ns, version_of(status)) != (
            item.size,
            item.mtime_ns,
            versions.bare(item.version),
        ):
            raise self.changed()

    def close(self) -> None:
        if self.descriptor >= 0:
            os.close(self.descriptor)

    def changed(self) -> StagerError:
        return changed(os.fsdecode(self._path))

    def error(self, error: OSError) -> StagerError:
        return self.changed() if error.errno in _SWAPPED else from_os(error, "read", self._path)
