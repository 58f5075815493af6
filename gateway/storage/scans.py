"""Reads a store of any size from one consistent snapshot, for checks that run beside traffic."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable

import asyncpg

from gateway.storage.database import Database

Fetch = Callable[..., Awaitable[list[asyncpg.Record]]]

PAGE_ROWS = 1_000
STEP_TIMEOUT_S = 900  # one step may sort a whole table; a store that is silent for longer has hung

# On a table with no statistics, the planner would answer each page of look-ups by reading the whole table.
_BEGIN_LOOKUPS = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL jit = off; SET LOCAL enable_seqscan = off"
# The planner expects a cursor to be read only in part, unless it is told otherwise.
_BEGIN_SCAN = """
BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL jit = off; SET LOCAL cursor_tuple_fraction = 1
"""


@contextlib.asynccontextmanager
async def read_snapshot(store: Database) -> AsyncIterator[Fetch]:
    """For look-ups by index that must all see the same instant."""
    async with store.connection() as connection, asyncio.timeout(STEP_TIMEOUT_S):
        await connection.execute(_BEGIN_LOOKUPS)
        yield connection.fetch
        await connection.execute("COMMIT")


async def scan_pages(store: Database, sql: str) -> AsyncIterator[list[asyncpg.Record]]:
    """Streams one statement's rows through a cursor, a page at a time."""
    async with store.connection() as connection:
        declare = f"{_BEGIN_SCAN}; DECLARE scan NO SCROLL CURSOR FOR {sql}"
        await asyncio.wait_for(connection.execute(declare), STEP_TIMEOUT_S)
        # Prepared afresh, since the statement cache would remember the columns of an earlier cursor.
        next_page = await asyncio.wait_for(connection.prepare(f"FETCH {PAGE_ROWS} FROM scan"), STEP_TIMEOUT_S)
        while rows := await asyncio.wait_for(next_page.fetch(), STEP_TIMEOUT_S):
            yield rows
        await asyncio.wait_for(connection.execute("COMMIT"), STEP_TIMEOUT_S)
