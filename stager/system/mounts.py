"""What is mounted where, and how far to trust it."""

import ctypes
import os
import re
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from stager.errors import Cause, StagerError
from stager.system import identity

_OCTAL = re.compile(rb"\\([0-7]{3})")
_OWNER = re.compile(rb"(?:^|,)user_id=(\d+)")
_AT_SYMLINK_NOFOLLOW, _AT_EMPTY_PATH, _AT_STATX_FORCE_SYNC = 0x100, 0x1000, 0x2000
_STATX_BASIC_STATS = 0x7FF
_AT_FDCWD = -100

_statx = ctypes.CDLL(None).statx
_ignored = ctypes.create_string_buffer(256)


class Mount(NamedTuple):
    device: int = 0
    point: bytes = b""
    kind: bytes = b""
    owner: int = 0

    @property
    def lists_stale(self) -> bool:
        """Whether even a fresh listing may come with old attributes."""
        return self.kind.startswith((b"nfs", b"cifs", b"smb"))

    @property
    def caches(self) -> bool:
        return self.lists_stale or self.kind.startswith(b"fuse")


def _unescape(field: bytes) -> bytes:
    return _OCTAL.sub(lambda match: bytes([int(match[1], 8)]), field)


def table() -> list[Mount]:
    mounts = []
    for line in Path("/proc/self/mountinfo").read_bytes().split(b"\n")[:-1]:
        fields = line.split(b" ")
        kind, _, options = fields[fields.index(b"-", 6) + 1 :]
        owner = _OWNER.search(options) if kind.startswith(b"fuse") else None
        device = os.makedev(*map(int, fields[2].split(b":")))
        mounts.append(Mount(device, _unescape(fields[4]), kind, int(owner[1]) if owner else 0))
    return mounts


@cache
def trusted(device: int) -> Mount:
    """The mount of a device, unless a user made it: their own FUSE server could fake any version."""
    mount = next((mount for mount in table() if mount.device == device), Mount())
    if mount.owner not in (0, identity.service_uid()):
        raise StagerError(
            Cause.NOT_ALLOWED,
            f"{os.fsdecode(mount.point)} was mounted by a user; stage from the site's own file systems",
        )
    return mount


def refresh(name: bytes, dir_fd: int = _AT_FDCWD) -> None:
    """Make the next stat() show what the server knows. An error shows in that stat() too."""
    flags = _AT_SYMLINK_NOFOLLOW | _AT_EMPTY_PATH | _AT_STATX_FORCE_SYNC
    _statx(dir_fd, name, flags, _STATX_BASIC_STATS, _ignored)


def in_fstab(path: bytes) -> bool:
    with suppress(OSError):
        rows = (line.split() for line in Path("/etc/fstab").read_bytes().splitlines())
        return any(len(row) > 1 and row[0][:1] != b"#" and _unescape(row[1]).rstrip(b"/") == path for row in rows)
    return False
