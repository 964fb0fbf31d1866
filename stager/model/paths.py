"""Reasoning about paths without touching a file system."""

import os
from collections.abc import Iterator
from typing import AnyStr


def within(path: AnyStr, directory: AnyStr) -> bool:
    """Whether a normalised path is the directory or lies below it."""
    return path == directory or path.startswith(os.path.join(directory, directory[:0]))


def ancestors(path: AnyStr) -> Iterator[AnyStr]:
    """The path and each directory above it, nearest first."""
    yield path
    while (parent := os.path.dirname(path)) != path:
        yield (path := parent)
