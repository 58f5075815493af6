"""The settlement lock: one process at a time indexes, matches or releases, on the connection that holds it."""

import contextlib
from collections.abc import AsyncIterator

import asyncpg

from gateway.storage.connection import Connection
from gateway.storage.database import Database
from gateway.storage.locks import Lock, lock_until_commit, locked_connection

SILENT_HOLDER_S = 300  # the server then ends its connection, so a frozen process cannot hold up a close or a payout

# These tables grow from nothing to millions of rows within one import, long before they are next analysed.
_SETTINGS = "SET enable_seqscan = off; SET jit = off; SET plan_cache_mode = force_generic_plan; SET work_mem = '64MB'"


@contextlib.asynccontextmanager
async def lock_settlement(books: Database, *, wait: bool = True) -> AsyncIterator[Connection]:
    """Raises LockBusy if another process holds the lock and `wait` is false."""
    async with locked_connection(books, Lock.SETTLEMENT, wait=wait, frozen_after_s=SILENT_HOLDER_S) as connection:
        await connection.execute(_SETTINGS)
        yield connection


async def lock_settlement_until_commit(connection: Connection) -> None:
    await lock_until_commit(connection, Lock.SETTLEMENT)


async def fetch_in_pages(
    connection: Connection, rows: int, sql: str, *arguments: object
) -> AsyncIterator[list[asyncpg.Record]]:
    """A large join's result, which the server keeps so that the caller can commit after each page."""
    async with connection.transaction():
        await connection.execute("SET LOCAL enable_nestloop = off; SET LOCAL cursor_tuple_fraction = 1")
        await connection.execute(f"DECLARE pages CURSOR WITH HOLD FOR {sql}", *arguments)
    # Prepared afresh, because the same text fetches other columns from another cursor.
    fetch = await connection.prepare(f"FETCH {rows} FROM pages")
    while page := await fetch.fetch():
        yield page
    await connection.execute("CLOSE pages")
