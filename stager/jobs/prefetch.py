"""Inputs staged and pinned for a user, with no job."""

import asyncio
import time

from stager.errors import Cause, StagerError
from stager.jobs.site import Site
from stager.jobs.stage_in import StageIn
from stager.jobs.waiting import spawn
from stager.model import limits
from stager.model.endpoints import Pairs
from stager.model.records import Failure, Phase, Prefetch
from stager.model.request import Input, Request, User
from stager.units import format_duration

_ANSWERED_FOR_S = 600


class Prefetches:
    def __init__(self, site: Site, stage_in: StageIn) -> None:
        self.all: dict[str, Prefetch] = {}
        self._site = site
        self._stage_in = stage_in
        self._drivers: dict[str, asyncio.Task[None]] = {}

    def start(self, user: User, wanted: Input, pin_s: float, credential_files: Pairs) -> Prefetch:
        longest_s = self._site.policy.longest_pin
        if not 0 <= pin_s <= longest_s:
            raise StagerError(Cause.NOT_ALLOWED, f"a pin lasts at most {format_duration(longest_s)}; ask for less")
        running = sum(p.user.uid == user.uid and p.phase is Phase.STAGING for p in self.all.values())
        if running >= limits.PREFETCHES_IN_FLIGHT:
            raise StagerError(Cause.NOT_ALLOWED, f"you have {running} prefetches running; let some finish")
        prefetch = Prefetch(f"{self._site.stamp()}-prefetch", user, Request((wanted,)), time.time(), pin_s=pin_s)
        prefetch.credential_files = credential_files
        self.adopt(prefetch)
        return prefetch

    def adopt(self, prefetch: Prefetch) -> None:
        self.all[prefetch.id] = prefetch
        if prefetch.pinned:
            self._site.ledger.hold((staged.entry for staged in prefetch.staged), prefetch.id, prefetch.user.uid)
        self._site.save(prefetch)
        self._drivers[prefetch.id] = spawn(self._drive(prefetch))

    async def end(self, prefetch: Prefetch) -> None:
        """Stop the transfer, or end the pin."""
        if driver := self._drivers.pop(prefetch.id, None):
            driver.cancel()
            await asyncio.wait([driver])
            await self._finish(prefetch)
            self._forget(prefetch)

    async def _drive(self, prefetch: Prefetch) -> None:
        if prefetch.phase is Phase.STAGING:
            try:
                await self._stage_in.stage(prefetch, prefetch.created_at)
                prefetch.phase, prefetch.until = Phase.READY, time.time() + prefetch.pin_s
                self._site.save(prefetch)
            except StagerError as error:
                prefetch.failure = Failure.of(error)
        await asyncio.sleep((prefetch.until or 0) - time.time())
        await self._finish(prefetch)
        await asyncio.sleep(_ANSWERED_FOR_S)
        del self._drivers[prefetch.id]
        self._forget(prefetch)

    async def _finish(self, prefetch: Prefetch) -> None:
        prefetch.phase = Phase.DONE
        self._site.save(prefetch)
        await self._stage_in.release(prefetch)

    def _forget(self, prefetch: Prefetch) -> None:
        del self.all[prefetch.id]
        self._site.store.drop(prefetch)
