"""Finding what is on a tier that the service does not know of, and the reverse."""

import os
from pathlib import Path
from typing import TypeVar

from stager.model import codec
from stager.model.orders import Surveyed
from stager.model.records import Attempt, Entry, Record
from stager.model.request import User
from stager.tiers.layout import CACHE, JOBS, RECORD, TMP, TRASH, WORK, Layout

R = TypeVar("R", bound=Record)


def survey(tier: str, known: set[str], formatted: bool) -> Surveyed:
    layout = Layout(tier)
    if not formatted:
        layout.format_if_new()
    layout.checked()
    names = {area: set(os.listdir(layout.path(area))) for area in (TMP, CACHE, JOBS, TRASH)}
    entries = {name: _record(layout, CACHE, name, Entry) for name in names[CACHE] - known}
    # A job's directory whose record is unreadable may hold results: it is left for an operator.
    attempts = [_record(layout, JOBS, name, Attempt) for name in names[JOBS] - known]
    strays = [(name, _owner(layout, area, name)) for area in (TMP, TRASH) for name in names[area] - known]
    space = os.statvfs(tier)
    return Surveyed(
        entries=[entry for entry in entries.values() if entry],
        attempts=[attempt for attempt in attempts if attempt],
        strays=strays + [(name, None) for name, entry in entries.items() if not entry],
        missing=list(known.difference(*names.values())),
        inodes=space.f_favail if 0 <= space.f_favail <= space.f_files > 0 else None,
    )


def _record(layout: Layout, area: str, name: str, kind: type[R]) -> R | None:
    try:
        record = codec.decode(Path(layout.path(area, name, RECORD)).read_bytes(), kind)
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None
    return record if record.id == name else None


def _owner(layout: Layout, area: str, name: str) -> User | None:
    try:
        status = os.lstat(layout.path(area, name, WORK))
    except (FileNotFoundError, NotADirectoryError):
        return None
    return User(status.st_uid, status.st_gid)
