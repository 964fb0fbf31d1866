"""Building entries. Everyone who wants an entry while it is built waits for the same transfer."""

import asyncio
import logging
import time
from dataclasses import dataclass, field

from msgspec.structs import replace

from stager.errors import Cause, StagerError, printable
from stager.jobs.dispatch import Progress
from stager.jobs.eviction import Evictor
from stager.jobs.site import Site
from stager.jobs.waiting import spawn
from stager.jobs.walks import Walked
from stager.model import urls
from stager.model.manifest import Span
from stager.model.orders import Build, Fetch, Prepare, Seal
from stager.model.plan import Step
from stager.model.records import Entry, EntryState, Found
from stager.model.request import User
from stager.model.usage import Usage

log = logging.getLogger(__name__)


@dataclass(eq=False)
class Transfer:
    entry: Entry
    user: User
    walked: Walked
    progress: Progress = field(default_factory=Progress)
    found: Found = Found.MISS
    wanted: bool = True
    """False once it has failed or been cancelled: nobody may join it then."""
    error: StagerError | None = None
    over: asyncio.Event = field(default_factory=asyncio.Event)
    filling: asyncio.Task[None] = field(init=False)


class Builder:
    def __init__(self, site: Site, evictor: Evictor) -> None:
        self.transfers: dict[str, Transfer] = {}
        self._site = site
        self._ledger = site.ledger
        self._evictor = evictor

    def start(self, user: User, walked: Walked, step: Step) -> Transfer:
        """The step's space must be free. The caller pins the entry before it next awaits."""
        listing, now_ns = walked.listing, self._site.stamp()
        entry = Entry(
            id=f"{now_ns}-{listing.key[:12]}",
            key=listing.key,
            tier=step.tier,
            source=walked.location.source,
            root=listing.root,
            state=EntryState.BUILDING,
            content=listing.content,
            charge=step.reserve,
            created_ns=now_ns,
            used_at=time.time(),
            file_stem=listing.stem,
        )
        self._ledger.add(entry)
        transfer = self.transfers[entry.id] = Transfer(entry, user, walked, Progress(listing.content.size_bytes))
        transfer.filling = spawn(self._fill(transfer))
        spawn(self._conclude(transfer))
        return transfer

    def cancel(self, entry_id: str) -> None:
        if (transfer := self.transfers.get(entry_id)) and transfer.wanted:
            transfer.wanted = not transfer.filling.cancel()

    async def _fill(self, transfer: Transfer) -> None:
        site, entry, walked = self._site, transfer.entry, transfer.walked
        # A family builds one at a time, oldest first, so that each file is fetched once.
        await self._ledger.changed.until(lambda: not self._has_older_build(entry))
        await asyncio.sleep(max(walked.listing.settled_at - time.time(), 0))
        related = self._ledger.lenders(entry.tier, entry.stem)
        lenders = [(lender.id, lender.root) for lender in related if walked.proven or lender.id in walked.own_entries]
        self._ledger.hold(dict(lenders), entry.id)
        build = Build(site.tier_path(entry.tier), entry.id, entry.root, lenders)
        batches = site.dispatcher.slots if urls.is_url(entry.root) else None
        prepared = await site.dispatcher.run(Prepare(build, walked.manifest.path, entry.content, batches), entry.tier)
        if prepared.charge.beyond(entry.charge):
            raise StagerError(Cause.DAMAGED, f"the cache lost files of {entry.root} that it was counting on")
        self._ledger.update(entry, prepared.charge)
        progress = transfer.progress
        progress.total_bytes = prepared.missing.size_bytes
        if prepared.missing != entry.content:
            transfer.found = Found.PARTIAL if prepared.missing else Found.HIT

        async def fetch(batch: Span) -> None:
            order = Fetch(build, site.endpoints.get(entry.source, walked.access), batch, progress.threads)
            copied = await site.dispatcher.run(order, entry.source, entry.tier, user=transfer.user, progress=progress)
            progress.threads = copied.threads
            site.endpoints.remember_speeds(order.endpoint, copied.speeds)
            site.counters.bytes_fetched += copied.content.size_bytes
            site.counters.files_fetched += copied.content.files
            if copied.failure:
                raise copied.failure.error()

        await site.dispatcher.spread(prepared.batches, fetch)

    def _has_older_build(self, entry: Entry) -> bool:
        related = self._ledger.related(entry.tier, entry.stem)
        return any(e.state is EntryState.BUILDING and e.created_ns < entry.created_ns for e in related)

    async def _conclude(self, transfer: Transfer) -> None:
        entry = transfer.entry
        try:
            await asyncio.wait([transfer.filling])
            if transfer.filling.cancelled():
                raise StagerError(Cause.INTERRUPTED, "the transfer was cancelled")
            transfer.filling.result()
            await self._seal(entry, EntryState.READY)
            log.info("cached %s: %s on tier %s", printable(entry.root), entry.content, entry.tier)
        except StagerError as error:
            transfer.wanted = False
            transfer.error = await self._after_failure(entry, error)
        finally:
            del self.transfers[entry.id]
            self._release_lenders(entry)
            self._evictor.remove_outdated(entry)
            transfer.over.set()

    def _release_lenders(self, entry: Entry) -> None:
        self._ledger.let_go((lender.id for lender in self._ledger.related(entry.tier, entry.stem)), entry.id)

    async def _seal(self, entry: Entry, state: EntryState) -> None:
        order = Seal(self._site.tier_path(entry.tier), replace(entry, state=state))
        sealed = await self._site.dispatcher.insist(order, entry.tier)
        entry.state, entry.content = sealed.state, sealed.content
        self._ledger.update(entry)

    async def salvage(self, entry: Entry) -> None:
        """Keep the whole files of a build that stopped, so that the next fetches only the rest."""
        try:
            await self._seal(entry, EntryState.PARTIAL)
            if entry.content:
                await self._evictor.recount(entry)
                return
        except StagerError as error:
            log.info("nothing to keep of entry %s: %s", entry.id, error)
        if entry.state is not EntryState.REMOVING:
            await self._evictor.remove(entry)

    async def _after_failure(self, entry: Entry, error: StagerError) -> StagerError:
        wanted = entry.charge
        await self.salvage(entry)
        if error.cause is not Cause.NO_SPACE:
            return error
        # The disk is fuller than the books say: others use it, or jobs wrote more than they reserved.
        self._release_lenders(entry)
        if self._evictor.make_room(entry.tier, wanted.beyond(entry.charge) + Usage(1, 1), spared=[entry.id]):
            await self._ledger.changed.until(lambda: not self._ledger.leaving(entry.tier), timeout_s=600)
            return StagerError(Cause.INTERRUPTED, f"tier {entry.tier} filled up: {error.message}")
        if entry.state is EntryState.PARTIAL:
            await self._evictor.remove(entry)
        return StagerError(
            Cause.TIER_FULL,
            f"the file system of tier {entry.tier} is full, with nothing left to evict ({error.message}); "
            "ask an admin to free space or lower its capacity",
        )
