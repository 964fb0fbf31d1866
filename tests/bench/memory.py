import mmap
from contextlib import contextmanager

_STRIDE_BYTES = 64 * mmap.PAGESIZE


@contextmanager
def warm_memory(size_bytes):
    """Keep this much free memory quick to use, for every contestant alike.

    A virtual machine may hand large free blocks back to its host, and writing to them again is then
    several times slower, at random. Memory with one page in 64 still in use forms no large blocks.
    """
    size_bytes -= size_bytes % _STRIDE_BYTES
    with mmap.mmap(-1, size_bytes, mmap.MAP_PRIVATE) as memory:
        memory.madvise(mmap.MADV_NOHUGEPAGE)
        for offset in range(0, size_bytes, mmap.PAGESIZE):
            memory[offset] = 1
        for offset in range(0, size_bytes, _STRIDE_BYTES):
            memory.madvise(mmap.MADV_DONTNEED, offset + mmap.PAGESIZE, _STRIDE_BYTES - mmap.PAGESIZE)
        yield
