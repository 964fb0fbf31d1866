"""Walks, shared among a user's jobs that were eligible before they began."""

import asyncio
import time
from dataclasses import dataclass

from stager.jobs.site import Site, Spooled
from stager.jobs.waiting import spawn
from stager.model.orders import Listing, Walk
from stager.model.request import Location, User

_REUSED_FOR_S = 60
"""A walk is also the permission check, so it does not serve for long."""


@dataclass(frozen=True)
class Walked:
    location: Location
    listing: Listing
    manifest: Spooled


@dataclass
class _Shared:
    began: float
    task: asyncio.Task[Walked]
    waiting: int = 0


class Walks:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._latest: dict[tuple[User, Location], _Shared] = {}

    async def fresh(self, user: User, location: Location, since: float) -> Walked:
        """The result of a walk, as this user, that began no earlier than `since`."""
        key = (user, location)
        while (shared := self._latest.get(key)) and shared.began < since and not shared.task.done():
            await asyncio.wait([shared.task])
        if not shared or shared.began < since or not _usable(shared.task):
            shared = self._latest[key] = _Shared(time.time(), spawn(self._walk(user, location)))
            loop = asyncio.get_running_loop()
            shared.task.add_done_callback(lambda task: loop.call_later(_REUSED_FOR_S, self._forget, key, task))
        shared.waiting += 1
        try:
            return await asyncio.shield(shared.task)
        finally:
            shared.waiting -= 1
            if not shared.waiting and not shared.task.done():
                shared.task.cancel()

    def _forget(self, key: tuple[User, Location], task: asyncio.Task[Walked]) -> None:
        if key in self._latest and self._latest[key].task is task:
            del self._latest[key]

    async def _walk(self, user: User, location: Location) -> Walked:
        site = self._site
        manifest, endpoint = site.spool(), site.endpoint(location.source)
        listing = await site.dispatcher.run(Walk(endpoint, location.path, manifest.path), location.source, user=user)
        site.remember_mount(endpoint, listing.mounted)
        return Walked(location, listing, manifest)


def _usable(task: asyncio.Task[Walked]) -> bool:
    return not task.cancelling() and not (task.done() and task.exception())
