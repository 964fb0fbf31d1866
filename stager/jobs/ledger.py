"""The books: what lies on each tier, what it is charged, and who holds it."""

import bisect
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

from stager.jobs.waiting import Bell
from stager.model.records import Attempt, Entry, EntryState, Phase, Storage
from stager.model.usage import Usage
from stager.policy.placement import Candidate, TierFacts
from stager.policy.schema import Policy
from stager.state.store import Store

_NO_LIMIT = 2**62


def _place(entry: Entry) -> tuple[str, str, str]:
    return entry.tier, entry.stem, entry.id


class Ledger:
    def __init__(self, policy: Policy, store: Store) -> None:
        self.entries: dict[str, Entry] = {}
        self.directories: dict[str, Attempt] = {}
        self.changed = Bell()
        self._policy = policy
        self._store = store
        self._by_key: defaultdict[str, set[str]] = defaultdict(set)
        self._by_stem: list[tuple[str, str, str]] = []
        self._holders: dict[str, dict[str, int | None]] = {}
        self._entry_use: defaultdict[str, Usage] = defaultdict(Usage)
        self._totals: dict[str, tuple[Usage, Usage]] = {}
        """Each tier's used and held space, added up once a change however many wait for room."""

    def add(self, entry: Entry) -> None:
        self.entries[entry.id] = entry
        self._by_key[entry.key].add(entry.id)
        bisect.insort(self._by_stem, _place(entry))
        self._entry_use[entry.tier] += entry.charge
        self.update(entry)

    def update(self, entry: Entry, charge: Usage | None = None) -> None:
        if charge is not None:
            self._entry_use[entry.tier] += charge - entry.charge
            entry.charge = charge
        self._store.save(entry)
        self._announce()

    def drop(self, entry: Entry) -> None:
        self.update(entry, Usage())
        del self.entries[entry.id]
        del self._by_stem[bisect.bisect_left(self._by_stem, _place(entry))]
        self._by_key[entry.key].discard(entry.id)
        if not self._by_key[entry.key]:
            del self._by_key[entry.key]
        self._store.drop(entry)

    def with_key(self, key: str) -> list[Entry]:
        return [self.entries[entry_id] for entry_id in sorted(self._by_key.get(key, ()))]

    def related(self, tier: str, stem: str) -> list[Entry]:
        """The entries whose stems nest with this one, oldest first. Only they can share files with it."""
        found = {*self._under(tier, stem)}
        for length in range(1, len(stem)):
            # Only a catalogue's stems end in the middle of a name.
            if stem[length - 1] == "/" or stem.startswith("rucio://"):
                found.update(self._under(tier, stem[:length], exactly=True))
        return sorted((self.entries[entry_id] for entry_id in found), key=lambda entry: entry.created_ns)

    def lenders(self, tier: str, stem: str) -> list[Entry]:
        return [entry for entry in self.related(tier, stem) if entry.sealed]

    def family(self, tier: str, stem: str) -> list[Entry]:
        """The lenders, and all that they in turn may share files with."""
        return self.lenders(tier, min((stem, *(entry.stem for entry in self.lenders(tier, stem))), key=len))

    def _under(self, tier: str, prefix: str, exactly: bool = False) -> Iterator[str]:
        for index in range(bisect.bisect_left(self._by_stem, (tier, prefix)), len(self._by_stem)):
            its_tier, its_stem, entry_id = self._by_stem[index]
            if its_tier != tier or not (its_stem == prefix if exactly else its_stem.startswith(prefix)):
                return
            yield entry_id

    def hold(self, entry_ids: Iterable[str], holder: str, uid: int | None = None) -> None:
        """Keep entries from eviction. With a uid it is a pin, which also opens their gates to that user."""
        for entry_id in entry_ids:
            self._holders.setdefault(entry_id, {})[holder] = uid
        self._totals.clear()

    def let_go(self, entry_ids: Iterable[str], holder: str) -> None:
        for entry_id in entry_ids:
            holders = self._holders.get(entry_id, {})
            holders.pop(holder, None)
            if not holders:
                self._holders.pop(entry_id, None)
        self._announce()

    def pins(self, entry_id: str) -> list[int]:
        """The uid of each pin."""
        return [uid for uid in self._holders.get(entry_id, {}).values() if uid is not None]

    def evictable(self, entry: Entry) -> bool:
        return entry.sealed and entry.id not in self._holders

    def book(self, attempt: Attempt) -> None:
        """Bring the books up to date with a job's directory."""
        if attempt.tier:
            self.directories[attempt.id] = attempt
        else:
            self.directories.pop(attempt.id, None)
        self._store.save(attempt)
        self._announce()

    def limits(self, tier: str) -> TierFacts:
        """The tier as if it were empty."""
        declared = self._policy.tiers[tier]
        inodes = self._store.get(Storage(declared.path)).inodes
        limits = [limit for limit in (declared.files, inodes, _NO_LIMIT) if limit is not None]
        return TierFacts(tier, declared.holds, Usage(declared.capacity, min(limits)))

    def facts(self, tier: str, spared: Collection[str] = ()) -> TierFacts:
        """With the `spared` entries counted as held."""
        if tier not in self._totals:
            used, held = self._entry_use[tier], self._charges(tier, self._holders)
            for attempt in self._directories_on(tier):
                used += attempt.room
                if not attempt.evictable and attempt.phase is not Phase.REMOVING:
                    held += attempt.room
            self._totals[tier] = used, held
        used, held = self._totals[tier]
        held += self._charges(tier, {entry_id for entry_id in spared if entry_id not in self._holders})
        return replace(self.limits(tier), used=used, held=held)

    def _charges(self, tier: str, entry_ids: Iterable[str]) -> Usage:
        entries = map(self.entries.get, entry_ids)
        return sum((entry.charge for entry in entries if entry and entry.tier == tier), Usage())

    def _announce(self) -> None:
        self._totals.clear()
        self.changed.ring()

    def candidates(self, tier: str, spared: Collection[str]) -> list[Candidate]:
        """What may be evicted: entries that nobody holds, and what successful jobs left behind."""
        entries = (e for e in self.entries.values() if e.tier == tier and self.evictable(e) and e.id not in spared)
        return [
            *(Candidate(entry.id, entry.charge, entry.used_at) for entry in entries),
            *(Candidate(a.id, a.room, a.settled_at or 0) for a in self._directories_on(tier) if a.evictable),
        ]

    def leaving(self, tier: str) -> Usage:
        """What is being deleted already."""
        entries = (e.charge for e in self.entries.values() if e.tier == tier and e.state is EntryState.REMOVING)
        rooms = (a.room for a in self._directories_on(tier) if a.phase is Phase.REMOVING)
        return sum((*entries, *rooms), Usage())

    def _directories_on(self, tier: str) -> Iterator[Attempt]:
        return (attempt for attempt in self.directories.values() if attempt.tier == tier)
