"""The parts of the service, put together and started from what is on record."""

import asyncio
import os

from stager.config.service import Config
from stager.errors import Cause, StagerError
from stager.jobs.dispatch import Dispatcher
from stager.jobs.endpoints import Endpoints
from stager.jobs.eviction import Evictor
from stager.jobs.ledger import Ledger
from stager.jobs.lifecycle import Lifecycle
from stager.jobs.prefetch import Prefetches
from stager.jobs.reconcile import Reconciler
from stager.jobs.site import Site
from stager.jobs.stage_in import StageIn
from stager.jobs.surveys import Surveys
from stager.jobs.waiting import spawn
from stager.model.records import Attempt, Claim, Entry, EntryState, Phase, Prefetch, Recall, Storage
from stager.policy.schema import Policy
from stager.slurm.queue import Queue
from stager.state.store import Store
from stager.state.tasks import ServiceEnd


class Service:
    def __init__(self, config: Config, policy: Policy) -> None:
        store = Store(config.redis, f"{os.uname().nodename}:{config.run_dir}")
        self._tasks = ServiceEnd(config.redis)
        self.site = site = Site(
            config,
            policy,
            store,
            Dispatcher(self._tasks, store),
            Ledger(policy, store),
            Endpoints(config, policy, store),
        )
        self.queue = Queue(config.cluster)
        self.evictor = Evictor(site, self._remove_directory)
        self.stage_in = StageIn(site, self.evictor)
        self.lifecycle = Lifecycle(site, self.stage_in, self.queue)
        self.attempts = self.lifecycle.attempts
        self.prefetches = Prefetches(site, self.stage_in)
        self.reconciler = Reconciler(site, self.lifecycle, self.queue)
        self.surveys = Surveys(site, self.lifecycle, self.stage_in, self.evictor)

    def _remove_directory(self, attempt: Attempt) -> None:
        self.lifecycle.move(attempt, Phase.REMOVING)

    async def resume(self) -> None:
        site, store = self.site, self.site.store
        await store.open()
        await self._tasks.revoke_all()
        for attempt in store.all(Attempt):
            if attempt.tier and attempt.tier not in site.policy.tiers:
                raise StagerError(
                    Cause.BAD_SETUP,
                    f"job {attempt.job.label} has its directory on tier {attempt.tier}, which the policy lacks; "
                    "put the tier back until that directory is gone",
                )
        paths = {tier.path for tier in site.policy.tiers.values()} | {s.root for s in site.policy.sources.values()}
        for storage in store.all(Storage):
            if storage.id not in paths:
                store.drop(storage)
        for entry in store.all(Entry):
            if entry.tier in site.policy.tiers:
                site.ledger.add(entry)
            else:
                store.drop(entry)
        staging = {claim.id for claim in store.all(Claim) if claim.phase is Phase.STAGING and not claim.whole}
        for recall in store.all(Recall):
            self.stage_in.recalls.adopt(recall, staging)
        for attempt in sorted(store.all(Attempt), key=lambda attempt: attempt.created_at):
            self.lifecycle.adopt(attempt)
        for prefetch in store.all(Prefetch):
            self.prefetches.adopt(prefetch)
        for entry in list(site.ledger.entries.values()):
            if entry.state is EntryState.BUILDING:
                spawn(self.stage_in.builder.salvage(entry))
            elif entry.state is EntryState.REMOVING:
                self.evictor.remove(entry)
            elif self.stage_in.gates.outdated(entry):
                spawn(self.stage_in.close_gate(entry))

    async def run(self) -> None:
        """Returns only by raising."""
        await asyncio.gather(
            self.site.store.tend(),
            self.site.dispatcher.listen(),
            self._reconcile(),
            self.surveys.sweep_spool(),
            *map(self.surveys.watch, self.site.policy.tiers),
        )

    async def _reconcile(self) -> None:
        await self.site.changed.until(lambda: self.surveys.complete)
        await self.reconciler.run()

    async def open_for_business(self, wait_s: float) -> None:
        if not await self.site.changed.until(lambda: self.surveys.complete, wait_s):
            trouble = next(iter(self.surveys.troubles.values()), None)
            raise StagerError(Cause.OUTAGE, trouble.message if trouble else "no worker has seen the tiers yet")
