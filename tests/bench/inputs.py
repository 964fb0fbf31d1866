"""The trees that are copied."""

import filecmp
import os
import random

KB, MB = 1000, 1000**2

SIZES = {
    "small": lambda rng: [rng.randint(50 * KB, 150 * KB) for _ in range(20_000)],
    "large": lambda rng: [1024**3] * 2,
    "mixed": lambda rng: [100 * KB] * 3000 + [rng.randint(7 * MB, 10 * MB) for _ in range(225)],
    "tiny": lambda rng: [rng.randint(1 * KB, 8 * KB) for _ in range(100_000)],
    "skewed": lambda rng: [min(int(rng.lognormvariate(10, 2.6)), 1000 * MB) for _ in range(3000)],
}


def create(name, root, seed, scale):
    """Write the input, 200 files to a directory, and return its size in bytes."""
    rng = random.Random(seed)
    sizes = SIZES[name](rng)
    rng.shuffle(sizes)
    sizes = sizes[: round(len(sizes) * scale)] if len(sizes) > 100 else [int(size * scale) for size in sizes]
    noise = memoryview(rng.randbytes(32 * MB))
    for number, size in enumerate(sizes):
        directory = root / f"part{number // 2000}" / f"shard{number // 200}"
        directory.mkdir(parents=True, exist_ok=True)
        with open(directory / f"sample{number}.bin", "wb") as file:
            while size:
                start = rng.randrange(16 * MB)
                size -= file.write(noise[start : start + min(size, 16 * MB)])
    return sum(sizes)


def _files(root, flat):
    """In a flat copy a name may have been given a prefix."""
    paths = [os.path.join(directory, name) for directory, _, names in os.walk(root) for name in names]
    return {path[path.rindex("sample") :] if flat else os.path.relpath(path, root): path for path in paths}


def verify(source, copy, every_byte, flat):
    originals, copies = _files(source, flat), _files(copy, flat)
    assert originals.keys() == copies.keys(), f"{copy} differs from {source} in names"
    filecmp.clear_cache()
    for name, path in originals.items():
        assert os.path.getsize(path) == os.path.getsize(copies[name]), f"{copies[name]} differs in size"
        assert not every_byte or filecmp.cmp(path, copies[name], shallow=False), f"{copies[name]} differs"
