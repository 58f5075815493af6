"""Payouts as operators see them. Unlike a merchant, an operator is told that one is held."""

from collections.abc import Sequence
from typing import Literal

import msgspec
from msgspec import Struct

from gateway.books.payouts import review_queue
from gateway.books.payouts.orders import Skip
from gateway.books.payouts.review_queue import Hold
from gateway.core.errors import no_such
from gateway.events.books_records import Payout, PayoutRecord
from gateway.storage.database import Database

Status = Literal["pending", "held", "paid", "failed", "canceled"]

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


class Summary(Struct, frozen=True, gc=False):
    id: str
    merchant: str
    amount: int
    currency: str
    status: Status
    period: str
    key: str
    file: str | None  # the pain.001 message that carries it


class Change(Struct, frozen=True):
    change: str
    at_ms: int


class Story(Struct, frozen=True):
    summary: Summary
    payout: Payout
    changes: list[Change]
    holds: list[Hold]
    late_rejection: str | None


class PaidLine(Struct, frozen=True):
    line: str
    source: str
    net: int
    available: bool
    payout: Summary | None


async def page(
    books: Database, limit: int, merchant: str | None = None, status: Status | None = None, before: str | None = None
) -> list[Summary]:
    """Newest first."""
    # The stored status is the one that has an index.
    filters = {"merchant": merchant, "status": status, "stored": "pending" if status == "held" else status}
    given = {name: value for name, value in filters.items() if value is not None}
    condition = "".join(f"{name} = ${number} AND " for number, name in enumerate(given, 3))
    sql = f"{condition}id < $1 ORDER BY id DESC LIMIT $2"
    return await _summaries(books, sql, before or "~", limit, *given.values())


async def of_runs(books: Database, runs: Sequence[int], others: Sequence[str]) -> list[Summary]:
    made = await _summaries(books, "run = ANY($1::bigint[]) ORDER BY merchant, currency", runs)
    earlier = sorted(set(others) - {each.id for each in made})
    return await _summaries(books, "id = ANY($1::text[]) ORDER BY id", earlier) + made


async def skips_of(books: Database, run: int) -> list[Skip]:
    sql = "SELECT merchant, currency, cause FROM payout_skips WHERE run = $1 ORDER BY merchant, currency"
    return [Skip(*row) for row in await books.fetch(sql, run)]


async def story(books: Database, id_or_key: str) -> Story:
    """A bank names a payout by its key."""
    if not (found := await _summaries(books, "id = $1 OR key = upper($1)", id_or_key)):
        raise no_such("payout", id_or_key)
    summary = found[0]
    [(body, late_rejection)] = await books.fetch("SELECT body, late_rejection FROM payouts WHERE id = $1", summary.id)
    rows = await books.fetch("SELECT record FROM log WHERE object_id = $1 ORDER BY seq", summary.id)
    records = [msgspec.json.decode(record, type=PayoutRecord) for (record,) in rows]
    changes, holds = (
        [Change(each.change, each.at_ms) for each in records],
        await review_queue.history(books, summary.id),
    )
    return Story(summary, msgspec.json.decode(body, type=Payout), changes, holds, late_rejection)


async def payouts_of_lines(books: Database, merchant: str, line_ids: Sequence[str]) -> list[PaidLine]:
    rows = await books.fetch(_LINES, merchant, line_ids)
    payouts = {each.id: each for each in await _summaries(books, "id = ANY($1::text[])", [row[4] for row in rows])}
    return [PaidLine(row[0], row[1], row[2], row[3], payouts.get(row[4])) for row in rows]


async def _summaries(books: Database, condition: str, *arguments: object) -> list[Summary]:
    return [Summary(*row[:-2]) for row in await books.fetch(f"{_SUMMARIES} WHERE {condition}", *arguments)]
