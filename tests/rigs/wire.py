"""A TCP relay in front of a real server, which counts bytes and breaks transfers to order."""

import socket
import threading
from contextlib import contextmanager, suppress


class Wire:
    def __init__(self, port):
        self.port, self.address = port, None
        self.carried = {"down": 0, "up": 0}
        self.faults = 0
        self._fault = None
        self._lock = threading.Lock()

    def fault(self, kind, after_bytes, direction="down", always=False):
        """Cut, stall or flip after this many more bytes; `always` does it again after as many."""
        self.faults = 0
        self._fault = kind, direction, after_bytes, self.carried[direction] + after_bytes, always

    def mend(self):
        self._fault = None

    def _due(self, direction, count):
        with self._lock:
            self.carried[direction] += count
            # A large read is file data, whereas a small one may be a header.
            if not self._fault or count < 8192:
                return None
            kind, wanted, every, at, always = self._fault
            if direction != wanted or self.carried[direction] < at:
                return None
            self._fault = (kind, wanted, every, self.carried[direction] + every, always) if always else None
            self.faults += 1
            return kind

    def _pump(self, source, target, direction):
        stalled = False
        with suppress(OSError):
            while data := source.recv(65536):
                kind = self._due(direction, len(data))
                if kind == "cut":
                    break
                stalled = stalled or kind == "stall"
                if kind == "flip":
                    data = data[:5000] + bytes([data[5000] ^ 1]) + data[5001:]
                if not stalled:
                    target.sendall(data)
        for end in (source, target):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def _relay(self, client):
        with client, suppress(OSError), socket.create_connection(("127.0.0.1", self.port)) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            back = threading.Thread(target=self._pump, args=(server, client, "down"), daemon=True)
            back.start()
            self._pump(client, server, "up")
            back.join()

    def serve(self, listener):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._relay, args=listener.accept()[:1], daemon=True).start()


@contextmanager
def wire(port):
    relay = Wire(port)
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
        relay.address = f"127.0.0.1:{listener.getsockname()[1]}"
        threading.Thread(target=relay.serve, args=[listener], daemon=True).start()
        yield relay
        listener.shutdown(socket.SHUT_RDWR)
