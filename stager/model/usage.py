"""Space on a tier."""

from msgspec import Struct

from stager.units import format_size

BLOCK_BYTES = 4096


class Usage(Struct, frozen=True):
    size_bytes: int = 0
    files: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(self.size_bytes + other.size_bytes, self.files + other.files)

    def __sub__(self, other: "Usage") -> "Usage":
        return Usage(self.size_bytes - other.size_bytes, self.files - other.files)

    def __bool__(self) -> bool:
        return self.size_bytes > 0 or self.files > 0

    def __str__(self) -> str:
        return f"{format_size(self.size_bytes)} in {self.files} file{'' if self.files == 1 else 's'}"

    def beyond(self, limit: "Usage") -> "Usage":
        """The part that exceeds the limit; false if all of it fits."""
        return Usage(max(self.size_bytes - limit.size_bytes, 0), max(self.files - limit.files, 0))
