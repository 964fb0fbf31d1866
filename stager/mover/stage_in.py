"""From a source to a tier."""

import hashlib
import os
from collections.abc import Iterator

from stager import sources
from stager.errors import StagerError
from stager.model import manifest
from stager.model.orders import Copied, Fetch, Listing, Walk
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
    walked = source.walk(order.path, sorter.add)
    digest = hashlib.sha256(os.fsencode(walked.root) + b"\0")
    totals = manifest.Totals()

    def lines() -> Iterator[bytes]:
        for line in sorter.lines():
            digest.update(line)
            totals.add(line)
            yield line

    identity.be_service()
    durable.write_file(order.manifest, lines())
    return Listing(walked.root, digest.hexdigest(), totals.content, totals.charge, walked.settled_at, mounted)


def fetch(order: Fetch, tracker: Tracker) -> Copied:
    tracker.threads = order.threads
    batch = Batch(order.build, order.batch)
    failure = None
    try:
        sources.connect(order.endpoint).read(batch.lay_out(), batch, tracker)
        tracker.raise_first()
    except StagerError as error:
        failure = Failure.of(error)
    batch.record()
    return Copied(Usage(sum(batch.fetched_sizes), len(batch.fetched_sizes)), tracker.threads, failure)
