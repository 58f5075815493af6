"""How far the log's consumers are behind, in records."""

import asyncio
import time

from msgspec import Struct

from loadtests.faults.waiting import connected
from loadtests.harness.stack import Stack

MAX_DRAIN_S = 1_800
LOOK_EVERY_S = 1
RECORDS_PER_ATTEMPT = 2
CONSUMER_ROLES = {
    "dispatcher": "dispatcher",
    "poster": "poster",
    "settlement index": "scheduler",
    "collections": "collections",
}

_END = "SELECT coalesce(max(position), 0) FROM log"
_ANNOUNCED = "SELECT (positions ->> $1)::bigint FROM event_stream"
_POSITION = "SELECT max(position) FROM {} WHERE log = $1"


class Positions(Struct, frozen=True):
    """Summed over the shards."""

    end: int
    read: dict[str, int]  # by each consumer


async def positions(stack: Stack) -> Positions:
    settings, end, read = stack.settings, 0, dict.fromkeys(CONSUMER_ROLES, 0)
    async with connected(settings.books.url) as books, connected(settings.collections.store.url) as collections:
        for number, store in enumerate(settings.shards):
            async with connected(store.url) as shard:
                places = (
                    (shard, _ANNOUNCED),
                    (books, _POSITION.format("log_positions")),
                    (books, _POSITION.format("settlement_positions")),
                    (collections, _POSITION.format("followed_logs")),
                )
                for name, (connection, sql) in zip(read, places, strict=True):
                    read[name] += await connection.fetchval(sql, f"shard {number}") or 0
                end += await shard.fetchval(_END)
    return Positions(end, read)


async def lags(stack: Stack) -> dict[str, int]:
    found = await positions(stack)
    return {name: found.end - position for name, position in found.read.items()}


async def drain(stack: Stack) -> dict[str, float]:
    """Waits until every consumer has caught up, and gives the seconds that each took."""
    started, took = time.monotonic(), {}
    while True:
        behind, waited_s = await lags(stack), time.monotonic() - started
        took = {name: waited_s for name, records in behind.items() if not records} | took
        if took.keys() == behind.keys():
            return took
        if waited_s > MAX_DRAIN_S:
            raise TimeoutError(f"Records were still unread after {MAX_DRAIN_S} s: {behind}")
        await asyncio.sleep(LOOK_EVERY_S)
