"""Listing a tree as the user: one pass gives both the versions and the permission to read them."""

import errno
import os
import stat
from collections.abc import Collection, Iterable
from enum import Enum, auto
from typing import NamedTuple

from stager.errors import Cause, StagerError, from_os, refusal
from stager.model.manifest import DIRECTORY, FILE, LINK, SPARSE, Item
from stager.model.paths import ancestors, within
from stager.sources.contract import Emit
from stager.sources.posix.reading import version_of
from stager.sources.versions import Settling
from stager.system import identity, mounts, trees
from stager.system.crew import Crew

_NAMES_AT_ONCE = 256
_MOST_LINKS_DEEP = 40


class Links(Enum):
    """Which links stay links. The others are replaced by what they point to."""

    NONE = auto()
    INSIDE = auto()
    """Those that stay inside the tree, or dangle."""
    UNFOLLOWABLE = auto()
    """Those too that would otherwise be an error."""


class _Place(NamedTuple):
    real: bytes
    """Where it is, with no link on the way."""
    shown: bytes
    """Its path in the manifest."""
    tops: tuple[tuple[bytes, bytes], ...]
    """The real and shown path of the root, and of each tree that a link has led into since."""

    def child(self, name: bytes) -> "_Place":
        return _Place(os.path.join(self.real, name), os.path.join(self.shown, name), self.tops)


