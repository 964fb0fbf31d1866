"""Checksums as servers spell them, and as files have them."""

import base64
import hashlib
import os
import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import accumulate
from typing import NamedTuple

from stager.errors import Cause, StagerError

ADLER32, MD5, SHA256 = "adler32", "md5", "sha256"
LENGTHS = {ADLER32: 4, MD5: 16, SHA256: 32}
"""In bytes, with the cheapest first."""

_WORDS = re.compile(r"([A-Za-z][\w-]*)\s*[=: ]\s*[\":]?([\w+/=-]+)")
_BLOCK_BYTES = 512 * 1024
_PARTS_AT_ONCE = 4


class Checksum(NamedTuple):
    algorithm: str
    value: str
    """Lower-case hex of full length."""
    parts: tuple[int, ...] = ()
    """With the sizes of S3's parts, the value is the digest of their digests."""

    def __str__(self) -> str:
        return f"{self.algorithm}:{self.value}"


def cheapest(pairs: Iterable[tuple[str, str | None]]) -> Checksum | None:
    """Of those (algorithm, value) that make sense."""
    found = {}
    for name, text in pairs:
        algorithm = name.lower().replace("-", "").replace("_", "")
        if algorithm in LENGTHS and text and (value := _hex(text, LENGTHS[algorithm])):
            found[algorithm] = value
    return next((Checksum(algorithm, found[algorithm]) for algorithm in LENGTHS if algorithm in found), None)


def parse(text: str) -> Checksum | None:
    """From a list like `md5=BASE64,ADLER32=9600001`, `sha-256=:BASE64:`, `adler32:HEX` or `adler32 HEX`."""
    return cheapest(_WORDS.findall(text))


def _hex(text: str, length: int) -> str | None:
    # Some servers drop leading zeros. Base64 of the right length can never pass for that much hex.
    shortest = 1 if length == LENGTHS[ADLER32] else 2 * length - 4
    if match := re.fullmatch(rf"(?:0x)?([0-9a-f]{{{shortest},{2 * length}}})", text.lower()):
        return match[1].zfill(2 * length)
    with suppress(ValueError):
        if len(value := base64.b64decode(text + "==", altchars="-_")) == length:
            return value.hex()
    return None


def digest(algorithm: str, descriptor: int, start: int, end: int) -> bytes:
    state = hashlib.new(algorithm, usedforsecurity=False)
    for offset in range(start, end, _BLOCK_BYTES):
        state.update(os.pread(descriptor, min(_BLOCK_BYTES, end - offset), offset))
    return state.digest()


def compare(theirs: Checksum, descriptor: int, size: int, adler32: int, url: str) -> None:
    """Raise unless the local file, whose Adler-32 was taken in passing, has the server's checksum."""
    if theirs.algorithm == ADLER32:
        ours = f"{adler32:08x}"
    elif theirs.parts:
        ends, of_part = list(accumulate(theirs.parts)), partial(digest, theirs.algorithm, descriptor)
        with ThreadPoolExecutor(_PARTS_AT_ONCE) as threads:
            digests = (threads.map if len(ends) > 1 else map)(of_part, [0, *ends], ends)
            ours = hashlib.new(theirs.algorithm, b"".join(digests), usedforsecurity=False).hexdigest()
    else:
        ours = digest(theirs.algorithm, descriptor, 0, size).hex()
    if ours != theirs.value:
        raise StagerError(
            Cause.DAMAGED,
            f"{url} should have the checksum {theirs}, but the bytes have {ours}; tell the source's admin",
        )
