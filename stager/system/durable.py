"""Putting things in place so that a crash shows all of them or nothing."""

import os
from collections.abc import Iterable
from typing import AnyStr


def sync_directory(path: AnyStr) -> None:
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def publish(temporary: str, final: str) -> None:
    """Rename something whose contents are already durable. The new name is durable on return."""
    os.rename(temporary, final)
    sync_directory(os.path.dirname(final) or ".")


def _temporary(path: str) -> str:
    return f"{path}.{os.urandom(6).hex()}.new"


def write_file(path: str, chunks: Iterable[bytes], mode: int = 0o600) -> None:
    temporary = _temporary(path)
    with open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
        try:
            file.writelines(chunks)
            file.flush()
            os.fsync(file.fileno())
        except BaseException:
            os.unlink(temporary)
            raise
    publish(temporary, path)


def write_link(path: str, target: str) -> None:
    temporary = _temporary(path)
    os.symlink(target, temporary)
    publish(temporary, path)
