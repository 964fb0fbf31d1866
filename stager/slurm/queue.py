"""Reading Slurm's queue, and the two changes that Stager makes to a job."""

import asyncio
import logging
import os
import re
import time
from dataclasses import dataclass
from functools import cached_property

from stager.model.records import Job
from stager.model.request import User
from stager.slurm.commands import run

log = logging.getLogger(__name__)

_FIELDS = (
    "JobID", "ArrayJobID", "ArrayTaskID", "HetJobID", "UserID", "GroupID", "State", "BurstBufferState",
    "SubmitTime", "EligibleTime", "RestartCnt", "NodeList", "Reason", "Comment", "Name", "Account",
)  # fmt: skip
_ENDED = frozenset(
    [
        "COMPLETED",
        "CANCELLED",
        "FAILED",
        "TIMEOUT",
        "NODE_FAIL",
        "PREEMPTED",
        "BOOT_FAIL",
        "DEADLINE",
        "OUT_OF_MEMORY",
    ]
)
_WAITING = frozenset(["PENDING", "REQUEUED", "REQUEUE_HOLD", "REQUEUE_FED", "SPECIAL_EXIT", "RESV_DEL_HOLD"])
_HOOK_FAILED = re.compile(r"burst_buffer/lua: (JobHeldAdmin: )?slurm_bb_")
_STAGING_OUT = frozenset(["post-run", "staging-out", "staged-out"])
_UNSTAGED = frozenset(["pending", "teardown", "teardown-fail", "complete"])


@dataclass(frozen=True)
class Row:
    job: Job
    user: User
    state: str
    buffer_state: str
    eligible_time: int | None
    restarts: int
    had_nodes: bool
    reason: str
    comment: str
    account: str = ""

    @property
    def waiting(self) -> bool:
        return self.state in _WAITING

    @property
    def ended(self) -> bool:
        """Its processes are gone. Slurm shows COMPLETING ahead of STAGE_OUT while any lives."""
        return self.state in _ENDED or self.state in ("STAGE_OUT", "REVOKED")

    @property
    def staging_out(self) -> bool:
        return self.buffer_state in _STAGING_OUT

    @property
    def unstaged(self) -> bool:
        """Slurm will stage it in again before it starts."""
        return self.staging_out or self.buffer_state in _UNSTAGED

    @property
    def held(self) -> bool:
        return self.held_by_stager or (self.waiting and self.reason.startswith("JobHeld"))

    @property
    def held_by_stager(self) -> bool:
        return self.waiting and bool(_HOOK_FAILED.match(self.reason))

    @property
    def address(self) -> str:
        """Names this job alone. A bare number may name a whole array or heterogeneous job."""
        return f"{self.job.id}+0" if self.job.het_id == self.job.id else self.job.label


@dataclass(frozen=True)
class Snapshot:
    began: float
    every: list[Row]
    """The tasks of an array that Slurm has not yet split off all bear the array's id."""

    @cached_property
    def rows(self) -> dict[int, Row]:
        return {row.job.id: row for row in self.every}

    def named(self, number: int, task_id: int | None) -> list[Row]:
        return [row for row in self.every if row.job.named_by(number, task_id)]


def _number(text: str) -> int | None:
    return int(text) if text.isdigit() else None


def _row(cluster: str, values: list[str]) -> Row:
    number, array, task, het, uid, gid, state, buffer, submitted, eligible, restarts, nodes, *texts = values
    reason, comment, name, account = texts
    array_id = None if task == "N/A" else int(array)
    job = Job(cluster, int(number), int(submitted), name, array_id, _number(task), _number(het))
    comment = "" if comment == "(null)" else comment
    return Row(
        job,
        User(int(uid), int(gid)),
        state,
        buffer,
        _number(eligible),
        int(restarts),
        bool(nodes),
        reason,
        comment,
        account,
    )


class Queue:
    def __init__(self, cluster: str) -> None:
        self._cluster = cluster
        self._reading = asyncio.Lock()
        self._last = Snapshot(0, [])
        self._rest_until = 0.0
        self._enforces: bool | None = None

    async def read(self, max_age_s: float = 0) -> Snapshot:
        """Every job that Slurm remembers. Callers that ask together share one squeue."""
        asked = time.time() - max_age_s
        async with self._reading:
            if self._last.began <= asked:
                await asyncio.sleep(max(self._rest_until - time.monotonic(), 0))
                began = time.time()
                self._last = Snapshot(began, await self._squeue())
                # However large the queue, slurmctld spends at most a third of its time on us.
                self._rest_until = time.monotonic() + min(2 * (time.time() - began), 5)
            return self._last

    async def _squeue(self) -> list[Row]:
        # Without --array, squeue folds tasks that are staging into their array's line.
        # Names and comments may hold any text, so the separator is one that users cannot know.
        separator = f"|{os.urandom(12).hex()}|"
        output = await run(
            "squeue", "--all", "--array", "--local", "--noheader", "--states=all",
            SQUEUE_FORMAT2=",".join(f"{field}:{separator}" for field in _FIELDS),
            SLURM_TIME_FORMAT="%s",
        )  # fmt: skip
        values = output.split(separator)[:-1]
        starts = range(0, len(values), len(_FIELDS))
        return await asyncio.to_thread(lambda: [_row(self._cluster, values[at : at + len(_FIELDS)]) for at in starts])

    async def enforces_accounts(self) -> bool:
        """If not, a job may name any account."""
        if self._enforces is None:
            setting = re.search(
                r"^AccountingStorageEnforce\s*=(.*)", await run("scontrol", "show", "config"), re.MULTILINE
            )
            self._enforces = bool(setting and "associations" in setting[1])
            if not self._enforces:
                log.warning("Slurm does not enforce associations, so no site credential is given out by account")
        return self._enforces

    async def set_comment(self, row: Row, comment: str) -> None:
        await run("scontrol", "update", f"JobId={row.address}", f"Comment={comment}")

    async def release(self, row: Row) -> None:
        await run("scontrol", "release", row.address)
