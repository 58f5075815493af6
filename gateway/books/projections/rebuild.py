"""Builds the projections afresh in a schema of their own, beside the poster, which waits only for the swap."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator

import asyncpg
from msgspec import Struct
from msgspec.structs import astuple

from gateway.books.ledger.queries.journal import last_number, transactions_between
from gateway.books.projections.derivation import Derivation, LineRow, ProjectionChanges
from gateway.core.errors import Refusal
from gateway.storage.connection import Connection
from gateway.storage.database import Database

PAGE_TRANSACTIONS = 2_000  # about 50 ms of work, for which the scheduler's other jobs wait
CATCH_UP_ROUNDS = 10  # each reads what was posted during the one before
BUILD_LOCK_WAIT_S = 30  # for another build to end, which on a small ledger it soon does
BUILD_LOCK_POLL_S = 0.2
SWAP_TRIES = 20  # each gives up within half a second of meeting a reader
SWAP_PAUSE_S = 0.5  # the poster's turn

_RELEASE = """
UPDATE {schema}.lines SET cycle = $3, available_ms = $2
WHERE id = ANY($6::text[]) AND cycle IS NULL AND number + 0 <= $1 AND (merchant, currency) IS NOT DISTINCT FROM ($4, $5)
"""
_BALANCE = """
INSERT INTO {schema}.balances VALUES ($1, $2, $3, $4)
ON CONFLICT (merchant, currency) DO UPDATE SET pending = excluded.pending, available = excluded.available
"""


class BuildInProgress(Refusal):
    def __init__(self) -> None:
        super().__init__(None, "The projections are being rebuilt or compared already. Try again when that has ended.")


class RebuildResult(Struct, frozen=True):
    version: int
    transactions: int


class ProjectionBuild:
    """The ledger never changes what it holds, so a build reads it in pages and keeps no snapshot open."""

    def __init__(self, connection: Connection, version: int) -> None:
        self.connection = connection
        self.version = version
        self.schema = f"projections_{version}"
        self.through = 0
        self._derivation = Derivation()

    async def extend(self) -> int:
        """Takes in all that the ledger holds now, and returns how many transactions that was."""
        connection, began_at = self.connection, self.through
        last = await last_number(connection)
        while self.through < last:
            first, self.through = self.through + 1, min(last, self.through + PAGE_TRANSACTIONS)
            await self._store(self._derivation.add(await transactions_between(connection, first, self.through)))
        balances = [(*account, each.pending, each.available) for account, each in self._derivation.balances.items()]
        await connection.executemany(_BALANCE.format(schema=self.schema), balances)
        await connection.execute(f"UPDATE {self.schema}.progress SET through = $1", last)
        return last - began_at

    async def _store(self, changes: ProjectionChanges) -> None:
        copy = self.connection.copy_records_to_table
        await copy(
            "lines", schema_name=self.schema, records=map(astuple, changes.lines), columns=LineRow.__struct_fields__
        )
        if changes.payouts:
            columns = "merchant", "currency", "number", "payout"
            await copy("payout_marks", schema_name=self.schema, records=changes.payouts, columns=columns)
        if changes.releases:
            await self.connection.executemany(_RELEASE.format(schema=self.schema), map(astuple, changes.releases))


@contextlib.asynccontextmanager
async def fresh_build(books: Database, wait_s: float = 0) -> AsyncIterator[ProjectionBuild]:
    """Nearly up to date. One that is cut short is left in its schema, which the next build drops."""
    async with books.connection() as connection:
        try:
            build = ProjectionBuild(connection, await _begin_build(connection, wait_s))
            await connection.execute("SET enable_seqscan = off; SET jit = off")  # the tables outgrow any plan
            for _ in range(CATCH_UP_ROUNDS):
                if await build.extend() < PAGE_TRANSACTIONS:
                    break
            yield build
            await connection.execute("SELECT drop_projection_build(); SELECT pg_advisory_unlock_all()")
        finally:
            connection.terminate()  # its lock and settings are the build's


async def _begin_build(connection: Connection, wait_s: float) -> int:
    deadline = time.monotonic() + wait_s
    while True:
        try:
            return int(await connection.fetchval("SELECT begin_projection_build()"))
        except asyncpg.ObjectInUseError:
            if time.monotonic() >= deadline:
                raise BuildInProgress from None
        await asyncio.sleep(BUILD_LOCK_POLL_S)


async def rebuild_and_swap(books: Database, wait_s: float = BUILD_LOCK_WAIT_S) -> RebuildResult:
    async with fresh_build(books, wait_s) as build:
        for _ in range(SWAP_TRIES):
            try:
                return RebuildResult(build.version, await build.connection.fetchval("SELECT swap_projections()"))
            except (asyncpg.LockNotAvailableError, asyncpg.DeadlockDetectedError):
                await asyncio.sleep(SWAP_PAUSE_S)
                await build.extend()
        raise Refusal(None, "A long query or a stalled poster is using the projections, so they were not replaced.")
