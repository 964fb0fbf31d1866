"""One mover's life."""

import os
import socket
import threading
import time
import traceback

from stager.errors import Cause, StagerError, from_os
from stager.model import codec
from stager.model.orders import Report, Task
from stager.model.records import Failure
from stager.model.request import User
from stager.mover.orders import carry_out
from stager.sources.contract import Tracker
from stager.system import identity

REPORT_EVERY_S = 0.25


def serve(channel: socket.socket, service: User) -> None:
    tracker = Tracker()
    sending = threading.Lock()

    def send(report: Report) -> None:
        try:
            with sending:
                channel.sendall(codec.encode(report) + b"\n")
        except OSError:
            # Nobody holds the lease any more.
            os._exit(1)

    def show_life() -> None:
        while True:
            time.sleep(REPORT_EVERY_S)
            send(Report(moved_bytes=tracker.moved_bytes))

    try:
        task = codec.decode(channel.makefile("rb").readline(), Task)
        os.umask(0)
        identity.assume(task.user or service, service)
        threading.Thread(target=show_life, daemon=True).start()
        result = carry_out(task.order, tracker)
        send(Report(done=True, moved_bytes=tracker.moved_bytes, result=result))
        return
    except StagerError as error:
        failure = error
    except OSError as error:
        failure = from_os(error, "use", error.filename or "the tier")
    except Exception as error:
        traceback.print_exc()
        failure = StagerError(Cause.INTERNAL, f"a mover failed with {error!r}; see the worker's log")
    send(Report(done=True, failure=Failure.of(failure)))
