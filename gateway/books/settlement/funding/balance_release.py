"""Releases a charge's money from pending to available, once its batch is deposited in full and its hold is over."""

from itertools import groupby

import asyncpg

from gateway.books.ledger import event_ids
from gateway.books.ledger.input import books_log
from gateway.books.settlement.lock import fetch_in_pages, lock_settlement
from gateway.core.ids import id_at
from gateway.events.books_records import MAX_COVERS, MovementRecord, RecordSubject
from gateway.storage.connection import Connection
from gateway.storage.database import Database

# A batch is deposited in full if the bank shows all that it announced, and enough to cover its lines that are not
# breaks. A short deposit counts as full once its break is resolved. Whatever the provider carried forward from this
# batch or an earlier one must have been deposited since.
_DUE = """
SELECT e.id, e.batch, name, provider, currency FROM expected_deposits e JOIN settlement_batches b ON b.id = e.batch
WHERE release_at_ms <= $1 AND (release_at_ms = 0 OR released_ms <= $2) AND importing IS NULL
  AND (coalesce(deposited, 0) >= amount
       AND (owed <= amount OR coalesce(deposited, 0) >= owed - (
           SELECT coalesce(sum(greatest(gross - cost, 0)), 0) FROM settlement_lines
           WHERE state IN ('unmatched', 'disputed') AND batch = e.batch AND currency = e.currency))
       OR EXISTS (SELECT FROM breaks WHERE id = 'deposit_' || e.id AND withdrawn_ms IS NULL AND state = 'resolved'))
  AND (SELECT sum(CASE WHEN other.batch <= e.batch THEN carried ELSE greatest(deposited, 0) END) >= 0
       FROM expected_deposits other JOIN settlement_batches its ON its.id = other.batch
       WHERE its.provider = b.provider AND other.currency = e.currency)
ORDER BY e.id
"""
# The amount comes from the ledger's own transaction, so no release is posted before its capture. If a restatement has
# removed a line whose break was resolved, the correction may have paid the merchant already, so that charge waits until
# the correction is reversed. After a shard's restore an intent can have two settled charges, and only one is posted.
_UNRELEASED = f"""
SELECT captured.*, item FROM settlement_lines line LEFT JOIN LATERAL (
    SELECT t.merchant, t.amount - t.fee - t.tax AS net, t.at_ms + t.hold_days * 86400000::bigint AS hold_ends_ms
    FROM transactions t
    WHERE event_id = (SELECT intent FROM settlement_items WHERE id = line.item AND state <> 'undone')
                     || '{event_ids.CAPTURED}'
      AND t.source = line.item
      AND line.item NOT IN (SELECT about FROM breaks WHERE state = 'open' AND about <> '' AND strpos(id, '_undo') > 0)
    OFFSET 0
) captured ON true
WHERE batch = $1 AND currency = $2 AND state = 'matched' AND type = 'payment'
  AND (SELECT true FROM released_charges WHERE charge = line.item) IS NULL
ORDER BY merchant, item
"""


async def release_due_funds(books: Database, now_ms: int) -> int:
    """Returns how many charges it released. It waits for any import that is running.

    It appends to the books' log, and skips a charge whose capture is not posted yet. So a caller that needs the
    balances must wait for the poster both before and after it.
    """
    async with lock_settlement(books) as connection:
        return await release_under_lock(connection, now_ms)


async def release_under_lock(connection: Connection, now_ms: int, spacing_ms: int = 0) -> int:
    """The caller holds the lock. A batch whose holds end one after another is visited once in `spacing_ms`."""
    count = 0
    for expected, batch, name, provider, currency in await connection.fetch(_DUE, now_ms, now_ms - spacing_ms):
        next_ms: int | None = None
        due: list[asyncpg.Record] = []
        async for page in fetch_in_pages(connection, MAX_COVERS // 2, _UNRELEASED, batch, currency):
            for row in page:
                if row["hold_ends_ms"] is not None and row["hold_ends_ms"] <= now_ms:
                    due.append(row)
                else:
                    hold_ends_ms = (
                        row["hold_ends_ms"] or 1
                    )  # not posted yet, or blocked by a correction: check next time
                    next_ms = min(hold_ends_ms, next_ms or hold_ends_ms)
            # The last merchant's charges may continue on the next page, so they wait unless they fill a record.
            whole = sum(row["merchant"] != due[-1]["merchant"] for row in due) or len(due) // MAX_COVERS * MAX_COVERS
            count += await _record_releases(connection, due[:whole], name, provider, currency, now_ms)
            del due[:whole]
        count += await _record_releases(connection, due, name, provider, currency, now_ms)
        sql = "UPDATE expected_deposits SET release_at_ms = $2, released_ms = $3 WHERE id = $1"
        await connection.execute(sql, expected, next_ms, now_ms)
    return count


async def _record_releases(
    connection: Connection, due: list[asyncpg.Record], batch: str, provider: str, currency: str, now_ms: int
) -> int:
    records = []
    for merchant, group in groupby(due, key=lambda row: row["merchant"]):
        rows = list(group)
        records += [
            MovementRecord(
                subject=RecordSubject(id_at("rel_", now_ms * 1_000, 0), 1, merchant),
                kind="funds_released",
                currency=currency,
                amount=sum(row["net"] for row in some),
                provider=provider,
                about=batch,
                covers=tuple(row["item"] for row in some),
                at_ms=now_ms,
            )
            for some in (rows[start : start + MAX_COVERS] for start in range(0, len(rows), MAX_COVERS))
        ]
    if records:
        async with connection.transaction():
            released = [(charge, each.subject.id) for each in records for charge in each.covers]
            await connection.copy_records_to_table("released_charges", records=released, columns=("charge", "release"))
            await books_log.append(connection, records)
    return len(due)
