"""Every expected failure, with a stable id and what should happen next."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum


class Cause(StrEnum):
    BAD_INPUT = "bad-input"
    BAD_SETUP = "bad-setup"
    NOT_ALLOWED = "not-allowed"
    NOT_FOUND = "not-found"
    DENIED = "denied"
    CONFLICT = "conflict"
    NO_SPACE = "no-space"
    TIER_FULL = "tier-full"
    PARENT_FAILED = "parent-failed"
    JOB_FAILED = "job-failed"
    CHANGED = "changed"
    DAMAGED = "damaged"
    INTERRUPTED = "interrupted"
    IO = "io-error"
    OUTAGE = "outage"
    EXPIRED = "expired"
    INTERNAL = "internal"


TRANSIENT = frozenset({Cause.CHANGED, Cause.DAMAGED, Cause.INTERRUPTED, Cause.IO, Cause.OUTAGE, Cause.EXPIRED})
HOPELESS = frozenset({Cause.NO_SPACE, Cause.OUTAGE, Cause.EXPIRED})
"""When one file fails so, the others would too."""
EXIT_CODES = {Cause.BAD_INPUT: 2, Cause.JOB_FAILED: 3, Cause.OUTAGE: 69}

_BY_ERRNO = {
    errno.ENOENT: Cause.NOT_FOUND,
    errno.EACCES: Cause.DENIED,
    errno.EPERM: Cause.DENIED,
    errno.EROFS: Cause.DENIED,
    errno.ENOSPC: Cause.NO_SPACE,
    errno.EDQUOT: Cause.NO_SPACE,
    errno.EEXIST: Cause.CONFLICT,
    errno.EISDIR: Cause.CONFLICT,
    errno.ENOTDIR: Cause.CONFLICT,
    errno.ELOOP: Cause.BAD_INPUT,
    errno.ENAMETOOLONG: Cause.BAD_INPUT,
    errno.ENOTCONN: Cause.OUTAGE,
    errno.EHOSTDOWN: Cause.OUTAGE,
}


def printable(text: str | bytes) -> str:
    """Escape whatever could start a new log line or drive a terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in os.fsdecode(text))


class StagerError(Exception):
    """A failure whose message says what went wrong, where, and what to do. It is safe to print."""

    def __init__(self, cause: Cause, message: str, retry_after_s: float | None = None) -> None:
        self.cause = cause
        self.retry_after_s = retry_after_s
        self.message = printable(message)
        super().__init__(f"{cause}: {self.message}")

    @property
    def transient(self) -> bool:
        return self.cause in TRANSIENT


@contextmanager
def tolerating(cause: Cause) -> Iterator[None]:
    try:
        yield
    except StagerError as error:
        if error.cause is not cause:
            raise


def from_os(error: OSError, action: str, path: str | bytes) -> StagerError:
    cause = _BY_ERRNO.get(error.errno or 0, Cause.IO)
    return StagerError(cause, f"cannot {action} {os.fsdecode(path)}: {error.strerror}")


def refusal(code: int, action: str, path: str | bytes) -> StagerError:
    """The error that the system call would have given."""
    return from_os(OSError(code, os.strerror(code)), action, path)
