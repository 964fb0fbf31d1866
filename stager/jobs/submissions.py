"""What Slurm's hooks ask for."""

import pwd
import time

from stager.credentials import credential_files
from stager.directives.envelope import Envelope, open_envelope
from stager.directives.grammar import parse
from stager.directives.names import JobNames
from stager.errors import Cause, StagerError
from stager.jobs.admission import scratch_need
from stager.jobs.reports import kept_notice
from stager.jobs.service import Service
from stager.model.records import Attempt, Ending, Failure, Job, Phase
from stager.model.request import Request, User
from stager.policy.placement import refuse_if_never_fits

_NOTICES = 3


def _home_of(name: str) -> str | None:
    try:
        return pwd.getpwnam(name).pw_dir
    except KeyError:
        return None


def _request(service: Service, envelope: Envelope, job: Job, uid: int) -> Request:
    try:
        name = pwd.getpwuid(uid).pw_name
    except KeyError:
        raise StagerError(Cause.BAD_SETUP, f"uid {uid} is unknown on the service's host; tell an admin") from None
    return parse(envelope, JobNames(envelope, job, name, _home_of), service.site.policy.locate)


def check(service: Service, sealed: str, uid: int, name: str, array: bool) -> list[str]:
    """Raise what can be told at submission, with no file system. Returns notices for the user."""
    site = service.site
    job = Job(site.config.cluster, 0, 0, name, task_id=0 if array else None)
    envelope = open_envelope(sealed)
    request = _request(service, envelope, job, uid)
    refuse_if_never_fits([scratch_need(site.policy, request)], [site.ledger.limits(tier) for tier in site.policy.tiers])
    kept = [a for a in site.ledger.directories.values() if a.user.uid == uid and a.phase is Phase.KEPT]
    # A directory that will expire is mentioned once; one that waits for its owner, every time.
    news = sorted((a for a in kept if a.stuck or not (a.evictable or a.told)), key=lambda a: not a.stuck)
    for attempt in news:
        attempt.told = True
        site.store.save(attempt)
    more = [f"and {len(news) - _NOTICES} more; see `stager status`"] if len(news) > _NOTICES else []
    # srun and salloc say only that the job is queued, even once it is held.
    hint = [] if envelope.exports else ["staging comes first; if the job does not start, see `stager status`"]
    return [*map(kept_notice, news[:_NOTICES]), *more, *hint]


async def stage_in(service: Service, job_id: int, user: User, token: str, sealed: str, wait_s: float) -> bool:
    """Returns whether the job may start, and raises if it never will."""
    await service.open_for_business(wait_s)
    attempt = service.attempts.by_token.get(token) or await _begin(service, job_id, user, token, sealed)
    if not await service.site.changed.until(lambda: attempt.phase is not Phase.STAGING, wait_s):
        return False
    await service.site.store.sync()
    if attempt.ending:
        await service.reconciler.comments.last_word(attempt)
        raise (attempt.failure.error() if attempt.failure else StagerError(Cause.CONFLICT, "the attempt is over"))
    service.reconciler.comments.to_wake.add(token)
    service.reconciler.poke()
    return True


async def _begin(service: Service, job_id: int, user: User, token: str, sealed: str) -> Attempt:
    asked_at = time.time()
    sources = service.site.policy.sources.values()
    by_account = any(source.site_credential and source.site_credential.accounts for source in sources)
    vouched = by_account and await service.queue.enforces_accounts()
    row = (await service.queue.read()).rows.get(job_id)
    if attempt := service.attempts.by_token.get(token):
        return attempt
    if row is None or row.user.uid != user.uid:
        raise StagerError(
            Cause.BAD_SETUP,
            f"Stager's account cannot see job {job_id}; an admin must make it a Slurm operator",
        )
    attempt = Attempt(f"{service.site.stamp()}-{job_id}", user, Request(), time.time(), job=row.job, token=token)
    attempt.account = row.account if vouched else None
    # Slurm's time is in whole seconds, so the true moment may be up to one later.
    attempt.eligible_at = min(row.eligible_time + 1, asked_at) if row.eligible_time else asked_at
    try:
        envelope = open_envelope(sealed)
        attempt.request, attempt.dependency = (
            _request(service, envelope, row.job, user.uid),
            envelope.dependency,
        )
        attempt.credential_files = credential_files(envelope.variables, envelope.work_dir)
    except StagerError as error:
        attempt.failure, attempt.ending, attempt.phase = Failure.of(error), Ending.UNSTARTED, Phase.REMOVING
    service.lifecycle.adopt(attempt)
    service.reconciler.poke()
    return attempt


async def stage_out(service: Service, token: str, ending: Ending | None, wait_s: float) -> bool:
    """Returns whether the outputs are in place, and raises if they failed."""
    await service.open_for_business(wait_s)
    attempt = service.attempts.by_token.get(token)
    if attempt is None:
        raise StagerError(Cause.NOT_FOUND, "Stager has no record of the job's directory; tell an admin")
    if not attempt.stage_out_asked:
        attempt.stage_out_asked, attempt.hook_ending = True, ending
        service.site.save(attempt)
        service.reconciler.poke()
    if not await service.site.changed.until(lambda: attempt.settled_at, wait_s):
        return False
    await service.site.store.sync()
    if attempt.failure:
        label = attempt.job.label
        raise StagerError(attempt.failure.cause, f"{attempt.failure.message}. All is kept: see `stager status {label}`")
    return True
