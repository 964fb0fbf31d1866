"""The directories into which `stager login` writes."""

import os

from stager.system import acl
from stager.tiers.layout import make_in_root


def make_directory(directory: str, uid: int) -> None:
    """The user's files in it are their own, and closed even to the service account."""
    make_in_root(os.path.dirname(directory), 0o711)
    make_in_root(directory, 0o700)
    acl.admit(directory, [uid], acl.EVERYTHING)
