"""Creates the payouts that a run has ordered.

This runs inside the poster's transaction, so a payout is for the balance as it then is, and commits with its debit.
"""

from collections.abc import Collection, Mapping, Sequence
from datetime import date
from typing import Literal

import msgspec
from msgspec import Struct

from gateway.books.payouts import lifecycle, store
from gateway.books.projections.balances import balances_of
from gateway.events.books_records import PayoutRecord
from gateway.storage.connection import Connection

ORDERS_PER_BATCH = 4_000  # about a second's work, during which other postings wait
ORDERS_EXPIRE_S = 30  # a run that has not renewed its orders for this long has died, and its proof may be stale

SkipCause = Literal["parked_record", "no_account", "untrusted_account", "unexplained_debit", "restore", "cash"]

_LIVE_RUN = """
SELECT number, allowance, offset_ms + (extract(epoch FROM clock_timestamp()) * 1000)::bigint FROM payout_runs
WHERE number = (SELECT run FROM payout_orders ORDER BY merchant, currency LIMIT 1)
  AND orders_lapse_at > clock_timestamp()
"""
_CLAIM_ORDERS = """
WITH taken AS (
    DELETE FROM payout_orders WHERE run = $1 AND ctid = ANY(ARRAY(
        SELECT ctid FROM payout_orders ORDER BY merchant, currency LIMIT $2))
    RETURNING merchant, currency, period, destination
)
SELECT * FROM taken WHERE (
    SELECT true FROM payouts WHERE (merchant, currency, period) = (taken.merchant, taken.currency, taken.period)
) IS NULL ORDER BY merchant, currency
"""
_INSERT_SKIPS = "INSERT INTO payout_skips SELECT $1, * FROM unnest($2::text[], $3::text[], $4::text[])"


class PayoutOrder(Struct, frozen=True, gc=False):
    merchant: str
    currency: str
    period: date
    destination: str


class SkippedBalance(Struct, frozen=True, gc=False):
    merchant: str
    currency: str
    cause: SkipCause


class PayoutBatch(Struct, frozen=True):
    records: list[PayoutRecord]
    skips: list[SkippedBalance]
    allowance: dict[str, int]  # by currency, the proved cash that the run may still pay out


def decide_payouts(
    orders: Sequence[PayoutOrder],
    available: Mapping[tuple[str, str], int],
    parked: Collection[str | None],
    allowance: Mapping[str, int],
    now_us: int,
) -> PayoutBatch:
    """Pays each whole balance or none of it. A parked record with no known merchant (None) holds everybody's."""
    batch = PayoutBatch([], [], dict(allowance))
    for order in orders:
        merchant, currency = order.merchant, order.currency
        if (amount := available.get((merchant, currency), 0)) <= 0:
            continue
        if merchant in parked or None in parked:
            batch.skips.append(SkippedBalance(merchant, currency, "parked_record"))
        elif amount > batch.allowance.get(currency, 0):
            batch.skips.append(SkippedBalance(merchant, currency, "cash"))
        else:
            batch.allowance[currency] -= amount
            batch.records.append(lifecycle.create(merchant, currency, order.period, amount, order.destination, now_us))
    return batch


async def create_ordered_payouts(connection: Connection) -> Sequence[PayoutRecord]:
    if not (runs := await connection.fetch(_LIVE_RUN)) or not await store.try_lock_payouts(connection):
        return ()
    [(run, allowance, now_ms)] = runs
    orders = [PayoutOrder(*row) for row in await connection.fetch(_CLAIM_ORDERS, run, ORDERS_PER_BATCH)]
    balances = await balances_of(connection, list({each.merchant for each in orders}))
    batch = decide_payouts(
        orders,
        {(each.merchant, each.currency): each.available for each in balances},
        {merchant for (merchant,) in await connection.fetch("SELECT DISTINCT merchant FROM parked WHERE waits")},
        msgspec.json.decode(allowance, type=dict[str, int]),
        now_ms * 1_000,
    )
    await store.insert_payouts(connection, run, [each.subject for each in batch.records])
    await record_skips(connection, run, batch.skips)
    await connection.execute("UPDATE payout_runs SET allowance = $2 WHERE number = $1", run, batch.allowance)
    return batch.records


async def record_skips(connection: Connection, run: int, skips: Sequence[SkippedBalance]) -> None:
    if skips:
        await connection.execute(_INSERT_SKIPS, run, *zip(*map(msgspec.structs.astuple, skips), strict=True))
