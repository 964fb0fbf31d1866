"""The copy path: small files whole, large ones in ranges, each checksummed while it is in the CPU's cache."""

import errno
import mmap
import os
import threading
from collections.abc import Iterator, Sequence
from itertools import chain, groupby, zip_longest

from zlib_ng.zlib_ng import adler32

from stager.errors import StagerError, from_os
from stager.model.manifest import SPARSE, Item
from stager.sources.contract import Sink, Tracker
from stager.sources.posix.reading import OpenFile
from stager.system import checksum
from stager.system.crew import Crew

RANGE_BYTES = 16 * 1024**2
_BUFFER_BYTES = 512 * 1024

_thread = threading.local()


def copy_files(items: Sequence[Item], sink: Sink, tracker: Tracker) -> None:
    large = [_LargeFile(item, sink, tracker) for item in items if item.size > RANGE_BYTES]
    small = [item for item in items if item.size <= RANGE_BYTES]

    def work(piece: Item | tuple[_LargeFile, int]) -> None:
        try:
            if isinstance(piece, Item):
                _copy_whole(piece, sink, tracker)
            else:
                piece[0].copy_range(piece[1])
        except StagerError as error:
            tracker.fail(error)

    crew = Crew(work, tracker.threads)
    ranges = ((file, start) for file in large for start in range(0, file.item.size, RANGE_BYTES))
    try:
        crew.run(chain(ranges, _interleaved(small)))
    finally:
        tracker.threads = crew.threads


def _interleaved(items: list[Item]) -> Iterator[Item]:
    """Take directories in turn: file systems lock a directory for each lookup and create in it."""
    directories = [list(files) for _, files in groupby(items, lambda item: item.path.rpartition(b"/")[0])]
    for start in range(0, len(directories), 64):
        yield from filter(None, chain.from_iterable(zip_longest(*directories[start : start + 64])))


def _copy_whole(item: Item, sink: Sink, tracker: Tracker) -> None:
    copy = _Copy(item, sink, tracker)
    try:
        copy.open()
        copy.finish(copy.move(0, item.size))
    finally:
        copy.close()


class _Copy:
    def __init__(self, item: Item, sink: Sink, tracker: Tracker) -> None:
        self.item = item
        self._sink = sink
        self._tracker = tracker
        self._source = OpenFile(item)
        self._target = -1

    def open(self) -> None:
        self._source.open()
        try:
            self._target = self._sink.create(self.item)
        except OSError as error:
            raise self._write_error(error) from None

    def move(self, start: int, end: int) -> int:
        """Copy a range and return its checksum."""
        if self.item.kind != SPARSE:
            return self._pump(start, end, checksum.EMPTY)
        value = checksum.EMPTY
        while start < end:
            data = min(self._seek(start, os.SEEK_DATA), end)
            hole = min(self._seek(data, os.SEEK_HOLE), end)
            value = self._pump(data, hole, checksum.append_zeros(value, data - start))
            start = hole
        return value

    def _seek(self, offset: int, whence: int) -> int:
        try:
            return os.lseek(self._source.descriptor, offset, whence)
        except OSError as error:
            if error.errno == errno.ENXIO:
                return self.item.size
            raise self._source.error(error) from None

    def _pump(self, offset: int, end: int, value: int) -> int:
        try:
            buffer: memoryview = _thread.buffer
        except AttributeError:
            buffer = _thread.buffer = memoryview(mmap.mmap(-1, _BUFFER_BYTES, mmap.MAP_PRIVATE))
        while offset < end:
            try:
                count = os.preadv(self._source.descriptor, (buffer[: end - offset],), offset)
            except OSError as error:
                raise self._source.error(error) from None
            if not count:
                raise self._source.changed()
            data = buffer[:count]
            value = adler32(data, value)
            try:
                while data:
                    written = os.pwrite(self._target, data, offset)
                    data, offset = data[written:], offset + written
            except OSError as error:
                raise self._write_error(error) from None
            self._tracker.moved(count)
        return value

    def finish(self, value: int) -> None:
        self._source.check()
        try:
            self._sink.finish(self.item, self._target, checksum.label(value))
        except OSError as error:
            raise self._write_error(error) from None

    def close(self) -> None:
        self._source.close()
        if self._target >= 0:
            os.close(self._target)

    def _write_error(self, error: OSError) -> StagerError:
        return from_os(error, "write", self._sink.describe(self.item))


class _LargeFile(_Copy):
    """Shared by the threads that copy its ranges. The first opens it and the last finishes it."""

    def __init__(self, item: Item, sink: Sink, tracker: Tracker) -> None:
        super().__init__(item, sink, tracker)
        self._lock = threading.Lock()
        self._left = -(-item.size // RANGE_BYTES)
        self._pieces: dict[int, tuple[int, int]] = {}
        self._opened = self._failed = False

    def copy_range(self, start: int) -> None:
        end = min(start + RANGE_BYTES, self.item.size)
        try:
            with self._lock:
                if not self._opened and not self._failed:
                    self._failed = True
                    self.open()
                    self._opened, self._failed = True, False
            if not self._failed:
                self._pieces[start] = (self.move(start, end), end - start)
        except BaseException:
            self._failed = True
            raise
        finally:
            with self._lock:
                self._left -= 1
                last = not self._left
            if last:
                self._end()

    def _end(self) -> None:
        try:
            if not self._failed:
                self.finish(checksum.join_all(piece for _, piece in sorted(self._pieces.items())))
        finally:
            self.close()
