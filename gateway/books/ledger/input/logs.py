"""Opens the logs that feed the ledger: each shard's, and then the books' own."""

import contextlib
from collections.abc import AsyncIterator

from gateway.core.settings import Settings
from gateway.events.log import Log, TolerantLog
from gateway.events.log_source import open_shard_log
from gateway.storage.database import Database
from gateway.storage.stores import books_database, shard_databases


@contextlib.asynccontextmanager
async def open_logs(settings: Settings, *, bulk: bool = False) -> AsyncIterator[list[Log]]:
    """Reads directly from the databases, for code that counts, audits or replays."""
    async with contextlib.AsyncExitStack() as stack:
        databases = (*shard_databases(settings, bulk=bulk), books_database(settings, bulk=bulk))
        yield [TolerantLog(await stack.enter_async_context(each)) for each in databases]


@contextlib.asynccontextmanager
async def follow_logs(settings: Settings) -> AsyncIterator[list[TolerantLog]]:
    """For a role that consumes the logs continuously. The shards' logs come through Kafka if it is configured."""
    async with contextlib.AsyncExitStack() as stack:
        logs = []
        for shard in shard_databases(settings):
            await stack.enter_async_context(shard)
            logs.append(TolerantLog(shard, await stack.enter_async_context(open_shard_log(settings, shard))))
        yield [*logs, TolerantLog(await stack.enter_async_context(books_database(settings)))]


@contextlib.asynccontextmanager
async def open_books_and_logs(settings: Settings) -> AsyncIterator[tuple[Database, list[Log]]]:
    """The books and all the logs, with no time limit on statements."""
    async with books_database(settings, bulk=True) as books, open_logs(settings, bulk=True) as logs:
        yield books, logs
