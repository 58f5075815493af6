"""Reads payouts for the commands and the console. Operators see the status `held`, where merchants see `pending`."""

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
# One statement for each set of filters, so that each has its own plan. Of the two statuses, `stored` is indexed.
_LIST = f"{_SUMMARIES} WHERE id < $1 ORDER BY id DESC LIMIT $2"
_LIST_BY_MERCHANT = f"{_SUMMARIES} WHERE merchant = $3 AND id < $1 ORDER BY id DESC LIMIT $2"
_LIST_BY_STATUS = f"{_SUMMARIES} WHERE status = $3 AND stored = $4 AND id < $1 ORDER BY id DESC LIMIT $2"
_LIST_BY_BOTH = f"""
{_SUMMARIES} WHERE merchant = $3 AND status = $4 AND stored = $5 AND id < $1 ORDER BY id DESC LIMIT $2
"""
_BY_RUNS = f"{_SUMMARIES} WHERE run = ANY($1::bigint[]) ORDER BY merchant, currency"
_BY_IDS = f"{_SUMMARIES} WHERE id = ANY($1::text[]) ORDER BY id"
_BY_ID_OR_KEY = f"{_SUMMARIES} WHERE id = $1 OR key = upper($1)"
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
    """One of a merchant's balance transactions, with the payout that included it, if any has."""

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
    page, statuses = (before or "~", limit), (status, "pending" if status == "held" else status)
    if merchant is None and status is None:
        return await _summaries(books, _LIST, *page)
    if status is None:
        return await _summaries(books, _LIST_BY_MERCHANT, *page, merchant)
    if merchant is None:
        return await _summaries(books, _LIST_BY_STATUS, *page, *statuses)
    return await _summaries(books, _LIST_BY_BOTH, *page, merchant, *statuses)


async def payouts_of_runs(books: Database, runs: Sequence[int], others: Sequence[str]) -> list[PayoutSummary]:
    """The payouts that these runs created, after any of `others` that an earlier run created."""
    created = await _summaries(books, _BY_RUNS, runs)
    earlier = sorted(set(others) - {each.id for each in created})
    return await _summaries(books, _BY_IDS, earlier) + created


async def skips_of_run(books: Database, run: int) -> list[SkippedBalance]:
    sql = "SELECT merchant, currency, cause FROM payout_skips WHERE run = $1 ORDER BY merchant, currency"
    return [SkippedBalance(*row) for row in await books.fetch(sql, run)]


async def payout_history(books: Database, id_or_key: str) -> PayoutHistory:
    """Takes the key too, since that is how the bank refers to a payout."""
    if not (found := await _summaries(books, _BY_ID_OR_KEY, id_or_key)):
        raise no_such("payout", id_or_key)
    summary = found[0]
    [(body, late_rejection)] = await books.fetch("SELECT body, late_rejection FROM payouts WHERE id = $1", summary.id)
    rows = await books.fetch("SELECT record FROM log WHERE object_id = $1 ORDER BY seq", summary.id)
    records = [msgspec.json.decode(record, type=PayoutRecord) for (record,) in rows]
    changes = [PayoutHistoryEntry(each.change, each.at_ms) for each in records]
    holds = await review_queue.holds_of_payout(books, summary.id)
    return PayoutHistory(summary, msgspec.json.decode(body, type=Payout), changes, holds, late_rejection)


async def payouts_of_lines(books: Database, merchant: str, line_ids: Sequence[str]) -> list[LineWithPayout]:
    rows = await books.fetch(_LINES, merchant, line_ids)
    payouts = {each.id: each for each in await _summaries(books, _BY_IDS, [row[4] for row in rows])}
    return [LineWithPayout(row[0], row[1], row[2], row[3], payouts.get(row[4])) for row in rows]


async def _summaries(books: Database, sql: str, *arguments: object) -> list[PayoutSummary]:
    return [PayoutSummary(*row[:-2]) for row in await books.fetch(sql, *arguments)]
