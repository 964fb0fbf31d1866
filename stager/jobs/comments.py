"""Progress in a job's Comment, which every user can read.

Any update of a held job replaces its Reason, and with it the cause of a failed stage-in. So a
job gets its last comment before Slurm is told of the failure, and none after.
"""

import asyncio
from collections import Counter
from contextlib import suppress

from stager.errors import StagerError
from stager.jobs.attempts import Attempts
from stager.jobs.reports import activity
from stager.jobs.site import Site
from stager.jobs.waiting import gather
from stager.model.records import Attempt, Phase
from stager.slurm.queue import Queue, Row, Snapshot

_OURS = "stager: "
_AT_ONCE = 8
_A_ROUND = 64


class Comments:
    def __init__(self, site: Site, attempts: Attempts, queue: Queue) -> None:
        self.to_wake: set[str] = set()
        """Ready attempts. Before 23.02.3 only an update of the job then wakes Slurm's scheduler."""
        self._site = site
        self._attempts = attempts
        self._queue = queue
        self._writing = asyncio.Lock()

    def _wanted(self, attempt: Attempt, row: Row) -> str:
        only_waits = attempt.request.empty and not attempt.failure
        if not row.comment.startswith(_OURS) and (row.comment or only_waits):
            return row.comment
        if attempt.failure:
            return f"{_OURS}stage-in failed; mend the cause, then run: stager retry {attempt.job.label}"
        if attempt.phase is Phase.STAGING:
            return _OURS + activity(attempt, self._site)
        found = Counter(staged.found for staged in attempt.staged)
        return f"{_OURS}ready" + "".join(f", {count} {how}" for how, count in found.items())

    async def update(self, snapshot: Snapshot) -> None:
        waking, self.to_wake = self.to_wake, set()
        urgent, changed = [], []
        for attempt in [*self._attempts.open.values(), *filter(None, map(self._attempts.by_token.get, waking))]:
            row = snapshot.rows.get(attempt.job.id)
            if not row or row.ended or row.held or row.unstaged or attempt.ending:
                continue
            if attempt.token in waking and row.waiting:
                if row.buffer_state == "staged-in":
                    urgent.append((attempt, row))
                else:
                    self.to_wake.add(attempt.token)
            elif self._wanted(attempt, row) != row.comment:
                changed.append((attempt, row))
        updates = list({attempt.id: (attempt, row) for attempt, row in urgent + changed[:_A_ROUND]}.values())
        for start in range(0, len(updates), _AT_ONCE):
            async with self._writing:
                await gather(self._set(*update) for update in updates[start : start + _AT_ONCE] if not update[0].ending)

    async def last_word(self, attempt: Attempt) -> None:
        with suppress(StagerError):
            row = (await self._queue.read()).rows.get(attempt.job.id)
            async with self._writing:
                if attempt.failure and row and row.waiting and not row.held:
                    await self._set(attempt, row)

    async def _set(self, attempt: Attempt, row: Row) -> None:
        # The job may have ended meanwhile, and Slurm then refuses.
        with suppress(StagerError):
            await self._queue.set_comment(row, self._wanted(attempt, row))
