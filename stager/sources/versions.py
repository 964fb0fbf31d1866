"""Telling one state of a file from the next by its metadata."""

import os
import time

_SETTLE_NS = 2_000_000_000
"""How long a second write might leave the same time: whole-second time stamps, plus clock skew."""


def never_reused(version: bytes) -> bytes:
    """For a file whose metadata says nothing about later writes."""
    return version + b"~" + os.urandom(8).hex().encode()


def bare(version: bytes) -> bytes:
    return version.partition(b"~")[0]


class Settling:
    """Keeps track of the files of a walk that changed a moment ago."""

    def __init__(self) -> None:
        self._recent_ns = time.time_ns() - _SETTLE_NS
        # A set, since threads can add to one without a lock.
        self._recent_tenths: set[int] = set()

    @property
    def settled_at(self) -> float:
        return (max(self._recent_tenths, default=0) + 1) / 10 + _SETTLE_NS / 1e9

    def judge(self, version: bytes, changed_ns: int) -> bytes:
        if changed_ns > self._recent_ns:
            if changed_ns > time.time_ns() + _SETTLE_NS:
                return never_reused(version)
            self._recent_tenths.add(changed_ns // 100_000_000)
        return version
