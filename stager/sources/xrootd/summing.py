"""Asking a server for checksums, at a pace that it can bear.

It computes four at a time. It may lose track of the next eight, and stalls any more for 30 s.
"""

import time
from functools import partial

from msgspec.structs import replace
from XRootD.client.flags import QueryCode
from XRootD.client.responses import XRootDStatus

from stager.errors import Cause, StagerError
from stager.model.endpoints import Remote
from stager.sources.remote import checksums
from stager.sources.remote.checksums import Checksum
from stager.sources.remote.pace import Throttle
from stager.sources.remote.store import CHECKSUM_BYTES_A_SECOND
from stager.sources.xrootd.calls import UNSUPPORTED, Answer, Calls

SUMS_AT_ONCE = 2
"""Even on a long link: requests travel in bursts."""
_IMPATIENT_S, _PAUSE_S = 28, 0.02


class Summing:
    def __init__(self, calls: Calls, endpoint: Remote) -> None:
        self.supported = True
        self._calls = calls
        self._throttle = Throttle(replace(endpoint, streams=min(endpoint.streams, SUMS_AT_ONCE)), endpoint.root)

    async def checksum(self, url: str, size: int) -> Checksum | None:
        if not self.supported:
            return None
        ask = partial(self._calls.follow, url, f"cannot verify {url}", partial(self._query, size), UNSUPPORTED)
        answer = await self._throttle.run(ask)
        self.supported = bool(answer)
        return checksums.parse(answer.decode("latin-1")) if answer else None

    async def _query(self, size: int, origin: str, path: str) -> Answer:
        thinking_s = size / CHECKSUM_BYTES_A_SECOND
        # A request that would expire within the server's 30 s comes back at once, and can be queued here instead.
        timeout_s = _IMPATIENT_S if thinking_s < _IMPATIENT_S / 4 else self._calls.timeout_s + int(thinking_s)
        began, query = time.monotonic(), self._calls.server(origin).query
        answer = await self._calls.call(query, QueryCode.CHECKSUM, path, timeout_s=timeout_s)
        if answer[0].code == XRootDStatus.errOperationExpired:
            if time.monotonic() - began < timeout_s / 2:
                raise StagerError(Cause.OUTAGE, f"{origin} is busy with checksums", _PAUSE_S)
            # Or else the next try would wait for the same computation.
            await self._calls.call(query, QueryCode.CHECKSUMCANCEL, path)
        return answer
