"""What each merchant is owed, exact as of the poster's latest transaction."""

import contextlib
from collections.abc import AsyncIterator, Sequence

from msgspec import Struct

from gateway.books.ledger.queries.journal import snapshot
from gateway.books.ledger.transaction import PostedBatch
from gateway.storage.connection import Connection
from gateway.storage.database import Database

_SELECT = "SELECT merchant, currency, pending, available FROM merchant_balances"


class MerchantBalance(Struct, frozen=True, gc=False):
    merchant: str
    currency: str
    pending: int
    available: int  # negative while the merchant owes us


async def update_projections(connection: Connection, _batch: PostedBatch) -> None:
    """The store reads the batch from the ledger, so no row passes through Python."""
    await connection.execute("SELECT keep_projections()")


@contextlib.asynccontextmanager
async def snapshot_with_projections(books: Database) -> AsyncIterator[Connection]:
    """The lock comes first and keeps a swap away, since a version built after the snapshot would look empty in it."""
    async with snapshot(books) as connection:
        await connection.execute("LOCK merchant_balances IN ACCESS SHARE MODE")
        yield connection


async def balances_of(books: Database | Connection, merchants: Sequence[str]) -> list[MerchantBalance]:
    """In a duty, they hold until its records are posted."""
    return await _read(books, "WHERE merchant = ANY($1::text[])", merchants)


async def all_balances(books: Database | Connection) -> list[MerchantBalance]:
    return await _read(books, "")


async def _read(books: Database | Connection, condition: str, *arguments: object) -> list[MerchantBalance]:
    rows = await books.fetch(f"{_SELECT} {condition} ORDER BY merchant, currency", *arguments)
    return [
        MerchantBalance(merchant, currency, int(pending), int(available))
        for merchant, currency, pending, available in rows
    ]
