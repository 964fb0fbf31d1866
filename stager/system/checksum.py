"""Adler-32, the grid's checksum, for files that are copied in pieces or have holes."""

from collections.abc import Iterable

EMPTY = 1
_MODULUS = 65521


def join(first: int, second: int, second_bytes: int) -> int:
    """The checksum of two pieces laid end to end."""
    low = (first & 0xFFFF) + (second & 0xFFFF) - 1
    high = (first >> 16) + (second >> 16) + second_bytes * ((first & 0xFFFF) - 1)
    return (high % _MODULUS) << 16 | low % _MODULUS


def join_all(pieces: Iterable[tuple[int, int]]) -> int:
    total = EMPTY
    for value, size_bytes in pieces:
        total = join(total, value, size_bytes)
    return total


def append_zeros(value: int, count: int) -> int:
    return join(value, (count % _MODULUS) << 16 | 1, count)


def label(value: int) -> bytes:
    return b"adler32:%08x" % value
