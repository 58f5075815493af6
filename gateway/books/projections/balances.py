"""Each merchant's pending and available balance, and the poster's hooks that keep them exact."""

import contextlib
from collections.abc import AsyncIterator, Sequence

from msgspec import Struct

from gateway.books.ledger.queries.journal import snapshot
from gateway.books.ledger.transaction import PostedBatch
from gateway.storage.connection import Connection
from gateway.storage.database import Database

_ALL = "SELECT merchant, currency, pending, available FROM merchant_balances ORDER BY merchant, currency"
_OF_MERCHANTS = """
SELECT merchant, currency, pending, available FROM merchant_balances
WHERE merchant = ANY($1::text[]) ORDER BY merchant, currency
"""
_RECORD_INCREASES = """
INSERT INTO balance_increases (position, at_ms, merchant, funds)
SELECT place + greatest(
           (extract(epoch FROM now()) * 1000000)::bigint, (SELECT max(position) FROM balance_increases)),
       at_ms, risen.merchant,
       (SELECT json_agg(json_build_array(currency, available, pending) ORDER BY currency)
        FROM merchant_balances WHERE merchant = risen.merchant)
FROM unnest($1::text[], $2::bigint[]) WITH ORDINALITY AS risen (merchant, at_ms, place)
"""


class MerchantBalance(Struct, frozen=True, gc=False):
    merchant: str
    currency: str
    pending: int
    available: int  # negative while the merchant owes us


async def update_projections(connection: Connection, _batch: PostedBatch) -> None:
    """The poster's hook. The database reads the new transactions itself, so no row passes through Python."""
    await connection.execute("SELECT keep_projections()")


async def record_balance_increases(connection: Connection, batch: PostedBatch) -> None:
    """The poster's hook that copies each balance whose available part rose, for the `balance.available` event.

    It must run after `update_projections`.
    """
    risen = {
        line.holder: each.fact.at_ms
        for each in batch.transactions
        for line in each.lines
        if line.account == "merchant_available" and line.amount < 0
    }
    if risen:
        await connection.execute(_RECORD_INCREASES, list(risen), list(risen.values()))


@contextlib.asynccontextmanager
async def snapshot_with_projections(books: Database) -> AsyncIterator[Connection]:
    """Locks out a swap before the snapshot is taken, since a version built after it would look empty."""
    async with snapshot(books) as connection:
        await connection.execute("LOCK merchant_balances IN ACCESS SHARE MODE")
        yield connection


async def balances_of(books: Database | Connection, merchants: Sequence[str]) -> list[MerchantBalance]:
    """Inside one of the poster's tasks, these cannot change until the task's records are posted."""
    return await _read(books, _OF_MERCHANTS, merchants)


async def all_balances(books: Database | Connection) -> list[MerchantBalance]:
    return await _read(books, _ALL)


async def _read(books: Database | Connection, sql: str, *arguments: object) -> list[MerchantBalance]:
    rows = await books.fetch(sql, *arguments)
    return [
        MerchantBalance(merchant, currency, int(pending), int(available))
        for merchant, currency, pending, available in rows
    ]
