"""The logs from which the books are made."""

import contextlib
from collections.abc import AsyncIterator

from gateway.core.settings import Settings
from gateway.events.log import Log, TolerantLog
from gateway.storage.stores import shard_databases


@contextlib.asynccontextmanager
async def open_logs(settings: Settings, *, bulk: bool = False) -> AsyncIterator[list[Log]]:
    async with contextlib.AsyncExitStack() as stack:
        yield [TolerantLog(await stack.enter_async_context(each)) for each in shard_databases(settings, bulk=bulk)]
