"""Opens every configured store. Each connects on first use, so one that is down stops only what needs it."""

import contextlib
from collections.abc import AsyncIterator

from msgspec import Struct

from gateway.core.settings import Settings
from gateway.storage.database import Database
from gateway.storage.stores import (
    books_database,
    collections_database,
    control_database,
    shard_databases,
    vault_database,
)


class Stores(Struct, frozen=True):
    settings: Settings
    control: Database
    shards: list[Database]
    vault: Database | None  # a host outside the CDE is not given its address
    books: Database | None = None
    collections: Database | None = None


@contextlib.asynccontextmanager
async def open_stores(settings: Settings, *, bulk: bool) -> AsyncIterator[Stores]:
    async with contextlib.AsyncExitStack() as stack:
        enter = stack.enter_async_context
        yield Stores(
            settings,
            await enter(control_database(settings, bulk=bulk)),
            [await enter(shard) for shard in shard_databases(settings, bulk=bulk)],
            await enter(vault_database(settings, bulk=bulk)) if settings.vault else None,
            await enter(books_database(settings, bulk=bulk)) if settings.books else None,
            await enter(collections_database(settings, bulk=bulk)) if settings.collections else None,
        )
