"""Bringing a claim's inputs into the cache and opening them to its user, and letting go of them."""

import logging
import time
from functools import partial

from stager.errors import Cause, StagerError
from stager.jobs.admission import Admission
from stager.jobs.builds import Builder
from stager.jobs.eviction import Evictor
from stager.jobs.gates import Gates
from stager.jobs.recalls import Recalls
from stager.jobs.retry import persist
from stager.jobs.site import Site
from stager.jobs.waiting import gather, raise_worst, spawn
from stager.jobs.walks import Walked, Walks
from stager.model.records import WAITING, Attempt, Claim, Entry, EntryState, Found
from stager.model.request import Location
from stager.model.usage import Usage

log = logging.getLogger(__name__)

_RECALL_ROUNDS = 3


class StageIn:
    def __init__(self, site: Site, evictor: Evictor) -> None:
        self.builder = Builder(site, evictor)
        self.gates = Gates(site, evictor)
        self.recalls = Recalls(site)
        self._site = site
        self._evictor = evictor
        self._walks = Walks(site)
        self._admission = Admission(site, self._walks, self.builder, evictor)

    async def stage(self, claim: Claim, since: float) -> None:
        """On return every input is whole, pinned, and as it was at some moment after `since`."""
        first_found: dict[int, Found] = {}

        def again(error: StagerError) -> None:
            nonlocal since
            since = time.time()
            self._site.explain_retry(claim, error)

        try:
            await persist(lambda: self._try(claim, since, first_found), again)
        finally:
            self.recalls.let_go(claim)
        counters = self._site.counters
        for index, staged in enumerate(claim.staged):
            staged.found = first_found[index]
            counters.requests[staged.found] = counters.requests.get(staged.found, 0) + 1
            counters.bytes_requested += staged.content.size_bytes
        claim.whole = True
        self._site.save(claim)

    async def _try(self, claim: Claim, since: float, first_found: dict[int, Found]) -> None:
        try:
            self.unpin(claim)
            if not claim.activity.startswith(WAITING):
                claim.activity = "listing the inputs"
            walks = await gather(self._online(claim, i.location, since) for i in claim.request.inputs)
            transfers = await self._admission.admit(claim, walks)
            claim.activity = "copying"
            self._site.progress[claim.id] = [transfer.progress for transfer in set(transfers) if transfer]
            errors = []
            for index, (staged, transfer) in enumerate(zip(claim.staged, transfers, strict=True)):
                if transfer:
                    await transfer.over.wait()
                    if transfer.error:
                        # Another user's failure, a withdrawn permission say, need not be this one's.
                        other = StagerError(Cause.INTERRUPTED, f"another user's copy of {transfer.entry.root} failed")
                        own = (transfer.user, transfer.walked.access) == (claim.user, walks[index].access)
                        errors.append(transfer.error if own else other)
                started = transfer and staged.found is Found.MISS
                first_found.setdefault(index, transfer.found if transfer and started else staged.found)
            raise_worst(errors)
            await gather(map(self.gates.update, self._entries(claim)))
            if sum(entry.state is EntryState.READY for entry in self._entries(claim)) < len(claim.staged):
                raise StagerError(Cause.DAMAGED, "a cache entry was lost while it was being granted")
        except BaseException:
            self.unpin(claim)
            raise
        finally:
            self._site.progress.pop(claim.id, None)

    async def _online(self, claim: Claim, location: Location, since: float) -> Walked:
        """A walk whose files can be read now, as far as the source can be asked to see to that."""
        walked = await self._walks.fresh(claim, location, since)
        for _ in range(_RECALL_ROUNDS):
            if not self.recalls.needed(walked) or not (arrived_at := await self.recalls.bring(claim, walked)):
                break
            walked = await self._walks.fresh(claim, location, arrived_at)
        return walked

    def _entries(self, claim: Claim) -> list[Entry]:
        return [entry for staged in claim.staged if (entry := self._site.ledger.entries.get(staged.entry))]

    def unpin(self, claim: Claim) -> None:
        """Let go at once. Gates close in the background."""
        if not claim.pinned:
            return
        ledger = self._site.ledger
        claim.pinned = False
        ledger.let_go((staged.entry for staged in claim.staged), claim.id)
        for entry in self._entries(claim):
            entry.used_at = time.time()
            ledger.update(entry)
            if not ledger.pins(entry.id):
                self.builder.cancel(entry.id)
            self._evictor.remove_outdated(entry)
            spawn(self.close_gate(entry))
        if isinstance(claim, Attempt) and not claim.whole:
            claim.tier, claim.room = None, Usage()
            ledger.book(claim)
        self._site.save(claim)

    async def release(self, claim: Claim) -> None:
        """Let go, and return once the user is locked out of what they no longer hold."""
        self.unpin(claim)
        self.recalls.let_go(claim)
        await gather(map(self.close_gate, self._entries(claim)))

    async def close_gate(self, entry: Entry) -> None:
        try:
            await persist(partial(self.gates.update, entry))
        except StagerError as error:
            log.error("cannot update the gate of entry %s: %s", entry.id, error)
