"""What every part of the life cycle works with."""

import os
import time
import weakref
from dataclasses import dataclass, field

from stager.config.service import Config
from stager.errors import Cause, StagerError
from stager.jobs.dispatch import Dispatcher, Progress
from stager.jobs.endpoints import Endpoints
from stager.jobs.ledger import Ledger
from stager.jobs.waiting import Bell
from stager.model.records import WAITING, Claim, Counters
from stager.policy.schema import Policy
from stager.state.store import Store


@dataclass(eq=False)
class Spooled:
    """A manifest in the spool. Its file is swept away once nothing refers to this."""

    path: str


@dataclass
class Site:
    config: Config
    policy: Policy
    store: Store
    dispatcher: Dispatcher
    ledger: Ledger
    endpoints: Endpoints
    changed: Bell = field(default_factory=Bell)
    """Rings when a claim changes."""
    progress: dict[str, list[Progress]] = field(default_factory=dict)
    """The transfers that each claim waits for."""
    spooled: weakref.WeakSet[Spooled] = field(default_factory=weakref.WeakSet)
    spool_count: int = 0
    _last_stamp: int = 0

    @property
    def counters(self) -> Counters:
        """For adding to: the record is written with the next changes."""
        counters = self.store.get(Counters("all"))
        self.store.save(counters)
        return counters

    def stamp(self) -> int:
        """The time in nanoseconds, never the same twice. Names on tiers and in the spool start with one."""
        self._last_stamp = max(time.time_ns(), self._last_stamp + 1)
        return self._last_stamp

    def spool(self) -> Spooled:
        spooled = Spooled(os.path.join(self.config.spool, str(self.stamp())))
        self.spooled.add(spooled)
        self.spool_count += 1
        return spooled

    def save(self, claim: Claim) -> None:
        self.store.save(claim)
        self.changed.ring()

    def explain_retry(self, claim: Claim, error: StagerError) -> None:
        # The activity is shown in the job's Comment, so it quotes only what is no user's own.
        outage = error.cause is Cause.OUTAGE
        claim.activity = WAITING + error.message if outage else f"trying again ({error.cause})"

    def tier_path(self, tier: str) -> str:
        return self.policy.tiers[tier].path
