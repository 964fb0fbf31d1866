"""Comparing attempts with Slurm's queue. Hooks only make it look sooner: Slurm may skip any of them."""

import asyncio
import logging
from contextlib import suppress

from stager.errors import StagerError
from stager.jobs.comments import Comments
from stager.jobs.lifecycle import Lifecycle
from stager.jobs.site import Site
from stager.model.records import Attempt, Ending, Phase
from stager.slurm import hooks
from stager.slurm.base_state import BaseStates
from stager.slurm.queue import Queue, Row, Snapshot

log = logging.getLogger(__name__)

_SOON_S, _STAGING_S, _RUNNING_S, _IDLE_S = 0.2, 2, 10, 60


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
        self.comments = Comments(site, lifecycle.attempts, queue)
        self._swept_at = 0.0

    def poke(self) -> None:
        self._poked.set()

    async def run(self) -> None:
        while True:
            self._poked.clear()
            try:
                snapshot = await self._queue.read()
                await self._end_attempts(snapshot)
                await self.comments.update(snapshot)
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
        if self.comments.to_wake or any(attempt.stage_out_asked for attempt in live):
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

    def _sweep_markers(self, snapshot: Snapshot) -> None:
        if snapshot.began > self._swept_at + _IDLE_S:
            self._swept_at = snapshot.began
            jobs = [(row.job, row.user) for row in snapshot.rows.values()]
            jobs += [(attempt.job, attempt.user) for attempt in self._attempts.open.values()]
            hooks.sweep_markers(self._site.config, jobs, snapshot.began)
