"""Listing a file, dataset or container, with each file's replicas, in a few calls however many files it has."""

import os
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from rucio.common import exception

from stager.errors import Cause, StagerError
from stager.model import urls
from stager.model.endpoints import Rucio
from stager.model.manifest import DIRECTORY, FILE, NO_TIME, Item, format_notes
from stager.model.paths import ancestors
from stager.sources.contract import Emit, Walked
from stager.sources.remote import checksums
from stager.sources.remote.checksums import ADLER32, MD5
from stager.sources.rucio.catalogue import Catalogue
from stager.sources.rucio.replicas import Replica
from stager.sources.rucio.topology import Topology

SCHEMES = ["https", "davs", "roots", "root", "http", "dav"]
_FILES_AT_ONCE = 10_000
_REPLICAS_KEPT = 12


@dataclass
class File:
    url: str
    size: int
    checksum: checksums.Checksum | None
    replicas: list[Replica] = field(default_factory=list)
    offline: bool = False


def url_of(did: dict[str, Any]) -> str:
    # Some communities' names are paths.
    return f"rucio://{did['scope']}/{did['name'].lstrip('/')}"


def find(catalogue: Catalogue, url: str) -> dict[str, Any]:
    scope, _, name = url.removeprefix("rucio://").partition("/")
    if not name:
        raise StagerError(Cause.BAD_INPUT, f"{url} is a whole scope; write rucio://SCOPE/NAME")
    with catalogue.asking(f"cannot read {url}") as client:
        for spelling in (name, "/" + name) if "/" in name else (name,):
            with suppress(exception.DataIdentifierNotFound):
                return dict(client.get_did(scope, spelling, dynamic_depth="FILE"))
    raise StagerError(Cause.NOT_FOUND, f"cannot read {url}: Rucio has no such file, dataset or container")


class Walker:
    def __init__(
        self, endpoint: Rucio, catalogue: Catalogue, topology: Topology, locate: Callable[[list[File]], None]
    ) -> None:
        """`locate` corrects the replicas with what their stores know."""
        self._endpoint = endpoint
        self._catalogue = catalogue
        self._topology = topology
        self._locate = locate

    def walk(self, url: str, emit: Emit) -> Walked:
        did = find(self._catalogue, url)
        wanted = set(self._topology.matching(self._endpoint.rule)) if self._endpoint.rule else None
        places: dict[str, str] = {}
        whereabouts: Counter[str] = Counter()
        offline, misplaced = 0, False
        files = self._files(url, did)
        while some := list(islice(files, _FILES_AT_ONCE)):
            self._locate(some)
            for file in some:
                if wanted and wanted.isdisjoint(replica.rse for replica in file.replicas):
                    misplaced = True
                elif not file.replicas:
                    raise _no_replica(file.url)
                if (other := places.setdefault(urls.below(file.url, url), file.url)) != file.url:
                    raise StagerError(Cause.CONFLICT, f"{other} and {file.url} take one name; stage them one by one")
                offline += file.offline
                whereabouts.update(f"RSE {replica.rse}" for replica in sorted(file.replicas)[:1])
                emit(_item(file))
        if len(places) != (did.get("length") or 0) and did["type"] != "FILE":
            self._refuse_if_incomplete(url, did, set(places.values()))
        if did["type"] == "FILE" and not places:
            raise _no_replica(url)
        for directory in {parent for place in places for parent in list(ancestors(place))[1:-1]}:
            if directory in places:
                raise StagerError(Cause.CONFLICT, f"{places[directory]} is a file and a directory; stage it alone")
            emit(Item(os.fsencode(url + directory), DIRECTORY, 0o755, 0, NO_TIME, b""))
        if did["type"] != "FILE":
            emit(Item(os.fsencode(url), DIRECTORY, 0o755, 0, NO_TIME, b""))
        stem = os.path.commonprefix([name + "/" for name in places.values()] or [url + "/"])  # noqa: RUF071
        return Walked(url, stem, 0, not places, offline, misplaced, dict(whereabouts))

    def _files(self, url: str, did: dict[str, Any]) -> Iterator[File]:
        with self._catalogue.asking(f"cannot list {url}") as client:
            asked = [{"scope": did["scope"], "name": did["name"]}]
            location = {"site": self._endpoint.site} if self._endpoint.site else None
            # The client's `ignore_availability=False` is what leaves out the RSEs that are closed for reading.
            rows = client.list_replicas(
                asked, SCHEMES, ignore_availability=False, client_location=location, resolve_archives=False
            )
            for row in rows:
                checksum = checksums.cheapest([(ADLER32, row.get("adler32")), (MD5, row.get("md5"))])
                yield File(_checked(url_of(row)), row["bytes"], checksum, list(self._replicas(row)))

    def _replicas(self, row: dict[str, Any]) -> Iterator[Replica]:
        pfns = row.get("pfns") or {}
        competing = len({details["rse"] for details in pfns.values()}) > 1
        for pfn, details in pfns.items():
            rse = details["rse"]
            # A signed URL is a secret, and is passed over with whatever else is not a plain URL.
            with suppress(ValueError):
                url = urls.canonical(pfn.replace("%", "%25"))
                elsewhere, distance = (
                    (rse not in self._topology.own, self._topology.distance(rse)) if competing else (False, 0)
                )
                yield Replica(details.get("type") == "TAPE", elsewhere, distance, rse, details.get("priority", 0), url)

    def _refuse_if_incomplete(self, url: str, did: dict[str, Any], listed: set[str]) -> None:
        """A file with no replica is left out of the list of replicas. A container counts a shared file twice."""
        with self._catalogue.asking(f"cannot list {url}") as client:
            for row in client.list_files(did["scope"], did["name"]):
                if url_of(row) not in listed:
                    raise _no_replica(url_of(row))


def _checked(url: str) -> str:
    try:
        for name in url.split("/")[3:]:
            urls.checked_name(name)
    except ValueError:
        raise StagerError(Cause.BAD_INPUT, f"{url} cannot be the name of a file; take it out of the dataset") from None
    return url


def _no_replica(url: str) -> StagerError:
    return StagerError(Cause.NOT_FOUND, f"{url} has no replica that can be read over HTTP or XRootD; ask for a rule")


def _item(file: File) -> Item:
    notes = [("replica", str(replica)) for replica in sorted(file.replicas)[:_REPLICAS_KEPT]]
    notes += [file.checksum[:2]] if file.checksum else []
    notes += [("offline", "")] * file.offline
    version = str(file.checksum).encode()
    return Item(os.fsencode(file.url), FILE, 0o644, file.size, NO_TIME, version, b"", format_notes(notes))
