"""Compares each configured store with its witnesses, closes any that is behind, and publishes the new watermarks."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Collection, Iterable
from pathlib import Path

from msgspec import Struct

from gateway.core.errors import Unavailable
from gateway.core.settings import Settings
from gateway.storage.cache import Cache
from gateway.storage.connection import Connection
from gateway.storage.database import Database
from gateway.storage.restores.lost_records import compare_with_the_ledger
from gateway.storage.restores.witnesses import (
    FileWitness,
    RedisWitness,
    StoreWitness,
    Watermarks,
    Witness,
    merge_watermarks,
)
from gateway.storage.stores import configured_stores, projections_database

REDIS, FILE = "Redis", "the watermarks file"

_CHECK = "SELECT lineage, present, closed_ms FROM check_runs($1::text[]::uuid[], $2)"
_RAISE = "SELECT raise_watermark($1::text::uuid)"
# A role that connected before the loss was known must connect again, and is then refused.
_DISCONNECT = """
SELECT pg_terminate_backend(pid) FROM pg_stat_activity
WHERE datname = current_database() AND usename = current_user AND application_name LIKE 'tillgate %'
  AND backend_start < to_timestamp($1::bigint / 1000.0 + 1) AND pid <> pg_backend_pid()
"""


class Peers(Struct, frozen=True):
    stores: dict[str, Database]
    witnesses: dict[str, Witness]


def is_refused_when_closed(store: str) -> bool:
    """Roles cannot connect to these while closed. The others stay in use, and their users check for themselves."""
    return store.startswith(("shard", "collections"))


@contextlib.asynccontextmanager
async def open_peers(settings: Settings, *, without: Collection[str] = ("vault",)) -> AsyncIterator[Peers]:
    """Every configured store and witness. Each connects when it is first used."""
    stores = {
        schema.store: Database(store, schema, guarded=False)
        for store, schema in configured_stores(settings)
        if schema.store not in without
    }
    if "books" not in stores and (books := projections_database(settings, guarded=False)):
        stores["books"] = books
    witnesses: dict[str, Witness] = {name: StoreWitness(each) for name, each in stores.items()}
    if settings.watermarks_file:
        witnesses[FILE] = FileWitness(Path(settings.watermarks_file))
    async with contextlib.AsyncExitStack() as stack:
        for each in stores.values():
            await stack.enter_async_context(each)
        if settings.api:
            witnesses[REDIS] = RedisWitness(await stack.enter_async_context(Cache(settings.api.redis)))
        yield Peers(stores, witnesses)


class RestoreDetector:
    """Remembers the watermarks that it has seen, so the process is a witness too. Unreachable peers are skipped."""

    def __init__(self) -> None:
        self.closed: set[str] = set()
        self.witnesses_reached: set[str] = set()
        self._known: Watermarks = {}
        self._lineages: dict[str, str] = {}

    async def detect(self, peers: Peers) -> set[str]:
        """Reads the witnesses before it raises any watermark. Returns the stores that were unreachable."""
        unreachable = await _failures({name: self.check(name, each) for name, each in peers.stores.items()})
        unreachable |= await self._exchange(peers, peers.witnesses.keys() - unreachable)
        if "books" in peers.stores.keys() - unreachable:
            shards = [
                each for name, each in peers.stores.items() if name.startswith("shard") and name not in unreachable
            ]
            await _failures({each.name: self._compare(each, peers.stores["books"]) for each in shards})
        unreachable |= await self.publish(
            peers, peers.stores.keys() - unreachable, peers.witnesses.keys() - unreachable
        )
        return unreachable & peers.stores.keys()

    async def publish(self, peers: Peers, stores: Iterable[str], witnesses: Collection[str]) -> set[str]:
        """Raises these stores' watermarks and sends them to these witnesses. Returns those that were unreachable."""
        unreachable = await _failures({name: self._raise(peers.stores[name]) for name in stores})
        return unreachable | await self._exchange(peers, set(witnesses) - unreachable)

    async def check(self, name: str, store: Database | Connection) -> str:
        """Closes the store if it is behind the known watermarks. Returns the id of its current run."""
        runs = self._known.get(name, {})
        [(self._lineages[name], run, closed_ms)] = await store.fetch(_CHECK, list(runs), list(runs.values()))
        if closed_ms is None:
            self.closed.discard(name)
        elif name not in self.closed:
            if is_refused_when_closed(name):
                await store.fetch(_DISCONNECT, closed_ms)
            self.closed.add(name)
        return str(run)

    async def _compare(self, shard: Database, books: Database) -> None:
        await self.check(shard.name, shard)  # the watermarks come first, since they show how much was kept
        await compare_with_the_ledger(shard, books)

    async def _raise(self, store: Database) -> None:
        run = await self.check(store.name, store)
        # Only an acknowledged commit's watermark is published, since a synchronous standby is then sure to have it.
        if reached_ms := await store.value(_RAISE, run):
            merge_watermarks(self._known, {store.name: {run: reached_ms}})

    async def _exchange(self, peers: Peers, names: Iterable[str]) -> set[str]:
        async def exchange_with(name: str) -> None:
            merge_watermarks(self._known, await peers.witnesses[name].exchange(self._known, dict(self._lineages)))
            self.witnesses_reached.add(name)

        return await _failures({name: exchange_with(name) for name in names})


async def _failures(calls: dict[str, Awaitable[object]]) -> set[str]:
    failed = set()
    for name, result in zip(calls, await asyncio.gather(*calls.values(), return_exceptions=True), strict=True):
        if isinstance(result, Unavailable):
            failed.add(name)
        elif isinstance(result, BaseException):
            raise result
    return failed


class DetectionResult(Struct, frozen=True):
    closed: set[str]
    unreachable: set[str]


async def detect_restores(settings: Settings, *, without: Collection[str] = ("vault",)) -> DetectionResult:
    """For a command. Call it before relying on the stores, or after a change whose loss must be detectable."""
    detector = RestoreDetector()
    async with open_peers(settings, without=without) as peers:
        unreachable = await detector.detect(peers)
    return DetectionResult(detector.closed, unreachable)
