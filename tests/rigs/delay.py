"""Makes a local server seem far away, on kernels without netem."""

import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path


def build(directory):
    program = Path(directory, "delay")
    subprocess.run(["cc", "-O2", Path(__file__).with_name("delay.c"), "-o", program], check=True)
    return program


@contextmanager
def delayed(program, port, round_trip_ms):
    """Yields a port that leads to 127.0.0.1:`port`. A redirect that names the server's own port bypasses it."""
    with socket.create_server(("127.0.0.1", 0), backlog=4096) as listener:
        proxy_port = listener.getsockname()[1]
        process = subprocess.Popen([program, str(port), str(round_trip_ms)], stdin=listener)
    try:
        yield proxy_port
        assert process.poll() is None, "the delaying proxy died"
    finally:
        process.kill()
        process.wait()
