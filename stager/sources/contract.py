"""What every kind of source does.

A source acts as the user, and may leave the calling thread so. It never sleeps or retries: it
raises StagerError, whose cause tells the service whether to try again.
"""

import threading
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Protocol

from stager.errors import Cause, StagerError
from stager.model.manifest import Item
from stager.model.request import Output

Emit = Callable[[Item], None]
_FAILURES_BEFORE_STOPPING = 100


class Walked(NamedTuple):
    root: str
    """The canonical name of what was asked for. Every item's path is this, or lies below it."""
    settled_at: float


class Sink(Protocol):
    """Where a source's files go. Called from any thread; raises OSError."""

    def describe(self, item: Item) -> str:
        """The place to name in a message."""

    def create(self, item: Item) -> int:
        """A descriptor of a new, empty inode. The caller closes it."""

    def finish(self, item: Item, descriptor: int, checksum: bytes) -> None:
        """The file is whole and of the item's version. It is durable on return."""


class Tracker:
    """One batch's progress, and the files that failed in it."""

    def __init__(self, threads: int = 1) -> None:
        self.threads = threads
        self.moved_bytes = 0
        self.failures: list[StagerError] = []
        self._lock = threading.Lock()

    def moved(self, size_bytes: int) -> None:
        with self._lock:
            self.moved_bytes += size_bytes

    def fail(self, error: StagerError) -> None:
        """Note one file's failure. Raises it when going on with the others is pointless."""
        self.failures.append(error)
        if error.cause in (Cause.NO_SPACE, Cause.OUTAGE) or len(self.failures) >= _FAILURES_BEFORE_STOPPING:
            raise error

    def raise_first(self) -> None:
        if self.failures:
            raise self.failures[0]


class Source(Protocol):
    def check_up(self) -> bool:
        """Raise an outage if the source is away. Return whether its root is a mount point."""

    def walk(self, path: str, emit: Emit) -> Walked:
        """Emit every item, in any order and from any thread. Raise unless the user may read all of them."""

    def read(self, items: Sequence[Item], sink: Sink, tracker: Tracker) -> None:
        """Copy files into the sink. One that is no longer of its item's version fails as CHANGED."""

    def probe(self, output: Output) -> str:
        """Raise unless the user may write the output's destination; return its canonical name."""

    def make_way(self, items: Iterable[Item], replace: bool) -> list[Item]:
        """Create the items' directories, and return the new ones. Raise if anything is in the way."""

    def write(self, items: Sequence[Item], token: str, tracker: Tracker) -> None:
        """Copy each item from its local origin to a temporary name that holds the token, durably."""

    def commit(self, items: Sequence[Item], token: str) -> None:
        """Give written items their final names, durably. Safe to repeat."""

    def finish(self, directories: Sequence[Item]) -> None:
        """Give new directories their modification times."""

    def sweep(self, items: Iterable[Item], token_prefix: str) -> None:
        """Remove the items' temporary files, which also keeps a lost mover from committing them."""
