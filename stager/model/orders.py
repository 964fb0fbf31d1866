"""What the service asks of a mover, and what comes back.

Every order may be cut off at any point. All may then be given again, except Prepare, Fetch and
Write: their successors use a new entry or a new token, so that they share no inode with a mover
that lost its lease but still runs.
"""

from typing import Any, Generic, TypeVar

from msgspec import Struct

from stager.model.endpoints import AnyRemote, Endpoint
from stager.model.manifest import Span
from stager.model.records import Attempt, Entry, Failure
from stager.model.request import Output, User
from stager.model.usage import Usage

R = TypeVar("R")


class Order(Struct, Generic[R], tag=True, frozen=True):
    """An order whose result is an R."""


class Listing(Struct, frozen=True):
    root: str
    stem: str
    key: str
    content: Usage
    charge: Usage
    settled_at: float
    """Before this time a write might leave a file's version unchanged, so no copy may begin."""
    mounted: bool
    unproven: list[Span]
    """The batches of files that the user may list, yet perhaps not read."""
    offline: int
    misplaced: bool
    whereabouts: dict[str, int]


class Walk(Order[Listing], frozen=True):
    endpoint: Endpoint
    path: str
    manifest: str


class Prove(Order[None], frozen=True):
    """Check that the user may read every file of a batch."""

    endpoint: AnyRemote
    manifest: str
    batch: Span


class AskRecall(Order[list[str]], frozen=True):
    """Ask for an input's offline files, less those in the `cached` manifests. The result is tickets."""

    endpoint: AnyRemote
    root: str
    manifest: str
    cached: list[str]


class PollRecall(Order[int], frozen=True):
    """The result is how many files are yet to come."""

    endpoint: AnyRemote
    tickets: list[str]


class EndRecall(Order[None], frozen=True):
    endpoint: AnyRemote
    tickets: list[str]


class Tally(Order[list[Usage]], frozen=True):
    manifests: list[str]


class Build(Struct, frozen=True):
    tier: str
    entry: str
    root: str
    lenders: list[tuple[str, str]]
    """The id and root of each entry whose files may be hard-linked, oldest first."""


class Prepared(Struct, frozen=True):
    batches: list[Span]
    charge: Usage
    missing: Usage


class Prepare(Order[Prepared], frozen=True):
    build: Build
    manifest: str
    content: Usage
    batches: int | None
    """About how many there should be, where each costs new connections."""


class Copied(Struct, frozen=True):
    content: Usage
    threads: int
    speeds: dict[str, float]
    failure: Failure | None = None
    """The first of the files that failed. The others were still copied."""


class Fetch(Order[Copied], frozen=True):
    build: Build
    endpoint: Endpoint
    batch: Span
    threads: int


class Seal(Order[Entry], frozen=True):
    """Publish the entry as READY or PARTIAL, as its state says."""

    tier: str
    entry: Entry


class Gate(Order[None], frozen=True):
    tier: str
    entry: str
    uids: list[int]


class Purge(Order[None], frozen=True):
    """Delete an entry or a job's directory, in whatever state it is."""

    tier: str
    name: str


class MakeDirectory(Order[None], frozen=True):
    tier: str
    attempt: Attempt
    link: str


class Contents(Struct, frozen=True):
    usage: Usage
    written: bool
    """Whether anything but directories and the inputs' links is there."""
    links: bool
    """Whether the job made links that lead into its inputs."""


class Measure(Order[Contents], frozen=True):
    """Remove what the `delivered` outputs name, then see what is left."""

    tier: str
    attempt: Attempt
    delivered: list[Output]


class Note(Order[None], frozen=True):
    """Rewrite the record beside a job's directory."""

    tier: str
    attempt: Attempt


class Unlink(Order[None], frozen=True):
    link: str
    target: str


class Probe(Order[bool], frozen=True):
    """Check that the outputs could be written. The result says whether the endpoint is a mount."""

    endpoint: Endpoint
    outputs: list[Output]


class Collected(Struct, frozen=True):
    batches: list[Span]
    content: Usage


class Collect(Order[Collected], frozen=True):
    """List one output under the names that it will have, and create its directories."""

    endpoint: Endpoint
    tier: str
    attempt: str
    output: Output
    inputs: dict[str, str]
    readable: tuple[str, ...]
    """Where links in the job's directory may lead."""
    manifest: str
    earlier: list[str]
    """The manifests of the job's other outputs, none of which this one may replace."""
    rescue: bool


class Write(Order[int], frozen=True):
    """Copy a batch to temporary names that hold `token`. The result is how many threads that took."""

    endpoint: Endpoint
    manifest: str
    batch: Span
    token: str
    last_token: str | None
    """Of the batch's last try. The uploads that it finished are taken over."""
    threads: int


class Commit(Order[None], frozen=True):
    endpoint: Endpoint
    manifest: str
    batch: Span
    token: str


class Finish(Order[None], frozen=True):
    """End a delivery. With `sweep`, remove the temporary files whose token starts so."""

    endpoint: Endpoint
    manifest: str
    sweep: str | None


class Surveyed(Struct, frozen=True):
    entries: list[Entry]
    attempts: list[Attempt]
    strays: list[tuple[str, User | None]]
    """Unfinished or half-deleted directories, each with the user who owns part of it."""
    missing: list[str]
    inodes: int | None
    """How many more files the file system can take, if it says."""


class Survey(Order[Surveyed], frozen=True):
    """Compare a tier with the names that the service knows, formatting it first if it is new."""

    tier: str
    known: list[str]
    formatted: bool


class SweepSpool(Order[None], frozen=True):
    spool: str
    keep: list[str]
    before_ns: int


class MakeLoginDirectory(Order[None], frozen=True):
    directory: str
    uid: int


AnyOrder = (
    Walk | Tally | Prepare | Fetch | Seal | Gate | Purge | MakeDirectory | Measure | Note | Unlink
    | Probe | Collect | Write | Commit | Finish | Survey | SweepSpool
    | Prove | AskRecall | PollRecall | EndRecall | MakeLoginDirectory
)  # fmt: skip


class Task(Struct, frozen=True):
    order: AnyOrder
    user: User | None
    """As whom to read sources and write outputs. With None the mover is the service account alone."""


class Report(Struct, frozen=True, omit_defaults=True):
    """From a mover: a sign of life, or with `done` the end."""

    done: bool = False
    moved_bytes: int = 0
    result: Any = None
    failure: Failure | None = None
