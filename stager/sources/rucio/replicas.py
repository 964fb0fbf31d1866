"""Which replica to read first. Pure."""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from stager.model import urls

FAR = 10**6
"""The distance between RSEs that Rucio knows no way between."""


class Replica(NamedTuple):
    """Of two replicas, the lesser is the better."""

    on_tape: bool
    elsewhere: bool
    """It lies at another site: that of its dCache pool if that is known, or else that of its RSE."""
    distance: int
    rse: str
    priority: int
    """Among the protocols of one RSE."""
    url: str

    def __str__(self) -> str:
        return f"{self.on_tape:d},{self.elsewhere:d},{self.distance},{self.rse},{self.priority},{self.url}"

    @classmethod
    def parse(cls, text: str) -> "Replica":
        on_tape, elsewhere, distance, rse, priority, url = text.split(",", 5)
        return cls(on_tape == "1", elsewhere == "1", int(distance), rse, int(priority), url)


def in_order(replicas: Iterable[Replica], speeds: Mapping[str, float]) -> list[Replica]:
    """Between RSEs that are as close, the faster wins. One that is not known yet gets its turn."""
    ranked = sorted(replicas)
    speed: dict[str, float] = {}
    for replica in ranked:
        speed.setdefault(replica.rse, speeds.get(urls.split(replica.url)[0], math.inf))
    return sorted(ranked, key=lambda replica: (*replica[:3], -speed[replica.rse]))
