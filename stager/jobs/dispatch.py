"""Giving orders to workers, and noticing when one is lost."""

import asyncio
import logging
import os
import time
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypeVar, cast, get_args

import msgspec

from stager.errors import HOPELESS, Cause, StagerError
from stager.jobs.retry import persist
from stager.jobs.waiting import Bell, raise_worst
from stager.model.manifest import Span
from stager.model.orders import AnyOrder, Fetch, Order, Prove, Report, Task, Write
from stager.model.request import User
from stager.state.store import Store
from stager.state.tasks import HELLO_EVERY_S, LEASE_S, Hello, ServiceEnd

R = TypeVar("R")
Lane = tuple[type, tuple[str, ...]]

log = logging.getLogger(__name__)

_SILENT_S = 4 * HELLO_EVERY_S
_LIGHT_ORDERS_PER_SLOT = 4
_FAILED_BATCHES_BEFORE_STOPPING = 20


@dataclass
class Progress:
    total_bytes: int = 0
    moved_bytes: int = 0
    threads: int = 1
    """What the last batch found to suit the storage. The next starts from there."""


@dataclass
class _Lease:
    progress: Progress
    reports: asyncio.Queue[Report] = field(default_factory=asyncio.Queue)
    moved_bytes: int = 0

    async def final_report(self) -> Report | None:
        with suppress(TimeoutError):
            while True:
                async with asyncio.timeout(LEASE_S):
                    report = await self.reports.get()
                self.progress.moved_bytes += max(report.moved_bytes - self.moved_bytes, 0)
                self.moved_bytes = max(report.moved_bytes, self.moved_bytes)
                if report.done:
                    return report
        return None


class Dispatcher:
    """Each kind of order has its own slots for each storage, so a hung mount holds up only its own work."""

    def __init__(self, tasks: ServiceEnd, store: Store) -> None:
        self.outages: dict[str, str] = {}
        """Why each source or tier is away, while an order waits for it."""
        self._tasks = tasks
        self._store = store
        self._workers: dict[str, tuple[Hello, float]] = {}
        self._busy: Counter[tuple[str, Lane]] = Counter()
        self._turns: defaultdict[Lane, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._leases: dict[str, _Lease] = {}
        self._freed = Bell()

    @property
    def workers(self) -> list[Hello]:
        return [hello for hello, seen in self._workers.values() if seen > time.monotonic() - _SILENT_S]

    @property
    def slots(self) -> int:
        return sum(hello.slots for hello in self.workers)

    async def listen(self) -> None:
        async for event in self._tasks.events():
            if isinstance(event, Hello):
                self._workers[event.worker] = (event, time.monotonic())
                self._freed.ring()
            elif lease := self._leases.get(event.task):
                lease.reports.put_nowait(event.report)

    async def run(self, order: Order[R], *reach: str, user: User | None = None, progress: Progress | None = None) -> R:
        """Carry out an order once, on a worker that reaches the named sources and tiers."""
        lane = (type(order), reach)
        async with self._turns[lane]:
            # Whatever a mover does is on record first.
            await self._store.sync()
            while not (worker := self._least_busy(lane)):
                await self._freed.wait()
            self._busy[worker, lane] += 1
        began = time.monotonic()
        try:
            report = await self._lease(Task(cast(AnyOrder, order), user), worker, progress or Progress())
        finally:
            self._busy[worker, lane] -= 1
            self._freed.ring()
        log.debug("%s on %s took %.3f s", type(order).__name__, worker, time.monotonic() - began)
        if report is None:
            raise StagerError(Cause.INTERRUPTED, f"worker {worker} stopped answering")
        if report.failure:
            raise report.failure.error()
        (result_type,) = get_args(vars(type(order))["__orig_bases__"][0])
        return cast(R, msgspec.convert(report.result, result_type, str_keys=True))

    async def insist(self, order: Order[R], *reach: str, user: User | None = None) -> R:
        """Like `run`, for an order that is safe to give again."""

        def note(error: StagerError) -> None:
            if error.cause is Cause.OUTAGE:
                self.outages.update(dict.fromkeys(reach, error.message))

        try:
            return await persist(lambda: self.run(order, *reach, user=user), note)
        finally:
            for name in reach:
                self.outages.pop(name, None)

    def _least_busy(self, lane: Lane) -> str | None:
        kind, reach = lane
        per_slot = 1 if kind in (Fetch, Write, Prove) else _LIGHT_ORDERS_PER_SLOT
        loads = [
            (self._busy[hello.worker, lane] / (hello.slots * per_slot), hello.worker)
            for hello in self.workers
            if not hello.reaches or set(reach) <= set(hello.reaches)
        ]
        return min(loads)[1] if loads and min(loads)[0] < 1 else None

    async def _lease(self, task: Task, worker: str, progress: Progress) -> Report | None:
        task_id = os.urandom(12).hex()
        lease = self._leases[task_id] = _Lease(progress)
        try:
            report = await lease.final_report() if await self._tasks.post(task_id, task, worker) else None
            if report is None:
                await self._tasks.revoke(task_id)
            return report
        except asyncio.CancelledError:
            # The caller will clean up next, so let the worker stop the mover first.
            if await self._tasks.revoke(task_id):
                with suppress(TimeoutError):
                    async with asyncio.timeout(LEASE_S):
                        await lease.final_report()
            raise
        finally:
            del self._leases[task_id]

    async def spread(self, batches: Iterable[Span], work: Callable[[Span], Awaitable[None]]) -> None:
        """Run every batch, queueing only one more than the workers can take, so that transfers take turns.

        After a failure the other batches still run, unless they are bound to fail too.
        """
        errors: list[StagerError] = []
        finished, running = Bell(), 0

        async def one(batch: Span) -> None:
            nonlocal running
            try:
                await work(batch)
            except StagerError as error:
                errors.append(error)
            running -= 1
            finished.ring()

        async with asyncio.TaskGroup() as group:
            for batch in batches:
                await finished.until(lambda: running <= self.slots)  # noqa: B023
                hopeless = any(error.cause in HOPELESS for error in errors)
                if hopeless or len(errors) >= _FAILED_BATCHES_BEFORE_STOPPING:
                    break
                running += 1
                group.create_task(one(batch))
        raise_worst(errors)
