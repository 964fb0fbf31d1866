"""What a source noted while it wrote a batch. It lies beside the manifest, so it outlives the mover."""

import glob
import os

from stager.model import manifest
from stager.model.manifest import Item
from stager.system import identity


def _path(manifest_path: str, token: str) -> str:
    return f"{manifest_path}.journal-{token}"


class Journal:
    def __init__(self, manifest_path: str, token: str) -> None:
        self._path = _path(manifest_path, token)
        self._descriptor: int | None = None

    def add(self, item: Item) -> None:
        if self._descriptor is None:
            identity.be_service()
            self._descriptor = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        os.write(self._descriptor, manifest.format_item(item))

    def close(self) -> None:
        if self._descriptor is not None:
            os.fsync(self._descriptor)
            os.close(self._descriptor)


def _last_notes(path: str) -> dict[bytes, Item]:
    whole_lines = (line for line in manifest.lines_if_any(path) if line.endswith(b"\n"))
    return {item.path: item for item in map(manifest.parse_item, whole_lines)}


def with_notes(items: list[Item], manifest_path: str, token: str | None) -> list[Item]:
    noted = _last_notes(_path(manifest_path, token)) if token else {}
    return [noted.get(item.path, item) for item in items]


def all_noted(manifest_path: str, token_prefix: str) -> list[Item]:
    with_prefix = glob.glob(glob.escape(_path(manifest_path, token_prefix)) + "*")
    return [item for path in with_prefix for item in _last_notes(path).values()]
