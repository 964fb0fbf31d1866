"""Choosing where an output goes. Always writing close by would fill a small site up."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Room(Generic[T]):
    place: T
    total_bytes: int | None = None
    """None where the storage does not say."""
    free_bytes: int = 0

    def fullness(self, added_bytes: int) -> float:
        return 0 if self.total_bytes is None else 1 - (self.free_bytes - added_bytes) / max(self.total_bytes, 1)


def choose(closest_first: Sequence[Room[T]], size_bytes: int, full: float) -> T | None:
    """The closest place that stays below `full`, or else the least full that has the room."""
    fitting = [room for room in closest_first if room.total_bytes is None or size_bytes < room.free_bytes]
    roomy = [room for room in fitting if room.fullness(size_bytes) <= full]
    return next((room.place for room in roomy or sorted(fitting, key=lambda room: room.fullness(size_bytes))), None)
