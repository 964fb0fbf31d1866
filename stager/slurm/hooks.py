"""The files that the Lua hooks and the service share, so that the hooks can do without the service."""

import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from stager.config.service import Config
from stager.model.records import Job
from stager.model.request import User

_PLUGINS = Path(__file__).parent.parent / "data" / "slurm-plugins"
_MARKER_NAME_BYTES = 100
_GRACE_S = 5


def install(directory: Path, config: Config) -> list[str]:
    """Write the hooks beside slurm.conf. Returns the entry points that were left as the site had them."""
    (directory / "stager").mkdir(exist_ok=True)
    (directory / "stager").chmod(0o755)
    kept = []
    for source in _PLUGINS.rglob("*.lua"):
        target = directory / source.relative_to(_PLUGINS)
        if source.parent == _PLUGINS and target.exists() and target.read_bytes() != source.read_bytes():
            kept.append(source.name)
            continue
        shutil.copyfile(source, target)
        target.chmod(0o644)
    escaped = "".join(
        chr(b) if chr(b) in "/-_." or bytes([b]).isalnum() else f"\\{b:03}" for b in config.run_dir.encode()
    )
    (directory / "stager" / "site.lua").write_text(f'return {{run_dir = "{escaped}"}}\n')
    return kept


def job_environment(config: Config, tiers: Iterable[str]) -> bytes:
    """What the `paths` hook gives a job. It appends the job's id."""
    return f"STAGER_BIND={','.join([config.root, *tiers])}\nSTAGER_DIR={config.link('')}".encode()


def markers_directory(config: Config) -> str:
    return os.path.join(config.run_dir, "markers")


def sweep_markers(config: Config, jobs: Iterable[tuple[Job, User]], seen_at: float) -> None:
    """Remove the markers (slurm-plugins/stager/markers.lua) of all but these jobs."""
    wanted = set()
    for job, user in jobs:
        wanted.add(f"name.{user.uid}.{os.fsencode(job.name)[:_MARKER_NAME_BYTES].hex()}")
        wanted.update(f"{kind}.{number}" for kind in ("job", "attempt") for number in job.ids)
    for entry in list(os.scandir(markers_directory(config))):
        with suppress(FileNotFoundError):
            if entry.name not in wanted and entry.stat().st_mtime < seen_at - _GRACE_S:
                os.unlink(entry)
