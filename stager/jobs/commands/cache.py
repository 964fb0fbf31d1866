"""`prefetch` and `cache`."""

import asyncio
import os
from contextlib import suppress

from stager.credentials import credential_files
from stager.errors import Cause, StagerError
from stager.jobs.commands.caller import Caller
from stager.jobs.waiting import gather
from stager.model import urls
from stager.model.records import Entry, EntryState, Prefetch
from stager.model.request import Input

_START_UP_S = 10


async def prefetch(caller: Caller, path: str, pin_s: float, variables: dict[str, str]) -> Prefetch:
    location = caller.locate(path)
    await caller.service.open_for_business(_START_UP_S)
    wanted = Input(location, os.path.basename(location.path))
    return caller.service.prefetches.start(caller.user, wanted, pin_s, credential_files(variables))


def own_prefetch(caller: Caller, prefetch_id: str) -> Prefetch:
    found = caller.service.prefetches.all.get(prefetch_id)
    if not found or not caller.may_see(found.user):
        raise StagerError(Cause.NOT_FOUND, "the prefetch was cancelled; start it again")
    return found


def entries(caller: Caller) -> list[Entry]:
    """A path is private, so a user sees the entries that they have staged themselves."""
    found = (entry for entry in caller.service.site.ledger.entries.values() if entry.state is not EntryState.REMOVING)
    return [entry for entry in found if caller.operator or caller.user.uid in entry.users]


def _named(caller: Caller, name: str) -> list[Entry]:
    """By id, source or staged path."""
    parts, roots = name.split("/"), {name}
    with suppress(ValueError):
        roots.add(urls.canonical(name))
    if named := [entry for entry in entries(caller) if entry.root in roots or entry.id in parts]:
        return named
    raise StagerError(Cause.NOT_FOUND, f"{name} is not in the cache; see `stager cache ls`")


async def unpin(caller: Caller, name: str) -> list[str]:
    """End the caller's prefetch pins on an entry; an operator's, everyone's. A job's pins stay."""
    ids = {entry.id for entry in _named(caller, name)}
    prefetches = caller.service.prefetches
    pins = [p for p in prefetches.all.values() if p.pinned and p.staged[0].entry in ids and caller.may_see(p.user)]
    await gather(map(prefetches.end, pins))
    return [f"{name}: ended {len(pins)} pin{'' if len(pins) == 1 else 's'}"]


async def evict(caller: Caller, name: str) -> list[str]:
    if not caller.operator:
        raise StagerError(Cause.NOT_ALLOWED, "only operators evict; `stager cache unpin` ends your own pins")
    named = _named(caller, name)
    if not all(map(caller.service.site.ledger.evictable, named)):
        raise StagerError(Cause.CONFLICT, f"{name} is in use; wait for its jobs, or `stager cache unpin` it")
    await asyncio.wait([caller.service.evictor.remove(entry) for entry in named])
    return [f"{name}: evicted"]
