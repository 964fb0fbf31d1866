"""The policy file."""

import os
from itertools import permutations
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from stager.config.yamlfile import AbsolutePath, Duration, Name, Section, Size
from stager.errors import Cause, StagerError
from stager.model import urls
from stager.model.paths import within
from stager.model.request import Location
from stager.policy.sources import Source

Purpose = Literal["cache", "scratch"]
_DAY_S = 86400


class Tier(Section):
    path: AbsolutePath
    capacity: Annotated[Size, Field(gt=0)]
    files: Annotated[int, Field(gt=0)] | None = None
    holds: Annotated[tuple[Purpose, ...], Field(min_length=1)] = ("cache", "scratch")


class Policy(Section):
    sources: Annotated[dict[Name, Source], Field(min_length=1)]
    tiers: Annotated[dict[Name, Tier], Field(min_length=1)]
    ca_directory: AbsolutePath = "/etc/grid-security/certificates"
    default_scratch: Size | None = None
    keep_failed: Duration = 7 * _DAY_S
    keep_leftovers: Duration = _DAY_S
    longest_pin: Duration = 30 * _DAY_S

    @model_validator(mode="after")
    def _tiers_are_usable(self) -> Self:
        for purpose in ("cache", "scratch"):
            if not any(purpose in tier.holds for tier in self.tiers.values()):
                raise ValueError(f"no tier holds {purpose}; add it to one tier's 'holds'")
        for (name, tier), (other_name, other) in permutations(self.tiers.items(), 2):
            if within(tier.path, other.path):
                raise ValueError(f"tier {name} lies inside tier {other_name}; give each its own directory")
        for name, source in self.sources.items():
            if any(within(source.root, tier.path) for tier in self.tiers.values()):
                raise ValueError(f"source {name} lies inside a tier; give the tier a directory of its own")
        for (name, source), (other_name, twin) in permutations(self.sources.items(), 2):
            if source.url and source.url == twin.url:
                raise ValueError(f"sources {name} and {other_name} have the same url; keep one")
        largest = max(tier.capacity for tier in self.tiers.values() if "scratch" in tier.holds)
        if (self.default_scratch or 0) >= largest:
            raise ValueError("default_scratch fits into no tier; lower it")
        return self

    def scratch_bytes(self, asked: int | None) -> int:
        if asked is not None:
            return asked
        if self.default_scratch is not None:
            return self.default_scratch
        smallest = min(tier.capacity for tier in self.tiers.values() if "scratch" in tier.holds)
        return min(smallest // 100, 10 * 1024**3)

    def locate(self, path: str, *, write: bool = False) -> Location:
        """The innermost source that holds an absolute path or canonical URL. The mover checks again, links resolved."""
        is_url = urls.is_url(path)
        plain = path if is_url else os.path.normpath(path)
        holders = [
            (len(root), name)
            for name, source in self.sources.items()
            for root in source.spellings
            if within(plain, root)
        ]
        usable = [s.root for s in self.sources.values() if bool(s.url) == is_url and (s.writable or not write)]
        name = max(holders)[1] if holders else None
        if name is None or (write and not self.sources[name].writable):
            raise StagerError(
                Cause.NOT_ALLOWED,
                f"{path} is outside the places that jobs may {'write to' if write else 'read from'}; "
                f"use a {'URL' if is_url else 'path'} under: {', '.join(usable) or 'none is declared'}",
            )
        return Location(name, path)
