"""Who is asking, by the kernel's word, and how much they may send."""

import asyncio
import socket
import struct
from collections import Counter

from starlette.requests import Request
from uvicorn.protocols.http.h11_impl import H11Protocol

from stager.errors import Cause, StagerError
from stager.model import limits
from stager.model.request import User

_CREDENTIALS = struct.Struct("iII")
_LARGEST_BODY_BYTES = 4 * limits.REQUEST_BYTES


class PeerProtocol(H11Protocol):
    """Gives a unix socket's peer as the client (`UID`, gid), and keeps one user from taking every descriptor."""

    trusted: frozenset[int] = frozenset()
    _open: Counter[int | None] = Counter()  # noqa: RUF012

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        connection = transport.get_extra_info("socket")
        self._uid = None
        if connection.family == socket.AF_UNIX:
            credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
            _, self._uid, gid = _CREDENTIALS.unpack(credentials)
            self.client = (str(self._uid), gid)
        self._open[self._uid] += 1
        if self._open[self._uid] > limits.CONNECTIONS and self._uid not in self.trusted:
            transport.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        self._open[self._uid] -= 1
        super().connection_lost(exc)


def peer(request: Request) -> User:
    assert request.client
    return User(int(request.client.host), request.client.port)


async def body(request: Request) -> bytes:
    data = bytearray()
    async for chunk in request.stream():
        data += chunk
        if len(data) > _LARGEST_BODY_BYTES:
            raise StagerError(Cause.BAD_INPUT, "the request is too large; stage a directory, not each file")
    return bytes(data)
