"""Records and messages as JSON."""

import json
from typing import TypeVar

import msgspec

T = TypeVar("T")


# The standard library's JSON, unlike msgspec's, carries file names that are not UTF-8.
def encode(value: object) -> bytes:
    return json.dumps(msgspec.to_builtins(value), separators=(",", ":")).encode()


def decode(data: bytes, kind: type[T]) -> T:
    return msgspec.convert(json.loads(data), kind, str_keys=True)
