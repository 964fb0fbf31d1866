"""Whether a job that is staging out succeeded.

Slurm's commands show STAGE_OUT in place of the base state, and a cancelled job may well have
exit code 0. From 23.02 the stage-out hook is handed the state. On 22.05 only Slurm's C API
has it, so this reads it there; that release's structures will not change.
"""

import asyncio
import ctypes
import os
import re
import struct

from stager.model.records import Ending
from stager.slurm.commands import run

_BASE, _COMPLETE = 0xFF, 3
_SHOW_ALL = 1
# From 22.05's slurm.h, on 64-bit Linux: job_info_msg_t, and job_id and job_state in slurm_job_info_t.
_MESSAGE = struct.Struct("@16xIP")
_JOB = struct.Struct("@388xI8xI500x")


def ending_of(job_state: int) -> Ending:
    return Ending.SUCCESS if job_state & _BASE == _COMPLETE else Ending.FAILURE


class BaseStates:
    def __init__(self) -> None:
        self._library: ctypes.CDLL | None = None
        self._lock = asyncio.Lock()

    async def ending(self, job_id: int) -> Ending | None:
        """None if it cannot be told."""
        async with self._lock:
            self._library = self._library or _load(await run("scontrol", "show", "config"))
            return await asyncio.to_thread(_ask, self._library, job_id) if self._library else None


def _load(configuration: str) -> ctypes.CDLL | None:
    settings = dict(re.findall(r"^(\w+) += (.*)$", configuration, re.MULTILINE))
    if settings["SLURM_VERSION"].startswith("22.05."):
        for directory in settings["PluginDir"].split(":"):
            if os.path.exists(path := os.path.join(directory, "libslurmfull.so")):
                library = ctypes.CDLL(path, os.RTLD_GLOBAL | os.RTLD_LAZY)
                library.slurm_init(None)
                return library
    return None


def _ask(library: ctypes.CDLL, job_id: int) -> Ending | None:
    message = ctypes.c_void_p()
    if library.slurm_load_job(ctypes.byref(message), ctypes.c_uint32(job_id), _SHOW_ALL):
        return None
    try:
        count, jobs = _MESSAGE.unpack(ctypes.string_at(message, _MESSAGE.size))
        states = dict(_JOB.iter_unpack(ctypes.string_at(jobs, count * _JOB.size)))
    finally:
        library.slurm_free_job_info_msg(message)
    return ending_of(states[job_id]) if job_id in states else None
