"""Rucio as a source: the catalogue says where files are, and the stores there move them."""

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

from msgspec.structs import replace

from stager.errors import Cause, StagerError, tolerating
from stager.model import urls
from stager.model.endpoints import DCache, Remote, Rucio, Web, XRootD
from stager.model.manifest import CONTENT, Item, parse_notes
from stager.model.paths import within
from stager.model.request import Output
from stager.sources.contract import Emit, Tracker, Walked
from stager.sources.remote.credential import Credential
from stager.sources.remote.pace import Blocking, each
from stager.sources.remote.source import Attempt, RemoteSource
from stager.sources.remote.store import Store
from stager.sources.remote.upload import try_writing, upload
from stager.sources.rucio import rules
from stager.sources.rucio.catalogue import Catalogue
from stager.sources.rucio.outputs import Did, Outputs, dataset_and_did
from stager.sources.rucio.replicas import Replica, in_order
from stager.sources.rucio.topology import Topology
from stager.sources.rucio.walk import File, Walker

_RULE = "rule"
_THE_COPY_IS_BAD = (Cause.NOT_FOUND, Cause.DAMAGED, Cause.CHANGED)


class RucioSource(RemoteSource):
    def __init__(
        self, endpoint: Rucio, credential: Credential, open_store: Callable[[Web | XRootD | DCache], Store]
    ) -> None:
        super().__init__(endpoint)
        self._endpoint = endpoint
        self._open_store = open_store
        self._catalogue = Catalogue(endpoint, credential)
        self._topology = Topology(endpoint, self._catalogue)
        self._outputs = Outputs(endpoint, self._catalogue, self._topology)
        self._stores: dict[str, Store] = {}
        self._speeds = dict(endpoint.speeds)
        self._down: dict[str, StagerError] = {}

    def _declared(self, url: str) -> Web | XRootD | DCache | None:
        holders = (source for source in self._endpoint.storage if within(url, source.root))
        return max(holders, key=lambda source: len(source.root), default=None)

    def store_for(self, url: str) -> Store:
        """The policy's source there, or else a plain one: the catalogue's admins vouch for their RSEs."""
        source = self._declared(url)
        root = source.root if source else urls.split(url)[0]
        if root not in self._stores:
            shared = {name: getattr(self._endpoint, name) for name in Remote.__struct_fields__}
            shared["root"] = root
            source = source or (XRootD if root.startswith("root") else Web)(**shared)
            self._stores[root] = self._open_store(replace(source, redirects=(*source.redirects, *shared["redirects"])))
        return self._stores[root]

    def walk(self, path: str, emit: Emit, spool: str) -> Walked:
        def locate(files: list[File]) -> None:
            self._run(each(files, self._locate, self._streams))

        return Walker(self._endpoint, self._catalogue, self._topology, locate).walk(path, emit)

    async def _locate(self, file: File) -> None:
        """A dCache knows whether a replica is on disk after all, and at which of its sites."""
        site, competing = self._endpoint.site, len({replica.rse for replica in file.replicas}) > 1
        for replica in list(file.replicas) if self._endpoint.storage else ():
            source = self._declared(replica.url)
            if isinstance(source, DCache) and (replica.on_tape or (competing and source.pools)):
                with suppress(StagerError):
                    node = await self.store_for(replica.url).stat(replica.url)
                    sites = {place.removeprefix("site ") for place in node.whereabouts if place.startswith("site ")}
                    truth = {"on_tape": node.offline, **({"elsewhere": site not in sites} if sites else {})}
                    file.replicas = [r._replace(**truth) if r.rse == replica.rse else r for r in file.replicas]  # type: ignore[arg-type]
        file.offline = bool(file.replicas) and all(replica.on_tape for replica in file.replicas)

    def _replicas(self, item: Item) -> list[Replica]:
        return in_order(
            (Replica.parse(text) for name, text in parse_notes(item.notes) if name == "replica"), self._speeds
        )

    async def at_a_copy(self, item: Item, attempt: Attempt) -> None:
        errors: dict[str, StagerError] = {}
        for replica in self._replicas(item):
            origin, earlier = urls.split(replica.url)[0], errors.get(replica.rse)
            if earlier and earlier.cause in _THE_COPY_IS_BAD:
                continue
            try:
                if origin in self._down:
                    raise self._down[origin]
                await attempt(self.store_for(replica.url), replica.url)
                return
            except StagerError as error:
                errors[replica.rse] = error if not earlier or earlier.cause is Cause.OUTAGE else earlier
                if error.cause is Cause.OUTAGE:
                    self._down[origin] = error
        url = os.fsdecode(item.path)
        if not errors:
            raise StagerError(Cause.CHANGED, f"{url} has no replica yet")
        for outage in (error for error in errors.values() if error.cause is Cause.OUTAGE):
            raise outage
        causes = sorted(errors.values(), key=lambda error: (error.cause is not Cause.EXPIRED, not error.transient))
        tried = " | ".join(f"{rse}: {error.message}" for rse, error in list(errors.items())[:3])
        raise StagerError(causes[0].cause, f"no replica of {url} can be read. {tried}")

    def recall(self, root: str, items: Iterable[Item]) -> list[str]:
        """A ticket starts with the root of the store that issued it."""
        if self._endpoint.rule:
            return [f"{_RULE} {rules.ask(self._catalogue, self._endpoint, root)}"]
        wanted: dict[str, list[str]] = {}
        for item in items:
            for replica in self._replicas(item):
                if isinstance(source := self._declared(replica.url), DCache):
                    wanted.setdefault(source.root, []).append(replica.url)
                    break
        return [f"{root} {t}" for root, files in wanted.items() for t in self._run(self.store_for(root).recall(files))]

    def pending(self, ticket: str) -> int:
        issuer, _, ticket = ticket.rpartition(" ")
        return (
            rules.pending(self._catalogue, ticket)
            if issuer == _RULE
            else self._run(self.store_for(issuer).pending(ticket))
        )

    def release(self, ticket: str) -> None:
        issuer, _, ticket = ticket.rpartition(" ")
        if issuer != _RULE:
            self._run(self.store_for(issuer).release(ticket))

    def probe(self, output: Output) -> str:
        did = self._outputs.check(output.destination.path)
        place = self._outputs.places(*self._outputs.choose_rse(0), [did])[did]
        store = self.store_for(place)
        self._run(store.make_parents(place))
        self._run(try_writing(store, os.path.dirname(place)))
        return output.destination.path

    def make_way(self, items: Iterable[Item], replace: bool) -> list[Item]:
        files: dict[Did, Item] = {}
        datasets = set()
        for item in items:
            dataset, did = dataset_and_did(item)
            if item.kind not in CONTENT:
                datasets.add((did[0], dataset or did[1]))
            elif files.setdefault(did, item) is not item:
                raise StagerError(Cause.CONFLICT, f"two outputs would be the file {':'.join(did)}; rename one")
            elif dataset:
                datasets.add((did[0], dataset))
        for did, row in self._outputs.known(files).items():
            if row["did_type"] != "FILE" or row["bytes"] != files[did].size:
                raise _taken(did)
        for scope, name in datasets:
            self._outputs.make_dataset(scope, name)
        return []

    def write(self, items: Sequence[Item], token: str, tracker: Tracker, journal: Emit) -> None:
        dids = {item.path: dataset_and_did(item)[1] for item in items if item.kind in CONTENT}
        if not dids:
            return
        rse, scheme = self._outputs.choose_rse(size_bytes := sum(item.size for item in items))
        places, known = self._outputs.places(rse, scheme, list(dids.values())), self._outputs.known(dids.values())
        store = self.store_for(next(iter(places.values())))
        door = self._run(store.door_for(size_bytes))

        async def one(item: Item, blocking: Blocking) -> None:
            did = dids[item.path]
            await door.make_parents(places[did])
            adler32 = await upload(door, places[did], item, token, tracker, journal, blocking, {"rse": rse})
            # The same file may be there from an earlier try.
            if did in known and known[did]["adler32"] != adler32:
                raise _taken(did)

        self._upload(items, tracker, one)

    def sweep(self, items: Iterable[Item], token_prefix: str) -> None:
        """A file that got its name and was never registered is nobody's, and goes too."""
        staged = [item for item in items if item.notes]
        super().sweep(staged, token_prefix)
        known = self._outputs.known({dataset_and_did(item)[1] for item in staged})
        unregistered = (item for item in staged if dataset_and_did(item)[1] not in known)
        self._each_staged(unregistered, lambda store, item, notes: store.withdraw(notes["url"], item.size, notes))

    def commit(self, items: Sequence[Item], token: str) -> None:
        async def publish(store: Store, item: Item, notes: dict[str, str]) -> None:
            with tolerating(Cause.CONFLICT):
                await store.publish(notes["url"], item.size, notes, replace=False)
                return
            raise _taken(dataset_and_did(item)[1])

        self._each_staged(items, publish)
        if files := [(item, dict(parse_notes(item.notes))) for item in items if item.kind in CONTENT]:
            self._outputs.register(files)


def _taken(did: Did) -> StagerError:
    return StagerError(
        Cause.CONFLICT,
        f"Rucio has something else under the name {':'.join(did)}, and never replaces it; rename the file",
    )
