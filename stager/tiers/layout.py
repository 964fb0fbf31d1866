"""Where things lie on a tier.

format            the layout's version; without it the tier is new, or not mounted
cache/ID/         an entry's gate, holding `record`, `manifest` and `data/`
jobs/ID/          a job's gate, holding `record` and the user's `work/`
tmp/ID/, trash/ID/   either kind, while it is built or deleted
"""

import os
from dataclasses import dataclass
from pathlib import Path

from stager.errors import Cause, StagerError
from stager.model.records import FORMAT
from stager.system import acl, durable, identity

RECORD, MANIFEST, DATA, WORK = "record", "manifest", "data", "work"
CACHE, JOBS, TMP, TRASH = "cache", "jobs", "tmp", "trash"
_MODES = {CACHE: 0o711, JOBS: 0o711, TMP: 0o700, TRASH: 0o700}


def make_in_root(directory: str, mode: int) -> None:
    """Create one of the directories of the service's `root`, but never the root: it may just be unmounted."""
    try:
        os.mkdir(directory, mode)
    except FileExistsError:
        return
    except OSError as error:
        raise StagerError(
            Cause.OUTAGE, f"cannot create {directory} ({error.strerror}); is 'root:' mounted, and the service's own?"
        ) from None


def data_path(root: str) -> str:
    """An input's place inside its entry. It keeps its name, as programs go by suffixes."""
    return os.path.join(DATA, os.path.basename(root) or "root")


@dataclass(frozen=True)
class Layout:
    tier: str

    def path(self, *parts: str) -> str:
        return os.path.join(self.tier, *parts)

    def staged(self, entry: str, root: str) -> str:
        return self.path(CACHE, entry, data_path(root))

    def manifest(self, entry: str) -> str:
        return self.path(CACHE, entry, MANIFEST)

    def work(self, attempt: str) -> str:
        return self.path(JOBS, attempt, WORK)

    def checked(self) -> "Layout":
        """Raise unless the tier is there: an absent one must never pass for an empty one."""
        try:
            found = Path(self.path("format")).read_text().strip()
        except OSError as error:
            raise StagerError(
                Cause.OUTAGE, f"the tier at {self.tier} is away ({error.strerror}); is it mounted?"
            ) from None
        if found != str(FORMAT):
            raise StagerError(Cause.BAD_SETUP, f"the tier at {self.tier} has format {found[:20]}; upgrade Stager")
        return self

    def format_if_new(self) -> None:
        if not os.path.isdir(self.tier) or os.path.exists(self.path("format")):
            return
        status = os.stat(self.tier)
        if status.st_uid != identity.service_uid() or status.st_mode & 0o022:
            raise StagerError(
                Cause.BAD_SETUP,
                f"the tier at {self.tier} must belong to the service account, and be writable by it alone; "
                "mount it, or mend it with chown and chmod 755",
            )
        # Whatever lies in these directories will be deleted as a stray.
        for name in _MODES:
            if os.path.exists(self.path(name)) and os.listdir(self.path(name)):
                raise StagerError(
                    Cause.BAD_SETUP,
                    f"{self.path(name)} holds files that Stager did not write; use an empty directory",
                )
        for name, mode in _MODES.items():
            os.makedirs(self.path(name), mode, exist_ok=True)
            acl.disinherit(self.path(name), mode)
        durable.write_file(self.path("format"), [b"%d\n" % FORMAT], 0o644)
