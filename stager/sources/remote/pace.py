"""Doing many things at once, but no more than a server wants."""

import asyncio
import mmap
import threading
import time
import zlib
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import chain, islice
from typing import TypeVar

from stager.errors import StagerError
from stager.model import urls
from stager.model.endpoints import Remote
from stager.system.cores import queued_s

T = TypeVar("T")

_SLOW_CALL_S, _SLOW_CALLS = 0.0005, 6
_AT_FIRST, _LOOK_S, _BUSY_SHARE = 12, 0.025, 0.8

_threads = ThreadPoolExecutor(32)
# Servers count requests by address. This is mapped before the nursery forks, so a worker's movers share it.
_next_request_at = memoryview(mmap.mmap(-1, 8 * 4096)).cast("d")


async def each(items: Iterable[T], work: Callable[[T], Awaitable[object]], at_most: int) -> None:
    """A few at once, and more for as long as they leave the processor idle: more than that only cool its cache.

    After an error nothing more is begun. What runs may end, so that no descriptor is closed under it.
    """
    rest, errors = iter(items), list[Exception]()

    async def serve(first: T) -> None:
        try:
            for item in chain([first], rest):
                if errors:
                    return
                await work(item)
        except Exception as error:
            errors.append(error)

    def hire(count: int) -> list[asyncio.Task[None]]:
        return [asyncio.create_task(serve(item)) for item in islice(rest, count)]

    wanted = min(_AT_FIRST, at_most)
    crew = hire(wanted)
    while len(crew) == wanted < at_most:
        began, busy = time.monotonic(), _busy_s()
        if (await asyncio.wait(crew, timeout=_LOOK_S, return_when=asyncio.FIRST_COMPLETED))[0]:
            break
        if _busy_s() - busy < _BUSY_SHARE * (time.monotonic() - began):
            wanted = min(wanted * 3, at_most)
            crew += hire(wanted - len(crew))
    await asyncio.gather(*crew)
    if errors:
        raise errors[0]


def _busy_s() -> float:
    """Time spent queueing for a core counts: more requests are no cure for that."""
    with suppress(OSError):
        return time.process_time() + queued_s(threading.get_native_id())
    return time.process_time()


class Throttle:
    """The requests to one server. One that is told to wait goes back into a queue that is then half as wide.

    It widens again by one with each round of successes. That is flow control, and a request that failed
    is not made again here. Nor does a mover wait for longer than the source's time-out: the service does.
    """

    def __init__(self, endpoint: Remote, root: str) -> None:
        self._widest = self._width = self._wanted = endpoint.streams
        self._successes = 0
        self._places = asyncio.Semaphore(endpoint.streams)
        self._patience_s = endpoint.timeout_s
        self._gap_s = 1 / endpoint.rate if endpoint.rate else 0
        self._slot = zlib.crc32(urls.split(root)[0].encode()) % len(_next_request_at)
        self._paused_until = 0.0
        self._stuck_since: float | None = None
        self._refusal: StagerError | None = None

    async def run(self, request: Callable[[], Awaitable[T]]) -> T:
        while not self._refusal:
            await self._places.acquire()
            try:
                await self._turn()
                if self._width > self._wanted or self._refusal or time.monotonic() < self._paused_until:
                    continue
                result = await request()
                self._speed_up()
                return result
            except StagerError as error:
                if error.retry_after_s is None:
                    raise
                self._slow_down(error, error.retry_after_s)
            finally:
                if self._width > self._wanted:
                    self._width -= 1
                else:
                    self._places.release()
        raise self._refusal

    async def _turn(self) -> None:
        now = time.monotonic()
        at = max(now, _next_request_at[self._slot])
        if self._gap_s:
            _next_request_at[self._slot] = at + self._gap_s
        if at > now and not self._refusal:
            await asyncio.sleep(at - now)

    def _speed_up(self) -> None:
        self._stuck_since = None
        self._successes += 1
        if self._successes >= self._wanted == self._width < self._widest:
            self._successes, self._wanted, self._width = 0, self._wanted + 1, self._width + 1
            self._places.release()

    def _slow_down(self, error: StagerError, pause_s: float) -> None:
        now = time.monotonic()
        self._stuck_since = self._stuck_since or now
        if now + pause_s > self._stuck_since + self._patience_s:
            self._refusal = error
            return
        if now >= self._paused_until:
            self._successes, self._wanted = 0, max(self._wanted // 2, 1)
        self._paused_until = max(self._paused_until, now + pause_s)
        _next_request_at[self._slot] = max(_next_request_at[self._slot], self._paused_until)


async def in_thread(call: Callable[[], T]) -> T:
    return await asyncio.get_running_loop().run_in_executor(_threads, call)


class Blocking:
    """Calls into a file system: on the event loop while they are quick, and in threads once they are not."""

    def __init__(self) -> None:
        self._slow = 0

    async def __call__(self, call: Callable[[], T], lengthy: bool = False) -> T:
        if lengthy or self._slow >= _SLOW_CALLS:
            return await in_thread(call)
        began = time.perf_counter()
        result = call()
        self._slow = max(self._slow + (1 if time.perf_counter() - began > _SLOW_CALL_S else -1), 0)
        return result
