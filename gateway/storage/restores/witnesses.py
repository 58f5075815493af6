"""The three kinds of witness, which remember stores' watermarks: another store, Redis and a local file."""

import asyncio
import contextlib
import fcntl
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

import msgspec

from gateway.core.errors import Unavailable
from gateway.storage.cache import Cache
from gateway.storage.database import Database

Watermarks = dict[str, dict[str, int]]  # by store, and then by run
# Redis and a folder may serve several installations, so there a store goes by its first run and not by its name.
Lineages = Mapping[str, str]

FILE_TIMEOUT_S = 3.0  # as for a store. A process that is frozen may hold the file's lock for good
LOCK_RETRY_S = 0.01  # a healthy process holds it for less

_EXCHANGE = "SELECT store, run::text, reached_ms FROM exchange_watermarks($1, $2::text[]::uuid[], $3)"
_EXCHANGE_IN_REDIS = """
for at = 1, #ARGV, 2 do redis.call('ZADD', KEYS[1], 'GT', ARGV[at + 1], ARGV[at]) end
return redis.call('ZRANGE', KEYS[1], 0, -1, 'WITHSCORES')
"""


class Witness(Protocol):
    async def exchange(self, known: Watermarks, lineages: Lineages) -> Watermarks:
        """Stores the `known` watermarks, and returns all that it remembers."""


def merge_watermarks(into: Watermarks, seen: Watermarks) -> None:
    for store, runs in seen.items():
        known = into.setdefault(store, {})
        for run, reached_ms in runs.items():
            known[run] = max(reached_ms, known.get(run, 0))


class StoreWitness:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def exchange(self, known: Watermarks, lineages: Lineages) -> Watermarks:
        rows = [
            (store, *each) for store, runs in known.items() if store != self._database.name for each in runs.items()
        ]
        seen: Watermarks = {}
        for store, run, reached_ms in await self._database.fetch(
            _EXCHANGE, *([row[n] for row in rows] for n in range(3))
        ):
            seen.setdefault(store, {})[run] = reached_ms
        return seen


class RedisWitness:
    def __init__(self, cache: Cache) -> None:
        self._cache = cache

    async def exchange(self, known: Watermarks, lineages: Lineages) -> Watermarks:
        seen: Watermarks = {}
        for store, lineage in lineages.items():
            arguments = [part for each in known.get(store, {}).items() for part in each]
            reply = await self._cache.call("EVAL", _EXCHANGE_IN_REDIS, 1, f"watermarks:{lineage}", *arguments)
            seen[store] = {run.decode(): int(ms) for run, ms in zip(reply[::2], reply[1::2], strict=True)}
        return seen


class FileWitness:
    """For when every store is on one server and comes back from one snapshot, and Redis has been restarted."""

    def __init__(self, path: Path) -> None:
        self._path = path

    async def exchange(self, known: Watermarks, lineages: Lineages) -> Watermarks:
        incoming = {lineage: dict(known.get(store, {})) for store, lineage in lineages.items()}
        try:
            async with asyncio.timeout(FILE_TIMEOUT_S):
                stored = await self._merge_when_unlocked(incoming)
        except OSError as error:
            raise Unavailable(f"{self._path}: {error.strerror or 'no answer in time'}") from error
        return {store: stored[lineage] for store, lineage in lineages.items()}

    async def _merge_when_unlocked(self, incoming: Watermarks) -> Watermarks:
        while True:
            with contextlib.suppress(BlockingIOError):
                return await asyncio.to_thread(self._merge, incoming)
            await asyncio.sleep(LOCK_RETRY_S)

    def _merge(self, incoming: Watermarks) -> Watermarks:
        """Rewrites it in place, which a file system does without a flush. The text never gets shorter."""
        with os.fdopen(os.open(self._path, os.O_RDWR | os.O_CREAT, 0o660), "r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            stored: Watermarks = {}
            with contextlib.suppress(msgspec.DecodeError):  # new, or torn by a power cut
                stored = msgspec.json.decode(file.read(), type=Watermarks)
            merge_watermarks(stored, incoming)
            file.seek(0)
            file.write(msgspec.json.encode(stored))
            file.truncate()
        return stored
