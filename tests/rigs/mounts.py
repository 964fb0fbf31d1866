"""File systems that tests and benchmarks mount for themselves."""

import os
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path


def build_slowfs(directory):
    flags = subprocess.check_output(["pkg-config", "--cflags", "--libs", "fuse3"], text=True).split()
    program = Path(directory, "slowfs")
    subprocess.run(["cc", "-O2", Path(__file__).with_name("slowfs.c"), "-o", program, *flags], check=True)
    return program


@contextmanager
def slowfs(program, source, point, open_ms=8, stream_mb_s=150):
    """A read-only view of `source` with the latency of a remote HDD file system. Yields its process."""
    point.mkdir(exist_ok=True)
    settings = {"SLOWFS_ROOT": str(source), "SLOWFS_MS": str(open_ms), "SLOWFS_MBPS": str(stream_mb_s)}
    options = "allow_other,max_threads=512,max_idle_threads=512"
    process = subprocess.Popen([program, "-f", point, "-o", options], env=os.environ | settings)
    try:
        while not point.is_mount():
            assert process.poll() is None, "slowfs did not mount"
            time.sleep(0.01)
        yield process
    finally:
        subprocess.run(["umount", "--lazy", point], check=False)
        process.kill()
        process.wait()


@contextmanager
def tmpfs(point, options):
    point.mkdir(parents=True, exist_ok=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"mode=755,{options}", "tmpfs", point], check=True)
    try:
        yield point
    finally:
        subprocess.run(["umount", "--lazy", point], check=True)
