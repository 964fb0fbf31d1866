"""Deleting from a tier. Nothing else in Stager deletes an entry or a job's directory."""

import os
from contextlib import suppress

from stager.system import durable, identity, trees
from stager.tiers.layout import CACHE, JOBS, TMP, TRASH, WORK, Layout


def purge(tier: str, name: str) -> None:
    """Rename it into the trash first, so that a half-deleted tree is never taken for a whole one."""
    layout = Layout(tier).checked()
    _delete(layout, name)
    for area in (CACHE, JOBS, TMP):
        with suppress(FileNotFoundError):
            durable.publish(layout.path(area, name), layout.path(TRASH, name))
            _delete(layout, name)


def _delete(layout: Layout, name: str) -> None:
    if os.path.lexists(layout.path(TRASH, name, WORK)):
        with trees.opened(layout.path(TRASH, name)) as gate:
            with identity.as_user():
                trees.empty(WORK, gate)
            os.rmdir(WORK, dir_fd=gate)
    with trees.opened(layout.path(TRASH)) as trash:
        trees.remove(name, trash)
