"""Waiting for tape, or for a Rucio rule. The claim holds no room meanwhile, and no mover waits."""

import asyncio
import logging
import time
from dataclasses import dataclass

from stager.errors import Cause, StagerError
from stager.jobs.retry import LOST_LEASE, persist
from stager.jobs.site import Site
from stager.jobs.waiting import spawn
from stager.jobs.walks import Walked
from stager.model.orders import AskRecall, EndRecall, PollRecall
from stager.model.records import Claim, EntryState, Recall
from stager.tiers.layout import Layout

log = logging.getLogger(__name__)

_FIRST_POLL_S, _LAST_POLL_S = 0.5, 60
_AFTER_TROUBLE_S, _GIVE_UP_S = 600, 2 * 86400


@dataclass
class _Live:
    record: Recall
    pending: int = 0
    asking: asyncio.Task[None] | None = None
    waiting: asyncio.Task[float] | None = None
    ending: asyncio.Task[None] | None = None


class Recalls:
    """A user's claims on the same input share one recall, which ends when the last has its copy."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._live: dict[str, _Live] = {}

    def adopt(self, record: Recall, staging: set[str]) -> None:
        """After a restart, with the claims that will come back to it."""
        record.holders &= staging
        live = self._live[record.id] = _Live(record)
        live.ending = None if record.holders else spawn(self._end(live))

    def needed(self, walked: Walked) -> bool:
        listing = walked.listing
        cached = any(e.state is EntryState.READY for e in self._site.ledger.with_key(listing.key))
        # Only reading a file proves the right to, and only a file that is online can be read.
        return bool(listing.offline and not walked.proven) or (
            not cached and bool(listing.offline or listing.misplaced)
        )

    async def bring(self, claim: Claim, walked: Walked) -> float:
        """Returns when the files came online, or 0 if there was nothing to ask for."""
        name = f"{claim.user.uid}-{walked.location.source}-{walked.listing.key}"
        record = Recall(name, claim.user, walked.location.source, walked.access)
        live = self._live.setdefault(name, _Live(record))
        live.record.holders.add(claim.id)
        live.record.access = walked.access
        self._site.store.save(live.record)
        if live.ending:
            live.ending.cancel()
        if not live.waiting or live.waiting.done():
            # A walk after the files came that still finds some offline: those had no pin, and have left the disk.
            arrived_at = live.waiting.result() if live.waiting and not live.waiting.exception() else None
            if arrived_at is None or walked.began > arrived_at:
                asks = arrived_at is not None or not live.record.tickets
                live.pending, live.waiting = walked.listing.offline, spawn(self._wait(live, walked, asks))
        waiting = live.waiting
        assert waiting
        while not waiting.done():
            files = f"{live.pending:,} file{'' if live.pending == 1 else 's'}" if live.pending else "files"
            claim.activity = f"waiting for {files} to " + (
                "be replicated" if walked.listing.misplaced else "come from tape"
            )
            await asyncio.wait([waiting], timeout=1)
        return waiting.result()

    def let_go(self, claim: Claim) -> None:
        for live in self._live.values():
            if claim.id in live.record.holders:
                live.record.holders.remove(claim.id)
                if not live.record.holders:
                    live.ending = spawn(self._end(live))

    async def _ask(self, record: Recall, walked: Walked) -> None:
        site, listing = self._site, walked.listing
        # What the cache has need not come from tape, unless the user's right to it is yet to be proven.
        lenders = [e for tier in site.policy.tiers for e in site.ledger.lenders(tier, listing.stem) if walked.proven]
        cached = [Layout(site.tier_path(entry.tier)).manifest(entry.id) for entry in lenders]
        order = AskRecall(
            site.endpoints.remote(record.source, record.access), listing.root, walked.manifest.path, cached
        )
        tickets = await site.dispatcher.run(order, record.source, user=record.user)
        record.tickets = list(dict.fromkeys([*record.tickets, *tickets]))
        site.store.save(record)

    async def _wait(self, live: _Live, walked: Walked, asks: bool) -> float:
        site, record, pause_s = self._site, live.record, _FIRST_POLL_S
        if asks:
            if not live.asking or live.asking.done():
                live.asking = spawn(self._ask(record, walked))
            # Tickets that nobody received could never be released.
            await asyncio.shield(live.asking)
        try:
            while record.tickets:
                order = PollRecall(site.endpoints.remote(record.source, record.access), record.tickets)
                live.pending = await site.dispatcher.insist(order, record.source, user=record.user)
                if not live.pending:
                    return time.time()
                await asyncio.sleep(pause_s)
                pause_s = min(pause_s * 1.3, _LAST_POLL_S)
        except StagerError as error:
            # With a new token the same request goes on. After any other failure, the next try makes a new one.
            if error.cause is not Cause.EXPIRED:
                await self._release(record)
                record.tickets = []
            raise
        return 0

    async def _release(self, record: Recall) -> bool:
        site = self._site
        try:
            if record.tickets:
                order = EndRecall(site.endpoints.remote(record.source, record.access), record.tickets)
                await persist(lambda: site.dispatcher.run(order, record.source, user=record.user), only=LOST_LEASE)
        except StagerError as error:
            log.warning("cannot release a recall at source %s: %s", record.source, error)
            return False
        return True

    async def _end(self, live: _Live) -> None:
        if live.waiting:
            live.waiting.cancel()
            live.waiting = None
        if live.asking:
            await asyncio.wait([live.asking])
        for _ in range(_GIVE_UP_S // _AFTER_TROUBLE_S):
            if await self._release(live.record):
                break
            await asyncio.sleep(_AFTER_TROUBLE_S)
        del self._live[live.record.id]
        self._site.store.drop(live.record)
