"""Keeping a crew's threads on one core.

Threads that are spread over cores pass the GIL back and forth at every system call, and each pass
is a wake-up. That doubles the cost of a small file.
"""

import os
import random
import socket
import threading
from contextlib import suppress


class Core:
    """A core that no other crew on this host has, if there is one. An abstract socket's name is the claim."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._claim: socket.socket | None = None
        self._number: int | None = None

    def enter(self) -> None:
        """Put the calling thread on the core, where it then runs until it blocks."""
        with self._lock, suppress(OSError):
            if self._claim is None:
                self._claim = socket.socket(socket.AF_UNIX)
                self._number = _first_free(self._claim)
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
            if self._number is not None:
                os.sched_setaffinity(0, [self._number])

    def release(self) -> None:
        if self._claim:
            self._claim.close()


def _first_free(claim: socket.socket) -> int | None:
    cores = list(os.sched_getaffinity(0))
    for core in random.sample(cores, len(cores)):
        with suppress(OSError):
            claim.bind(f"\0stager-core-{core}")
            return core
    return None


def queued_s(thread: int) -> float:
    """How long a thread of this process has waited for a core. Raises OSError once it has ended."""
    descriptor = os.open(f"/proc/self/task/{thread}/schedstat", os.O_RDONLY)
    try:
        return int(os.read(descriptor, 100).split()[1]) / 1e9
    finally:
        os.close(descriptor)
