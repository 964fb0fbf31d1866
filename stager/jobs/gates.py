"""Keeping each entry's gate equal to its pins. Nothing else writes a gate."""

import asyncio
import weakref

from stager.errors import Cause, StagerError
from stager.jobs.eviction import Evictor
from stager.jobs.site import Site
from stager.model.orders import Gate
from stager.model.records import Entry, EntryState


class Gates:
    def __init__(self, site: Site, evictor: Evictor) -> None:
        self._site = site
        self._evictor = evictor
        self._writing: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()

    def outdated(self, entry: Entry) -> bool:
        return entry.state is EntryState.READY and entry.admitted != self._wanted(entry)

    def _wanted(self, entry: Entry) -> list[int]:
        return sorted(set(self._site.ledger.pins(entry.id)))

    async def update(self, entry: Entry) -> None:
        site = self._site
        async with self._writing.setdefault(entry.id, asyncio.Lock()):
            if not self.outdated(entry):
                return
            wanted, entry.admitted = self._wanted(entry), None
            site.store.save(entry)
            try:
                await site.dispatcher.run(Gate(site.tier_path(entry.tier), entry.id, wanted), entry.tier)
            except StagerError as error:
                if error.cause is Cause.DAMAGED and entry.state is EntryState.READY:
                    self._evictor.remove(entry)
                raise
            if entry.state is EntryState.READY:
                entry.admitted = wanted
                site.store.save(entry)
