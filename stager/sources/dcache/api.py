"""JSON over a client, as dCache's frontend and the Tape REST API speak it."""

import json
from collections.abc import Collection
from typing import TypeVar

import msgspec

from stager.errors import Cause, StagerError
from stager.sources.http.client import Client
from stager.sources.http.curl import Request

T = TypeVar("T")


async def call(client: Client, url: str, what: str, body: object = None, tolerated: Collection[int] = ()) -> bytearray:
    """A GET, or with a body a POST. Empty for a tolerated status."""
    request = Request("GET", url, what, [b"Accept: application/json"])
    if body is not None:
        request.method, request.body = "POST", json.dumps(body).encode()
        request.headers += [b"Content-Type: application/json", b"Expect:"]
    response = await client.send(request, tolerated)
    return response.body if response.status < 300 else bytearray()


def decode(answer: bytearray, kind: type[T], what: str) -> T:
    try:
        return msgspec.json.decode(answer, type=kind)
    except ValueError as error:
        raise StagerError(Cause.IO, f"{what}: the server's answer makes no sense ({error})") from None