class Walker:
    """Pipes, sockets and devices hold no data and are left out. So is what vanishes meanwhile."""

    def __init__(
        self, emit: Emit, readable: Iterable[str], skip: Collection[bytes] = (), links: Links = Links.INSIDE
    ) -> None:
        identity.be_user()
        self._emit = emit
        self._readable = [os.path.realpath(os.fsencode(area)) for area in readable]
        self._skip = skip
        self._links = links
        self._crew: Crew[tuple[_Place, list[str] | None]] = Crew(self._visit)
        self.settling = Settling()

    def resolve(self, path: bytes) -> bytes:
        try:
            real = os.path.realpath(path, strict=True)
        except OSError as error:
            raise from_os(error, "read", path) from None
        if not any(within(real, area) for area in self._readable):
            raise StagerError(
                Cause.NOT_ALLOWED,
                f"{os.fsdecode(path)} leads to {os.fsdecode(real)}, outside the places that jobs may read from; "
                "remove the link, or put a copy in its place",
            )
        return real

    def walk(self, roots: Iterable[tuple[bytes, bytes]]) -> None:
        """Walk each (resolved path, path to show it under)."""
        for real, shown in roots:
            if not self._add_top(_Place(real, shown, ())):
                raise StagerError(Cause.BAD_INPUT, f"{os.fsdecode(real)} is no file or directory; name one that is")
        self._crew.run(())

    def add_other(self, path: bytes, shown: bytes) -> None:
        """Keep a link that dangles, and leave out a pipe, socket or device."""
        if stat.S_ISLNK((status := os.lstat(path)).st_mode):
            self._add_link(_Place(path, shown, ()), os.readlink(path), status)

    def _add_top(self, place: _Place) -> bool:
        mounts.refresh(place.real)
        try:
            status = os.lstat(place.real)
        except OSError as error:
            raise from_os(error, "read", place.real) from None
        if stat.S_ISREG(status.st_mode):
            self._add_file(place.real, place.shown, status, os.access(place.real, os.R_OK))
        elif stat.S_ISDIR(status.st_mode):
            self._crew.add((place._replace(tops=(*place.tops, (place.real, place.shown))), None))
        return stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode)

    def _visit(self, work: tuple[_Place, list[str] | None]) -> None:
        identity.be_user()
        place, names = work
        try:
            with trees.opened(place.real) as directory:
                if trees.path_of(directory) != place.real:
                    raise StagerError(Cause.CHANGED, f"{os.fsdecode(place.real)} moved while it was listed")
                status = os.fstat(directory)
                stale = mounts.trusted(status.st_dev).lists_stale
                if names is None:
                    mode = status.st_mode & 0o777
                    self._emit(Item(place.shown, DIRECTORY, mode, 0, status.st_mtime_ns, b""))
                    names = os.listdir(directory)
                    for start in range(_NAMES_AT_ONCE, len(names), _NAMES_AT_ONCE):
                        self._crew.add((place, names[start : start + _NAMES_AT_ONCE]))
                self._add_names(place, directory, names[:_NAMES_AT_ONCE], stale)
        except (FileNotFoundError, NotADirectoryError):
            raise StagerError(Cause.CHANGED, f"{os.fsdecode(place.real)} changed while it was listed") from None
        except OSError as error:
            raise from_os(error, "list", place.real) from None

    def _add_names(self, place: _Place, directory: int, names: list[str], stale: bool) -> None:
        real, shown, _ = place.child(b"")
        for name in map(os.fsencode, names):
            if stale:
                mounts.refresh(name, directory)
            try:
                status = os.lstat(name, dir_fd=directory)
            except FileNotFoundError:
                continue
            if stat.S_ISREG(status.st_mode):
                self._add_file(real + name, shown + name, status, os.access(name, os.R_OK, dir_fd=directory))
            elif stat.S_ISDIR(status.st_mode):
                self._crew.add((place.child(name), None))
            elif stat.S_ISLNK(status.st_mode) and real + name not in self._skip:
                self._add_link(place.child(name), os.readlink(name, dir_fd=directory), status)

    def _add_file(self, real: bytes, shown: bytes, status: os.stat_result, readable: bool) -> None:
        if not readable:
            try:
                os.lstat(real)
            except FileNotFoundError:
                return
            raise refusal(errno.EACCES, "read", real)
        mounts.trusted(status.st_dev)
        version = self.settling.judge(version_of(status), status.st_ctime_ns)
        kind = SPARSE if status.st_blocks * 512 < status.st_size else FILE
        origin = b"" if real == shown else real
        self._emit(Item(shown, kind, status.st_mode & 0o777, status.st_size, status.st_mtime_ns, version, origin))

    def _add_link(self, place: _Place, target: bytes, status: os.stat_result) -> None:
        if self._links is Links.NONE:
            self._replace(place)
            return
        kept = target if place.tops and self._stays_inside(place, target) else self._redirect(place, target)
        if kept is not None:
            self._emit(Item(place.shown, LINK, 0o777, 0, status.st_mtime_ns, b"", kept))

    def _replace(self, place: _Place) -> None:
        real = os.path.realpath(place.real)
        above = (place.real, *(top for top, _ in place.tops))
        if not os.path.exists(real) or any(within(path, real) for path in above):
            raise StagerError(
                Cause.BAD_INPUT,
                f"the link {os.fsdecode(place.real)} dangles or loops, and the destination keeps no links; remove it",
            )
        self._follow(place)

    def _follow(self, place: _Place) -> None:
        if len(place.tops) > _MOST_LINKS_DEEP:
            raise refusal(errno.ELOOP, "follow", place.real)
        self._add_top(place._replace(real=self.resolve(place.real)))

    def _stays_inside(self, place: _Place, target: bytes) -> bool:
        """Whether the link, as it is written, names something in its own tree."""
        parts = [part for part in target.split(b"/") if part not in (b"", b".")]
        climbs = parts.count(b"..")
        depth = place.real[len(place.tops[-1][0]) :].lstrip(b"/").count(b"/")
        if os.path.isabs(target) or climbs > depth or b".." in parts[climbs:]:
            return False
        named = os.path.normpath(os.path.join(os.path.dirname(place.real), target))
        return not any(path in self._skip for path in ancestors(named))

    def _redirect(self, place: _Place, target: bytes) -> bytes | None:
        """The target for a link that leaves its tree, or None if what it points to took its place."""
        real = os.path.realpath(place.real)
        for real_top, shown_top in place.tops:
            if within(real, real_top):
                shown = os.path.join(shown_top, os.path.relpath(real, real_top))
                return os.path.relpath(shown, os.path.dirname(place.shown))
        try:
            os.stat(place.real)
        except OSError as error:
            if self._links is Links.UNFOLLOWABLE or error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
                return target
            raise from_os(error, "follow", place.real) from None
        try:
            self._follow(place)
        except StagerError:
            if self._links is Links.UNFOLLOWABLE:
                return target
            raise
        return None
