"""Notes each rise in a merchant's available balance, for its `balance.available` event."""

from gateway.books.ledger.transaction import PostedBatch
from gateway.storage.connection import Connection

_RECORD_INCREASES = """
INSERT INTO balance_increases (position, at_ms, merchant, funds)
SELECT place + greatest(
           (extract(epoch FROM now()) * 1000000)::bigint, (SELECT max(position) FROM balance_increases)),
       at_ms, risen.merchant,
       (SELECT json_agg(json_build_array(currency, available, pending) ORDER BY currency)
        FROM merchant_balances WHERE merchant = risen.merchant)
FROM unnest($1::text[], $2::bigint[]) WITH ORDINALITY AS risen (merchant, at_ms, place)
"""


async def record_balance_increases(connection: Connection, batch: PostedBatch) -> None:
    """The poster's hook, after the one that brings the balances up to date."""
    risen = {
        line.holder: each.fact.at_ms
        for each in batch.transactions
        for line in each.lines
        if line.account == "merchant_available" and line.amount < 0
    }
    if risen:
        await connection.execute(_RECORD_INCREASES, list(risen), list(risen.values()))
