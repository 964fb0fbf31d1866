"""What users and operators are told."""

import time
from collections import Counter
from typing import Any

from stager.jobs.site import Site
from stager.model.records import WAITING, Attempt, Claim, Counters, Ending, Entry, EntryState, Found, Phase
from stager.slurm.queue import Row, Snapshot
from stager.tiers.layout import Layout
from stager.units import format_duration, format_size

Report = dict[str, Any]


def _progress(claim: Claim, site: Site) -> tuple[int, int]:
    transfers = site.progress.get(claim.id, [])
    return sum(min(p.moved_bytes, p.total_bytes) for p in transfers), sum(p.total_bytes for p in transfers)


def activity(claim: Claim, site: Site) -> str:
    moved, total = _progress(claim, site)
    if not site.dispatcher.workers:
        return "waiting for a worker"
    for tier in (*(staged.tier for staged in claim.staged), claim.tier if isinstance(claim, Attempt) else None):
        if tier in site.dispatcher.outages:
            return WAITING + site.dispatcher.outages[tier]
    return f"{claim.activity}, {100 * moved // total}% of {format_size(total)}" if total else claim.activity


def kept_notice(attempt: Attempt) -> str:
    label = attempt.job.label
    save = f"`stager rescue {label} DEST` or `stager discard {label}`"
    if attempt.until is None:
        return f"the outputs of job {label} were not delivered, and wait for `stager retry {label}`, {save}"
    unless = " unless the room is needed" if attempt.evictable else ""
    left = format_duration(attempt.until - time.time())
    return f"what job {label} left ({format_size(attempt.room.size_bytes)}) is kept for {left}{unless}; use {save}"


def _state(attempt: Attempt, snapshot: Snapshot) -> str:
    row = snapshot.rows.get(attempt.job.id)
    # An empty snapshot that never began stands for a Slurm that did not answer.
    queued = not row.ended if row else not snapshot.began
    if attempt.phase in (Phase.STAGING, Phase.DELIVERING):
        return "staging" if attempt.phase is Phase.STAGING else "staging-out"
    if attempt.phase is Phase.READY or (row and queued and not attempt.ending):
        return "running" if row and not row.waiting else "ready"
    if attempt.stage_in_failed:
        return "stage-in-failed" if queued else "cancelled"
    if attempt.phase is Phase.KEPT and not attempt.evictable:
        return "stage-out-failed" if attempt.failure else "kept"
    if attempt.failure and attempt.phase is not Phase.KEPT:
        return "rescued" if attempt.rescue_to else "discarded"
    if row and row.waiting:
        return "waiting"
    return {Ending.UNSTARTED: "cancelled", Ending.FAILURE: "failed", Ending.HURRIED: "failed"}.get(
        attempt.ending or Ending.SUCCESS, "done"
    )


def of_claim(claim: Claim, site: Site) -> Report:
    moved, total = _progress(claim, site)
    served = {index: staged for index, staged in enumerate(claim.staged) if claim.pinned or claim.whole}
    inputs: list[Report] = []
    for index, wanted in enumerate(claim.request.inputs):
        inputs.append({"name": wanted.name, "source": wanted.location.path})
        if staged := served.get(index):
            content = {"size_bytes": staged.content.size_bytes, "files": staged.content.files}
            inputs[-1] |= {"tier": staged.tier, "found": staged.found, "path": staged.path, **content}
            inputs[-1] |= {"whereabouts": staged.whereabouts} if staged.whereabouts else {}
    return {
        "id": claim.id,
        "uid": claim.user.uid,
        "state": claim.phase,
        "activity": activity(claim, site) if claim.phase in (Phase.STAGING, Phase.DELIVERING) else None,
        "moved_bytes": moved,
        "total_bytes": total,
        "inputs": inputs,
        "error": claim.failure and {"cause": claim.failure.cause, "message": claim.failure.message},
        "until": claim.until if claim.phase in (Phase.READY, Phase.KEPT) else None,
    }


def of_attempt(attempt: Attempt, site: Site, snapshot: Snapshot) -> Report:
    row = snapshot.rows.get(attempt.job.id)
    outputs = [
        {
            "path": o.path or ".",
            "destination": o.destination.path,
            "when": o.when,
            "delivered": i in attempt.delivered,
        }
        for i, o in enumerate(attempt.request.outputs)
    ]
    exists = attempt.tier and attempt.phase in (Phase.READY, Phase.DELIVERING, Phase.KEPT)
    return of_claim(attempt, site) | {
        "job": attempt.job.label,
        "state": _state(attempt, snapshot),
        "ending": attempt.ending,
        "slurm_state": row and row.state,
        "outputs": outputs,
        "directory": Layout(site.tier_path(attempt.tier)).work(attempt.id) if attempt.tier and exists else None,
        "notice": kept_notice(attempt) if attempt.phase is Phase.KEPT else None,
    }


def of_row(row: Row) -> Report:
    """For a job that has not reached Stager."""
    state, activity = (
        ("done", None) if row.ended else ("waiting", f"Slurm has not begun a stage-in: {row.state}, {row.reason}")
    )
    return {
        "job": row.job.label,
        "uid": row.user.uid,
        "state": state,
        "slurm_state": row.state,
        "activity": activity,
        "inputs": [],
        "outputs": [],
    }


def of_entry(entry: Entry, site: Site) -> Report:
    return {
        "id": entry.id,
        "tier": entry.tier,
        "source": entry.root,
        "state": entry.state,
        "size_bytes": entry.content.size_bytes,
        "files": entry.content.files,
        "charged_bytes": entry.charge.size_bytes,
        "pins": len(site.ledger.pins(entry.id)),
        "hits": entry.hits,
        "used_at": entry.used_at,
    }


def totals(site: Site) -> Report:
    """Nothing here names a user or a path."""
    counters = site.store.get(Counters("all"))
    requests = {how.value: counters.requests.get(how, 0) for how in Found}
    asked = sum(requests.values())
    entries = Counter(entry.tier for entry in site.ledger.entries.values() if entry.state is EntryState.READY)
    tiers = {
        facts.name: {
            "capacity_bytes": facts.capacity.size_bytes,
            "used_bytes": facts.used.size_bytes,
            "used_files": facts.used.files,
            "pinned_bytes": facts.held.size_bytes,
            "entries": entries[facts.name],
        }
        for facts in map(site.ledger.facts, site.policy.tiers)
    }
    return {
        "requests": requests,
        "hit_rate": (requests[Found.HIT] + requests[Found.JOINED]) / asked if asked else None,
        "bytes_requested": counters.bytes_requested,
        "bytes_fetched": counters.bytes_fetched,
        "files_fetched": counters.files_fetched,
        "bytes_delivered": counters.bytes_delivered,
        "evictions": counters.evictions,
        "kept_directories": sum(a.phase is Phase.KEPT for a in site.ledger.directories.values()),
        "workers": len(site.dispatcher.workers),
        "tiers": tiers,
    }
