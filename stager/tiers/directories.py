"""Job directories. The service owns each one's gate and record; the user creates and empties `work`."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from stager.model import codec
from stager.model.orders import Contents
from stager.model.paths import ancestors, within
from stager.model.records import Attempt
from stager.model.usage import BLOCK_BYTES, Usage
from stager.system import acl, durable, identity, trees
from stager.tiers.layout import JOBS, RECORD, TMP, WORK, Layout, make_in_root


def make(tier: str, attempt: Attempt, link: str) -> None:
    layout = Layout(tier).checked()
    if not os.path.exists(layout.path(JOBS, attempt.id)):
        _create(layout, attempt)
    make_in_root(os.path.dirname(link), 0o755)
    durable.write_link(link, layout.work(attempt.id))


def _create(layout: Layout, attempt: Attempt) -> None:
    gate = layout.path(TMP, f"{attempt.id}.{os.urandom(4).hex()}")
    os.mkdir(gate, 0o700)
    # No chown, which root_squash forbids: the user makes `work`, through a descriptor of a
    # directory that no path lets them reach.
    acl.admit(gate, [attempt.user.uid], acl.EVERYTHING)
    with trees.opened(gate) as descriptor, identity.as_user():
        os.mkdir(WORK, 0o700, dir_fd=descriptor)
        for name, target in attempt.input_links.items():
            path = os.path.join(WORK, name)
            for parent in reversed(list(ancestors(path))[1:-2]):
                with suppress(FileExistsError):
                    os.mkdir(parent, 0o755, dir_fd=descriptor)
            os.symlink(target, path, dir_fd=descriptor)
        with trees.opened(WORK, descriptor) as work:
            os.fsync(work)
    acl.admit(gate, [attempt.user.uid])
    durable.write_file(os.path.join(gate, RECORD), [codec.encode(attempt)])
    durable.publish(gate, layout.path(JOBS, attempt.id))


def note(tier: str, attempt: Attempt) -> None:
    durable.write_file(Layout(tier).checked().path(JOBS, attempt.id, RECORD), [codec.encode(attempt)])


def unlink(link: str, target: str) -> None:
    """Remove the link unless a later attempt has taken it over."""
    with suppress(FileNotFoundError):
        if os.readlink(link) == target:
            os.unlink(link)


@contextmanager
def _parent_of(path: str, gate: int) -> Iterator[int]:
    """Open the directory that holds a path below `work`. Raises NotADirectoryError at a link."""
    with ExitStack() as stack:
        descriptor = gate
        for name in [WORK, *path.split("/")[:-1]]:
            descriptor = stack.enter_context(trees.opened(name, descriptor))
        yield descriptor


def measure(tier: str, attempt: Attempt, delivered: list[str]) -> Contents:
    """Remove the delivered paths, where "" is everything, and see what is left."""
    inputs = set(attempt.input_links.values())
    real_inputs = [os.path.realpath(path) for path in inputs]
    size_bytes = count = 0
    written = links = False
    directory = Layout(tier).checked().path(JOBS, attempt.id)
    if not os.path.lexists(directory):
        return Contents(Usage(), written, links)
    with trees.opened(directory) as gate, identity.as_user():
        for path in delivered:
            if not path:
                trees.empty(WORK, gate)
                continue
            with (
                suppress(NotADirectoryError, FileNotFoundError, PermissionError),
                _parent_of(path, gate) as parent,
            ):
                trees.remove(os.path.basename(path), parent)
        for parent, entry in trees.contents(WORK, gate):
            size_bytes += max(entry.stat(follow_symlinks=False).st_blocks * 512, BLOCK_BYTES)
            count += 1
            if entry.is_symlink() and os.readlink(entry.name, dir_fd=parent) not in inputs:
                written = True
                target = os.path.realpath(f"/proc/self/fd/{parent}/{entry.name}")
                links = links or any(within(target, real) for real in real_inputs)
            written = written or entry.is_file(follow_symlinks=False)
    return Contents(Usage(size_bytes, count), written, links)
