"""Walks, shared among a user's jobs that were eligible before they began."""

import asyncio
import time
from collections.abc import Coroutine
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from stager.jobs.site import Site, Spooled
from stager.jobs.waiting import spawn
from stager.model.endpoints import Access
from stager.model.manifest import Span
from stager.model.orders import Listing, Prove, Walk
from stager.model.records import Claim
from stager.model.request import Location, User

T = TypeVar("T")

_REUSED_FOR_S = 60
"""A walk is also the permission check, so it does not serve for long."""


class _Shared(Generic[T]):
    """Work that stops when the last who waits for it leaves."""

    def __init__(self, work: Coroutine[Any, Any, T]) -> None:
        self.began = time.time()
        self.task = spawn(work)
        self._waiting = 0

    @property
    def failed(self) -> bool:
        return bool(self.task.cancelling() or (self.task.done() and self.task.exception()))

    async def result(self) -> T:
        self._waiting += 1
        try:
            return await asyncio.shield(self.task)
        finally:
            self._waiting -= 1
            if not self._waiting and not self.task.done():
                self.task.cancel()


@dataclass
class Walked:
    began: float
    user: User
    location: Location
    access: Access
    listing: Listing
    manifest: Spooled
    proven: bool
    """The user may read every file. Until that is known, they get only what is fetched with their credential."""
    own_entries: set[str] = field(default_factory=set)
    proof: _Shared[None] | None = None


Key = tuple[User, Location, Access]


class Walks:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._latest: dict[Key, _Shared[Walked]] = {}

    async def fresh(self, claim: Claim, location: Location, since: float) -> Walked:
        """The result of a walk, as the claim's user, that began no earlier than `since`."""
        key = (claim.user, location, self._site.endpoints.access(location.source, claim))
        while (shared := self._latest.get(key)) and shared.began < since and not shared.task.done():
            await asyncio.wait([shared.task])
        if not shared or shared.began < since or shared.failed:
            shared = self._latest[key] = _Shared(self._walk(*key))
            loop = asyncio.get_running_loop()
            shared.task.add_done_callback(lambda task: loop.call_later(_REUSED_FOR_S, self._forget, key, task))
        return await shared.result()

    def _forget(self, key: Key, task: asyncio.Task[Walked]) -> None:
        if key in self._latest and self._latest[key].task is task:
            del self._latest[key]

    async def _walk(self, user: User, location: Location, access: Access) -> Walked:
        site, source, began = self._site, location.source, time.time()
        manifest, endpoint = site.spool(), site.endpoints.get(source, access)
        listing = await site.dispatcher.run(Walk(endpoint, location.path, manifest.path), source, user=user)
        site.endpoints.remember_mount(endpoint, listing.mounted)
        proven = not listing.unproven or site.endpoints.source(source).authorise == "listing"
        return Walked(began, user, location, access, listing, manifest, proven)

    def needs_proof(self, walked: Walked) -> bool:
        """Whether the cache may hold some of its files that were fetched with another credential."""
        site = self._site
        related = (entry for tier in site.policy.tiers for entry in site.ledger.related(tier, walked.listing.stem))
        return not walked.proven and any(entry.id not in walked.own_entries for entry in related)

    async def prove(self, walked: Walked) -> None:
        if not walked.proof or walked.proof.failed:
            walked.proof = _Shared(self._prove(walked))
        await walked.proof.result()

    async def _prove(self, walked: Walked) -> None:
        site, source = self._site, walked.location.source

        async def prove(batch: Span) -> None:
            order = Prove(site.endpoints.remote(source, walked.access), walked.manifest.path, batch)
            await site.dispatcher.run(order, source, user=walked.user)

        await site.dispatcher.spread(walked.listing.unproven, prove)
        walked.proven = True
