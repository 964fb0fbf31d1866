"""Running Slurm's commands."""

import asyncio
import os
import subprocess

from stager.errors import Cause, StagerError

_TIMEOUT_S = 120


def _run(arguments: tuple[str, ...], variables: dict[str, str]) -> str:
    # SQUEUE_USERS and its kin would hide jobs, which would then pass for ended.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")}
    try:
        done = subprocess.run(arguments, env=environment | variables, capture_output=True, timeout=_TIMEOUT_S)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise StagerError(Cause.OUTAGE, f"cannot run {arguments[0]}: {error}") from None
    if done.returncode:
        raise StagerError(Cause.OUTAGE, f"{arguments[0]} failed: {os.fsdecode(done.stderr).strip()}")
    return os.fsdecode(done.stdout)


async def run(*arguments: str, **variables: str) -> str:
    return await asyncio.to_thread(_run, arguments, variables)
