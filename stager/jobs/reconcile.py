"""Comparing attempts with Slurm's queue. Hooks only make it look sooner: Slurm may skip any of them."""

import asyncio
import logging
from contextlib import suppress

from stager.errors import StagerError
from stager.jobs.lifecycle import Lifecycle
from stager.jobs.reports import comment_for
from stager.jobs.site import Site
from stager.jobs.waiting import gather
from stager.model.records import Attempt, Ending, Phase
from stager.slurm import hooks
from stager.slurm.base_state import BaseStates
from stager.slurm.queue import Queue, Row, Snapshot

log = logging.getLogger(__name__)

_SOON_S, _STAGING_S, _RUNNING_S, _IDLE_S = 0.2, 2, 10, 60
_COMMENTS_AT_ONCE = 8
_COMMENTS_A_ROUND = 64
_OURS = "stager: "


def ending_of(attempt: Attempt, row: Row | None, superseded: bool) -> Ending | None:
    """How the attempt ended, or None while its job may yet run or its ending cannot be told."""
    if row is None or row.user.uid != attempt.user.uid:
        return attempt.hook_ending or Ending.UNKNOWN
    requeued = row.job.submit_time != attempt.job.submit_time
    if requeued and not row.restarts:
        return attempt.hook_ending or Ending.UNKNOWN
    if row.state == "COMPLETING" and not superseded:
        return None
    if superseded or (row.waiting and row.unstaged):
        if attempt.stage_out_asked:
            return attempt.hook_ending or Ending.FAILURE
        if row.staging_out and not superseded:
            return None
        return Ending.HURRIED if requeued else Ending.UNSTARTED
    if not row.ended:
        return None
    if row.state == "STAGE_OUT":
        return attempt.hook_ending
    if row.state == "COMPLETED":
        return Ending.SUCCESS
    if attempt.stage_out_asked:
        return Ending.FAILURE
    return Ending.HURRIED if row.had_nodes else Ending.UNSTARTED


class Reconciler:
    def __init__(self, site: Site, lifecycle: Lifecycle, queue: Queue) -> None:
        self._site = site
        self._lifecycle = lifecycle
        self._attempts = lifecycle.attempts
        self._queue = queue
        self._base_states = BaseStates()
        self._poked = asyncio.Event()
        self._to_wake: set[int] = set()
        self._swept_at = 0.0

    def poke(self) -> None:
        self._poked.set()

    def wake_scheduler(self, job_id: int) -> None:
        """Before 23.02.3 the end of a stage-in does not wake Slurm's scheduler, but any update of the job does."""
        self._to_wake.add(job_id)
        self.poke()

    async def run(self) -> None:
        while True:
            self._poked.clear()
            try:
                snapshot = await self._queue.read()
                await self._end_attempts(snapshot)
                await self._update_comments(snapshot)
                self._sweep_markers(snapshot)
            except StagerError as error:
                log.warning("cannot read Slurm's queue: %s", error)
                await asyncio.sleep(_STAGING_S)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._poked.wait(), self._pause_s())

    def _live(self) -> list[Attempt]:
        return [a for a in self._attempts.open.values() if a.phase in (Phase.STAGING, Phase.READY)]

    def _pause_s(self) -> float:
        live = self._live()
        if self._to_wake or any(attempt.stage_out_asked for attempt in live):
            return _SOON_S
        if any(attempt.phase is Phase.STAGING for attempt in live):
            return _STAGING_S
        return _RUNNING_S if live else _IDLE_S

    async def _end_attempts(self, snapshot: Snapshot) -> None:
        for attempt in self._live():
            row = snapshot.rows.get(attempt.job.id)
            if row and row.state == "STAGE_OUT" and attempt.stage_out_asked and not attempt.hook_ending:
                attempt.hook_ending = await self._base_states.ending(attempt.job.id)
            if attempt.created_at < snapshot.began and attempt.phase in (Phase.STAGING, Phase.READY):
                superseded = self._attempts.of_job(attempt.job.id)[-1] is not attempt
                if ending := ending_of(attempt, row, superseded):
                    self._lifecycle.end(attempt, ending)

    async def _update_comments(self, snapshot: Snapshot) -> None:
        updates: list[tuple[Row, str]] = []
        self._to_wake = {i for i in self._to_wake if (row := snapshot.rows.get(i)) and row.waiting and not row.unstaged}
        for row in snapshot.rows.values():
            # Slurm lets nobody change a job that has ended.
            if row.ended or row.state == "COMPLETING" or not (attempts := self._attempts.of_job(row.job.id)):
                continue
            ours = (not row.comment or row.comment.startswith(_OURS)) and not attempts[-1].request.empty
            text = comment_for(attempts[-1], self._site) if ours else None
            comment = _OURS + text if text else row.comment
            if row.job.id in self._to_wake and row.buffer_state == "staged-in":
                self._to_wake.discard(row.job.id)
                updates.insert(0, (row, comment))
            elif comment != row.comment and row.job.id not in self._to_wake and len(updates) < _COMMENTS_A_ROUND:
                updates.append((row, comment))
        for start in range(0, len(updates), _COMMENTS_AT_ONCE):
            with suppress(StagerError):
                await gather(self._queue.set_comment(*update) for update in updates[start : start + _COMMENTS_AT_ONCE])

    def _sweep_markers(self, snapshot: Snapshot) -> None:
        if snapshot.began > self._swept_at + _IDLE_S:
            self._swept_at = snapshot.began
            jobs = [(row.job, row.user) for row in snapshot.rows.values()]
            jobs += [(attempt.job, attempt.user) for attempt in self._attempts.open.values()]
            hooks.sweep_markers(self._site.config, jobs, snapshot.began)
