"""Starting the sandbox's processes, and later ending exactly those."""

import os
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from stager.errors import Cause, StagerError

_START_S, _STOP_S = 60, 10


def _birth(pid: int) -> str | None:
    """When a live process started: with its pid, that names it for good."""
    with suppress(OSError):
        state, *fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        # A dying process shows as a zombie while its other threads still hold its files.
        return None if state == "Z" and fields[16] == "1" else fields[18]
    return None


@dataclass(frozen=True)
class Daemon:
    name: str
    pid_file: Path
    log: Path

    @property
    def pid(self) -> int | None:
        with suppress(FileNotFoundError):
            pid, birth = self.pid_file.read_text().split()
            return int(pid) if _birth(int(pid)) == birth else None
        return None

    def start(self, command: Sequence[object], environment: dict[str, str]) -> None:
        with self.log.open("ab") as log:
            process = subprocess.Popen(
                list(map(str, command)), env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log,
                cwd="/", start_new_session=True,
            )  # fmt: skip
        self.pid_file.write_text(f"{process.pid} {_birth(process.pid)}\n")
        # It is meant to outlive this process, which Popen would otherwise warn of.
        process.returncode = 0

    def wait_until(self, ready: Callable[[], object]) -> None:
        deadline = time.monotonic() + _START_S
        while not ready():
            if not self.pid or time.monotonic() > deadline:
                last = self.log.read_text(errors="replace").strip().rpartition("\n")[2]
                raise StagerError(Cause.BAD_SETUP, f"{self.name} did not start: {last} (see {self.log})")
            time.sleep(0.05)

    def stop(self) -> None:
        for numbers in ((signal.SIGTERM, signal.SIGCONT), (signal.SIGKILL,)):
            if pid := self.pid:
                with suppress(ProcessLookupError):
                    for number in numbers:
                        os.kill(pid, number)
                deadline = time.monotonic() + _STOP_S
                while self.pid and time.monotonic() < deadline:
                    time.sleep(0.02)
        self.pid_file.unlink(missing_ok=True)
