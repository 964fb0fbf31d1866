"""Looking at processes that a test started."""

import os
from contextlib import suppress
from pathlib import Path


def children(pid):
    everyone = (int(name) for name in os.listdir("/proc") if name.isdigit())
    return [other for other in everyone if status(other).get("PPid") == [str(pid)]]


def status(pid):
    """/proc/PID/status, or nothing once the process is gone."""
    with suppress(OSError):
        lines = Path(f"/proc/{pid}/status").read_text().splitlines()
        return {name: value.split() for name, _, value in (line.partition(":") for line in lines)}
    return {}


def movers(worker_pid):
    return [mover for nursery in children(worker_pid) for mover in children(nursery)]


def peak_memory_mb(pids):
    return max((int(status(pid).get("VmHWM", [0])[0]) * 1024 / 1e6 for pid in pids), default=0)
