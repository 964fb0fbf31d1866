"""Choosing tiers: the first, in the policy's order, that has room or can make it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from stager.errors import Cause, StagerError
from stager.model.plan import Action, Plan, Step
from stager.model.usage import Usage
from stager.policy.schema import Purpose
from stager.units import format_size


@dataclass(frozen=True)
class TierFacts:
    name: str
    holds: tuple[Purpose, ...]
    capacity: Usage
    used: Usage = field(default_factory=Usage)
    held: Usage = field(default_factory=Usage)
    """The part of `used` that cannot be evicted."""


@dataclass(frozen=True)
class Need:
    key: str
    label: str
    size: Usage
    purpose: Purpose = "cache"
    present_on: str | None = None
    discounts: dict[str, Usage] = field(default_factory=dict)
    """Its smaller size on tiers that already hold some of its files."""


@dataclass(frozen=True)
class NoRoom:
    need: Need


def place(needs: Sequence[Need], tiers: Sequence[TierFacts]) -> Plan | NoRoom:
    """Place all of a job's needs or none."""
    added = {tier.name: Usage() for tier in tiers}
    steps: dict[str, tuple[Step, ...]] = {}
    scratch = None
    for need in sorted(needs, key=lambda need: -need.size.size_bytes):
        if need.present_on:
            steps[need.key] = (Step(Action.REUSE, need.present_on),)
            continue
        # A tier that holds part of the input comes first, so that a changed tree costs only its changes.
        for tier in sorted(tiers, key=lambda tier: tier.name not in need.discounts):
            size = need.discounts.get(tier.name, need.size)
            if need.purpose in tier.holds and not (tier.held + added[tier.name] + size).beyond(tier.capacity):
                break
        else:
            return NoRoom(need)
        added[tier.name] += size
        step = Step(Action.COPY, tier.name, size)
        if need.purpose == "scratch":
            scratch = step
        else:
            steps[need.key] = (step,)
    excess = {tier.name: (tier.used + added[tier.name]).beyond(tier.capacity) for tier in tiers}
    return Plan(steps, scratch, {name: over for name, over in excess.items() if over and added[name]})


def refuse_if_never_fits(needs: Sequence[Need], tiers: Sequence[TierFacts]) -> None:
    alone = [replace(need, present_on=None, discounts={}) for need in needs]
    outcome = place(alone, [TierFacts(tier.name, tier.holds, tier.capacity) for tier in tiers])
    if isinstance(outcome, NoRoom):
        need = outcome.need
        total = sum((other.size for other in needs), Usage())
        usable = [tier for tier in tiers if need.purpose in tier.holds]
        by_files = any(total.files > tier.capacity.files for tier in usable)

        def amount(usage: Usage) -> str:
            return str(usage) if by_files else format_size(usage.size_bytes)

        rest = f", and the whole job {amount(total)}" if total != need.size else ""
        limits = ", ".join(f"tier {tier.name} holds at most {amount(tier.capacity)}" for tier in usable)
        raise StagerError(
            Cause.TIER_FULL,
            f"{need.label} needs {amount(need.size)}{rest}, but {limits}; ask for less, or for a larger tier",
        )


@dataclass(frozen=True)
class Candidate:
    id: str
    charge: Usage
    used_at: float


def choose_victims(candidates: Iterable[Candidate], shortfall: Usage) -> list[str]:
    """The least recently used candidates that together cover the shortfall in bytes and in files."""
    victims = []
    for candidate in sorted(candidates, key=lambda candidate: candidate.used_at):
        if not shortfall:
            break
        victims.append(candidate.id)
        shortfall = shortfall.beyond(candidate.charge)
    return victims
