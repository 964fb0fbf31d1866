"""Measuring and deleting trees of any depth, never through a link or into a mount."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from stager.errors import Cause, StagerError
from stager.model.paths import within
from stager.system import mounts

_DIRECTORY = os.O_DIRECTORY | os.O_NOFOLLOW


def path_of(descriptor: int) -> bytes:
    return os.readlink(b"/proc/self/fd/%d" % descriptor)


@contextmanager
def opened(path: str | bytes, dir_fd: int | None = None, flags: int = os.O_RDONLY) -> Iterator[int]:
    descriptor = os.open(path, flags | _DIRECTORY, dir_fd=dir_fd)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _force_open(name: str, dir_fd: int) -> int:
    """Open one's own directory even if a job left it read-only or closed."""
    with opened(name, dir_fd, os.O_PATH) as handle:
        mode = stat.S_IMODE(os.fstat(handle).st_mode)
        if mode & 0o700 != 0o700:
            os.chmod(f"/proc/self/fd/{handle}", mode | 0o700)
        return os.open(".", os.O_RDONLY, dir_fd=handle)


def contents(name: str, dir_fd: int) -> Iterator[tuple[int, os.DirEntry[str]]]:
    """Everything below a directory, children before their parent, each with its parent's descriptor."""
    stack: list[tuple[int, list[os.DirEntry[str]], os.DirEntry[str] | None]] = []

    def enter(child: str, parent: int, entry: os.DirEntry[str] | None) -> None:
        descriptor = _force_open(child, parent)
        stack.append((descriptor, [], entry))
        stack[-1][1].extend(os.scandir(descriptor))

    try:
        enter(name, dir_fd, None)
        _refuse_mounts(path_of(stack[0][0]))
        while stack:
            descriptor, entries, own_entry = stack[-1]
            if not entries:
                os.close(stack.pop()[0])
                if own_entry:
                    yield stack[-1][0], own_entry
            elif (entry := entries.pop()).is_dir(follow_symlinks=False):
                enter(entry.name, descriptor, entry)
            else:
                yield descriptor, entry
    finally:
        for descriptor, _, _ in stack:
            os.close(descriptor)


def _refuse_mounts(directory: bytes) -> None:
    for mount in mounts.table():
        if within(mount.point, directory):
            raise StagerError(Cause.CONFLICT, f"{os.fsdecode(mount.point)} is a mount point; unmount it")


def empty(name: str, dir_fd: int) -> None:
    for parent, entry in contents(name, dir_fd):
        with suppress(FileNotFoundError):
            (os.rmdir if entry.is_dir(follow_symlinks=False) else os.unlink)(entry.name, dir_fd=parent)


def remove(name: str, dir_fd: int) -> None:
    """Remove a file, link or tree. It is no error if there is none."""
    try:
        mode = os.lstat(name, dir_fd=dir_fd).st_mode
    except FileNotFoundError:
        return
    if stat.S_ISDIR(mode):
        empty(name, dir_fd)
        os.rmdir(name, dir_fd=dir_fd)
    else:
        os.unlink(name, dir_fd=dir_fd)
