"""`retry`, `rescue` and `discard`. Each returns what to tell the user."""

import asyncio

from stager.errors import Cause, StagerError
from stager.jobs.attempts import latest
from stager.jobs.commands.caller import Caller
from stager.jobs.service import Service
from stager.jobs.waiting import gather, spawn
from stager.model.records import Attempt, Ending, Failure, Phase
from stager.model.request import When


async def retry(caller: Caller, job: str) -> list[str]:
    """Deliver kept outputs again, or let a job that Stager held stage in again."""
    service = caller.service
    rows = caller.rows(job, await service.queue.read())
    attempts = caller.attempts(job)
    undelivered = [a for a in attempts if (a.stuck and a.ending is not Ending.UNKNOWN) or _skipped_outputs(a)]
    if undelivered:
        for attempt in undelivered:
            attempt.ending = Ending.FAILURE if attempt.ending is Ending.HURRIED else attempt.ending
            attempt.settled_at = None
            service.lifecycle.move(attempt, Phase.DELIVERING)
        await asyncio.shield(spawn(_after_delivery(service, undelivered)))
        return [_delivered(attempt) for attempt in undelivered]
    if held := [row for row in rows if row.held_by_stager]:
        await gather(map(service.queue.release, held))
        return [f"job {row.job.label}: released to stage in again" for row in held]
    if any(attempt.phase is Phase.KEPT for attempt in attempts):
        why = f"no output of job {job} is due; `stager rescue {job} DEST` saves what it left"
    elif any(row.held for row in rows):
        why = f"Slurm does not show job {job} as held by Stager; `scontrol release` it, or ask an admin to"
    else:
        why = f"job {job} has no failed stage-in or stage-out; see `stager status {job}`"
    raise StagerError(Cause.CONFLICT, why)


def _skipped_outputs(attempt: Attempt) -> bool:
    hurried = attempt.phase is Phase.KEPT and attempt.ending is Ending.HURRIED
    return hurried and any(output.when is not When.SUCCESS for output in attempt.request.outputs)


def _delivered(attempt: Attempt) -> str:
    label, count, total = attempt.job.label, len(attempt.delivered), len(attempt.request.outputs)
    rest = "" if count == total else f"; the others are not due for how it ended, see `stager status {label}`"
    return f"job {label}: {count} of {total} outputs delivered{rest}"


async def _after_delivery(service: Service, attempts: list[Attempt]) -> None:
    """Release the jobs that were held for these outputs."""
    await _until_at_rest(service, attempts)
    delivered = {attempt.id for attempt in attempts if not attempt.failure}
    held = {attempt.job.id for attempt in latest(list(service.attempts)) if attempt.held_for in delivered}
    if held:
        rows = (await service.queue.read()).rows.values()
        await gather(service.queue.release(row) for row in rows if row.job.id in held and row.held_by_stager)
    for attempt in attempts:
        if attempt.failure:
            raise attempt.failure.error()


async def _until_at_rest(service: Service, attempts: list[Attempt]) -> None:
    await service.site.changed.until(lambda: all(attempt.at_rest for attempt in attempts))
    await service.site.store.sync()


def _kept(caller: Caller, job: str) -> list[Attempt]:
    """A stage-out that is making progress is never interrupted."""
    attempts = caller.attempts(job)
    if kept := [attempt for attempt in attempts if attempt.phase is Phase.KEPT or attempt.stalled]:
        return kept
    if any(attempt.phase is Phase.DELIVERING for attempt in attempts):
        raise StagerError(Cause.CONFLICT, f"job {job} is being copied out; run `stager wait {job}` first")
    raise StagerError(Cause.NOT_FOUND, f"no directory of yours is kept for job {job}; see `stager status`")


def _take_over(service: Service, attempt: Attempt, phase: Phase) -> None:
    if attempt.settled_at is None:
        attempt.failure = Failure(Cause.INTERRUPTED, "its owner stopped the stage-out")
    service.lifecycle.move(attempt, phase)


async def rescue(caller: Caller, job: str, destination: str) -> list[str]:
    kept = _kept(caller, job)
    if len(latest(kept)) > 1:
        raise StagerError(Cause.BAD_INPUT, f"job {job} has several tasks; rescue one, such as {kept[0].job.label}")
    attempt = kept[-1]
    attempt.rescue_to, attempt.rescue_failure = caller.locate(destination, write=True), None
    _take_over(caller.service, attempt, Phase.DELIVERING)
    await caller.service.site.changed.until(lambda: attempt.rescue_failure or attempt.at_rest)
    if attempt.rescue_failure:
        raise attempt.rescue_failure.error()
    more = [f"job {job} has the directory of an earlier run too"] if len(kept) > 1 else []
    return [f"job {attempt.job.label}: its files are in {destination}", *more]


async def discard(caller: Caller, job: str) -> list[str]:
    kept = _kept(caller, job)
    for attempt in kept:
        _take_over(caller.service, attempt, Phase.REMOVING)
    await _until_at_rest(caller.service, kept)
    if any(attempt.phase is Phase.KEPT for attempt in kept):
        raise StagerError(Cause.IO, f"not all of job {job}'s directory could be removed; tell an admin")
    return [f"job {attempt.job.label}: its directory is removed" for attempt in kept]
