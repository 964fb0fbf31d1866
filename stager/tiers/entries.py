"""Building an entry: plan it, fill it batch by batch, then publish it with one rename.

An entry is published as READY only if every batch reported success under a live lease. Any other
build is sealed as PARTIAL and its successor starts a new tree, linking only the files that a batch
recorded as whole. So a mover that lost its lease never holds an inode that a job will read.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from stager.errors import Cause, StagerError
from stager.model import codec, manifest, urls
from stager.model.batches import Batcher
from stager.model.manifest import CONTENT, DIRECTORY, LINK, Item, Span
from stager.model.orders import Build, Prepared
from stager.model.records import Entry, EntryState
from stager.model.usage import Usage
from stager.system import acl, durable, files, identity, trees
from stager.system.crew import Crew
from stager.tiers.layout import CACHE, DATA, MANIFEST, RECORD, TMP, Layout, data_path

T = TypeVar("T")

_PLAN, _DONE = "plan", "done"
_NO_LENDER = b"-"


def _mapper(root: str, base: str) -> Callable[[bytes], bytes]:
    """From a manifest's paths to where they lie under `base`."""
    top, prefix = os.fsencode(root), os.fsencode(base)
    skipped, inside = len(top.rstrip(b"/")), os.path.join(top, b"")
    return lambda path: prefix + (path[skipped:] if path.startswith(inside) else urls.below(path, top))


def prepare(build: Build, wanted: str, content: Usage, batches: int | None) -> Prepared:
    """Write the plan: each line of the manifest, led by the lender to link it from and the lender's notes."""
    layout = Layout(build.tier).checked()
    directory = layout.path(TMP, build.entry)
    os.mkdir(directory, 0o700)
    os.mkdir(os.path.join(directory, DATA), 0o755)
    os.mkdir(os.path.join(directory, _DONE), 0o700)
    totals, batcher = manifest.Totals(), Batcher(content, batches)
    # A lender that someone deleted by hand just has nothing to lend.
    lent = [manifest.lines_if_any(layout.manifest(entry)) for entry, _ in build.lenders]
    manifests = [*lent, manifest.read_lines(wanted)]

    def plan() -> Iterator[bytes]:
        for index, line, holder, held in manifest.with_first_holder(manifests):
            if index == len(build.lenders):
                before = totals.content_bytes
                totals.add(line, shared=holder != index)
                lender = _NO_LENDER if holder == index else b"%d=%b" % (holder, held[held.rindex(b"\0") + 1 : -1])
                planned = b"%b %b" % (lender, line)
                batcher.add(len(planned), totals.content_bytes - before)
                yield planned

    durable.write_file(os.path.join(directory, _PLAN), plan())
    return Prepared(batcher.spans(), totals.charge, totals.content)


class Batch:
    """One batch of a build, and the sink for the files that it must fetch.

    It works inside the build's directory, so that it cannot recreate one that was taken away.
    """

    def __init__(self, build: Build, span: Span) -> None:
        layout = Layout(build.tier).checked()
        os.chdir(layout.path(TMP, build.entry))
        self._tier = build.tier
        self._span = span
        self._place = _mapper(build.root, data_path(build.root))
        self._lenders = [_mapper(root, layout.staged(entry, root)) for entry, root in build.lenders]
        self._done: list[bytes] = []
        self.fetched_sizes: list[int] = []

    def lay_out(self) -> list[Item]:
        """Make the directories and links, and return the files that no lender has."""
        missing, local = [], []
        for planned in manifest.read_span(_PLAN, self._span):
            lender, _, line = planned.partition(b" ")
            item = manifest.parse_item(line)
            if lender == _NO_LENDER and item.kind in CONTENT:
                missing.append(item)
            else:
                local.append((item, lender, line))

        def make(work: tuple[Item, bytes, bytes]) -> None:
            identity.be_service()
            item, lender, line = work
            lender, _, notes = lender.partition(b"=")
            try:
                self._with_parents(item, lambda path: self._make(item, lender, path))
                self._done.append(b"%b\0%b\n" % (manifest.identity(line), notes))
            except OSError:
                if item.kind not in CONTENT:
                    raise
                # The lender has lost the file, or it has all the links that it can have.
                missing.append(item)

        Crew(make).run(local)
        return missing

    def _make(self, item: Item, lender: bytes, path: bytes) -> None:
        if item.kind == DIRECTORY:
            with suppress(FileExistsError):
                os.mkdir(path, 0o755)
        elif item.kind == LINK:
            files.create_link(item, path)
        else:
            os.link(self._lenders[int(lender)](item.path), path, follow_symlinks=False)

    def _with_parents(self, item: Item, make: Callable[[bytes], T]) -> T:
        """Parents may belong to a batch that has not run yet."""
        path = self._place(item.path)
        try:
            return make(path)
        except FileNotFoundError:
            parts = path.split(b"/")
            for depth in range(2, len(parts)):
                with suppress(FileExistsError):
                    os.mkdir(b"/".join(parts[:depth]), 0o755)
            return make(path)

    def describe(self, item: Item) -> str:
        return f"{os.fsdecode(item.path)} to the tier at {self._tier}"

    def create(self, item: Item) -> int:
        identity.be_service()
        mode = 0o755 if item.mode & 0o111 else 0o644
        return self._with_parents(item, lambda path: files.create(path, mode))

    def finish(self, item: Item, descriptor: int, checksum: bytes) -> None:
        identity.be_service()
        files.complete(item, descriptor)
        self._done.append(manifest.format_item(Item(*item[:-1], checksum)))
        self.fetched_sizes.append(item.size)

    def record(self) -> None:
        identity.be_service()
        durable.write_file(os.path.join(_DONE, str(self._span[0])), sorted(self._done))


