"""The logs from which the books are made: each shard's, then their own."""

import contextlib
from collections.abc import AsyncIterator

from gateway.core.settings import Settings
from gateway.events.log import Log, TolerantLog
from gateway.events.log_source import open_shard_log
from gateway.storage.database import Database
from gateway.storage.stores import books_database, shard_databases


@contextlib.asynccontextmanager
async def open_logs(settings: Settings, *, bulk: bool = False) -> AsyncIterator[list[Log]]:
    """Straight from the stores, for whoever counts, checks or replays."""
    async with contextlib.AsyncExitStack() as stack:
        databases = (*shard_databases(settings, bulk=bulk), books_database(settings, bulk=bulk))
        yield [TolerantLog(await stack.enter_async_context(each)) for each in databases]


@contextlib.asynccontextmanager
async def follow_logs(settings: Settings) -> AsyncIterator[list[TolerantLog]]:
    """For a role that keeps up with them. The shards' come through Kafka, if the settings have it."""
    async with contextlib.AsyncExitStack() as stack:
        logs = []
        for shard in shard_databases(settings):
            await stack.enter_async_context(shard)
            logs.append(TolerantLog(shard, await stack.enter_async_context(open_shard_log(settings, shard))))
        yield [*logs, TolerantLog(await stack.enter_async_context(books_database(settings)))]


@contextlib.asynccontextmanager
async def open_books_and_logs(settings: Settings) -> AsyncIterator[tuple[Database, list[Log]]]:
    """The books and their logs, for reading at any length."""
    async with books_database(settings, bulk=True) as books, open_logs(settings, bulk=True) as logs:
        yield books, logs
