"""The service's records. It works on them in memory, and writes them here before it acts on them."""

import asyncio
import logging
import os
from itertools import islice
from typing import TypeVar, cast

from stager.errors import Cause, StagerError
from stager.model import codec
from stager.model.records import FORMAT, AnyRecord, Record
from stager.state.connection import PREFIX, RedisError, connect_async

R = TypeVar("R", bound=Record)

log = logging.getLogger(__name__)

_RECORDS, _FORMAT, _OWNER, _SERIAL = (PREFIX + name for name in ("records", "format", "owner", "serial"))
_OWNER_TTL_S = 30
_WRITTEN_AT_ONCE = 1000
_TAKE_OWNERSHIP = """
local owner = redis.call('GET', KEYS[1])
if owner and owner ~= ARGV[1] then return owner end
redis.call('SET', KEYS[1], ARGV[1], 'EX', ARGV[2])
return ARGV[1]
"""


def _key(record: Record) -> str:
    return f"{type(record).__name__}:{record.id}"


class Store:
    def __init__(self, url: str, owner: str) -> None:
        """`owner` names this service, so that a second one cannot run on the same records."""
        self._redis = connect_async(url)
        self._owner = owner
        self._records: dict[str, Record] = {}
        self._dirty: set[str] = set()
        self._writing = asyncio.Lock()
        self._serial = 0
        """Counts writes. If Redis has another count, it has lost some."""

    async def open(self) -> None:
        try:
            await self._own()
            found = await self._redis.get(_FORMAT)
            if found not in (None, b"%d" % FORMAT):
                raise StagerError(Cause.BAD_SETUP, f"Redis holds records of format {found!r}; upgrade Stager")
            await self._redis.set(_FORMAT, FORMAT)
            self._serial = await self._redis.incr(_SERIAL)
            async for _, data in self._redis.hscan_iter(_RECORDS, count=_WRITTEN_AT_ONCE):
                record = codec.decode(data, cast(type[Record], AnyRecord))
                self._records[_key(record)] = record
        except RedisError as error:
            raise StagerError(Cause.OUTAGE, f"cannot use Redis: {error} Start it, or mend 'redis:'") from None

    async def _own(self) -> None:
        owner = await self._redis.register_script(_TAKE_OWNERSHIP)([_OWNER], [self._owner, _OWNER_TTL_S])
        if owner.decode() != self._owner:
            raise StagerError(Cause.BAD_SETUP, f"the service at {owner.decode()} uses this Redis; stop it first")

    def all(self, kind: type[R]) -> list[R]:
        return [record for record in self._records.values() if isinstance(record, kind)]

    def get(self, blank: R) -> R:
        """The stored record with the blank's id, or else the blank."""
        return cast(R, self._records.setdefault(_key(blank), blank))

    def save(self, record: Record) -> None:
        self._records[_key(record)] = record
        self._dirty.add(_key(record))

    def drop(self, record: Record) -> None:
        self._records.pop(_key(record), None)
        self._dirty.add(_key(record))

    async def sync(self) -> None:
        """Return once Redis has every change made so far, however long it is away."""
        async with self._writing:
            while self._dirty:
                keys = set(islice(self._dirty, _WRITTEN_AT_ONCE))
                self._dirty -= keys
                try:
                    await self._write(keys)
                    keys = set()
                except RedisError as error:
                    log.warning("cannot write to Redis: %s", error)
                    await asyncio.sleep(1)
                finally:
                    self._dirty |= keys

    async def _write(self, keys: set[str]) -> None:
        async with self._redis.pipeline(transaction=True) as pipeline:
            for key in keys:
                if record := self._records.get(key):
                    pipeline.hset(_RECORDS, key, codec.encode(record))
                else:
                    pipeline.hdel(_RECORDS, key)
            pipeline.set(_FORMAT, FORMAT)
            pipeline.incr(_SERIAL)
            expected, self._serial = self._serial + 1, (await pipeline.execute())[-1]
        if self._serial != expected:
            await self._write_all_again()

    async def _write_all_again(self) -> None:
        log.warning("Redis lost changes; writing all %d records again", len(self._records))
        self._dirty.update(self._records)
        self._dirty.update(os.fsdecode(key) for key in await self._redis.hkeys(_RECORDS))

    async def tend(self) -> None:
        """Keep ownership, write what nobody waits for, and notice if Redis was wiped or rolled back."""
        while True:
            await asyncio.sleep(1)
            try:
                await self._own()
                async with self._writing:
                    if int(await self._redis.get(_SERIAL) or 0) != self._serial:
                        await self._write(set())
            except RedisError as error:
                log.warning("cannot reach Redis: %s", error)
            await self.sync()
