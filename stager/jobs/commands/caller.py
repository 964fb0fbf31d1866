"""Users see and act on their own jobs and data only. Operators see everyone's."""

import os
import re
from dataclasses import dataclass

from stager.directives.grammar import absolute
from stager.errors import Cause, StagerError
from stager.jobs.service import Service
from stager.model.records import Attempt
from stager.model.request import Location, User
from stager.slurm.queue import Row, Snapshot

# `sbatch --parsable` may add `;CLUSTER`.
_JOB = re.compile(r"([0-9]{1,10})(?:_([0-9]{1,10}))?(?:;\S*)?")


def _number(job: str) -> tuple[int, int | None]:
    if not (match := _JOB.fullmatch(job.strip())):
        raise StagerError(Cause.BAD_INPUT, f"'{job[:40]}' is no job id; write it like 4711 or 4711_3")
    return int(match[1]), int(match[2]) if match[2] else None


@dataclass(frozen=True)
class Caller:
    service: Service
    user: User

    @property
    def operator(self) -> bool:
        return self.user.uid in (0, os.geteuid())

    def may_see(self, owner: User) -> bool:
        return self.operator or owner.uid == self.user.uid

    def attempts(self, job: str) -> list[Attempt]:
        return [attempt for attempt in self.service.attempts.named(*_number(job)) if self.may_see(attempt.user)]

    def rows(self, job: str, snapshot: Snapshot) -> list[Row]:
        """Raises if neither Slurm nor Stager knows of such a job."""
        rows = [row for row in snapshot.named(*_number(job)) if self.may_see(row.user)]
        if not rows and not self.attempts(job):
            raise StagerError(Cause.NOT_FOUND, f"you have no job {job}; `stager status` lists yours")
        return rows

    def locate(self, path: str, write: bool = False) -> Location:
        try:
            return self.service.site.policy.locate(absolute(path, ""), write=write)
        except ValueError as mistake:
            raise StagerError(Cause.BAD_INPUT, str(mistake)) from None
