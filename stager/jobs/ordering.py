"""In order: a job's inputs are listed only once the outputs of the jobs before it are in place."""

import time
from functools import partial
from operator import attrgetter

from stager.errors import Cause, StagerError
from stager.jobs.attempts import Attempts, latest
from stager.jobs.retry import persist
from stager.jobs.site import Site
from stager.model.records import Attempt, Phase
from stager.slurm import dependencies
from stager.slurm.queue import Queue


async def wait_for_earlier_outputs(attempt: Attempt, attempts: Attempts, site: Site, queue: Queue) -> float:
    """Returns the moment after which the attempt's inputs count as fresh."""
    since = attempt.eligible_at
    for earlier in attempts.of_job(attempt.job.id):
        if earlier.created_at < attempt.created_at:
            attempt.activity = "waiting for the outputs of its last run"
            await site.changed.until(partial(attrgetter("at_rest"), earlier))
            if earlier.stuck and earlier.user.uid == attempt.user.uid:
                raise _held(attempt, earlier, "its last run")
            since = time.time()

    parents = _parents(attempt, attempts)
    if any(parent.phase is Phase.READY for parent, _ in parents):
        # With `?`, Slurm starts a job while some of its parents still run. Those are not waited for.
        rows = (await persist(queue.read)).rows
        parents = [
            (parent, needed)
            for parent, needed in parents
            if not (row := rows.get(parent.job.id)) or row.ended or row.state == "COMPLETING"
        ]
    for parent, needs_success in parents:
        attempt.activity = f"waiting for the outputs of job {parent.job.label}"
        await site.changed.until(partial(attrgetter("settled_at"), parent))
        # Once its outputs are rescued or discarded, a retry of this job is its owner's choice.
        dealt_with = parent.phase is Phase.DONE and any(a.held_for for a in attempts.of_job(attempt.job.id))
        if needs_success and parent.failure and not parent.stage_in_failed and not dealt_with:
            raise _held(attempt, parent, f"job {parent.job.label}")
        since = max(since, parent.settled_at or 0)
    return since


def _parents(attempt: Attempt, attempts: Attempts) -> list[tuple[Attempt, bool]]:
    wanted = dependencies.parse(attempt.dependency, attempt.job.task_id)
    parents = [
        (found, parent.needs_success)
        for parent in wanted.parents
        for found in latest(attempts.named(parent.number, parent.task_id))
    ]
    if wanted.singleton:
        same = (attempt.user.uid, attempt.job.name)
        parents += [(other, False) for other in attempts if (other.user.uid, other.job.name) == same]
    return [(parent, needed) for parent, needed in parents if parent.phase is not Phase.STAGING]


def _held(attempt: Attempt, earlier: Attempt, who: str) -> StagerError:
    attempt.held_for = earlier.id
    label = earlier.job.label
    return StagerError(Cause.PARENT_FAILED, f"the outputs of {who} were not delivered; see `stager status {label}`")
