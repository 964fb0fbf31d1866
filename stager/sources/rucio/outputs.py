"""The catalogue's side of an upload: names, the choice of an RSE, and registration."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, TypeVar

from rucio.common import exception

from stager.errors import Cause, StagerError
from stager.model import urls
from stager.model.endpoints import Rucio
from stager.model.manifest import Item
from stager.sources.contract import WRITTEN
from stager.sources.remote.balance import Room, choose
from stager.sources.rucio.catalogue import Catalogue
from stager.sources.rucio.topology import Topology
from stager.sources.rucio.walk import SCHEMES

T = TypeVar("T")
Did = tuple[str, str]

_A_CALL = 400
_QUERY_BYTES = 3000


def _chunks(things: Iterable[T], size: int = _A_CALL) -> Iterator[list[T]]:
    rest = iter(things)
    return iter(lambda: list(islice(rest, size)), [])


def dataset_and_did(item: Item) -> tuple[str | None, Did]:
    """A scope has no directories, so `rucio://SCOPE/DATASET/a/b` is the file `a.b` in that dataset."""
    scope, first, *rest = os.fsdecode(item.path).removeprefix("rucio://").split("/")
    return (first, (scope, ".".join(rest))) if rest else (None, (scope, first))


class Outputs:
    def __init__(self, endpoint: Rucio, catalogue: Catalogue, topology: Topology) -> None:
        self._endpoint = endpoint
        self._catalogue = catalogue
        self._topology = topology

    def check(self, url: str) -> Did:
        scope, _, name = url.removeprefix("rucio://").partition("/")
        if not name or "/" in name:
            raise StagerError(Cause.BAD_INPUT, f"{url} is no dataset or file; write rucio://SCOPE/NAME")
        # Looking a name up has the server judge it too.
        found = self.known([(scope, name)]).get((scope, name))
        if found and found["did_type"] != "FILE":
            _must_be_open(url, found["did_type"], found["is_open"])
        with self._catalogue.asking(f"cannot write {url}") as client:
            account = client.whoami()["account"]
            attributes = [row["key"] for rows in client.list_account_attributes(account) for row in rows]
            if account == "root" or "admin" in attributes:
                return scope, name
            with suppress(exception.ScopeNotFound):
                if scope in client.list_scopes_for_account(account):
                    return scope, name
        raise StagerError(Cause.DENIED, f"cannot write {url}: the scope is not one of account {account}'s")

    def known(self, dids: Iterable[Did]) -> dict[Did, dict[str, Any]]:
        """What the catalogue has under these names."""
        found = {}
        for some in _chunks(dids):
            with (
                self._catalogue.asking("cannot write to Rucio") as client,
                suppress(exception.DataIdentifierNotFound),
            ):
                for row in client.get_metadata_bulk([{"scope": scope, "name": name} for scope, name in some]):
                    found[row["scope"], row["name"]] = row
        return found

    def choose_rse(self, size_bytes: int) -> tuple[str, str]:
        """With the scheme to write by."""
        expression, rooms = self._endpoint.upload_to or "", []
        for rse in sorted(self._topology.matching(expression), key=lambda rse: self._topology.distance(rse, True)):
            with self._catalogue.asking(f"cannot look at RSE {rse}") as client:
                details, usage = client.get_rse(rse), {row["source"]: row for row in client.get_rse_usage(rse)}
            domain = "lan" if rse in self._topology.own else "wan"
            ways = [
                (way["domains"][domain]["write"] or way["domains"]["wan"]["write"], way["scheme"])
                for way in details["protocols"]
                if way["scheme"] in SCHEMES and way["domains"]["wan"]["write"]
            ]
            if ways and details["availability_write"] and details["deterministic"] and details["rse_type"] == "DISK":
                storage = usage.get("storage")
                rooms.append(
                    Room(
                        (rse, min(ways)[1]),
                        *((storage["total"], storage["free"]) if storage and storage["free"] is not None else ()),
                    )
                )
        if chosen := choose(rooms, size_bytes, self._endpoint.full):
            return chosen
        raise StagerError(Cause.NO_SPACE, f"no disk RSE of '{expression}' is open and has room; tell an admin")

    def places(self, rse: str, scheme: str, dids: Sequence[Did]) -> dict[Did, str]:
        """The names travel in the query, whose length servers limit."""
        found: dict[Did, str] = {}
        for some in _chunks(dids, max(_QUERY_BYTES // (max(len(":".join(did)) for did in dids) + 10), 1)):
            with self._catalogue.asking(f"cannot place the outputs on RSE {rse}") as client:
                pfns = client.lfns2pfns(rse, map(":".join, some), "wan", "write", scheme)
            found |= {did: urls.canonical(pfns[":".join(did)].replace("%", "%25")) for did in some}
        return found

    def register(self, files: Sequence[tuple[Item, dict[str, str]]]) -> None:
        """Safe to repeat. Each file gets a rule, since Rucio deletes a replica that has none."""
        by_rse, by_dataset = defaultdict(list), defaultdict(list)
        for item, notes in files:
            dataset, (scope, name) = dataset_and_did(item)
            row = {"scope": scope, "name": name, "bytes": item.size, "adler32": notes[WRITTEN]}
            by_rse[notes["rse"]].append(row)
            by_dataset[scope, dataset].append(row)
        lifetime_s = self._endpoint.upload_lifetime_s and int(self._endpoint.upload_lifetime_s)
        with self._catalogue.asking("cannot register the outputs") as client:
            account = client.whoami()["account"]
            for rse, rows in by_rse.items():
                for some in _chunks(rows):
                    client.add_replicas(rse, some)
                    dids = [{"scope": row["scope"], "name": row["name"]} for row in some]
                    try:
                        client.add_replication_rule(dids, 1, rse, lifetime=lifetime_s, account=account)
                    except exception.DuplicateRule:
                        for did in dids:
                            with suppress(exception.DuplicateRule):
                                client.add_replication_rule([did], 1, rse, lifetime=lifetime_s, account=account)
            for (scope, dataset), rows in by_dataset.items():
                for some in _chunks(rows) if dataset else ():
                    client.attach_dids_to_dids([{"scope": scope, "name": dataset, "dids": some}], ignore_duplicate=True)

    def make_dataset(self, scope: str, name: str) -> None:
        url = f"rucio://{scope}/{name}"
        with self._catalogue.asking(f"cannot create {url}") as client:
            with suppress(exception.DataIdentifierAlreadyExists):
                client.add_dataset(scope, name)
            did = client.get_did(scope, name)
        _must_be_open(url, did["type"], did.get("open"))


def _must_be_open(url: str, kind: str, is_open: bool | None) -> None:
    if kind != "DATASET" or not is_open:
        raise StagerError(Cause.CONFLICT, f"{url} exists, and is no open dataset; use another name")
