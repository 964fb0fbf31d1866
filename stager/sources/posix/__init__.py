"""Mounted file systems."""

import os
from collections.abc import Sequence

from stager.errors import Cause, StagerError
from stager.model.manifest import Item
from stager.sources.contract import Emit, Sink, Tracker, Walked
from stager.sources.posix.copy import copy_files
from stager.sources.posix.destination import Destination
from stager.sources.posix.walk import Walker
from stager.system import identity, mounts


class PosixSource(Destination):
    def check_up(self) -> bool:
        identity.be_user()
        root = os.path.realpath(os.fsencode(self.endpoint.root))
        try:
            with os.scandir(root) as listing:
                bare = next(listing, None) is None
        except PermissionError:
            bare = False
        except OSError as error:
            raise self._outage(error.strerror) from None
        mounted = any(mount.point == root for mount in mounts.table())
        if bare and not mounted and (self.endpoint.was_mounted or mounts.in_fstab(root)):
            raise self._outage("not mounted")
        return mounted

    def _outage(self, why: str | None) -> StagerError:
        return StagerError(Cause.OUTAGE, f"source {self.endpoint.name} is away: {self.endpoint.root}: {why}")

    def walk(self, path: str, emit: Emit, spool: str) -> Walked:
        walker = Walker(emit, self.endpoint.readable)
        root = walker.resolve(os.fsencode(path))
        walker.walk([(root, root)])
        return Walked(os.fsdecode(root), os.path.join(os.fsdecode(root), ""), walker.settling.settled_at)

    def read(self, items: Sequence[Item], sink: Sink, tracker: Tracker) -> None:
        copy_files(items, sink, tracker)
