"""One process at a time indexes, matches or releases. It writes on the connection that holds the lock."""

import contextlib
from collections.abc import AsyncIterator

import asyncpg

from gateway.storage.database import Database
from gateway.storage.schema import Connection

SILENT_HOLDER_S = 300  # the server then ends its connection, so a frozen process cannot hold up a close or a payout

_LOCK = 7_411_071
# These tables grow from nothing to millions of rows within one import, long before they are next analysed.
_SETTINGS = f"""
SET enable_seqscan = off; SET jit = off; SET plan_cache_mode = force_generic_plan; SET work_mem = '64MB';
SET idle_session_timeout = '{SILENT_HOLDER_S}s'; SET idle_in_transaction_session_timeout = '{SILENT_HOLDER_S}s'
"""


class Busy(Exception):
    """Another process holds the lock, and the caller chose not to wait."""


@contextlib.asynccontextmanager
async def holding(books: Database, *, wait: bool = True) -> AsyncIterator[Connection]:
    async with books.connection() as connection:
        if wait:
            await connection.execute(f"SELECT pg_advisory_lock({_LOCK})")
        elif not await connection.fetchval(f"SELECT pg_try_advisory_lock({_LOCK})"):
            raise Busy
        try:
            await connection.execute(_SETTINGS)
            yield connection
            await connection.execute(f"RESET ALL; SELECT pg_advisory_unlock({_LOCK})")
        except BaseException:
            connection.terminate()
            raise


async def hold_until_commit(connection: Connection) -> None:
    await connection.execute(f"SELECT pg_advisory_xact_lock({_LOCK})")


async def pages(connection: Connection, rows: int, sql: str, *arguments: object) -> AsyncIterator[list[asyncpg.Record]]:
    """A large join's result, which the server keeps so that the caller can commit after each page."""
    async with connection.transaction():
        await connection.execute("SET LOCAL enable_nestloop = off; SET LOCAL cursor_tuple_fraction = 1")
        await connection.execute(f"DECLARE pages CURSOR WITH HOLD FOR {sql}", *arguments)
    # Prepared afresh, because the same words fetch other columns from another cursor.
    fetch = await connection.prepare(f"FETCH {rows} FROM pages")
    while page := await fetch.fetch():
        yield page
    await connection.execute("CLOSE pages")
