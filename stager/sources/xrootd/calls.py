"""Calls to XRootD servers: the credential, redirects, and what their errors mean."""

import asyncio
import ctypes
import os
import re
import ssl
from collections import deque
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from pyxrootd.client import File
from XRootD import client
from XRootD.client.responses import XRootDStatus

from stager.credentials.secrets import PROXY, TOKEN
from stager.errors import Cause, StagerError
from stager.model import urls
from stager.model.endpoints import Remote
from stager.sources.remote.bounds import MOST_REDIRECTS, Bounds, untrusted
from stager.sources.remote.credential import Credential
from stager.sources.remote.pace import Throttle
from stager.system import identity
from stager.system.cores import Core

Answer = tuple[XRootDStatus, Any]
Call = Callable[[str, str], Awaitable[Answer]]
"""Takes a server's origin, and a path with whatever a redirect added to it."""

# From XProtocol.hh.
UNSUPPORTED, EXISTS = 3013, 3018
_NOT_AUTHORISED, _OVERLOADED, _AUTH_FAILED = 3010, 3024, 3030
_CAUSES = {
    3009: Cause.NO_SPACE,
    3011: Cause.NOT_FOUND,
    3015: Cause.CONFLICT,
    3016: Cause.CONFLICT,
    EXISTS: Cause.CONFLICT,
    3019: Cause.DAMAGED,
    3021: Cause.NO_SPACE,
    3025: Cause.DENIED,
    3029: Cause.NOT_FOUND,
}
_UNREACHABLE = (XRootDStatus.errInvalidAddr, XRootDStatus.errConnectionError)
_REFUSED = (XRootDStatus.errAuthFailed, XRootDStatus.errLoginFailed)

_core = Core()


def _configure(endpoint: Remote, credential: Credential) -> None:
    """The library has one environment, so a process has one credential. Setting it shows in no process list."""
    token, proxy = credential.get(TOKEN), credential.get(PROXY)
    # Left to itself it would look for the user's tokens, proxies and tickets, and offer them to any server.
    protocols = [*["ztn"] * bool(token), *["gsi"] * bool(proxy), "unix", "host"]
    grid_has_cas = os.path.isdir(endpoint.ca_directory)
    system = ssl.get_default_verify_paths()
    variables = {
        "XrdSecPROTOCOL": ",".join(protocols),
        "BEARER_TOKEN": token.text if token else None,
        "X509_USER_PROXY": proxy.as_file if proxy else None,
        "XrdSecGSICREATEPROXY": "0",
        "XrdSecGSIDELEGPROXY": "0",
        "X509_CERT_DIR": endpoint.ca_directory if grid_has_cas else system.capath,
    }
    for name, value in variables.items():
        os.putenv(name, value) if value else os.unsetenv(name)
    wait_s = max(round(endpoint.timeout_s), 1)
    settings = {
        "StreamTimeout": wait_s, "ConnectionWindow": wait_s, "ConnectionRetry": 1, "StreamErrorWindow": 0,
        "TimeoutResolution": 1,
        # A metalink file would be read as a list of other servers.
        "MetalinkProcessing": 0, "ParallelEvtLoop": 1, "WorkerThreads": 1,
    }  # fmt: skip
    for name, number in settings.items():
        client.EnvPutInt(name, number)


def turn_off(subject: File | client.FileSystem, name: str) -> None:
    # The bindings return True without a reference to it, which before Python 3.12 ends in a crash.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(subject.set_property(name, "false")))


def _wrapped(status: object) -> XRootDStatus:
    return XRootDStatus(status) if isinstance(status, dict) else status


