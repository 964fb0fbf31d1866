"""Leases. A task is a record that one worker may claim; it holds the lease while the record exists."""

import asyncio
import logging
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import cast

from kombu.exceptions import OperationalError
from msgspec import Struct

from stager.model import codec
from stager.model.orders import Report, Task
from stager.state.connection import PREFIX, RedisError, celery_app, connect, connect_async

log = logging.getLogger(__name__)

CELERY_TASK = "stager.run"
LEASE_S = 10
HELLO_EVERY_S = 1

_TASK, _EVENTS = PREFIX + "task:", PREFIX + "events"
_RECORD_TTL_S = 6 * LEASE_S
_EVENTS_KEPT = 10_000
_CLAIM = """
if redis.call('EXISTS', KEYS[1]) == 0 or redis.call('HSETNX', KEYS[1], 'claimed', 1) == 0 then return false end
return redis.call('HGET', KEYS[1], 'task')
"""


class Hello(Struct, frozen=True, tag=True):
    worker: str
    slots: int
    reaches: list[str]
    """The sources and tiers that it has mounted. None listed means all."""


class News(Struct, frozen=True, tag=True):
    task: str
    report: Report


def queue_of(worker: str) -> str:
    return f"worker.{worker}"


class ServiceEnd:
    def __init__(self, url: str) -> None:
        self._redis = connect_async(url)
        self._celery = celery_app(url)
        self._sender = ThreadPoolExecutor(1, "celery")

    async def revoke_all(self) -> None:
        await self._redis.delete(_EVENTS, *[key async for key in self._redis.scan_iter(_TASK + "*", 1000)])

    async def post(self, task_id: str, task: Task, worker: str) -> bool:
        wake = partial(self._celery.send_task, CELERY_TASK, [task_id], queue=queue_of(worker))
        try:
            async with self._redis.pipeline() as pipeline:
                pipeline.hset(_TASK + task_id, "task", codec.encode(task))
                pipeline.expire(_TASK + task_id, _RECORD_TTL_S)
                await pipeline.execute()
            await asyncio.get_running_loop().run_in_executor(self._sender, wake)
        except (RedisError, OperationalError) as error:
            log.warning("cannot send a task: %s", error)
            return False
        return True

    async def revoke(self, task_id: str) -> bool:
        """End the lease. Returns whether a mover may still be running."""
        with suppress(RedisError):
            async with self._redis.pipeline() as pipeline:
                pipeline.hexists(_TASK + task_id, "claimed")
                pipeline.delete(_TASK + task_id)
                return bool((await pipeline.execute())[0])
        return True

    async def events(self) -> AsyncIterator[Hello | News]:
        while True:
            try:
                popped = await self._redis.blpop([_EVENTS], timeout=2)
            except RedisError:
                await asyncio.sleep(0.5)
                continue
            if popped:
                yield codec.decode(cast(bytes, popped[1]), cast(type[News], Hello | News))


class WorkerEnd:
    """Without Redis a worker can prove no lease, so every call then answers as if it had none."""

    def __init__(self, url: str) -> None:
        self._redis = connect(url)
        self._claim = self._redis.register_script(_CLAIM)

    def claim(self, task_id: str) -> bytes | None:
        """The encoded task, for the first caller only."""
        with suppress(RedisError):
            return cast(bytes | None, self._claim([_TASK + task_id]))
        return None

    def report(self, task_id: str, report: Report) -> bool:
        """Pass a report on. Returns whether the lease still holds."""
        with suppress(RedisError), self._redis.pipeline() as pipeline:
            pipeline.expire(_TASK + task_id, 0 if report.done else _RECORD_TTL_S)
            pipeline.rpush(_EVENTS, codec.encode(News(task_id, report)))
            return bool(pipeline.execute()[0])
        return False

    def hello(self, hello: Hello) -> None:
        with suppress(RedisError), self._redis.pipeline() as pipeline:
            pipeline.rpush(_EVENTS, codec.encode(hello))
            pipeline.ltrim(_EVENTS, -_EVENTS_KEPT, -1)
            pipeline.execute()
