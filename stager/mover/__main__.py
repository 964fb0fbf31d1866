"""The nursery: a small root process that forks one mover for each task, so that none pays for imports.

The worker sends two descriptors over standard input: the new mover's channel, and its leash.
When the leash closes, because the worker let go or died, the mover is killed.
"""

import gc
import os
import resource
import select
import signal
import socket
import sys

from stager.model.request import User
from stager.mover.process import serve
from stager.system import memory


def main(service: User) -> None:
    control = socket.socket(fileno=0)
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    leashes: dict[int, int] = {}
    killed: list[int] = []
    poller = select.poll()
    poller.register(control, select.POLLIN)
    # A mover is short-lived, and its threads give up the GIL at every system call by themselves.
    gc.disable()
    memory.keep_freed_memory()
    sys.setswitchinterval(0.1)
    while True:
        for descriptor, _ in poller.poll(100 if killed else None):
            if descriptor in leashes:
                poller.unregister(descriptor)
                os.close(descriptor)
                killed.append(leashes.pop(descriptor))
                os.kill(killed[-1], signal.SIGKILL)
                continue
            _, received, _, _ = socket.recv_fds(control, 1, 2)
            if not received:
                for pid in leashes.values():
                    os.kill(pid, signal.SIGKILL)
                return
            channel, leash = received
            if not (pid := os.fork()):
                try:
                    for inherited in (control.fileno(), leash, *leashes):
                        os.close(inherited)
                    serve(socket.socket(fileno=channel), service)
                finally:
                    os._exit(0)
            os.close(channel)
            leashes[leash] = pid
            poller.register(leash, select.POLLIN)
        # Only a mover that has been killed is reaped, so a pid above is never another process's.
        killed = [pid for pid in killed if not os.waitpid(pid, os.WNOHANG)[0]]


main(User(int(sys.argv[1]), int(sys.argv[2])))