class Calls:
    def __init__(self, endpoint: Remote, credential: Credential) -> None:
        identity.be_user()
        _configure(endpoint, credential)
        self._bounds = Bounds(endpoint, [endpoint.root])
        # Longer than a stream may stall, so that there is time to open another.
        self.timeout_s = 3 * max(round(endpoint.timeout_s), 1)
        self._endpoint = endpoint
        self._credential = credential
        self._throttle = Throttle(endpoint, endpoint.root)
        self._answers: deque[tuple[asyncio.Future[Answer], Answer]] = deque()
        self._waking = False
        self._servers: dict[str, client.FileSystem] = {}

    def server(self, origin: str) -> client.FileSystem:
        if origin not in self._servers:
            # The library's threads take on the identity of the one that starts them, and its core.
            identity.be_user()
            _core.enter()
            self._servers[origin] = client.FileSystem(origin)
            turn_off(self._servers[origin], "FollowRedirects")
        return self._servers[origin]

    def file(self, origin: str, writing: bool) -> File:
        self.server(origin)
        # The bare class, since the wrapper builds a list of hosts for every answer, an eighth of a small file's cost.
        # It reopens a file for reading if the connection breaks, which resumes the download.
        file = File()
        turn_off(file, "FollowRedirects")
        if writing:
            turn_off(file, "WriteRecovery")
        return file

    async def call(self, method: Callable[..., XRootDStatus], *arguments: object, timeout_s: int = 0) -> Answer:
        loop = asyncio.get_running_loop()
        answer: asyncio.Future[Answer] = loop.create_future()

        def answered(status: XRootDStatus, response: object, _: object) -> None:
            # Answers come in bursts, and one wake-up serves for all of them.
            self._answers.append((answer, (_wrapped(status), response)))
            if not self._waking:
                self._waking = True
                loop.call_soon_threadsafe(self._pass_answers_on)

        status = _wrapped(method(*arguments, timeout=timeout_s or self.timeout_s, callback=answered))
        return await answer if status.ok else (status, None)

    def _pass_answers_on(self) -> None:
        self._waking = False
        while self._answers:
            future, answer = self._answers.popleft()
            future.set_result(answer)

    async def ask(self, url: str, what: str, call: Call, tolerated: int | None = None) -> Any:
        """Follow redirects as far as the policy allows, and return the response. None for the tolerated error."""
        return await self._throttle.run(partial(self.follow, url, what, call, tolerated))

    async def on_server(self, url: str, action: str, name: str, *more: object, tolerated: int | None = None) -> Any:
        def call(origin: str, path: str) -> Awaitable[Answer]:
            return self.call(getattr(self.server(origin), name), path, *more)

        return await self.ask(url, f"cannot {action} {url}", call, tolerated)

    async def on_file(self, url: str, what: str, method: Callable[..., XRootDStatus], *arguments: object) -> Any:
        return await self.ask(url, what, lambda _, __: self.call(method, *arguments))

    async def follow(self, url: str, what: str, call: Call, tolerated: int | None) -> Any:
        origin, path = urls.split(url)
        query = ""
        for _ in range(MOST_REDIRECTS):
            status, response = await call(origin, (path or "/") + query)
            if status.ok or (status.code == XRootDStatus.errErrorResponse and status.errno == tolerated):
                return response
            if status.code != XRootDStatus.errRedirect:
                raise self._failure(status, origin, what)
            origin, path, query = self.redirect(status.message.partition(": ")[2].strip(), origin, path)
        raise StagerError(Cause.IO, f"{what}: it is redirected more than {MOST_REDIRECTS} times")

    def redirect(self, location: str, origin: str, path: str) -> tuple[str, str, str]:
        """The origin, path and query to ask next."""
        match = re.fullmatch(r"(\w+)://(?:[^/@]*@)?([^/?]*)/?([^?]*)(\?.*)?", location, re.DOTALL)
        scheme, host, other_path, query = match.groups("") if match else ("", "", "", "")
        # TLS that was asked for is kept.
        scheme = "roots" if origin.startswith("roots") and scheme in ("root", "xroot") else scheme
        # Its own settings may not come from a server.
        query = "&".join(word for word in query[1:].split("&") if word and not word.startswith(("xrd.", "xrdcl.")))
        url = self._bounds.follow(f"{scheme}://{host}/{urls.escape(other_path or path)}", ("root", "roots"))
        return *urls.split(url), query and "?" + query

    def _failure(self, status: XRootDStatus, origin: str, what: str) -> StagerError:
        number = status.errno if status.code == XRootDStatus.errErrorResponse else None
        if "does not match the expected format" in status.message:
            return untrusted(self._endpoint, origin, "it is made out to another host name")
        if status.code in _REFUSED or number in (_NOT_AUTHORISED, _AUTH_FAILED):
            return self._credential.refusal(what)
        if status.code in _UNREACHABLE or number == _OVERLOADED:
            busy = number == _OVERLOADED
            return StagerError(
                Cause.OUTAGE, f"{origin} {'is busy' if busy else 'does not answer'}", 1 if busy else None
            )
        # What follows a question mark may be a credential.
        text = re.sub(r"\?\S*", "", re.sub(r"^\[\w+\] (Server responded with an error: )?", "", status.message)).strip()
        if status.code == XRootDStatus.errTlsError and re.search(
            "error_ssl|verif|certificate|validate|initialize", text
        ):
            return untrusted(self._endpoint, origin, "the TLS handshake fails")
        return StagerError(_CAUSES.get(number or 0, Cause.IO), f"{what}: {text[:400]}")
