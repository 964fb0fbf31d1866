"""Waiting for things on the event loop."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from contextlib import suppress
from typing import Any, TypeVar, cast

from stager.errors import StagerError

T = TypeVar("T")

log = logging.getLogger(__name__)
_background: set[asyncio.Task[Any]] = set()


class Bell:
    """Wakes everyone who waits, to look again for themselves."""

    def __init__(self) -> None:
        self._event = asyncio.Event()

    def ring(self) -> None:
        self._event.set()
        self._event = asyncio.Event()

    async def wait(self) -> None:
        await self._event.wait()

    async def until(self, condition: Callable[[], object], timeout_s: float | None = None) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout_s):
                while not condition():
                    await self.wait()
        return bool(condition())


def spawn(work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    """Run in the background. An expected failure is for whoever awaits the task; any other is logged."""

    def finished(task: asyncio.Task[T]) -> None:
        _background.discard(task)
        if not task.cancelled() and (error := task.exception()) and not isinstance(error, StagerError):
            log.error("unexpected failure", exc_info=error)

    task = asyncio.create_task(work)
    _background.add(task)
    task.add_done_callback(finished)
    return task


def raise_worst(errors: Iterable[BaseException]) -> None:
    """Raise the first error that trying again would not mend, or else the first."""
    for error in sorted(errors, key=lambda error: isinstance(error, StagerError) and error.transient):
        raise error


async def gather(work: Iterable[Awaitable[T]]) -> list[T]:
    """Let all of it finish, even if some fails."""
    results = await asyncio.gather(*work, return_exceptions=True)
    raise_worst(result for result in results if isinstance(result, BaseException))
    return cast(list[T], results)
