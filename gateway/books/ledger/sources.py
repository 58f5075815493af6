"""The logs from which the books are made: each shard's, then their own."""

import contextlib
from collections.abc import AsyncIterator

from gateway.core.settings import Settings
from gateway.events.log import Log, TolerantLog
from gateway.storage.stores import books_database, shard_databases


@contextlib.asynccontextmanager
async def open_logs(settings: Settings, *, bulk: bool = False) -> AsyncIterator[list[Log]]:
    async with contextlib.AsyncExitStack() as stack:
        databases = (*shard_databases(settings, bulk=bulk), books_database(settings, bulk=bulk))
        yield [TolerantLog(await stack.enter_async_context(each)) for each in databases]
