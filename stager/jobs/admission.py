"""Reserving all of a claim's space at once. Nothing waits while it holds a part."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import replace

from stager.jobs.builds import Builder, Transfer
from stager.jobs.eviction import Evictor
from stager.jobs.site import Site
from stager.jobs.waiting import gather
from stager.jobs.walks import Walked, Walks
from stager.model.plan import Action, Plan
from stager.model.records import Attempt, Claim, Entry, EntryState, Found, Staged
from stager.model.request import Request
from stager.model.usage import BLOCK_BYTES, Usage
from stager.policy.placement import Need, NoRoom, TierFacts, place, refuse_if_never_fits
from stager.policy.schema import Policy
from stager.tiers.layout import Layout
from stager.units import format_size

_PAUSE_S = 0.2
"""So that a busy ledger does not keep every waiting job planning."""

Estimates = dict[tuple[str, tuple[str, ...]], Usage]
"""An input's charge, by its key and the lenders that it was worked out for."""


def scratch_need(policy: Policy, request: Request) -> Need:
    names = 3 + sum(wanted.name.count("/") + 1 for wanted in request.inputs)
    size = Usage(policy.scratch_bytes(request.scratch_bytes) + names * BLOCK_BYTES, names)
    return Need("", "the job's scratch space", size, "scratch")


class Admission:
    def __init__(self, site: Site, walks: Walks, builder: Builder, evictor: Evictor) -> None:
        self._site = site
        self._ledger = site.ledger
        self._walks = walks
        self._builder = builder
        self._evictor = evictor

    async def admit(self, claim: Claim, walks: Sequence[Walked]) -> list[Transfer | None]:
        """Wait for room, then pin an entry for each input. Returns the transfer that each must wait for."""
        distinct = {walked.listing.key: walked for walked in walks}
        needs = [Need(key, walked.location.path, walked.listing.charge) for key, walked in distinct.items()]
        if isinstance(claim, Attempt):
            needs.append(scratch_need(self._site.policy, claim.request))
        refuse_if_never_fits(needs, self._facts())
        estimates: Estimates = {}
        while True:
            # A pin opens the entry's gate, so the proof comes first.
            if unproven := list(filter(self._walks.needs_proof, distinct.values())):
                claim.activity = "checking the right to read the cached files"
                await gather(map(self._walks.prove, unproven))
                continue
            if await self._estimate(distinct, needs, estimates):
                continue
            outcome, spared = self._plan(distinct, needs, estimates)
            if isinstance(outcome, Plan) and not outcome.shortfall:
                return self._commit(claim, walks, outcome, spared)
            if isinstance(outcome, NoRoom):
                claim.activity = f"waiting for room for {format_size(outcome.need.size.size_bytes)}"
            else:
                claim.activity = "making room"
                for tier, shortfall in outcome.shortfall.items():
                    self._evictor.make_room(tier, shortfall, spared)
            await self._ledger.changed.wait()
            await asyncio.sleep(_PAUSE_S if isinstance(outcome, NoRoom) else 0)

    def _facts(self, spared: Sequence[str] = ()) -> list[TierFacts]:
        return [self._ledger.facts(tier, spared) for tier in self._site.policy.tiers]

    def _present(self, key: str) -> Entry | None:
        for entry in self._ledger.with_key(key):
            transfer = self._builder.transfers.get(entry.id)
            if transfer.wanted if transfer else entry.state is EntryState.READY:
                return entry
        return None

    async def _estimate(self, walks: dict[str, Walked], needs: list[Need], estimates: Estimates) -> bool:
        """Work out what one input would add to its family, where room is short. Returns whether it did."""
        absent = [need for need in needs if not self._present(need.key)]
        total = sum((need.size for need in absent), Usage())
        for tier in self._facts():
            for need in absent if (tier.used + total).beyond(tier.capacity) else ():
                walked = walks.get(need.key)
                lenders = self._ledger.lenders(tier.name, walked.listing.stem) if walked else []
                known_as = (need.key, tuple(lender.id for lender in lenders))
                if walked and lenders and known_as not in estimates:
                    estimates[known_as] = (await self._evictor.tally(tier.name, lenders, walked.manifest.path))[-1]
                    return True
        return False

    def _plan(
        self, walks: dict[str, Walked], needs: list[Need], estimates: Estimates
    ) -> tuple[Plan | NoRoom, list[str]]:
        """The plan, and the entries that it counts on."""
        # What is cached already may itself be what leaves no room; then go without what nobody holds.
        for reuse_unheld in (True, False):
            spared: list[str] = []
            informed = [self._inform(need, walks, estimates, reuse_unheld, spared) for need in needs]
            outcome = place(informed, self._facts(spared))
            if isinstance(outcome, Plan):
                break
        return outcome, spared

    def _inform(
        self,
        need: Need,
        walks: dict[str, Walked],
        estimates: Estimates,
        reuse_unheld: bool,
        spared: list[str],
    ) -> Need:
        if entry := self._present(need.key):
            if reuse_unheld or not self._ledger.evictable(entry):
                spared.append(entry.id)
                return replace(need, present_on=entry.tier)
        elif need.key in walks and reuse_unheld:
            discounts = {}
            for tier in self._site.policy.tiers:
                lenders = tuple(lender.id for lender in self._ledger.lenders(tier, walks[need.key].listing.stem))
                estimate = estimates.get((need.key, lenders))
                if lenders and estimate != need.size:
                    discounts[tier] = estimate or need.size
                    spared.extend(lenders)
            return replace(need, discounts=discounts)
        return need

    def _commit(self, claim: Claim, walks: Sequence[Walked], plan: Plan, spared: list[str]) -> list[Transfer | None]:
        chosen: dict[str, tuple[Entry, Found]] = {}
        claim.staged, claim.pinned = [], True
        for walked in walks:
            key = walked.listing.key
            (step,) = plan.inputs[key]
            if key not in chosen:
                entry = self._present(key) if step.action is Action.REUSE else None
                if entry:
                    chosen[key] = entry, Found.HIT if entry.state is EntryState.READY else Found.JOINED
                    entry.hits += 1
                else:
                    chosen[key] = self._builder.start(claim.user, walked, step).entry, Found.MISS
                    related = {lender.id for lender in self._ledger.lenders(step.tier, walked.listing.stem)}
                    self._ledger.hold(related.intersection(spared), chosen[key][0].id)
            entry, found = chosen[key]
            entry.used_at = time.time()
            entry.users.add(claim.user.uid)
            self._ledger.update(entry)
            path = Layout(self._site.tier_path(entry.tier)).staged(entry.id, entry.root)
            claim.staged.append(Staged(entry.id, entry.tier, path, entry.content, found, walked.listing.whereabouts))
        for walked in walks:
            walked.own_entries.update(entry.id for entry, found in chosen.values() if found is Found.MISS)
        self._ledger.hold((staged.entry for staged in claim.staged), claim.id, claim.user.uid)
        if isinstance(claim, Attempt) and plan.scratch:
            claim.tier, claim.room = plan.scratch.tier, plan.scratch.reserve
            self._ledger.book(claim)
        self._site.save(claim)
        return [self._builder.transfers.get(staged.entry) for staged in claim.staged]
