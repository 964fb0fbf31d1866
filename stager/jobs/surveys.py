"""Comparing the books with the tiers: this finds strays, and rebuilds the books if Redis lost them."""

import asyncio
import logging
import os
from contextlib import suppress

from stager.errors import StagerError
from stager.jobs.eviction import Evictor
from stager.jobs.lifecycle import Lifecycle
from stager.jobs.site import Site
from stager.jobs.stage_in import StageIn
from stager.jobs.waiting import spawn
from stager.model.orders import Purge, Survey, SweepSpool
from stager.model.records import Entry, EntryState, Storage

log = logging.getLogger(__name__)

_SURVEY_EVERY_S, _AFTER_TROUBLE_S, _SWEEP_EVERY_S = 600, 3, 30


class Surveys:
    def __init__(self, site: Site, lifecycle: Lifecycle, stage_in: StageIn, evictor: Evictor) -> None:
        self.troubles: dict[str, StagerError] = {}
        self._site = site
        self._ledger = site.ledger
        self._lifecycle = lifecycle
        self._stage_in = stage_in
        self._evictor = evictor

    @property
    def complete(self) -> bool:
        """Until every tier has been seen once, running jobs and their pins may be missing from the books."""
        return all(self._storage(tier).formatted for tier in self._site.policy.tiers)

    def _storage(self, tier: str) -> Storage:
        return self._site.store.get(Storage(self._site.tier_path(tier)))

    async def watch(self, tier: str) -> None:
        while True:
            try:
                await self._survey(tier)
                self.troubles.pop(tier, None)
            except StagerError as error:
                if str(self.troubles.get(tier)) != str(error):
                    log.error("tier %s: %s", tier, error)
                self.troubles[tier] = error
            self._site.changed.ring()
            await asyncio.sleep(_AFTER_TROUBLE_S if tier in self.troubles else _SURVEY_EVERY_S)
            if self.complete:
                self._tidy(tier)

    async def _survey(self, tier: str) -> None:
        site, storage, began_ns = self._site, self._storage(tier), self._site.stamp()
        entries = [entry for entry in self._ledger.entries.values() if entry.tier == tier]
        finished = {entry.id for entry in entries if entry.sealed}
        known = {*(entry.id for entry in entries), *self._lifecycle.attempts.open}
        found = await site.dispatcher.run(Survey(storage.id, sorted(known), storage.formatted), tier)

        def unknown(name: str) -> bool:
            stamp = name.partition("-")[0]
            made_meanwhile = stamp.isdigit() and began_ns < int(stamp) < site.stamp()
            return not made_meanwhile and name.partition(".")[0] not in known

        for attempt in found.attempts:
            if unknown(attempt.id):
                log.warning("found the directory of job %s on tier %s", attempt.job.label, tier)
                attempt.tier, attempt.recovered = tier, True
                self._lifecycle.adopt(attempt)
        await self._adopt_entries(tier, [entry for entry in found.entries if unknown(entry.id)])
        for name in finished.intersection(found.missing):
            if (entry := self._ledger.entries.get(name)) and entry.state is not EntryState.REMOVING:
                log.warning("entry %s is missing from tier %s", name, tier)
                self._evictor.remove(entry)
        for name, owner in found.strays:
            if unknown(name):
                with suppress(StagerError):
                    await site.dispatcher.run(Purge(storage.id, name), tier, user=owner)
        storage.formatted = True
        storage.inodes = None if found.inodes is None else found.inodes + self._ledger.facts(tier).used.files
        site.store.save(storage)

    async def _adopt_entries(self, tier: str, entries: list[Entry]) -> None:
        for entry in entries:
            entry.tier, entry.admitted = tier, None
            self._ledger.add(entry)
        # A record holds the charge of the day it was written, and its lenders may have gone since.
        counted: set[str] = set()
        for entry in entries:
            if entry.id not in counted:
                counted.update(member.id for member in self._ledger.family(tier, entry.stem))
                await self._evictor.recount(entry)
        if entries:
            spawn(self._tidy_when_complete(tier))

    async def _tidy_when_complete(self, tier: str) -> None:
        await self._site.changed.until(lambda: self.complete)
        self._tidy(tier)

    def _tidy(self, tier: str) -> None:
        for entry in [entry for entry in self._ledger.entries.values() if entry.tier == tier]:
            if entry.state is EntryState.PARTIAL:
                self._evictor.remove_outdated(entry)
            elif self._stage_in.gates.outdated(entry):
                spawn(self._stage_in.close_gate(entry))

    async def sweep_spool(self) -> None:
        site = self._site
        swept: tuple[object, ...] = ()
        while True:
            await asyncio.sleep(_SWEEP_EVERY_S)
            paths = {spooled.path for spooled in site.spooled}
            paths.update(path for attempt in self._lifecycle.attempts for path in attempt.unfinished)
            paths.update(path for a in self._lifecycle.attempts.open.values() for path in a.delivered.values())
            if self.complete and swept != (state := (paths, site.spool_count)):
                with suppress(StagerError):
                    await site.dispatcher.run(
                        SweepSpool(site.config.spool, [*map(os.path.basename, paths)], site.stamp())
                    )
                    swept = state
