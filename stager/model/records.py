"""What Stager remembers: in Redis, and beside the data so that Redis can be rebuilt from the tiers."""

import os
from enum import StrEnum

from msgspec import Struct, field
from msgspec.structs import replace

from stager.errors import Cause, StagerError
from stager.model.endpoints import Access, Pairs
from stager.model.request import Location, Request, User
from stager.model.usage import Usage

FORMAT = 1
"""Covers these records, manifests and the layout of a tier. A change to any needs a migration."""


WAITING = "waiting: "
"""How an activity starts during an outage."""


class Failure(Struct, frozen=True):
    cause: Cause
    message: str
    retry_after_s: float | None = None

    @classmethod
    def of(cls, error: StagerError) -> "Failure":
        return cls(error.cause, error.message, error.retry_after_s)

    def error(self) -> StagerError:
        return StagerError(self.cause, self.message, self.retry_after_s)

    def __str__(self) -> str:
        return str(self.error())


class Record(Struct, tag=True):
    id: str


class EntryState(StrEnum):
    BUILDING = "building"
    READY = "ready"
    PARTIAL = "partial"
    """The whole files of a build that did not finish. They are lent to later builds, never granted."""
    REMOVING = "removing"


class Entry(Record):
    key: str
    tier: str
    source: str
    root: str
    state: EntryState
    content: Usage
    charge: Usage
    """Its share of its family's union."""
    created_ns: int
    used_at: float
    hits: int = 0
    users: set[int] = field(default_factory=set)
    """Who has staged it, and so may know of it."""
    admitted: list[int] | None = field(default_factory=list)
    """The users whom its gate admits; None while that is unknown."""
    file_stem: str | None = None

    @property
    def stem(self) -> str:
        """How the path of each of its files starts. Two entries share files only if one's stem starts the other's."""
        return self.file_stem or os.path.join(self.root, "")

    @property
    def sealed(self) -> bool:
        """It is published, so its manifest and files may be lent."""
        return self.state in (EntryState.READY, EntryState.PARTIAL)


class Found(StrEnum):
    HIT = "hit"
    JOINED = "joined"
    PARTIAL = "partial"
    MISS = "miss"


class Staged(Struct):
    """How one input was served."""

    entry: str
    tier: str
    path: str
    content: Usage
    found: Found
    whereabouts: dict[str, int] = field(default_factory=dict)


class Phase(StrEnum):
    STAGING = "staging"
    READY = "ready"
    DELIVERING = "delivering"
    KEPT = "kept"
    REMOVING = "removing"
    DONE = "done"


class Claim(Record):
    """A user's hold on staged inputs."""

    user: User
    request: Request
    created_at: float
    phase: Phase = Phase.STAGING
    activity: str = "waiting for a worker"
    staged: list[Staged] = field(default_factory=list)
    pinned: bool = False
    whole: bool = False
    """Every input is complete and open to the user."""
    failure: Failure | None = None
    until: float | None = None
    """When its pin, its kept directory or its record expires; None is never."""
    credential_files: Pairs = ()
    """Those of WLCG's variables that name files, as the user had them set."""
    account: str | None = None
    """The job's account, if Slurm vouches for it."""


class Prefetch(Claim, kw_only=True):
    pin_s: float


class Job(Struct, frozen=True):
    cluster: str
    id: int
    submit_time: int
    name: str
    array_id: int | None = None
    task_id: int | None = None
    het_id: int | None = None

    @property
    def label(self) -> str:
        return str(self.id) if self.task_id is None else f"{self.array_id}_{self.task_id}"

    @property
    def ids(self) -> set[int]:
        """Every number that names this job, alone or with others."""
        return {number for number in (self.id, self.array_id, self.het_id) if number}

    def named_by(self, number: int, task_id: int | None) -> bool:
        return number in self.ids if task_id is None else (self.array_id, self.task_id) == (number, task_id)


class Ending(StrEnum):
    SUCCESS = "success"
    FAILURE = "failure"
    HURRIED = "hurried"
    """Slurm skipped the stage-out."""
    UNKNOWN = "unknown"
    """Slurm forgot the job before Stager saw it end."""
    UNSTARTED = "unstarted"


class Attempt(Claim, kw_only=True):
    """One pass of a job through stage-in, run and stage-out. A requeued job has several."""

    job: Job
    token: str
    """Minted by the `setup` hook; tells one attempt's hooks from the next's."""
    eligible_at: float = 0
    dependency: str = ""
    held_for: str | None = None
    """The attempt whose failed stage-out failed this one."""
    tier: str | None = None
    """Where its directory is, or may be."""
    room: Usage = Usage()
    """Reserved while the job lives, measured afterwards."""
    stage_out_asked: bool = False
    hook_ending: Ending | None = None
    ending: Ending | None = None
    delivered: dict[int, str] = field(default_factory=dict)
    """The index and manifest of each output that is durable at its destination."""
    unfinished: dict[str, str] = field(default_factory=dict)
    """The manifest and source of each delivery that may have left temporary files there."""
    recovered: bool = False
    """It was rebuilt from the tier, which knows of no unfinished delivery."""
    unremovable: bool = False
    rescue_to: Location | None = None
    rescue_failure: Failure | None = None
    settled_at: float | None = None
    """When its stage-out ended, well or badly."""
    told: bool = False
    """Whether its owner has been told that its directory is kept."""

    def copy(self, phase: Phase) -> "Attempt":
        """The record as it will be in the phase that it is about to enter."""
        return replace(self, phase=phase)

    @property
    def input_links(self) -> dict[str, str]:
        """The name and target of each input's link in its directory."""
        return {wanted.name: staged.path for wanted, staged in zip(self.request.inputs, self.staged, strict=True)}

    @property
    def at_rest(self) -> bool:
        return self.phase in (Phase.KEPT, Phase.DONE)

    @property
    def stage_in_failed(self) -> bool:
        return self.failure is not None and self.ending is Ending.UNSTARTED

    @property
    def stuck(self) -> bool:
        """Its directory holds outputs that only `retry`, `rescue` or `discard` may release."""
        return self.phase is Phase.KEPT and self.until is None

    @property
    def stalled(self) -> bool:
        """Its stage-out waits for storage that is away, so its owner may step in."""
        return self.phase is Phase.DELIVERING and self.activity.startswith(WAITING)

    @property
    def evictable(self) -> bool:
        return self.phase is Phase.KEPT and self.ending is Ending.SUCCESS and not (self.stuck or self.unremovable)


class Counters(Record):
    requests: dict[Found, int] = field(default_factory=dict)
    bytes_requested: int = 0
    bytes_fetched: int = 0
    files_fetched: int = 0
    bytes_delivered: int = 0
    evictions: int = 0


class Storage(Record):
    """What has been seen of a source or tier, keyed by its root: it tells an outage from emptiness."""

    mounted: bool = False
    formatted: bool = False
    inodes: int | None = None
    speeds: dict[str, float] = field(default_factory=dict)
    """Of a catalogue: the bytes a second that one file has had from each server."""


class Recall(Record):
    """What a source was asked to bring online, and must be told to release."""

    user: User
    source: str
    access: Access
    tickets: list[str] = field(default_factory=list)
    holders: set[str] = field(default_factory=set)
    """The claims that wait for it, or still copy its files."""


AnyRecord = Entry | Prefetch | Attempt | Counters | Storage | Recall
