"""What users and operators ask for. Users see and act on their own jobs and data only."""

import asyncio
import os
import re
from contextlib import suppress
from dataclasses import dataclass

from stager.directives.grammar import absolute
from stager.errors import Cause, StagerError
from stager.jobs import reports
from stager.jobs.attempts import latest
from stager.jobs.reports import Report
from stager.jobs.service import Service
from stager.jobs.waiting import gather, spawn
from stager.model.records import Attempt, Ending, Entry, EntryState, Failure, Phase, Prefetch
from stager.model.request import Input, Location, User
from stager.slurm.queue import Row

_JOB = re.compile(r"([0-9]{1,10})(?:_([0-9]{1,10}))?(?:;\S*)?")
_AT_REST = (Phase.KEPT, Phase.DONE)
_QUEUE_AGE_S = 1
_RECENT = 20


@dataclass(frozen=True)
class Commands:
    service: Service
    user: User

    @property
    def _operator(self) -> bool:
        return self.user.uid in (0, os.geteuid())

    def _may_see(self, owner: User) -> bool:
        return self._operator or owner.uid == self.user.uid

    def _attempts(self, job: str) -> list[Attempt]:
        return [attempt for attempt in self.service.attempts.named(*_number(job)) if self._may_see(attempt.user)]

    async def _rows(self, job: str, max_age_s: float = 0) -> dict[int, Row]:
        named = (await self.service.queue.read(max_age_s)).named(*_number(job))
        return {row.job.id: row for row in named if self._may_see(row.user)}

    def _report(self, job: str, rows: dict[int, Row]) -> list[Report]:
        attempts = self._attempts(job)
        last = {attempt.id for attempt in latest(attempts)}
        shown = [attempt for attempt in attempts if attempt.id in last or attempt.phase is not Phase.DONE]
        seen = {attempt.job.id for attempt in shown}
        if not shown and not rows:
            raise StagerError(Cause.NOT_FOUND, f"you have no job {job}; `stager status` lists yours")
        return [
            *(reports.of_attempt(attempt, self.service.site, rows.get(attempt.job.id)) for attempt in shown),
            *(reports.of_row(row) for row in rows.values() if row.job.id not in seen),
        ]

    async def status(self, job: str | None) -> list[Report]:
        """One job, or all that are open and the last few that are done. It answers without Slurm too."""
        rows: dict[int, Row] = {}
        with suppress(StagerError, TimeoutError):
            age_s = _QUEUE_AGE_S if job is None or self._attempts(job) else 0
            rows = (await asyncio.wait_for(asyncio.shield(spawn(self.service.queue.read(age_s))), 2)).rows
        if job is not None:
            wanted = _number(job)
            return self._report(
                job, {i: r for i, r in rows.items() if r.job.named_by(*wanted) and self._may_see(r.user)}
            )
        mine = [a for a in self.service.attempts if self._may_see(a.user) and (a.failure or not a.request.empty)]
        done = latest([attempt for attempt in mine if attempt.phase is Phase.DONE])[-_RECENT:]
        still_open = [attempt for attempt in mine if attempt.phase is not Phase.DONE]
        open_jobs = {attempt.job.id for attempt in still_open}
        shown = [attempt for attempt in done if attempt.job.id not in open_jobs] + still_open
        return [reports.of_attempt(a, self.service.site, rows.get(a.job.id)) for a in shown]

    async def wait(self, job: str, wait_s: float) -> tuple[bool, list[Report]]:
        """Whether Slurm and Stager are both done with the job, or it needs its owner; and its report."""
        clock = asyncio.get_running_loop().time
        deadline, age_s = clock() + wait_s, 0.0
        while True:
            rows = await self._rows(job, age_s)
            report = self._report(job, rows)
            attempts = self._attempts(job)
            settled = all(attempt.phase in _AT_REST for attempt in attempts)
            over = settled and all(
                row.state != "STAGE_OUT" and (row.ended or row.held_by_stager) for row in rows.values()
            )
            if over or clock() > deadline:
                for line in report:
                    row = next((row for row in rows.values() if row.job.label == line["job"]), None)
                    line["slurm_state"] = row and row.state
                return over, report
            age_s = 0.1 if settled and attempts else _QUEUE_AGE_S
            await self.service.site.changed.until(
                lambda was=settled: was != all(a.phase in _AT_REST for a in self._attempts(job)),  # type: ignore[misc]
                age_s,
            )

    async def retry(self, job: str) -> list[str]:
        """Deliver kept outputs again, or let a job that Stager held stage in again."""
        service, rows = self.service, await self._rows(job)
        self._report(job, rows)
        undelivered = [
            a for a in self._attempts(job) if a.stuck or (a.phase is Phase.KEPT and a.ending is Ending.HURRIED)
        ]
        if any(attempt.ending is Ending.UNKNOWN for attempt in undelivered):
            raise StagerError(Cause.CONFLICT, f"how job {job} ended is unknown; use `stager rescue {job} DEST`")
        for attempt in undelivered:
            attempt.ending = Ending.FAILURE if attempt.ending is Ending.HURRIED else attempt.ending
            attempt.settled_at = None
            service.lifecycle.move(attempt, Phase.DELIVERING)
        if undelivered:
            await asyncio.shield(spawn(self._after_delivery(undelivered)))
            return [f"job {attempt.job.label}: its outputs are delivered" for attempt in undelivered]
        held = [row for row in rows.values() if row.held_by_stager]
        if not held:
            raise StagerError(
                Cause.CONFLICT, f"job {job} has no failed stage-in or stage-out; see `stager status {job}`"
            )
        await gather(map(service.queue.release, held))
        return [f"job {row.job.label}: released to stage in again" for row in held]

    async def _after_delivery(self, attempts: list[Attempt]) -> None:
        """Release the jobs that were held for these outputs."""
        service = self.service
        await self._at_rest(attempts)
        delivered = {attempt.id for attempt in attempts if not attempt.failure}
        held = {attempt.job.id for attempt in latest(list(service.attempts)) if attempt.held_for in delivered}
        if held:
            rows = (await service.queue.read()).rows.values()
            await gather(service.queue.release(row) for row in rows if row.job.id in held and row.held_by_stager)
        for attempt in attempts:
            if attempt.failure:
                raise attempt.failure.error()

    async def _at_rest(self, attempts: list[Attempt]) -> None:
        await self.service.site.changed.until(lambda: all(attempt.phase in _AT_REST for attempt in attempts))
        await self.service.site.store.sync()

    def _kept(self, job: str) -> list[Attempt]:
        kept = [attempt for attempt in self._attempts(job) if attempt.phase in (Phase.KEPT, Phase.DELIVERING)]
        if not kept:
            raise StagerError(Cause.NOT_FOUND, f"no directory of yours is kept for job {job}; see `stager status`")
        return kept

    async def rescue(self, job: str, destination: str) -> list[str]:
        kept = self._kept(job)
        if len(latest(kept)) > 1:
            raise StagerError(Cause.BAD_INPUT, f"job {job} has several tasks; rescue one, such as {kept[0].job.label}")
        attempt = kept[-1]
        if attempt.phase is Phase.DELIVERING and not attempt.activity.startswith("waiting:"):
            raise StagerError(Cause.CONFLICT, f"job {job} is being copied out; run `stager wait {job}` first")
        attempt.rescue_to, attempt.rescue_failure = self._locate(destination, write=True), None
        if attempt.settled_at is None:
            attempt.failure = attempt.failure or _undelivered()
        self.service.lifecycle.move(attempt, Phase.DELIVERING)
        await self.service.site.changed.until(lambda: attempt.rescue_failure or attempt.phase in _AT_REST)
        if attempt.rescue_failure:
            await self.service.site.changed.until(lambda: attempt.phase in _AT_REST, timeout_s=1)
            raise attempt.rescue_failure.error()
        more = [f"job {job} has the directory of an earlier run too"] if len(kept) > 1 else []
        return [f"job {attempt.job.label}: its files are in {destination}", *more]

    async def discard(self, job: str) -> list[str]:
        kept = self._kept(job)
        for attempt in kept:
            if attempt.settled_at is None:
                attempt.failure = attempt.failure or _undelivered()
            self.service.lifecycle.move(attempt, Phase.REMOVING)
        await self._at_rest(kept)
        if any(attempt.phase is Phase.KEPT for attempt in kept):
            raise StagerError(Cause.IO, f"not all of job {job}'s directory could be removed; tell an admin")
        return [f"job {attempt.job.label}: its directory is removed" for attempt in kept]

    def _locate(self, path: str, write: bool = False) -> Location:
        try:
            return self.service.site.policy.locate(absolute(path, ""), write=write)
        except ValueError as mistake:
            raise StagerError(Cause.BAD_INPUT, str(mistake)) from None

    async def prefetch(self, path: str, pin_s: float) -> Prefetch:
        location = self._locate(path)
        await self.service.open_for_business(wait_s=10)
        return self.service.prefetches.start(self.user, Input(location, os.path.basename(location.path)), pin_s)

    def own_prefetch(self, prefetch_id: str) -> Prefetch:
        prefetch = self.service.prefetches.all.get(prefetch_id)
        if not prefetch or not self._may_see(prefetch.user):
            raise StagerError(Cause.NOT_FOUND, "the prefetch was cancelled; start it again")
        return prefetch

    def entries(self) -> list[Entry]:
        """A path is private, so a user sees the entries that they have staged themselves."""
        found = self.service.site.ledger.entries.values()
        return [e for e in found if e.state is not EntryState.REMOVING and (self._operator or self.user.uid in e.users)]

    def _entries_named(self, name: str) -> list[Entry]:
        entries = [entry for entry in self.entries() if name in (entry.id, entry.root)]
        if not entries:
            raise StagerError(Cause.NOT_FOUND, f"{name} is not in the cache; see `stager cache ls`")
        return entries

    async def unpin(self, name: str) -> list[str]:
        """End the caller's prefetch pins on an entry; an operator's, everyone's. A job's pins stay."""
        ids = {entry.id for entry in self._entries_named(name)}
        prefetches = self.service.prefetches
        pins = [p for p in prefetches.all.values() if p.pinned and p.staged[0].entry in ids and self._may_see(p.user)]
        await gather(map(prefetches.end, pins))
        return [f"{name}: ended {len(pins)} pin{'' if len(pins) == 1 else 's'}"]

    async def evict(self, name: str) -> list[str]:
        if not self._operator:
            raise StagerError(Cause.NOT_ALLOWED, "only operators evict; `stager cache unpin` ends your own pins")
        entries = self._entries_named(name)
        if not all(map(self.service.site.ledger.evictable, entries)):
            raise StagerError(Cause.CONFLICT, f"{name} is in use; wait for its jobs, or `stager cache unpin` it")
        await asyncio.wait([self.service.evictor.remove(entry) for entry in entries])
        return [f"{name}: evicted"]


def _number(job: str) -> tuple[int, int | None]:
    if not (match := _JOB.fullmatch(job.strip())):
        raise StagerError(Cause.BAD_INPUT, f"'{job[:40]}' is no job id; write it like 4711 or 4711_3")
    return int(match[1]), int(match[2]) if match[2] else None


def _undelivered() -> Failure:
    return Failure(Cause.INTERRUPTED, "its owner stopped the stage-out")
