"""Taking entries out of the cache, and keeping a family's charges equal to its union."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence

from stager.errors import StagerError
from stager.jobs.site import Site
from stager.jobs.waiting import spawn
from stager.model.orders import Purge, Tally
from stager.model.records import Attempt, Entry, EntryState
from stager.model.usage import Usage
from stager.policy.placement import choose_victims
from stager.tiers.layout import Layout

log = logging.getLogger(__name__)

_PARTIAL_KEPT_S = 86400
_AFTER_TROUBLE_S = 60


class Evictor:
    def __init__(self, site: Site, remove_directory: Callable[[Attempt], None]) -> None:
        self._site = site
        self._ledger = site.ledger
        self._remove_directory = remove_directory
        self._counting: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    def make_room(self, tier: str, shortfall: Usage, spared: Collection[str] = ()) -> bool:
        """Start evicting. Returns whether any room is on its way."""
        leaving = self._ledger.leaving(tier)
        victims = choose_victims(self._ledger.candidates(tier, spared), shortfall.beyond(leaving))
        for victim in victims:
            if entry := self._ledger.entries.get(victim):
                self.remove(entry)
            else:
                self._remove_directory(self._ledger.directories[victim])
            self._site.counters.evictions += 1
        return bool(victims or leaving)

    def remove_outdated(self, entry: Entry) -> None:
        """Remove the unheld entries of this root that can never be hit again."""
        versions = [other for other in self._ledger.lenders(entry.tier, entry.stem) if other.root == entry.root]
        newest_ns = max((other.created_ns for other in versions if other.state is EntryState.READY), default=0)
        for other in filter(self._ledger.evictable, versions):
            abandoned = other.state is EntryState.PARTIAL and other.used_at < time.time() - _PARTIAL_KEPT_S
            if other.created_ns < newest_ns or abandoned:
                self.remove(other)

    def remove(self, entry: Entry) -> asyncio.Task[None]:
        entry.state = EntryState.REMOVING
        self._ledger.update(entry)
        return spawn(self._purge(entry))

    async def _purge(self, entry: Entry) -> None:
        # Its charge stays on the books until it is off the disk and its heirs are charged instead.
        while True:
            try:
                await self._site.dispatcher.insist(Purge(self._site.tier_path(entry.tier), entry.id), entry.tier)
                if any(other.created_ns > entry.created_ns for other in self._ledger.lenders(entry.tier, entry.stem)):
                    await self.recount(entry)
                self._ledger.drop(entry)
                log.info("removed entry %s from tier %s", entry.id, entry.tier)
                return
            except StagerError as error:
                log.error("cannot remove entry %s: %s", entry.id, error)
                await asyncio.sleep(_AFTER_TROUBLE_S)

    async def recount(self, entry: Entry) -> None:
        async with self._counting[entry.tier]:
            family = self._ledger.family(entry.tier, entry.stem)
            for member, charge in zip(family, await self.tally(entry.tier, family), strict=True):
                if member.id in self._ledger.entries:
                    self._ledger.update(member, charge)

    async def tally(self, tier: str, entries: Sequence[Entry], *more_manifests: str) -> list[Usage]:
        layout = Layout(self._site.tier_path(tier))
        ids, holder = [entry.id for entry in entries], f"tally-{self._site.stamp()}"
        self._ledger.hold(ids, holder)
        try:
            return await self._site.dispatcher.insist(Tally([*map(layout.manifest, ids), *more_manifests]), tier)
        finally:
            self._ledger.let_go(ids, holder)
