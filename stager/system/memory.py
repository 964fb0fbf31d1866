"""The C allocator, as it suits a process that lives for one batch."""

import ctypes

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def keep_freed_memory() -> None:
    """Libraries allocate a buffer for each read. Handed back to the kernel, each would be faulted in anew."""
    for option, value in ((_M_TRIM_THRESHOLD, 256 * 1024**2), (_M_MMAP_THRESHOLD, 8 * 1024**2), (_M_ARENA_MAX, 1)):
        ctypes.CDLL(None).mallopt(option, value)
