"""The service's own wiring, shared by `stager serve` and `stager worker`."""

import os
import pwd
from typing import Annotated

from pydantic import Field

from stager.config.yamlfile import AbsolutePath, Name, Section
from stager.errors import Cause, StagerError
from stager.model.request import User


class Config(Section):
    root: AbsolutePath
    """Shared with every node and worker. Holds the links that STAGER_DIR names, manifests in transit, and logins."""
    cluster: Name
    redis: Annotated[str, Field(pattern=r"^(unix|rediss?)://")]
    policy: AbsolutePath = "/etc/stager/policy.yaml"
    account: str = "slurm"
    slurm_user: str = "slurm"
    run_dir: AbsolutePath = "/var/lib/stager"
    metrics_port: Annotated[int, Field(gt=0, lt=65536)] | None = None

    @property
    def socket(self) -> str:
        return os.path.join(self.run_dir, "service.sock")

    @property
    def spool(self) -> str:
        return os.path.join(self.root, ".spool")

    def login(self, uid: int, source: str) -> str:
        """The stem of the files that hold a user's credential for a source."""
        return os.path.join(self.root, ".logins", str(uid), source)

    def link(self, job_id: int | str) -> str:
        return os.path.join(self.root, self.cluster, str(job_id))


def find_account(name: str) -> User:
    try:
        account = pwd.getpwnam(name)
    except KeyError:
        raise StagerError(
            Cause.BAD_SETUP, f"there is no account '{name}'; create it, or name another in the configuration"
        ) from None
    return User(account.pw_uid, account.pw_gid)
