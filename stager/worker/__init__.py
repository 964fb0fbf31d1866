"""The Celery worker: the only privileged process. It holds leases and starts movers, and touches no data."""

import logging
import os
import threading
import time
import warnings
from collections.abc import Sequence

from celery import signals
from celery.exceptions import SecurityWarning

from stager.config.service import Config, find_account
from stager.errors import Cause
from stager.model import codec
from stager.model.orders import Report
from stager.model.records import Failure
from stager.state import tasks
from stager.state.connection import celery_app
from stager.worker.nursery import Nursery

log = logging.getLogger(__name__)

_THREADS = 512


def run_task(task_id: str, leases: tasks.WorkerEnd, nursery: Nursery) -> None:
    task = leases.claim(task_id)
    if task is None:
        return
    last = Report(done=True, failure=Failure(Cause.INTERRUPTED, "a mover was killed or stopped"))
    try:
        with nursery.mover(timeout_s=tasks.LEASE_S / 2) as channel:
            channel.sendall(task + b"\n")
            with channel.makefile("rb") as reports:
                for line in reports:
                    report = codec.decode(line, Report)
                    if report.done:
                        last = report
                    if report.done or not leases.report(task_id, report):
                        break
    except (OSError, ValueError) as error:
        log.warning("task %s lost its mover: %s", task_id, error)
    leases.report(task_id, last)


def work(config: Config, name: str, slots: int, reaches: Sequence[str]) -> None:
    nursery = Nursery(find_account(config.account))
    leases = tasks.WorkerEnd(config.redis)
    app = celery_app(config.redis)
    stopping = threading.Event()

    def run(task_id: str) -> None:
        run_task(task_id, leases, nursery)

    def greet() -> None:
        while not stopping.is_set():
            leases.hello(tasks.Hello(name, slots, list(reaches)))
            time.sleep(tasks.HELLO_EVERY_S)

    def on_ready(**_: object) -> None:
        log.info("worker %s is ready, with %d slots", name, slots)
        threading.Thread(target=greet, daemon=True).start()

    def on_shutdown(**_: object) -> None:
        stopping.set()
        nursery.close()

    app.task(run, name=tasks.CELERY_TASK)
    signals.worker_ready.connect(on_ready)
    signals.worker_shutting_down.connect(on_shutdown)
    warnings.simplefilter("ignore", SecurityWarning)
    logging.getLogger("celery").setLevel(logging.WARNING)
    # Threads, since a task only waits for its mover.
    app.Worker(
        hostname=f"{name}@{os.uname().nodename}",
        queues=[tasks.queue_of(name)],
        pool_cls="threads",
        concurrency=_THREADS,
        without_mingle=True,
        without_gossip=True,
        without_heartbeat=True,
        redirect_stdouts=False,
        quiet=True,
    ).start()
