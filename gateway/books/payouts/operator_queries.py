"""Payouts as operators see them. Unlike a merchant, an operator is told that one is held."""

from collections.abc import Sequence
from typing import Literal

import msgspec
from msgspec import Struct

from gateway.books.payouts.orders import SkippedBalance
from gateway.books.payouts.screening import review_queue
from gateway.books.payouts.screening.review_queue import PayoutHold
from gateway.core.errors import no_such
from gateway.events.books_records import Payout, PayoutRecord
from gateway.storage.database import Database

SummaryStatus = Literal["pending", "held", "paid", "failed", "canceled"]

_SUMMARIES = """
SELECT * FROM (
    SELECT id, merchant, amount, currency,
           CASE WHEN EXISTS (SELECT FROM payout_holds WHERE payout = id AND outcome IS NULL) THEN 'held' ELSE status END
               AS status,
           period::text, key, (SELECT file FROM instructions WHERE subject = id), run, status AS stored
    FROM payouts
) AS summaries
"""
_LINES = """
SELECT id, source, net, cycle IS NOT NULL, (
    SELECT payout FROM merchant_payout_marks AS mark
    WHERE (mark.merchant, mark.currency) = (line.merchant, line.currency) AND mark.number > cycle
    ORDER BY mark.number LIMIT 1)
FROM merchant_lines AS line WHERE id = ANY($2::text[]) AND merchant || '' = $1 ORDER BY number
"""


class PayoutSummary(Struct, frozen=True, gc=False):
    id: str
    merchant: str
    amount: int
    currency: str
    status: SummaryStatus
    period: str
    key: str
    file: str | None  # the pain.001 message that carries it


class PayoutHistoryEntry(Struct, frozen=True):
    change: str
    at_ms: int


class PayoutHistory(Struct, frozen=True):
    summary: PayoutSummary
    payout: Payout
    changes: list[PayoutHistoryEntry]
    holds: list[PayoutHold]
    late_rejection: str | None


class LineWithPayout(Struct, frozen=True):
    line: str
    source: str
    net: int
    available: bool
    payout: PayoutSummary | None


async def list_payouts(
    books: Database,
    limit: int,
    merchant: str | None = None,
    status: SummaryStatus | None = None,
    before: str | None = None,
) -> list[PayoutSummary]:
    """Newest first."""
    # The stored status is the one that has an index.
    filters = {"merchant": merchant, "status": status, "stored": "pending" if status == "held" else status}
    given = {name: value for name, value in filters.items() if value is not None}
    condition = "".join(f"{name} = ${number} AND " for number, name in enumerate(given, 3))
    sql = f"{condition}id < $1 ORDER BY id DESC LIMIT $2"
    return await _summaries(books, sql, before or "~", limit, *given.values())


async def payouts_of_runs(books: Database, runs: Sequence[int], others: Sequence[str]) -> list[PayoutSummary]:
    made = await _summaries(books, "run = ANY($1::bigint[]) ORDER BY merchant, currency", runs)
    earlier = sorted(set(others) - {each.id for each in made})
    return await _summaries(books, "id = ANY($1::text[]) ORDER BY id", earlier) + made


async def skips_of_run(books: Database, run: int) -> list[SkippedBalance]:
    sql = "SELECT merchant, currency, cause FROM payout_skips WHERE run = $1 ORDER BY merchant, currency"
    return [SkippedBalance(*row) for row in await books.fetch(sql, run)]


async def payout_history(books: Database, id_or_key: str) -> PayoutHistory:
    """A bank names a payout by its key."""
    if not (found := await _summaries(books, "id = $1 OR key = upper($1)", id_or_key)):
        raise no_such("payout", id_or_key)
    summary = found[0]
    [(body, late_rejection)] = await books.fetch("SELECT body, late_rejection FROM payouts WHERE id = $1", summary.id)
    rows = await books.fetch("SELECT record FROM log WHERE object_id = $1 ORDER BY seq", summary.id)
    records = [msgspec.json.decode(record, type=PayoutRecord) for (record,) in rows]
    changes, holds = (
        [PayoutHistoryEntry(each.change, each.at_ms) for each in records],
        await review_queue.holds_of_payout(books, summary.id),
    )
    return PayoutHistory(summary, msgspec.json.decode(body, type=Payout), changes, holds, late_rejection)


async def payouts_of_lines(books: Database, merchant: str, line_ids: Sequence[str]) -> list[LineWithPayout]:
    rows = await books.fetch(_LINES, merchant, line_ids)
    payouts = {each.id: each for each in await _summaries(books, "id = ANY($1::text[])", [row[4] for row in rows])}
    return [LineWithPayout(row[0], row[1], row[2], row[3], payouts.get(row[4])) for row in rows]


async def _summaries(books: Database, condition: str, *arguments: object) -> list[PayoutSummary]:
    return [PayoutSummary(*row[:-2]) for row in await books.fetch(f"{_SUMMARIES} WHERE {condition}", *arguments)]
