"""A stand-in for dCache: two WebDAV doors, a pool and a frontend over one local directory.

dCache cannot be installed where the tests run, so this follows the source of its 12.1 snapshot, with default
settings. Comments name the class that a quirk comes from. Milton is the WebDAV library inside dCache's door.
"""

import ssl
import threading
from contextlib import ExitStack, contextmanager

from . import door, frontend, pool
from .limiter import Limiter
from .namespace import Namespace
from .server import serving
from .tape import Tape


class Dcache:
    """What a test sees and steers. Paths are those of the namespace, such as "/data/x"."""

    def __init__(self, root, tokens):
        self.tokens = dict(tokens)
        self.read_only = set()
        self.pool_groups = {}  # name: (total_bytes, free_bytes)
        self.corrupt_uploads = False
        self.block_s = 1  # A real door waits 180 s for a file that is not on disk.
        self.tape_running = True
        self.tape_fails = set()
        self.max_open_requests = 5000
        self.requests_per_s = None  # Really 250.
        self.retry_after_s = 1  # Really 1 to 9, at random.
        self.lockout_s = 10
        self.stage_requests = []
        self.log = []

        self.lock = threading.RLock()
        self.stopping = threading.Event()
        self.namespace = Namespace(root, self.lock)
        self.tape = Tape(self)
        self.limiter = Limiter(self)
        self.movers = {}
        self.channels = {}

    def to_tape(self, path):
        file = self.namespace.find(path)
        file.on_tape, file.pools, file.pins = True, [], {}

    def lose(self, path):
        """LOST is in dCache's vocabulary, but PoolMonitorV5 says UNAVAILABLE instead: for that, use place(path)."""
        file = self.namespace.find(path)
        file.lost, file.on_tape, file.pools = True, False, []

    def place(self, path, *pools):
        file = self.namespace.find(path)
        file.lost, file.pools = False, list(pools)

    def restrict(self, path, *users):
        """Only these users may read the file's data or, given a directory, list it."""
        self.namespace.readers[path] = set(users)

    def pins(self):
        return self.tape.pinned()

    def unblock(self):
        self.limiter.reset()


@contextmanager
def dcache(root, certificate, key, tokens):
    d = Dcache(root, tokens)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with ExitStack() as stack:
        d.pool_address = stack.enter_context(serving(d, "pool", pool.answer, None))
        d.doors = ["https://" + stack.enter_context(serving(d, name, door.answer, tls)) for name in ("door0", "door1")]
        d.frontend = "https://" + stack.enter_context(serving(d, "frontend", frontend.answer, tls))
        stack.callback(d.stopping.set)
        yield d
