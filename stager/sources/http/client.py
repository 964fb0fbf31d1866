"""Requests to one source: its credential, its redirects, its pace, and what its statuses mean."""

import os
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from email.utils import parsedate_to_datetime
from functools import lru_cache, partial
from http import HTTPStatus
from urllib.parse import quote, urljoin

from stager.credentials.secrets import PROXY, TOKEN
from stager.errors import Cause, StagerError
from stager.model import urls
from stager.model.endpoints import Remote
from stager.model.manifest import NO_TIME
from stager.sources.http.curl import Curl, Request, Response
from stager.sources.remote.bounds import MOST_REDIRECTS, Bounds
from stager.sources.remote.credential import Credential
from stager.sources.remote.pace import Throttle

_CAUSES = {
    404: Cause.NOT_FOUND,
    405: Cause.CONFLICT,
    409: Cause.CONFLICT,
    410: Cause.NOT_FOUND,
    412: Cause.CHANGED,
    413: Cause.NO_SPACE,
    416: Cause.CHANGED,
    507: Cause.NO_SPACE,
}
_PAUSE_S, _LONGEST_PAUSE_S = 1, 3600
_UNTOUCHED = "%/:=&?~+!$,;'@()*[]"


@lru_cache(4096)
def parse_time(text: str | None) -> int:
    """Nanoseconds, from an HTTP date."""
    with suppress(ValueError, OverflowError):
        return int(parsedate_to_datetime(text or "").timestamp()) * 10**9
    return NO_TIME


def unavailable(origin: str, status: int, retry_after: str | None) -> StagerError | None:
    """The outage that a status stands for, if any."""
    if status == 429 or (status == 503 and retry_after is not None):
        text = (retry_after or "").strip()
        until_ns = parse_time(text)
        asked_s = float(text) if text.isdecimal() else _PAUSE_S if until_ns == NO_TIME else until_ns / 1e9 - time.time()
        return StagerError(Cause.OUTAGE, f"{origin} is busy", min(max(asked_s, 0.1), _LONGEST_PAUSE_S))
    if status in (502, 503, 504):
        return StagerError(Cause.OUTAGE, f"{origin} is out of service ({status})")
    return None


class Client:
    sends_keys = False

    def __init__(
        self, endpoint: Remote, credential: Credential, roots: Sequence[str], forwards_token: bool = False
    ) -> None:
        """The token goes to the `roots`, and with `forwards_token` over TLS to the policy's `redirects` too."""
        self.credential = credential
        self.server: str | None = None
        """What the server calls itself, once it has answered."""
        self._bounds = Bounds(endpoint, roots)
        self._forwards_token = forwards_token
        self._throttle = Throttle(endpoint, roots[0])
        self._privacy = lru_cache(None)(urls.is_private)
        proxy = credential.get(PROXY)
        self._curl = Curl(endpoint, proxy.text if proxy else None)

    @property
    def is_xrootd(self) -> bool:
        return (self.server or "").startswith("xrootd")

    async def send(self, request: Request, tolerated: Collection[int] = ()) -> Response:
        """Raises unless the status is 2xx or tolerated."""
        response = await self._throttle.run(partial(self._follow, request))
        if 200 <= response.status < 300 or response.status in tolerated:
            return response
        raise self.failure(request, response)

    def failure(self, request: Request, response: Response) -> StagerError:
        status = response.status
        if status in (401, 403):
            origin = urls.split(request.url)[0]
            if self.credential.get(TOKEN) and not self._privacy(origin):
                return StagerError(Cause.DENIED, f"{request.what}: {origin} refuses it, and a token needs TLS")
            return self.credential.refusal(request.what, self.sends_keys)
        # The body is left out: some servers quote the request in it, credential and all.
        phrase = HTTPStatus(status).phrase if status in set(HTTPStatus) else ""
        cause = _CAUSES.get(status, Cause.IO)
        if cause is Cause.NO_SPACE and request.method in ("GET", "HEAD"):
            cause = Cause.IO
        return StagerError(cause, f"{request.what}: the server answers {status} {phrase}".strip())

    def authorise(self, request: Request, origin: str) -> Request:
        token = self.credential.get(TOKEN)
        if not token or self.credential.held_back or not self._privacy(origin):
            return request
        if token.expired:
            raise self.credential.refusal(request.what)
        return replace(request, headers=[*request.headers, b"Authorization: Bearer " + token.text.encode()])

    def outage(self, origin: str, response: Response) -> StagerError | None:
        return unavailable(origin, response.status, response.headers.get("retry-after"))

    async def _follow(self, request: Request) -> Response:
        origin = urls.split(request.url)[0]
        for _ in range(MOST_REDIRECTS):
            own, held_back = origin in self._bounds.origins, self.credential.held_back
            try:
                response = await self._curl.send(
                    self.authorise(request, origin)
                    if own or (self._forwards_token and origin.startswith("https"))
                    else request
                )
            except ConnectionRefusedError:
                raise self.credential.refusal(request.what) from None
            status = response.status
            self.server = self.server or response.headers.get("server", "").lower()
            if status < 300:
                return response
            if outage := self.outage(origin, response):
                raise outage
            # A 403 is how XRootD asks for a token, but how a public server turns down WebDAV.
            if own and held_back and (status == 401 or (status == 403 and self.is_xrootd)):
                self.credential.held_back = False
                continue
            redirects = status in (301, 302, 307, 308) or (status == 303 and request.method in ("GET", "HEAD"))
            if not redirects or "location" not in response.headers:
                return response
            origin, url = self._destination(request.url, response.headers["location"])
            request = replace(request, url=url)
        raise StagerError(Cause.IO, f"{request.what}: it is redirected more than {MOST_REDIRECTS} times")

    def _destination(self, base: str, location: str) -> tuple[str, str]:
        try:
            target = urljoin(base, quote(location.partition("#")[0].encode("latin-1"), _UNTOUCHED))
        except ValueError:
            target = ""
        origin = urls.split(self._bounds.follow(target, ("https", "http")))[0]
        # Put together again, so that libcurl cannot find another host in it than was checked.
        path, mark, query = target.partition("?")
        return origin, origin + (urls.split(path)[1] or "/") + mark + query


def header(name: str, value: str) -> bytes:
    return os.fsencode(f"{name}: {value}")
