"""From a source to a tier."""

import hashlib
import os
from collections.abc import Iterator

from stager import sources
from stager.errors import Cause, StagerError, tolerating
from stager.model import manifest
from stager.model.batches import spans_of
from stager.model.orders import AskRecall, Copied, EndRecall, Fetch, Listing, PollRecall, Prove, Walk
from stager.model.records import Failure
from stager.model.usage import Usage
from stager.mover.spool import Sorter
from stager.sources.contract import Tracker
from stager.system import durable, identity
from stager.tiers.entries import Batch


def walk(order: Walk) -> Listing:
    sorter = Sorter(order.manifest, order.path)
    source = sources.connect(order.endpoint)
    mounted = source.check_up()
    walked = source.walk(order.path, sorter.add, order.manifest)
    digest = hashlib.sha256(os.fsencode(walked.root) + b"\0")
    totals = manifest.Totals()

    def lines() -> Iterator[bytes]:
        for line in sorter.lines():
            digest.update(line if line.endswith(b"\0\n") else manifest.identity(line) + b"\0\n")
            totals.add(line)
            yield line

    identity.be_service()
    durable.write_file(order.manifest, lines())
    unproven = [] if walked.proven else spans_of(manifest.read_lines(order.manifest), totals.content)
    return Listing(
        walked.root, walked.stem, digest.hexdigest(), totals.content, totals.charge, walked.settled_at, mounted,
        unproven, walked.offline, walked.misplaced, dict(walked.whereabouts),
    )  # fmt: skip


def prove(order: Prove) -> None:
    items = [manifest.parse_item(line) for line in manifest.read_span(order.manifest, order.batch)]
    sources.connect_remote(order.endpoint).prove(items)


def ask_recall(order: AskRecall) -> list[str]:
    manifests = [*map(manifest.lines_if_any, order.cached), manifest.read_lines(order.manifest)]
    uncached = (
        line for index, line, holder, _ in manifest.with_first_holder(manifests) if index == holder == len(order.cached)
    )
    offline = [
        item for item in map(manifest.parse_item, uncached) if "offline" in dict(manifest.parse_notes(item.notes))
    ]
    return sources.connect_remote(order.endpoint).recall(order.root, offline)


def poll_recall(order: PollRecall) -> int:
    with tolerating(Cause.IO):
        return sum(map(sources.connect_remote(order.endpoint).pending, order.tickets))
    # The recall itself goes on, and keeps its place in the queue.
    raise StagerError(Cause.OUTAGE, f"source {order.endpoint.name} does not say how a recall is going")


def end_recall(order: EndRecall) -> None:
    source = sources.connect_remote(order.endpoint)
    for ticket in order.tickets:
        source.release(ticket)


def fetch(order: Fetch, tracker: Tracker) -> Copied:
    tracker.threads = order.threads
    batch = Batch(order.build, order.batch)
    failure = None
    try:
        if missing := batch.lay_out():
            sources.connect(order.endpoint).read(missing, batch, tracker)
        tracker.raise_first()
    except StagerError as error:
        failure = Failure.of(error)
    batch.record()
    return Copied(Usage(sum(batch.fetched_sizes), len(batch.fetched_sizes)), tracker.threads, tracker.speeds, failure)
