"""Calling the service. It imports little, since every command pays for that."""

import http.client
import json
import os
import socket
import time
from typing import Any

from stager.errors import Cause, StagerError

_DEFAULT_SOCKET = "/var/lib/stager/service.sock"
_RESTART_S = 60


def call(name: str, *, socket_path: str | None = None, timeout_s: float | None = 60, **arguments: object) -> Any:
    path = socket_path or os.environ.get("STAGER_SOCKET", _DEFAULT_SOCKET)
    connection = http.client.HTTPConnection("stager")
    try:
        with socket.socket(socket.AF_UNIX) as connection.sock:
            connection.sock.settimeout(timeout_s)
            connection.sock.connect(path)
            connection.request("POST", f"/api/{name}", json.dumps(arguments))
            response = connection.getresponse()
            body = response.read()
    except (OSError, http.client.HTTPException) as error:
        why = getattr(error, "strerror", None) or error
        raise StagerError(
            Cause.OUTAGE,
            f"no answer from the service at {path} ({why}); start `stager serve`, or set STAGER_SOCKET",
        ) from None
    if response.status == 200:
        return json.loads(body)
    if response.status == 422:
        raise error_from(json.loads(body))
    raise StagerError(Cause.INTERNAL, f"the service answered {response.status}; see its log")


def poll(name: str, **arguments: str) -> Any:
    """Like `call`, for a command that is under way and should outlive a restart of the service or Slurm."""
    deadline = time.monotonic() + _RESTART_S
    while True:
        try:
            return call(name, socket_path=None, timeout_s=60, **arguments)
        except StagerError as error:
            if error.cause is not Cause.OUTAGE or time.monotonic() > deadline:
                raise
            time.sleep(0.5)


def error_from(failure: dict[str, str]) -> StagerError:
    return StagerError(Cause(failure["cause"]), failure["message"])
