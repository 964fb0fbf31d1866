"""Cutting a manifest into batches: the unit that is leased to a worker, and repeated if it is lost."""

from collections.abc import Iterable

from stager.model.manifest import Span
from stager.model.usage import Usage

_NAME_WEIGHT_BYTES = 64 * 1024
_SMALLEST_BYTES = 16 * 1024**2
_LARGEST_BYTES = 1024**3
_WANTED = 8


def spans_of(lines: Iterable[bytes], content: Usage) -> list[Span]:
    """For work that costs the same for every name."""
    batcher = Batcher(Usage(0, content.files))
    for line in lines:
        batcher.add(len(line), 0)
    return batcher.spans()


class Batcher:
    """Takes lines in order. Even a modest tree gives several batches, so that it uses every core."""

    def __init__(self, content: Usage, wanted: int | None = None) -> None:
        total = content.size_bytes + content.files * _NAME_WEIGHT_BYTES
        self._limit = min(max(total // (wanted or _WANTED), _SMALLEST_BYTES), _LARGEST_BYTES)
        self._spans: list[Span] = []
        self._start = self._end = self._weight = 0

    def add(self, line_bytes: int, copy_bytes: int) -> None:
        self._end += line_bytes
        self._weight += copy_bytes + _NAME_WEIGHT_BYTES
        if self._weight >= self._limit:
            self._spans.append((self._start, self._end))
            self._start, self._weight = self._end, 0

    def spans(self) -> list[Span]:
        # A small rest is not worth a mover of its own.
        if self._spans and self._weight < self._limit // 8:
            return [*self._spans[:-1], (self._spans[-1][0], self._end)]
        return self._spans + ([(self._start, self._end)] if self._weight else [])
