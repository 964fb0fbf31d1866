"""Tokens, X.509 proxies and keys: finding them, and knowing when they expire."""

import os
from collections.abc import Mapping

CREDENTIAL_VARIABLES = ("BEARER_TOKEN_FILE", "XDG_RUNTIME_DIR", "X509_USER_PROXY")
"""They name files, and so may be stored. slurm-plugins/stager/submit.lua has the same list."""


def credential_files(variables: Mapping[str, str], work_dir: str = "/") -> tuple[tuple[str, str], ...]:
    named = ((name, variables.get(name, "")) for name in CREDENTIAL_VARIABLES)
    return tuple((name, os.path.join(work_dir, path)) for name, path in named if path and path.isprintable())


def kinds_for(source_kind: str) -> list[str]:
    """The secrets that a kind of source takes, the usual one first."""
    return {"s3": ["keys"], "rucio": ["token", "proxy", "keys"]}.get(source_kind, ["token", "proxy"])
