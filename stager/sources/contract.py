"""What every kind of source does.

A source acts as the user, and may leave the calling thread so. It never retries: it
raises StagerError, whose cause tells the service whether to try again.
"""

import hashlib
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

from stager.errors import HOPELESS, Cause, StagerError
from stager.model.manifest import Item
from stager.model.request import Output

Emit = Callable[[Item], None]
WRITTEN = "adler32"
"""The note that marks a file in a journal as written and verified."""
_FAILURES_BEFORE_STOPPING = 100


class Walked(NamedTuple):
    root: str
    """The canonical name of what was asked for."""
    stem: str
    """How the path of each of its files starts, with a slash at its end counted in."""
    settled_at: float
    proven: bool = True
    """The walk has shown that the user may read every file, not just list it."""
    offline: int = 0
    """How many files must be recalled before they can be read. Each has the note `offline`."""
    misplaced: bool = False
    """The source wants to be asked to move the files before they are copied."""
    whereabouts: Mapping[str, int] = {}
    """How many files lie at each site, on each RSE or in each QoS class."""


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
        self._timings: defaultdict[str, list[float]] = defaultdict(lambda: [0, 0])

    @property
    def speeds(self) -> dict[str, float]:
        """The bytes a second that one file had from each server."""
        return {origin: size_bytes / seconds for origin, (size_bytes, seconds) in self._timings.items() if seconds}

    def timed(self, origin: str, size_bytes: int, seconds: float) -> None:
        timing = self._timings[origin]
        timing[:] = timing[0] + size_bytes, timing[1] + seconds

    def moved(self, size_bytes: int) -> None:
        with self._lock:
            self.moved_bytes += size_bytes

    def fail(self, error: StagerError) -> None:
        """Note one file's failure. Raises it when going on with the others is pointless."""
        self.failures.append(error)
        if error.cause in HOPELESS or len(self.failures) >= _FAILURES_BEFORE_STOPPING:
            raise error

    def raise_first(self) -> None:
        if self.failures:
            raise self.failures[0]


class Source(Protocol):
    keeps_links: bool
    """If not, a link among the outputs is replaced by what it points to."""

    def check_up(self) -> bool:
        """Raise an outage if the source is away. Return whether its root is a mount point."""

    def walk(self, path: str, emit: Emit, spool: str) -> Walked:
        """Emit every item, in any order and from any thread. It may keep files whose paths start with `spool`."""

    def read(self, items: Sequence[Item], sink: Sink, tracker: Tracker) -> None:
        """Copy files into the sink. One that is no longer of its item's version fails as CHANGED."""

    def probe(self, output: Output) -> str:
        """Raise unless the user may write the output's destination; return its canonical name."""

    def make_way(self, items: Iterable[Item], replace: bool) -> list[Item]:
        """Create the items' directories, and return the new ones. Raise if anything is in the way."""

    def write(self, items: Sequence[Item], token: str, tracker: Tracker, journal: Emit) -> None:
        """Copy each item from its local origin to a temporary place of the token's own, durably.

        `commit` and `sweep` get an item with the notes that it was last given to the journal with.
        """

    def commit(self, items: Sequence[Item], token: str) -> None:
        """Give written items their final names, durably. Safe to repeat."""

    def finish(self, directories: Sequence[Item]) -> None:
        """Give new directories their modification times."""

    def sweep(self, items: Iterable[Item], token_prefix: str) -> None:
        """Remove the items' temporary files, which also keeps a lost mover from committing them."""


class Remote(Source, Protocol):
    """A source whose listing proves no right to read, and whose files may be offline."""

    def prove(self, items: Sequence[Item]) -> None:
        """Raise unless the user may read all of them."""

    def recall(self, root: str, items: Iterable[Item]) -> list[str]:
        """Ask for an input to be brought online, given its offline files. Returns tickets, which hold no secret."""

    def pending(self, ticket: str) -> int:
        """How many of the ticket's files are yet to come. Raises if one never will."""

    def release(self, ticket: str) -> None:
        """The ticket's files are no longer needed. Safe to repeat."""


def temporary_prefix(token: str) -> bytes:
    return b".stager-" + token.encode()


def temporary_name(path: bytes, token: str) -> bytes:
    directory, _, name = path.rpartition(b"/")
    return b"%b/%b-%b" % (
        directory,
        temporary_prefix(token),
        hashlib.blake2b(name, digest_size=10).hexdigest().encode(),
    )


def changed(path: str) -> StagerError:
    return StagerError(Cause.CHANGED, f"{path} changed while it was copied; let whatever writes it finish")


def removed(path: str) -> StagerError:
    return StagerError(Cause.CHANGED, f"the new copy of {path} was removed")
