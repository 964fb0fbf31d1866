"""POSIX ACLs, in the form that the kernel takes as an extended attribute."""

import errno
import os
import struct
from collections.abc import Iterable

import xattr

from stager.errors import Cause, StagerError

ENTER, EVERYTHING = 0o1, 0o7

_ACCESS, _DEFAULT = "system.posix_acl_access", "system.posix_acl_default"
_VERSION = 2
_OWNER, _USER, _GROUP, _MASK, _OTHER = 0x01, 0x02, 0x04, 0x10, 0x20
_NOBODY = 0xFFFFFFFF


def admit(directory: str, uids: Iterable[int], rights: int = ENTER) -> None:
    """Let exactly these users, and the owner, into the directory."""
    guests = sorted(set(uids) - {os.stat(directory).st_uid})
    if not guests:
        os.chmod(directory, 0o700)
        _remove(directory, _ACCESS)
        return
    rows = [
        (_OWNER, EVERYTHING, _NOBODY),
        *((_USER, rights, uid) for uid in guests),
        (_GROUP, 0, _NOBODY),
        (_MASK, rights, _NOBODY),
        (_OTHER, 0, _NOBODY),
    ]
    value = struct.pack("<I", _VERSION) + b"".join(struct.pack("<HHI", *row) for row in rows)
    try:
        xattr.setxattr(directory, _ACCESS, value)
    except OSError as error:
        if error.errno == errno.ENOTSUP:
            raise StagerError(
                Cause.BAD_SETUP, f"{directory} has no POSIX ACLs; mount its file system with them"
            ) from None
        if error.errno in (errno.E2BIG, errno.ENOSPC):
            raise StagerError(
                Cause.OUTAGE, f"no room in the ACL of {directory} for {len(guests)} users at once"
            ) from None
        raise


def disinherit(directory: str, mode: int) -> None:
    """Leave the directory with its mode alone, whatever ACLs it took from its parent."""
    _remove(directory, _DEFAULT)
    _remove(directory, _ACCESS)
    os.chmod(directory, mode)


def _remove(directory: str, name: str) -> None:
    try:
        xattr.removexattr(directory, name)
    except OSError as error:
        if error.errno not in (errno.ENODATA, errno.ENOTSUP):
            raise
