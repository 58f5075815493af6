"""Reads a merchant's statement lines. A page costs the same however long the history is, and however far back it lies.

A line's *cycle* is the transaction number of the last payout before it became available, or 0. The next payout pays it.
"""

from collections.abc import Sequence

import asyncpg
from msgspec import Struct

from gateway.events.statement_line import KINDS, StatementLine, line_id
from gateway.storage.connection import Connection
from gateway.storage.database import Database

END_MS = 2**62

LinePosition = tuple[int, int, int]  # a line's time, its transaction's number, and its place in that

# The last column is the payout that paid the line, which is the first one after the line's cycle began.
_COLUMNS = """at_ms, number, place, id, kind, source, currency, amount, net, tax, available_ms, cycle, (
    SELECT payout FROM merchant_payout_marks AS mark
    WHERE mark.merchant = $1 AND mark.currency = found.currency AND mark.number > found.cycle
      AND found.kind <> 'payout_instructed'
    ORDER BY mark.number LIMIT 1)"""
_OLDEST_FIRST = "at_ms, number, place"
_NEWEST_FIRST = "at_ms DESC, number DESC, place DESC"
# The keys of the two indexes. Each is a hash, so it selects one merchant's lines of one currency and kind.
_BY_TIME_INDEX = """hashtextextended(merchant || currency || kind, -1)
    = hashtextextended($1 || balance.currency || wanted.kind, -1)"""
_BY_PAYOUT_INDEX = """hashtextextended(merchant || currency || kind, cycle)
    = hashtextextended($1 || balance.currency || wanted.kind, $11) AND cycle IS NOT NULL"""
# Hashes can collide. This check comes after the inner limit, where it cannot mislead the planner.
_NO_COLLISION = "(line.merchant, line.currency, line.kind) IS NOT DISTINCT FROM ($1, balance.currency, wanted.kind)"

# No index can serve IS NOT DISTINCT FROM, which leaves the planner only the index on `id`.
_LINES_BY_ID = f"""
SELECT {_COLUMNS} FROM merchant_lines AS found WHERE id = ANY($2::text[]) AND merchant IS NOT DISTINCT FROM $1
"""
_TOTALS_BEFORE = f"""
SELECT balance.currency, sum(net) FROM merchant_balances AS balance, unnest($3::text[]) AS wanted (kind), LATERAL (
    SELECT * FROM merchant_lines WHERE {_BY_TIME_INDEX} AND at_ms < $2 OFFSET 0
) AS line WHERE balance.merchant = $1 AND {_NO_COLLISION} GROUP BY 1
"""

# A page merges one short index scan for each currency and kind. The parameters are the merchant ($1), a currency or
# NULL ($2), the kinds ($3), the limit ($4), the positions to stay between ($5 to $10), and a payout's cycle ($11).
_OLDEST_LINES = f"""
SELECT {_COLUMNS} FROM (
    SELECT line.* FROM merchant_balances AS balance, unnest($3::text[]) AS wanted (kind), LATERAL (
        SELECT * FROM merchant_lines WHERE {_BY_TIME_INDEX}
          AND (at_ms, number, place) > ($5, $6, $7) AND (at_ms, number, place) < ($8, $9, $10)
        ORDER BY {_OLDEST_FIRST} LIMIT $4
    ) AS line
    WHERE balance.merchant = $1 AND balance.currency = coalesce($2, balance.currency) AND {_NO_COLLISION}
    ORDER BY {_OLDEST_FIRST} LIMIT $4
) AS found ORDER BY {_OLDEST_FIRST}
"""
_NEWEST_LINES = f"""
SELECT {_COLUMNS} FROM (
    SELECT line.* FROM merchant_balances AS balance, unnest($3::text[]) AS wanted (kind), LATERAL (
        SELECT * FROM merchant_lines WHERE {_BY_TIME_INDEX}
          AND (at_ms, number, place) > ($5, $6, $7) AND (at_ms, number, place) < ($8, $9, $10)
        ORDER BY {_NEWEST_FIRST} LIMIT $4
    ) AS line
    WHERE balance.merchant = $1 AND balance.currency = coalesce($2, balance.currency) AND {_NO_COLLISION}
    ORDER BY {_NEWEST_FIRST} LIMIT $4
) AS found ORDER BY {_NEWEST_FIRST}
"""
_OLDEST_LINES_OF_PAYOUT = f"""
SELECT {_COLUMNS} FROM (
    SELECT line.* FROM merchant_balances AS balance, unnest($3::text[]) AS wanted (kind), LATERAL (
        SELECT * FROM merchant_lines WHERE {_BY_PAYOUT_INDEX}
          AND (at_ms, number, place) > ($5, $6, $7) AND (at_ms, number, place) < ($8, $9, $10)
        ORDER BY {_OLDEST_FIRST} LIMIT $4
    ) AS line
    WHERE balance.merchant = $1 AND balance.currency = coalesce($2, balance.currency) AND {_NO_COLLISION}
    ORDER BY {_OLDEST_FIRST} LIMIT $4
) AS found ORDER BY {_OLDEST_FIRST}
"""
_NEWEST_LINES_OF_PAYOUT = f"""
SELECT {_COLUMNS} FROM (
    SELECT line.* FROM merchant_balances AS balance, unnest($3::text[]) AS wanted (kind), LATERAL (
        SELECT * FROM merchant_lines WHERE {_BY_PAYOUT_INDEX}
          AND (at_ms, number, place) > ($5, $6, $7) AND (at_ms, number, place) < ($8, $9, $10)
        ORDER BY {_NEWEST_FIRST} LIMIT $4
    ) AS line
    WHERE balance.merchant = $1 AND balance.currency = coalesce($2, balance.currency) AND {_NO_COLLISION}
    ORDER BY {_NEWEST_FIRST} LIMIT $4
) AS found ORDER BY {_NEWEST_FIRST}
"""


