"""A source made of stores, whose requests run side by side on one event loop."""

import asyncio
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial

from stager.errors import Cause, StagerError, from_os
from stager.model import urls
from stager.model.endpoints import Remote
from stager.model.manifest import CONTENT, Item, parse_notes
from stager.model.request import Output
from stager.sources.contract import Emit, Sink, Tracker, Walked, changed
from stager.sources.remote.download import SMALL_BYTES, download
from stager.sources.remote.pace import Blocking, each
from stager.sources.remote.store import Piece, Store
from stager.sources.remote.upload import Destination, upload
from stager.sources.remote.walk import Walker
from stager.system import checksum

Attempt = Callable[[Store, str], Awaitable[None]]


class RemoteSource(ABC):
    """The halves that do not depend on whether a file has one URL or many."""

    keeps_links = False

    def __init__(self, endpoint: Remote) -> None:
        self._streams = endpoint.streams
        self._run = asyncio.Runner().run

    @abstractmethod
    def store_for(self, url: str) -> Store: ...

    @abstractmethod
    async def at_a_copy(self, item: Item, attempt: Attempt) -> None:
        """Run the attempt on a copy of the file."""

    def _each_file(self, items: Iterable[Item], work: Callable[[Item], Awaitable[object]]) -> None:
        self._run(each((item for item in items if item.kind in CONTENT), work, self._streams))

    def check_up(self) -> bool:
        return False

    def read(self, items: Sequence[Item], sink: Sink, tracker: Tracker) -> None:
        creating, verifying, finishing = Blocking(), Blocking(), Blocking()

        async def attempt(item: Item, whole: Piece, store: Store, url: str) -> None:
            began, moved = time.monotonic(), 0
            try:
                whole.rewind()
                await download(store, url, item, whole, verifying)
                moved = item.size
            finally:
                tracker.timed(urls.split(url)[0], moved, time.monotonic() - began)

        async def fetch(item: Item) -> None:
            try:
                descriptor = await creating(partial(sink.create, item))
                try:
                    whole = Piece(descriptor, 0, item.size, tracker)
                    await self.at_a_copy(item, partial(attempt, item, whole))
                    finish = partial(sink.finish, item, descriptor, checksum.label(whole.adler32))
                    await finishing(finish, lengthy=item.size > SMALL_BYTES)
                finally:
                    os.close(descriptor)
            except OSError as error:
                tracker.fail(from_os(error, "write", sink.describe(item)))
            except StagerError as error:
                tracker.fail(error)

        self._each_file(items, fetch)

    def prove(self, items: Sequence[Item]) -> None:
        self._each_file(items, lambda item: self.at_a_copy(item, lambda store, url: store.prove(url, item)))

    def _upload(
        self, items: Sequence[Item], tracker: Tracker, work: Callable[[Item, Blocking], Awaitable[object]]
    ) -> None:
        blocking = Blocking()

        async def one(item: Item) -> None:
            try:
                await work(item, blocking)
            except StagerError as error:
                tracker.fail(error)

        self._each_file(items, one)

    def _each_staged(
        self, items: Iterable[Item], work: Callable[[Store, Item, dict[str, str]], Awaitable[None]]
    ) -> None:
        async def one(item: Item) -> None:
            notes = dict(parse_notes(item.notes))
            await work(self.store_for(notes["url"]), item, notes)

        self._each_file(items, one)

    def finish(self, directories: Sequence[Item]) -> None:  # noqa: B027
        """The servers set the times."""

    def sweep(self, items: Iterable[Item], token_prefix: str) -> None:
        staged = (item for item in items if item.notes)
        self._each_staged(staged, lambda store, _, notes: store.abandon(notes["url"], notes))


class StoreSource(RemoteSource):
    """One store, in which each file has one URL."""

    def __init__(self, endpoint: Remote, store: Store) -> None:
        super().__init__(endpoint)
        self._endpoint = endpoint
        self._store = store
        self._destination = Destination(store, endpoint)

    def store_for(self, url: str) -> Store:
        return self._store

    async def at_a_copy(self, item: Item, attempt: Attempt) -> None:
        url = os.fsdecode(item.path)
        try:
            await attempt(self._store, url)
        except StagerError as error:
            raise changed(url) if error.cause is Cause.NOT_FOUND else error from None

    def walk(self, path: str, emit: Emit, spool: str) -> Walked:
        return self._run(Walker(self._store, self._endpoint, emit, spool).walk(path))

    def recall(self, root: str, items: Iterable[Item]) -> list[str]:
        return self._run(self._store.recall([os.fsdecode(item.path) for item in items]))

    def pending(self, ticket: str) -> int:
        return self._run(self._store.pending(ticket))

    def release(self, ticket: str) -> None:
        self._run(self._store.release(ticket))

    def probe(self, output: Output) -> str:
        self._run(self._destination.probe(output.destination.path, output.into))
        return output.destination.path

    def make_way(self, items: Iterable[Item], replace: bool) -> list[Item]:
        self._run(self._destination.make_way(items, replace))
        return []

    def write(self, items: Sequence[Item], token: str, tracker: Tracker, journal: Emit) -> None:
        door = self._run(self._store.door_for(sum(item.size for item in items)))
        self._upload(
            items,
            tracker,
            lambda item, blocking: upload(door, os.fsdecode(item.path), item, token, tracker, journal, blocking, {}),
        )

    def commit(self, items: Sequence[Item], token: str) -> None:
        self._each_staged(items, lambda store, item, notes: store.publish(notes["url"], item.size, notes))
