"""A network with nothing but loopback, for servers that cannot be told to stay there."""

import ctypes
import subprocess
from contextlib import contextmanager

_CLONE_NEWNET = 0x40000000


@contextmanager
def private_network():
    """For the calling thread, and whatever it starts."""
    libc = ctypes.CDLL(None)
    with open("/proc/thread-self/ns/net") as before:
        assert libc.unshare(_CLONE_NEWNET) == 0
        try:
            subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
            # With 127.0.0.1 alone, glibc tells Slurm that there is no IPv4.
            subprocess.run(["ip", "address", "add", "127.0.0.2/8", "dev", "lo"], check=True)
            yield
        finally:
            assert libc.setns(before.fileno(), _CLONE_NEWNET) == 0