class StatementRow(Struct, frozen=True, gc=False):
    line: StatementLine
    position: LinePosition
    cycle: int | None  # None while it is pending. A payout's line has the cycle of the lines that it paid
    payout: str | None  # the payout that paid it


class StatementFilter(Struct, frozen=True):
    merchant: str
    currency: str | None = None
    kinds: Sequence[str] = KINDS
    above: LinePosition = (0, 0, 0)  # both bounds are exclusive
    below: LinePosition = (END_MS, 0, 0)
    source: str | None = None
    payout: str | None = None

    def matches(self, found: StatementRow) -> bool:
        return (
            self.currency in (None, found.line.currency)
            and self.source in (None, found.line.source)
            and self.payout in (None, found.payout)
            and found.line.kind in self.kinds
            and self.above < found.position < self.below
        )


async def find_lines(books: Database | Connection, merchant: str, ids: Sequence[str]) -> list[StatementRow]:
    return [_statement_row(row) for row in await books.fetch(_LINES_BY_ID, merchant, ids)]


async def list_lines(
    books: Database | Connection, wanted: StatementFilter, limit: int, *, from_oldest: bool
) -> list[StatementRow]:
    """Up to `limit` matching lines, starting from the oldest or from the newest."""
    if wanted.source is not None:
        both = await find_lines(books, wanted.merchant, [line_id(wanted.source), line_id(wanted.source, reversal=True)])
        return sorted(filter(wanted.matches, both), key=lambda each: each.position, reverse=not from_oldest)[:limit]
    bounds = (*wanted.above, *wanted.below)
    if wanted.payout is None:
        sql = _OLDEST_LINES if from_oldest else _NEWEST_LINES
        rows = await books.fetch(sql, wanted.merchant, wanted.currency, wanted.kinds, limit, *bounds)
    else:
        payout = await payout_line(books, wanted.merchant, wanted.payout)
        if payout is None or wanted.currency not in (None, payout.line.currency):
            return []
        kinds = [each for each in wanted.kinds if each != payout.line.kind]
        sql = _OLDEST_LINES_OF_PAYOUT if from_oldest else _NEWEST_LINES_OF_PAYOUT
        rows = await books.fetch(sql, wanted.merchant, payout.line.currency, kinds, limit, *bounds, payout.cycle)
    return [_statement_row(row) for row in rows]


async def totals_before(books: Database | Connection, merchant: str, at_ms: int) -> dict[str, int]:
    """The balance in each currency before `at_ms`. Unlike a page, this reads all the merchant's earlier lines."""
    return {currency: int(net) for currency, net in await books.fetch(_TOTALS_BEFORE, merchant, at_ms, KINDS)}


async def payout_line(books: Database | Connection, merchant: str, payout: str) -> StatementRow | None:
    """The line that debits the payout itself, if the merchant has that payout."""
    found = await find_lines(books, merchant, [line_id(payout)])
    return next((each for each in found if (each.line.kind, each.line.source) == ("payout_instructed", payout)), None)


def _statement_row(row: asyncpg.Record) -> StatementRow:
    at_ms, number, place, id, kind, source, currency, amount, net, tax, available_ms, cycle, payout = row
    line = StatementLine(id, kind, source, currency, at_ms, amount, net, tax, available_ms, cycle is None)
    return StatementRow(line, (at_ms, number, place), cycle, payout)
