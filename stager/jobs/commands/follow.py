"""`status` and `wait`."""

import asyncio
import time
from functools import partial

from stager.errors import StagerError
from stager.jobs import reports
from stager.jobs.attempts import latest
from stager.jobs.commands.caller import Caller
from stager.jobs.reports import Report
from stager.jobs.waiting import spawn
from stager.model.records import Phase
from stager.slurm.queue import Row, Snapshot

_QUEUE_AGE_S, _SOON_S, _PATIENCE_S = 1, 0.1, 2
_RECENT = 20


def _report(caller: Caller, job: str, snapshot: Snapshot) -> list[Report]:
    attempts, rows = caller.attempts(job), caller.rows(job, snapshot)
    last = {attempt.id for attempt in latest(attempts)}
    shown = [attempt for attempt in attempts if attempt.id in last or attempt.phase is not Phase.DONE]
    seen = {attempt.job.id for attempt in shown}
    return [
        *(reports.of_attempt(attempt, caller.service.site, snapshot) for attempt in shown),
        *(reports.of_row(row) for row in rows if row.job.id not in seen),
    ]


async def status(caller: Caller, job: str) -> list[Report]:
    """One job, or all that are open and the last few that are done."""
    service = caller.service
    if job and not caller.attempts(job):
        snapshot = await service.queue.read()
    else:
        # What Stager knows itself, it can tell without Slurm.
        try:
            snapshot = await asyncio.wait_for(asyncio.shield(spawn(service.queue.read(_QUEUE_AGE_S))), _PATIENCE_S)
        except (StagerError, TimeoutError):
            snapshot = Snapshot(0, [])
    if job:
        return _report(caller, job, snapshot)
    mine = [a for a in service.attempts if caller.may_see(a.user)]
    done = [attempt for attempt in latest(mine) if attempt.phase is Phase.DONE]
    held = [attempt for attempt in done if attempt.failure and (row := snapshot.rows.get(attempt.job.id)) and row.held]
    shown = {a.id: a for a in (*done[-_RECENT:], *held, *(a for a in mine if a.phase is not Phase.DONE))}
    in_order = sorted(shown.values(), key=lambda a: (a.job.array_id or a.job.id, a.job.task_id or 0, a.created_at))
    return [reports.of_attempt(attempt, service.site, snapshot) for attempt in in_order]


def _at_rest(caller: Caller, job: str, is_so: bool = True) -> bool:
    return is_so == all(attempt.at_rest for attempt in caller.attempts(job))


def _over(caller: Caller, job: str, rows: list[Row]) -> bool:
    if not _at_rest(caller, job):
        return False
    failed = {a.job.id for a in latest(caller.attempts(job)) if a.stage_in_failed}
    # One held task is enough: Slurm stages only a few tasks of an array at a time, so the rest may never start.
    if any(row.held_by_stager or (row.held and row.job.id in failed) for row in rows):
        return True
    return all(row.ended and row.state != "STAGE_OUT" for row in rows)


async def wait(caller: Caller, job: str, wait_s: float) -> Report:
    """Whether Slurm and Stager are both done with the job, or it needs its owner; and its report."""
    service = caller.service
    await service.open_for_business(wait_s)
    deadline, age_s = time.monotonic() + wait_s, 0.0
    while True:
        snapshot = await service.queue.read(age_s)
        if (over := _over(caller, job, caller.rows(job, snapshot))) or time.monotonic() > deadline:
            return {"over": over, "jobs": _report(caller, job, snapshot)}
        resting = _at_rest(caller, job)
        age_s = _SOON_S if resting and caller.attempts(job) else _QUEUE_AGE_S
        if await service.site.changed.until(partial(_at_rest, caller, job, not resting), age_s):
            age_s = 0
