"""From a job's directory to a source. The manifest holds each file under its final name."""

import glob
import heapq
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from itertools import chain, pairwise

from stager import sources
from stager.errors import Cause, StagerError
from stager.model import manifest
from stager.model.batches import Batcher
from stager.model.manifest import Item
from stager.model.orders import Collect, Collected, Commit, Contents, Finish, Measure, Probe, Write
from stager.model.paths import ancestors
from stager.model.request import Output
from stager.mover import journal
from stager.mover.spool import Sorter
from stager.sources.contract import WRITTEN, Tracker
from stager.sources.posix.walk import Links, Walker
from stager.system import durable, identity
from stager.tiers import directories
from stager.tiers.layout import Layout

_NEW_DIRECTORIES = ".new-directories"


def probe(order: Probe) -> bool:
    source = sources.connect(order.endpoint)
    mounted = source.check_up()
    for output in order.outputs:
        source.probe(output)
    return mounted


def _input_links(directory: str, attempt_inputs: dict[str, str]) -> set[str]:
    """The names that still are links to inputs. A job may have put a file of its own there."""
    return {
        name
        for name, target in attempt_inputs.items()
        if os.path.islink(path := os.path.join(directory, name)) and os.readlink(path) == target
    }


def _matches(directory: str, output: Output, inputs: set[str]) -> list[str]:
    if output.glob:
        found = glob.glob(output.path, root_dir=directory)
        return sorted(path for path in found if inputs.isdisjoint(ancestors(path)))
    try:
        os.lstat(os.path.join(directory, output.path))
    except (FileNotFoundError, NotADirectoryError):
        return []
    return [output.path]


def collect(order: Collect) -> Collected:
    output = order.output
    directory = Layout(order.tier).checked().work(order.attempt)
    sorter = Sorter(order.manifest, output.path or "STAGER_DIR")
    source = sources.connect(order.endpoint)
    source.check_up()
    identity.be_user()
    inputs = _input_links(directory, order.inputs)
    matches = _matches(directory, output, inputs)
    if not matches and not output.optional:
        raise StagerError(Cause.NOT_FOUND, f"the job left no {output.path} in STAGER_DIR")
    for name, count in Counter(map(os.path.basename, matches)).items():
        if count > 1:
            raise StagerError(Cause.CONFLICT, f"{output.path} matches {count} files named {name}")

    destination = source.probe(output)
    real_directory = os.path.realpath(directory)
    skip = {os.fsencode(os.path.join(real_directory, name)) for name in inputs}
    links = Links.NONE if not source.keeps_links else Links.UNFOLLOWABLE if order.rescue else Links.INSIDE
    walker = Walker(sorter.add, order.readable, skip, links)
    roots = []
    for path in matches:
        final = os.path.join(destination, os.path.basename(path)) if output.into and path else destination
        local = os.fsencode(os.path.join(directory, path))
        # What a glob happens to match is treated as it would be inside a tree.
        if output.glob and not (os.path.isfile(local) or os.path.isdir(local)):
            walker.add_other(local, os.fsencode(final))
        else:
            roots.append((walker.resolve(local), os.fsencode(final)))
    walker.walk(roots)

    identity.be_service()
    totals = manifest.Totals()
    durable.write_file(order.manifest, (line for line in sorter.lines() if totals.add(line)))
    _refuse_to_replace(order.manifest, order.earlier)
    batcher = Batcher(totals.content)
    with open(order.manifest, "rb") as lines:

        def items() -> Iterator[Item]:
            for line in lines:
                item = manifest.parse_item(line)
                batcher.add(len(line), item.size)
                yield item

        made = source.make_way(items(), replace=not order.rescue)
    identity.be_service()
    durable.write_file(order.manifest + _NEW_DIRECTORIES, map(manifest.format_item, made))
    return Collected(batcher.spans(), totals.content)


def _refuse_to_replace(new: str, earlier: list[str]) -> None:
    """The job's copy of the earlier file is about to be deleted, so it would be lost."""
    lines = heapq.merge(*map(manifest.lines_if_any, [new, *earlier])) if earlier else ()
    for one, other in pairwise(map(manifest.parse_item, lines)):
        if one.path == other.path and one.origin != other.origin:
            path = os.fsdecode(one.path)
            raise StagerError(Cause.CONFLICT, f"two out lines put different files at {path}; give each its own name")


def _batch(order: Write | Commit) -> list[Item]:
    return [manifest.parse_item(line) for line in manifest.read_span(order.manifest, order.batch)]


def write(order: Write, tracker: Tracker) -> int:
    tracker.threads = order.threads
    items, missing = _batch(order), []
    with closing(journal.Journal(order.manifest, order.token)) as notes:
        for item, noted in zip(items, journal.with_notes(items, order.manifest, order.last_token), strict=True):
            if noted.notes and WRITTEN in dict(manifest.parse_notes(noted.notes)):
                notes.add(noted)
            else:
                missing.append(item)
        sources.connect(order.endpoint).write(missing, order.token, tracker, notes.add)
    tracker.raise_first()
    return tracker.threads


def commit(order: Commit) -> None:
    items = journal.with_notes(_batch(order), order.manifest, order.token)
    sources.connect(order.endpoint).commit(items, order.token)


def finish(order: Finish) -> None:
    if not os.path.exists(order.manifest + _NEW_DIRECTORIES):
        return
    noted = journal.all_noted(order.manifest, order.sweep) if order.sweep else []
    if not order.sweep and not os.path.getsize(order.manifest + _NEW_DIRECTORIES):
        return
    with open(order.manifest, "rb") as lines, open(order.manifest + _NEW_DIRECTORIES, "rb") as made:
        source = sources.connect(order.endpoint)
        source.check_up()
        if order.sweep:
            source.sweep(chain(map(manifest.parse_item, lines), noted), order.sweep)
        source.finish([manifest.parse_item(line) for line in made])


def measure(order: Measure) -> Contents:
    directory = Layout(order.tier).work(order.attempt.id)
    with identity.as_user():
        inputs = _input_links(directory, order.attempt.input_links)
        delivered = [path for output in order.delivered for path in _matches(directory, output, inputs)]
    return directories.measure(order.tier, order.attempt, delivered)
