"""The values of variables, `%` patterns and `~` for one job."""

from collections.abc import Callable
from dataclasses import dataclass

from stager.directives.envelope import Envelope
from stager.directives.words import Mistake
from stager.model.records import Job

_AS_PATTERN = {
    "USER": "u",
    "LOGNAME": "u",
    "SLURM_JOB_USER": "u",
    "SLURM_JOB_ID": "j",
    "SLURM_JOBID": "j",
    "SLURM_JOB_NAME": "x",
    "SLURM_ARRAY_JOB_ID": "A",
    "SLURM_ARRAY_TASK_ID": "a",
}
_SECRETS = ("BEARER_TOKEN", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
"""slurm-plugins/stager/submit.lua never passes these on."""


@dataclass(frozen=True)
class JobNames:
    envelope: Envelope
    job: Job
    user: str
    home_of: Callable[[str], str | None]

    @property
    def in_array(self) -> bool:
        return self.job.task_id is not None

    def variable(self, name: str) -> str:
        if name in _SECRETS:
            raise Mistake(f"${name} is a secret, and every user can read a job's directives; use `stager login`")
        if name in _AS_PATTERN:
            return self.pattern(_AS_PATTERN[name])
        if name == "HOME":
            return self.home("")
        if name == "SLURM_CLUSTER_NAME":
            return self.job.cluster
        if name == "STAGER_DIR":
            raise Mistake("leave out $STAGER_DIR/: as= and the path after 'out' are relative to it already")
        # A job submitted from inside another inherits that job's values, which would be silently wrong.
        if name.startswith("SLURM_") and name != "SLURM_SUBMIT_DIR":
            raise Mistake(f"${name} is not known before the job runs; use %j %A %a %u %x or a variable of your own")
        if value := self.envelope.variables.get(name):
            return value
        if not self.envelope.exports:
            raise Mistake(f"${name} cannot be read, as srun and salloc pass no variables; write its value")
        state = "empty" if name in self.envelope.variables else "not set"
        raise Mistake(
            f"${name} is {state} at submission; export it before sbatch (and with --export=NONE, "
            f"use --export={name}), or write its value"
        )

    def pattern(self, letter: str) -> str:
        job = self.job
        if letter == "a" and job.task_id is None:
            raise Mistake("%a and $SLURM_ARRAY_TASK_ID need a job array; add --array, or use %j")
        values = {"j": job.id, "A": job.array_id or job.id, "a": job.task_id, "u": self.user, "x": job.name}
        return str(values[letter])

    def home(self, user: str) -> str:
        if home := self.home_of(user or self.user):
            return home
        raise Mistake(f"~{user} is nobody's home directory; write the path in full")
