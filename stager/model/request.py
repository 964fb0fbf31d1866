"""What a user asked for, with every variable expanded."""

from enum import StrEnum

from msgspec import Struct


class User(Struct, frozen=True):
    uid: int
    gid: int


class Location(Struct, frozen=True):
    """A place in one of the policy's sources. Only that source's back end interprets `path`."""

    source: str
    path: str


class Input(Struct, frozen=True):
    location: Location
    name: str


class When(StrEnum):
    SUCCESS = "success"
    FAILURE = "failure"
    ALWAYS = "always"


class Output(Struct, frozen=True):
    path: str
    """Relative to the job's directory. With `glob`, a pattern."""
    destination: Location
    into: bool = False
    glob: bool = False
    when: When = When.SUCCESS
    optional: bool = False


class Request(Struct, frozen=True):
    inputs: tuple[Input, ...] = ()
    outputs: tuple[Output, ...] = ()
    scratch_bytes: int | None = None

    @property
    def empty(self) -> bool:
        """True for a job that only waits for the outputs of the jobs before it."""
        return self == Request()
