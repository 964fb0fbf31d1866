"""Where a job's data will go."""

from enum import StrEnum

from msgspec import Struct

from stager.model.usage import Usage


class Action(StrEnum):
    REUSE = "reuse"
    COPY = "copy"


class Step(Struct, frozen=True):
    action: Action
    tier: str
    reserve: Usage = Usage()


class Plan(Struct, frozen=True):
    inputs: dict[str, tuple[Step, ...]]
    """For each distinct input, the steps that bring it to where the job reads it."""
    scratch: Step | None
    shortfall: dict[str, Usage]
    """What must be evicted from each tier first."""
