"""The one place that decides whether to try again."""

import logging
from collections import Counter
from collections.abc import Awaitable, Callable, Collection
from typing import TypeVar

from tenacity import AsyncRetrying, RetryCallState, retry_if_exception, wait_exponential

from stager.errors import TRANSIENT, Cause, StagerError

T = TypeVar("T")

log = logging.getLogger(__name__)

LOST_LEASE = (Cause.INTERRUPTED,)

_TRIES = {Cause.CHANGED: 4, Cause.IO: 4, Cause.DAMAGED: 4, Cause.INTERRUPTED: 10, Cause.EXPIRED: 2}
"""An outage is waited out, however long it lasts. An expired credential may have been renewed."""


def _pause_s(state: RetryCallState) -> float:
    error = state.outcome and state.outcome.exception()
    asked_s = error.retry_after_s if isinstance(error, StagerError) else None
    return max(wait_exponential(0.2, max=10)(state), asked_s or 0)


async def persist(
    work: Callable[[], Awaitable[T]],
    tell: Callable[[StagerError], None] | None = None,
    only: Collection[Cause] = TRANSIENT,
) -> T:
    """Repeat the work after failures of these causes."""
    failures: Counter[Cause] = Counter()

    def worth_another_try(error: BaseException) -> bool:
        if not isinstance(error, StagerError) or error.cause not in only:
            return False
        failures[error.cause] += 1
        if failures[error.cause] == _TRIES.get(error.cause):
            return False
        log.warning("trying again after %s", error)
        if tell:
            tell(error)
        return True

    async def once() -> T:
        return await work()

    retrying = AsyncRetrying(retry=retry_if_exception(worth_another_try), wait=_pause_s)
    return await retrying(once)
