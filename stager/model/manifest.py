"""Manifests: sorted files of names and versions, one item a line.

A line is NUL-separated fields with the path first, so lines sort, merge and hash as plain bytes
and a directory precedes its contents. Everything before the last field, the notes, is the
item's identity: two manifests that hold the same identity hold the same content.
"""

import heapq
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from stager.model.usage import BLOCK_BYTES, Usage

FILE, SPARSE, DIRECTORY, LINK = b"f", b"s", b"d", b"l"
CONTENT = (FILE, SPARSE)
NO_TIME = -1
"""For the modification time of what a source has none for."""

Span = tuple[int, int]
"""The byte offsets at which a run of lines starts and ends."""

_ESCAPE = re.compile(rb"\\(.)")
_ENTRY_OVERHEAD = Usage(8 * BLOCK_BYTES, 8)
_READ_AT_ONCE_BYTES = 64 * 1024


class Item(NamedTuple):
    path: bytes
    kind: bytes
    mode: int
    size: int
    mtime_ns: int
    version: bytes
    """Opaque to all but the source."""
    origin: bytes = b""
    """A link's target; for a file, where to read it if not at `path`."""
    notes: bytes = b""
    """`NAME:VALUE` words. A walk notes what a source needs to fetch the file, and an entry its checksum."""


def format_notes(notes: Iterable[tuple[str, str]]) -> bytes:
    return os.fsencode(" ".join(f"{name}:{value.replace('%', '%25').replace(' ', '%20')}" for name, value in notes))


def parse_notes(notes: bytes) -> list[tuple[str, str]]:
    words = (word.partition(":") for word in os.fsdecode(notes).split(" ") if word)
    return [(name, value.replace("%20", " ").replace("%25", "%")) for name, _, value in words]


def format_item(item: Item) -> bytes:
    line = b"%b\0%b\0%d\0%d\0%d\0%b\0%b\0%b" % item
    return line.replace(b"\\", b"\\\\").replace(b"\n", b"\\n") + b"\n"


def parse_item(line: bytes) -> Item:
    line = line[:-1]
    if b"\\" in line:
        line = _ESCAPE.sub(lambda match: b"\n" if match[1] == b"n" else match[1], line)
    path, kind, mode, size, mtime_ns, version, origin, notes = line.split(b"\0")
    return Item(path, kind, int(mode), int(size), int(mtime_ns), version, origin, notes)


def identity(line: bytes) -> bytes:
    return line[: line.rindex(b"\0")]


def read_lines(path: str) -> Iterator[bytes]:
    with open(path, "rb") as file:
        if os.fstat(file.fileno()).st_size > _READ_AT_ONCE_BYTES:
            yield from file
            return
        # A family may merge thousands of small manifests: those hold no descriptor meanwhile.
        lines = file.readlines()
    yield from lines


def lines_if_any(path: str) -> Iterator[bytes]:
    with suppress(FileNotFoundError):
        yield from read_lines(path)


def read_span(path: str, span: Span) -> list[bytes]:
    with open(path, "rb") as file:
        file.seek(span[0])
        return file.readlines(span[1] - span[0] - 1)


def with_first_holder(manifests: Sequence[Iterable[bytes]]) -> Iterator[tuple[int, bytes, int, bytes]]:
    """Yield (manifest, line, the first manifest that holds that identity, its line), in path order."""
    if len(manifests) == 1:
        yield from ((0, line, 0, line) for line in manifests[0])
        return

    def keyed(index: int) -> Iterator[tuple[bytes, int, bytes]]:
        return ((identity(line), index, line) for line in manifests[index])

    previous, first_index, first_line = b"", 0, b""
    for name, index, line in heapq.merge(*map(keyed, range(len(manifests)))):
        if name != previous:
            previous, first_index, first_line = name, index, line
        yield index, line, first_index, first_line


class Totals:
    """Adds up what one manifest holds, and what it costs on a tier."""

    def __init__(self) -> None:
        self.content_bytes = self.content_files = 0
        self._bytes = self._files = 0

    def add(self, line: bytes, shared: bool = False) -> bytes:
        """Count a line, and return its kind."""
        _, kind, _, digits, _ = line.split(b"\0", 4)
        # While it is built, an entry holds each line three times: planned, done and in its manifest.
        self._bytes += 2 * (kept := line.rindex(b"\0") + 24) + max(kept, len(line))
        if kind not in CONTENT:
            self._bytes += BLOCK_BYTES
            self._files += 1
        elif not shared:
            size = int(digits)
            self._bytes += size + -size % BLOCK_BYTES
            self._files += 1
            self.content_bytes += size
            self.content_files += 1
        return kind

    @property
    def content(self) -> Usage:
        return Usage(self.content_bytes, self.content_files)

    @property
    def charge(self) -> Usage:
        return Usage(self._bytes, self._files) + _ENTRY_OVERHEAD


def tally(manifests: Sequence[Iterable[bytes]]) -> list[Usage]:
    """Each manifest's charge, counting a shared file for its first holder only. The sum is the union."""
    totals = [Totals() for _ in manifests]
    for index, line, first, _ in with_first_holder(manifests):
        totals[index].add(line, shared=first != index)
    return [total.charge for total in totals]
