"""An attempt's phases, and the work that each one does.

    STAGING → READY → DELIVERING → KEPT → REMOVING → DONE
       └──────────────────┴──────────────────┘ (when there is nothing to keep)

The phase is on record before its work begins, and all of that work can be begun again, so a
restarted service just enters each attempt's phase anew. The reconciler ends READY; users move an
attempt on from KEPT.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from stager.errors import Cause, StagerError
from stager.jobs.attempts import Attempts
from stager.jobs.ordering import wait_for_earlier_outputs
from stager.jobs.site import Site
from stager.jobs.stage_in import StageIn
from stager.jobs.stage_out import StageOut, due
from stager.jobs.waiting import spawn
from stager.model.orders import Contents, MakeDirectory, Measure, Note, Purge, Unlink
from stager.model.records import Attempt, Ending, Failure, Phase
from stager.model.request import Output
from stager.model.usage import Usage
from stager.slurm.queue import Queue
from stager.tiers.layout import Layout

log = logging.getLogger(__name__)

_REMEMBERED_S = 7 * 86400
_AFTER_TROUBLE_S = 600


class Lifecycle:
    def __init__(self, site: Site, stage_in: StageIn, queue: Queue) -> None:
        self.attempts = Attempts()
        self._site = site
        self._stage_in = stage_in
        self._stage_out = StageOut(site)
        self._queue = queue
        self._drivers: dict[str, asyncio.Task[None]] = {}
        self._work: dict[Phase, Callable[[Attempt], Awaitable[Phase]]] = {
            Phase.STAGING: self._stage,
            Phase.DELIVERING: self._deliver,
            Phase.KEPT: self._keep,
            Phase.REMOVING: self._remove,
        }

    def adopt(self, attempt: Attempt) -> None:
        """Take on an attempt that is new, stored, or found on a tier."""
        if attempt.pinned:
            self._site.ledger.hold((staged.entry for staged in attempt.staged), attempt.id, attempt.user.uid)
        self.move(attempt, attempt.phase)

    def move(self, attempt: Attempt, phase: Phase) -> None:
        """Stop whatever is being done for the attempt, and go on from this phase."""
        previous = self._drivers.get(attempt.id)
        if previous:
            previous.cancel()
        self._enter(attempt, phase)
        self._drivers[attempt.id] = spawn(self._drive(attempt, previous))

    def end(self, attempt: Attempt, ending: Ending) -> None:
        """Slurm is done with the attempt, and none of its processes lives."""
        # A directory that may exist is looked into before it is removed, whatever the record says.
        attempt.ending = ending if attempt.whole else Ending.UNSTARTED
        self.move(attempt, Phase.DELIVERING if attempt.whole else Phase.REMOVING)

    def _enter(self, attempt: Attempt, phase: Phase) -> None:
        if phase is not attempt.phase:
            log.info("job %s: %s%s", attempt.job.label, phase, f" ({attempt.failure})" if attempt.failure else "")
        attempt.phase = phase
        self.attempts.put(attempt)
        self._site.ledger.book(attempt)
        self._site.save(attempt)

    async def _drive(self, attempt: Attempt, previous: asyncio.Task[None] | None) -> None:
        if previous:
            await asyncio.wait([previous])
        while work := self._work.get(attempt.phase):
            self._enter(attempt, await work(attempt))
        while attempt.phase is Phase.DONE and attempt.unfinished and time.time() < (attempt.until or 0):
            await asyncio.sleep(_AFTER_TROUBLE_S)
            await self._stage_out.sweep(attempt)
        del self._drivers[attempt.id]
        if attempt.phase is Phase.DONE:
            asyncio.get_running_loop().call_later((attempt.until or 0) - time.time(), self._forget, attempt)

    def _forget(self, attempt: Attempt) -> None:
        if self.attempts.by_token.get(attempt.token) is attempt:
            self.attempts.remove(attempt)
            self._site.store.drop(attempt)

    async def _stage(self, attempt: Attempt) -> Phase:
        site = self._site
        try:
            if not attempt.whole:
                since = await wait_for_earlier_outputs(attempt, self.attempts, site, self._queue)
                if attempt.request.empty:
                    return Phase.REMOVING
                await self._stage_out.check_destinations(attempt)
                await self._stage_in.stage(attempt, since)
            assert attempt.tier
            order = MakeDirectory(
                site.tier_path(attempt.tier), attempt.copy(Phase.READY), site.config.link(attempt.job.id)
            )
            await site.dispatcher.insist(order, attempt.tier, user=attempt.user)
        except StagerError as error:
            attempt.failure, attempt.ending = Failure.of(error), Ending.UNSTARTED
            return Phase.REMOVING
        return Phase.READY

    async def _deliver(self, attempt: Attempt) -> Phase:
        attempt.activity = "listing the outputs"
        if attempt.rescue_to:
            try:
                await self._stage_out.deliver(attempt, Output("", attempt.rescue_to), rescue=True)
                return Phase.REMOVING
            except StagerError as error:
                attempt.rescue_to, attempt.rescue_failure = None, Failure.of(error)
                self._site.save(attempt)
                if attempt.settled_at:
                    return Phase.KEPT
        if not attempt.settled_at:
            attempt.failure = await self._deliver_outputs(attempt)
            attempt.settled_at = time.time()
            self._site.save(attempt)
        return await self._settle(attempt)

    async def _deliver_outputs(self, attempt: Attempt) -> Failure | None:
        """One output's failure does not stop the others."""
        failure = None
        for index, output in due(attempt).items():
            try:
                if index not in attempt.delivered:
                    attempt.delivered[index] = await self._stage_out.deliver(attempt, output)
                    self._site.save(attempt)
            except StagerError as error:
                failure = failure or Failure.of(error)
        if attempt.ending is Ending.UNKNOWN and len(due(attempt)) < len(attempt.request.outputs):
            return Failure(Cause.NOT_FOUND, "Slurm forgot how the job ended, so its outputs were not delivered")
        return failure

    async def _settle(self, attempt: Attempt) -> Phase:
        """Decide whether the directory stays, and for how long."""
        site, policy = self._site, self._site.policy
        assert attempt.tier
        tier = site.tier_path(attempt.tier)
        succeeded = attempt.ending is Ending.SUCCESS and not attempt.failure
        order = Measure(tier, attempt, list(due(attempt).values()) if succeeded else [])
        try:
            contents = await site.dispatcher.insist(order, attempt.tier, user=attempt.user)
        except StagerError as error:
            log.warning("job %s: cannot measure its directory: %s", attempt.job.label, error)
            contents = Contents(attempt.room, written=True, links=True)
        if not attempt.failure and not contents.written:
            return Phase.REMOVING
        attempt.room = contents.usage
        keep_s = policy.keep_leftovers if succeeded else policy.keep_failed
        attempt.until = None if attempt.failure else time.time() + keep_s
        # What is still to be delivered or rescued may be links into the inputs.
        if succeeded or not contents.links:
            await self._stage_in.release(attempt)
        with suppress(StagerError):
            await site.dispatcher.insist(Note(tier, attempt.copy(Phase.KEPT)), attempt.tier)
            if succeeded:
                await self._unlink(attempt, attempt.tier)
        return Phase.KEPT

    async def _keep(self, attempt: Attempt) -> Phase:
        if attempt.until is None:
            await asyncio.Event().wait()
        await asyncio.sleep((attempt.until or 0) - time.time())
        return Phase.REMOVING

    async def _remove(self, attempt: Attempt) -> Phase:
        site = self._site
        attempt.settled_at = attempt.settled_at or time.time()
        site.save(attempt)
        await self._stage_out.sweep(attempt)
        await self._stage_in.release(attempt)
        if attempt.tier:
            try:
                await self._unlink(attempt, attempt.tier)
                order = Purge(site.tier_path(attempt.tier), attempt.id)
                await site.dispatcher.insist(order, attempt.tier, user=attempt.user)
            except StagerError as error:
                log.error("job %s: cannot remove its directory: %s", attempt.job.label, error)
                attempt.until, attempt.unremovable = time.time() + _AFTER_TROUBLE_S, True
                return Phase.KEPT
        attempt.tier, attempt.room, attempt.until = None, Usage(), time.time() + _REMEMBERED_S
        return Phase.DONE

    async def _unlink(self, attempt: Attempt, tier: str) -> None:
        work = Layout(self._site.tier_path(tier)).work(attempt.id)
        await self._site.dispatcher.insist(Unlink(self._site.config.link(attempt.job.id), work))
