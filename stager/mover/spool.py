"""Manifests in transit, in a directory that all workers share and only the service account reads."""

import heapq
import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import suppress
from typing import IO

from stager.errors import Cause, StagerError
from stager.model import limits
from stager.model.manifest import Item, format_item
from stager.model.orders import SweepSpool
from stager.system import identity
from stager.tiers.layout import make_in_root

_RUN_BYTES = 32 * 1024**2


class Sorter:
    """Takes items from many threads and gives back sorted lines, in bounded memory."""

    def __init__(self, manifest: str, what: str) -> None:
        self._directory = os.path.dirname(manifest)
        make_in_root(self._directory, 0o700)
        self._what = what
        self._lock = threading.Lock()
        self._lines: list[bytes] = []
        self._runs: list[IO[bytes]] = []
        self._size_bytes = self._spilled = 0

    def add(self, item: Item) -> None:
        line = format_item(item)
        with self._lock:
            self._lines.append(line)
            self._size_bytes += len(line)
            if self._size_bytes > _RUN_BYTES:
                self._spill()

    def _spill(self) -> None:
        self._spilled += len(self._lines)
        if self._spilled > limits.TREE_NAMES:
            raise StagerError(Cause.BAD_INPUT, f"{self._what} has over {limits.TREE_NAMES:,} names; stage it in parts")
        identity.be_service()
        run = tempfile.TemporaryFile(dir=self._directory)  # noqa: SIM115
        identity.be_user()
        self._lines.sort()
        run.writelines(self._lines)
        run.seek(0)
        self._runs.append(run)
        self._lines, self._size_bytes = [], 0

    def lines(self) -> Iterator[bytes]:
        self._lines.sort()
        return heapq.merge(self._lines, *self._runs)


def sweep(order: SweepSpool) -> None:
    """A name starts with the time at which the service made it up; later ones are not judged."""
    keep = set(order.keep)
    with suppress(FileNotFoundError):
        for name in os.listdir(order.spool):
            stem = name.partition(".")[0]
            if stem.isdigit() and int(stem) < order.before_ns and stem not in keep:
                with suppress(FileNotFoundError):
                    os.unlink(os.path.join(order.spool, name))
