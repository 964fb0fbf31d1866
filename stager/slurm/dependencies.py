"""Slurm's `--dependency` text, as far as it says "after that job has ended"."""

import re
from dataclasses import dataclass

_JOB = re.compile(r"([0-9]{1,10})(?:_([0-9]{1,10}|\*))?(?:\+[0-9]+)?")
_NEEDS_SUCCESS = {
    "afterok": True,
    "aftercorr": True,
    "afterburstbuffer": True,
    "afterany": False,
    "afternotok": False,
}


@dataclass(frozen=True)
class Parent:
    number: int
    task_id: int | None
    needs_success: bool


@dataclass(frozen=True)
class Dependencies:
    parents: list[Parent]
    singleton: bool


def parse(text: str, own_task_id: int | None) -> Dependencies:
    """Slurm has accepted the text already; what means nothing here is passed over."""
    parents = []
    clauses = re.split(r"[,?]", text.lower())
    for clause in clauses:
        kind, *jobs = (f"afterany:{clause}" if clause[:1].isdigit() else clause).split(":")
        for match in filter(None, map(_JOB.fullmatch, jobs if kind in _NEEDS_SUCCESS else ())):
            task_id = int(match[2]) if match[2] and match[2] != "*" else None
            if kind == "aftercorr" and task_id is None:
                task_id = own_task_id
            parents.append(Parent(int(match[1]), task_id, _NEEDS_SUCCESS[kind]))
    return Dependencies(parents, "singleton" in clauses)
