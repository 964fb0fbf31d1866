"""The places that jobs stage from and to. One package a kind; `contract` says what each must do."""

from collections.abc import Callable

from stager.model.orders import Endpoint
from stager.sources.contract import Source
from stager.sources.posix import PosixSource

_KINDS: dict[str, Callable[[Endpoint], Source]] = {"posix": PosixSource}


def connect(endpoint: Endpoint) -> Source:
    return _KINDS[endpoint.kind](endpoint)
