"""The one encoded line that the submit hook stores in a job (slurm-plugins/stager/envelope.lua).

Any user can read it and its owner can forge it, so it is user text and nothing more.
"""

import os
from dataclasses import dataclass, field

from stager.errors import Cause, StagerError
from stager.model import limits

_PREFIX = "v1:"


@dataclass
class Envelope:
    lines: list[tuple[str, str]] = field(default_factory=list)
    """Where each line stood ("line 3", "--bb"), and its text after `#STAGER`."""
    variables: dict[str, str] = field(default_factory=dict)
    work_dir: str = ""
    dependency: str = ""
    exports: bool = False
    """Whether Slurm passed an environment at all. Under srun and salloc it does not."""


def open_envelope(text: str) -> Envelope:
    if len(text) > len(_PREFIX) + 2 * limits.REQUEST_BYTES:
        raise StagerError(
            Cause.BAD_INPUT,
            f"the directives exceed {limits.REQUEST_BYTES // 1024} KiB; stage a directory, not each file",
        )
    envelope = Envelope()
    try:
        if not text.startswith(_PREFIX):
            raise ValueError
        fields = os.fsdecode(bytes.fromhex(text.removeprefix(_PREFIX))).split("\0")
        for kind, name, value in zip(fields[::3], fields[1::3], fields[2::3], strict=True):
            match kind, name:
                case "line", _:
                    envelope.lines.append((name, value))
                case "variable", _:
                    envelope.variables[name] = value
                case "job", "work_dir":
                    envelope.work_dir = value
                case "job", "dependency":
                    envelope.dependency = value
                case "job", "exports":
                    envelope.exports = True
    except ValueError:
        raise StagerError(
            Cause.BAD_INPUT, "the job's encoded #STAGER line is damaged; submit the original script again"
        ) from None
    return envelope
