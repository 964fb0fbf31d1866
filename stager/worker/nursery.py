"""The worker's end of the process that forks movers (stager/mover/__main__.py)."""

import os
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from stager.model.request import User


class Nursery:
    def __init__(self, service: User) -> None:
        self._command = [sys.executable, "-P", "-m", "stager.mover", str(service.uid), str(service.gid)]
        self._lock = threading.Lock()
        self._closed = False
        self._start()

    def _start(self) -> None:
        self._control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            self._process = subprocess.Popen(self._command, stdin=theirs.fileno(), cwd="/", start_new_session=True)

    @contextmanager
    def mover(self, timeout_s: float) -> Iterator[socket.socket]:
        """The channel to a new mover, which is killed when the block ends."""
        ours, theirs = socket.socketpair()
        their_leash, leash = os.pipe()
        with ours, open(leash, "wb"):
            with theirs, open(their_leash, "rb"), self._lock:
                if self._process.poll() is not None and not self._closed:
                    self._control.close()
                    self._start()
                socket.send_fds(self._control, [b"+"], [theirs.fileno(), their_leash])
            ours.settimeout(timeout_s)
            yield ours

    def close(self) -> None:
        """Kill every mover."""
        self._closed = True
        self._control.close()