def seal(tier: str, entry: Entry) -> Entry:
    """Publish the build, and return its record. If it is published already, that record stands."""
    layout = Layout(tier).checked()
    final = layout.path(CACHE, entry.id)
    if not os.path.exists(final):
        os.chdir(layout.path(TMP, entry.id))
        place = _mapper(entry.root, data_path(entry.root))
        batches = sorted(int(name) for name in os.listdir(_DONE) if name.isdigit())

        def done() -> Iterator[bytes]:
            for batch in batches:
                yield from manifest.read_lines(os.path.join(_DONE, str(batch)))

        if entry.state is EntryState.PARTIAL:
            _remove_unfinished(done(), place)
        totals = _write_manifest(done(), place)
        if entry.state is EntryState.READY and totals.content != entry.content:
            raise StagerError(Cause.DAMAGED, f"the copy of {entry.root} has {totals.content}, not {entry.content}")
        entry.content = totals.content
        durable.write_file(RECORD, [codec.encode(entry)])
        durable.publish(layout.path(TMP, entry.id), final)
    with trees.opened(final) as directory:
        trees.remove(_PLAN, directory)
        trees.remove(_DONE, directory)
    return codec.decode(Path(final, RECORD).read_bytes(), Entry)


def _remove_unfinished(done: Iterator[bytes], place: Callable[[bytes], bytes]) -> None:
    planned = (line.partition(b" ")[2] for line in manifest.read_lines(_PLAN))
    for index, line, holder, _ in manifest.with_first_holder([done, planned]):
        if index == holder == 1 and (item := manifest.parse_item(line)).kind != DIRECTORY:
            with suppress(FileNotFoundError):
                os.unlink(place(item.path))


def _write_manifest(done: Iterator[bytes], place: Callable[[bytes], bytes]) -> manifest.Totals:
    totals = manifest.Totals()
    directories: list[bytes] = []

    def lines() -> Iterator[bytes]:
        for line in done:
            if totals.add(line) == DIRECTORY:
                directories.append(line)
            yield line

    def close_directory(line: bytes) -> None:
        identity.be_service()
        item = manifest.parse_item(line)
        files.stamp(item, place(item.path))
        durable.sync_directory(place(item.path))

    durable.write_file(MANIFEST, lines())
    Crew(close_directory).run(directories)
    durable.sync_directory(DATA)
    return totals


def set_gate(tier: str, entry: str, uids: list[int]) -> None:
    directory = Layout(tier).checked().path(CACHE, entry)
    with suppress(FileNotFoundError):
        if os.listdir(os.path.join(directory, DATA)):
            acl.admit(directory, uids)
            durable.sync_directory(directory)
            return
    raise StagerError(Cause.DAMAGED, f"the cache entry at {directory} is gone")
