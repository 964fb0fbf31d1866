"""Threads matched to the storage: one where it is fast, dozens where they would only wait."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Generic, TypeVar

from stager.system.cores import Core, queued_s

T = TypeVar("T")

MOST_THREADS = 64
_BUSY_CORES = 0.7
_FIRST_LOOK_S, _LAST_LOOK_S = 0.015, 0.5


class Crew(Generic[T]):
    """Runs `work` on every item, adding threads for as long as they leave the processor idle.

    More threads than that only fight over the GIL. The first exception stops the crew, and
    `run` raises it.
    """

    def __init__(self, work: Callable[[T], None], threads: int = 1) -> None:
        self.threads = threads
        self._work = work
        self._items: deque[T] = deque()
        self._lock = threading.Lock()
        self._running = 0
        self._queued_s: dict[int, float] = {}
        self._core = Core()
        self._idle = threading.Event()
        self._error: BaseException | None = None

    def add(self, item: T) -> None:
        """Give the crew more to do, before `run` or from inside `work`."""
        self._items.append(item)
        if 0 < self._running < self.threads:
            self._hire()

    def run(self, items: Iterable[T]) -> None:
        self._items.extend(items)
        if not self._items:
            return
        self._hire()
        pause, began, used = _FIRST_LOOK_S, time.monotonic(), time.process_time()
        while not self._idle.wait(pause):
            if self._items and self.threads < MOST_THREADS:
                # Time spent queueing for a core counts as busy: threads are no cure for that.
                busy, cpu = _BUSY_CORES * (time.monotonic() - began), time.process_time() - used
                if cpu < busy and cpu + self._newly_queued_s() < busy * self.threads:
                    self.threads = min(self.threads * 4, MOST_THREADS)
                    self._hire()
                    pause = _FIRST_LOOK_S / 2
            pause, began, used = min(pause * 2, _LAST_LOOK_S), time.monotonic(), time.process_time()
        self._core.release()
        if self._error:
            raise self._error

    def _hire(self) -> None:
        with self._lock:
            count = 0 if self._idle.is_set() else min(self.threads - self._running, len(self._items))
            self._running += count
        for _ in range(count):
            threading.Thread(target=self._serve, daemon=True).start()

    def _serve(self) -> None:
        self._queued_s[threading.get_native_id()] = 0
        alone = True
        try:
            while self._error is None:
                if alone and self.threads > 1:
                    alone = False
                    self._core.enter()
                try:
                    item = self._items.popleft()
                except IndexError:
                    break
                self._work(item)
        except BaseException as error:
            self._error = self._error or error
        del self._queued_s[threading.get_native_id()]
        with self._lock:
            self._running -= 1
            if not self._running:
                self._idle.set()

    def _newly_queued_s(self) -> float:
        total = 0.0
        for thread, before in list(self._queued_s.items()):
            with suppress(OSError):
                now = queued_s(thread)
                self._queued_s[thread] = now
                total += now - before
        return total
