"""Writing outputs, as the user.

Every file is first written and synced under a temporary name beside its final one, where it
takes that directory's group, ACL and layout. Only when all of an output is written does any
of it get its name. A mover that lost its lease can therefore add temporary files, and no more.
"""

import errno
import os
import stat
from collections.abc import Iterable, Sequence
from contextlib import suppress

from stager.errors import Cause, StagerError, from_os, refusal
from stager.model.endpoints import Mounted
from stager.model.manifest import CONTENT, DIRECTORY, LINK, Item
from stager.model.paths import ancestors, within
from stager.model.request import Output
from stager.sources.contract import Emit, Tracker, removed, temporary_name, temporary_prefix
from stager.sources.posix.copy import copy_files
from stager.system import durable, files, identity
from stager.system.crew import Crew

_CHECKED_AT_ONCE = 10_000


def _sync(directory: bytes) -> None:
    identity.be_user()
    # A drop box can be written to but not opened.
    with suppress(PermissionError):
        durable.sync_directory(directory)


class _TemporaryFiles:
    def __init__(self, token: str) -> None:
        self._token = token

    def describe(self, item: Item) -> str:
        return os.fsdecode(item.path)

    def create(self, item: Item) -> int:
        return files.create(temporary_name(item.path, self._token), item.mode)

    def finish(self, item: Item, descriptor: int, checksum: bytes) -> None:
        identity.be_user()
        files.complete(item, descriptor)
        if os.fstat(descriptor).st_size != item.size:
            raise OSError(errno.EIO, "the copy has the wrong size")


class Destination:
    keeps_links = True

    def __init__(self, endpoint: Mounted) -> None:
        self.endpoint = endpoint

    def probe(self, output: Output) -> str:
        identity.be_user()
        path = self._allowed(os.fsencode(output.destination.path))
        for existing in ancestors(path):
            try:
                is_directory = stat.S_ISDIR(os.stat(existing).st_mode)
                break
            except FileNotFoundError:
                continue
            except OSError as error:
                raise from_os(error, "write", path) from None
        if not is_directory and output.into:
            raise refusal(errno.ENOTDIR, "write into", path)
        directory = existing if is_directory else os.path.dirname(existing)
        if not os.access(directory, os.W_OK | os.X_OK):
            raise refusal(errno.EACCES, "write in" if path == directory else f"write {os.fsdecode(path)} in", directory)
        return os.fsdecode(path)

    def _allowed(self, path: bytes) -> bytes:
        real = os.path.realpath(path)
        areas = [(area, True) for area in self.endpoint.writable] + [(area, False) for area in self.endpoint.closed]
        resolved = [(os.path.realpath(os.fsencode(area)), writable) for area, writable in areas]
        holders = [(-len(area), writable) for area, writable in resolved if within(real, area)]
        if not holders or not min(holders)[1]:
            leads = f"leads to {os.fsdecode(real)}," if real != path else "is"
            raise StagerError(
                Cause.NOT_ALLOWED,
                f"{os.fsdecode(path)} {leads} outside the places that jobs may write to; choose another destination",
            )
        return real

    def make_way(self, items: Iterable[Item], replace: bool) -> list[Item]:
        identity.be_user()
        made: dict[bytes, Item] = {}
        present: set[bytes] = set()
        unchecked: list[Item] = []

        def check(item: Item) -> None:
            identity.be_user()
            self._check_replaceable(item, replace)

        for item in items:
            parent = os.path.dirname(item.path)
            try:
                if parent not in made and parent not in present:
                    self._make_parents(parent, item.mode)
                    present.add(parent)
                if item.kind == DIRECTORY:
                    if self._make_directory(item.path, item.mode):
                        made[item.path] = item
                elif parent not in made:
                    unchecked.append(item)
            except OSError as error:
                raise from_os(error, "create", error.filename or item.path) from None
            if len(unchecked) == _CHECKED_AT_ONCE:
                Crew(check).run(unchecked)
                unchecked.clear()
        Crew(check).run(unchecked)
        Crew(_sync).run({os.path.dirname(path) for path in made})
        return list(made.values())

    def _make_parents(self, directory: bytes, like_mode: int) -> None:
        """Whoever may read the output may enter them: that is all there is to know of the job's umask."""
        missing = [path for path in ancestors(directory) if not os.path.lexists(path)]
        for path in reversed(missing):
            self._make_directory(path, like_mode & 0o066 | (like_mode & 0o044) >> 2)
            _sync(os.path.dirname(path))

    def _make_directory(self, path: bytes, mode: int) -> bool:
        try:
            os.mkdir(path, mode | 0o700)
        except FileExistsError:
            if not os.path.isdir(self._allowed(path)):
                raise StagerError(
                    Cause.CONFLICT, f"{os.fsdecode(path)} exists and is no directory; move it away"
                ) from None
            return False
        return True

    def _check_replaceable(self, item: Item, replace: bool) -> None:
        try:
            mode = os.lstat(item.path).st_mode
        except FileNotFoundError:
            return
        except OSError as error:
            raise from_os(error, "write", item.path) from None
        path = os.fsdecode(item.path)
        if stat.S_ISDIR(mode):
            raise StagerError(Cause.CONFLICT, f"{path} is a directory, not a file; move it away, or use into=")
        if not replace:
            raise StagerError(Cause.CONFLICT, f"{path} exists; choose a new or empty directory")
        if not stat.S_ISREG(mode) and not stat.S_ISLNK(mode):
            raise StagerError(Cause.CONFLICT, f"{path} is a pipe, socket or device; choose another destination")

    def write(self, items: Sequence[Item], token: str, tracker: Tracker, journal: Emit) -> None:
        identity.be_user()
        for item in items:
            if item.kind == LINK:
                try:
                    files.create_link(item, temporary_name(item.path, token))
                except OSError as error:
                    raise from_os(error, "write", item.path) from None
        copy_files([item for item in items if item.kind in CONTENT], _TemporaryFiles(token), tracker)

    def commit(self, items: Sequence[Item], token: str) -> None:
        def rename(item: Item) -> None:
            identity.be_user()
            try:
                os.rename(temporary_name(item.path, token), item.path)
            except OSError as error:
                if error.errno != errno.ENOENT:
                    raise from_os(error, "replace", item.path) from None
                if not _in_place(item):
                    raise removed(os.fsdecode(item.path)) from None

        written = [item for item in items if item.kind != DIRECTORY]
        Crew(rename).run(written)
        Crew(_sync).run({item.path.rpartition(b"/")[0] or b"/" for item in written})

    def finish(self, directories: Sequence[Item]) -> None:
        def stamp(item: Item) -> None:
            identity.be_user()
            files.stamp(item, item.path)

        Crew(stamp).run(directories)

    def sweep(self, items: Iterable[Item], token_prefix: str) -> None:
        identity.be_user()
        for directory in {os.path.dirname(item.path) for item in items if item.kind != DIRECTORY}:
            with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
                for name in os.listdir(directory):
                    if name.startswith(temporary_prefix(token_prefix)):
                        os.unlink(os.path.join(directory, name))


def _in_place(item: Item) -> bool:
    """Whether an earlier commit, whose report was lost, renamed the item."""
    with suppress(OSError):
        status = os.lstat(item.path)
        return status.st_mtime_ns == item.mtime_ns and (item.kind == LINK or status.st_size == item.size)
    return False
