"""Rebuilds the projections in a new schema and swaps it in. The poster goes on, and waits only during the swap."""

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
SWAP_PAUSE_S = 0.5  # lets the poster work between tries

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
    """A version that is being built. The ledger is append-only, so it is read in pages with no long snapshot."""

    def __init__(self, connection: Connection, version: int) -> None:
        self.connection = connection
        self.version = version
        self.schema = f"projections_{version}"
        self.through = 0
        self._derivation = Derivation()

    async def extend(self) -> int:
        """Adds the transactions that were posted since the last call, and returns how many."""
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
    """Yields a build that has nearly caught up. An interrupted one leaves its schema, which the next build drops."""
    async with books.connection() as connection:
        try:
            build = ProjectionBuild(connection, await _begin_build(connection, wait_s))
            await connection.execute(
                "SET enable_seqscan = off; SET jit = off"
            )  # or a plan made for empty tables is kept
            for _ in range(CATCH_UP_ROUNDS):
                if await build.extend() < PAGE_TRANSACTIONS:
                    break
            yield build
            await connection.execute("SELECT drop_projection_build(); SELECT pg_advisory_unlock_all()")
        finally:
            connection.terminate()  # which drops the build's lock and session settings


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
