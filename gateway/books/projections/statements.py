"""Reads a merchant's statement lines. A page costs the same however long the history is, and however deep it lies."""

from collections.abc import Sequence

import asyncpg
from msgspec import Struct

from gateway.events.statement_line import KINDS, StatementLine, line_id
from gateway.storage.connection import Connection
from gateway.storage.database import Database

END_MS = 2**62

LinePosition = tuple[int, int, int]  # a line's time, its transaction's number, and its place in that

_COLUMNS = "at_ms, number, place, id, kind, source, currency, amount, net, tax, available_ms, cycle"
# The payout that took a line is the first one after its cycle began.
_SHOWN = f"""
SELECT {_COLUMNS}, (
    SELECT payout FROM merchant_payout_marks AS mark
    WHERE mark.merchant = $1 AND mark.currency = found.currency AND mark.number > found.cycle
      AND found.kind <> 'payout_instructed'
    ORDER BY mark.number LIMIT 1)
"""
# No index can serve a comparison in this form, which leaves the planner only the one that is meant.
_BY_IDS = f"{_SHOWN} FROM merchant_lines AS found WHERE id = ANY($2::text[]) AND merchant IS NOT DISTINCT FROM $1"
_STREAM = """hashtextextended(merchant || currency || kind, {})
           = hashtextextended($1 || balance.currency || wanted.kind, {})"""
_OF_MERCHANT = _STREAM.format(-1, -1)
_OF_PAYOUT = _STREAM.format("cycle", "$11") + " AND cycle IS NOT NULL"
# Hashes could collide, so what is found is checked. That comes after the limit, where it cannot mislead the planner.
_CHECKED = "(line.merchant, line.currency, line.kind) IS NOT DISTINCT FROM ($1, balance.currency, wanted.kind)"
_PAGE = f"""
{_SHOWN} FROM (
    SELECT line.* FROM merchant_balances AS balance, unnest($3::text[]) AS wanted (kind), LATERAL (
        SELECT * FROM merchant_lines
        WHERE {{scope}} AND (at_ms, number, place) > ($5, $6, $7) AND (at_ms, number, place) < ($8, $9, $10)
        ORDER BY {{order}} LIMIT $4
    ) AS line
    WHERE balance.merchant = $1 AND balance.currency = coalesce($2, balance.currency) AND {_CHECKED}
    ORDER BY {{order}} LIMIT $4
) AS found ORDER BY {{order}}
"""
_BEFORE = f"""
SELECT balance.currency, sum(net) FROM merchant_balances AS balance, unnest($3::text[]) AS wanted (kind), LATERAL (
    SELECT * FROM merchant_lines WHERE {_OF_MERCHANT} AND at_ms < $2 OFFSET 0
) AS line WHERE balance.merchant = $1 AND {_CHECKED} GROUP BY 1
"""


class StatementRow(Struct, frozen=True, gc=False):
    line: StatementLine
    position: LinePosition
    cycle: int | None  # shared by the lines of one payout, and by that payout's own
    payout: str | None  # the one that took it


class StatementFilter(Struct, frozen=True):
    merchant: str
    currency: str | None = None
    kinds: Sequence[str] = KINDS
    above: LinePosition = (0, 0, 0)  # both ends are left out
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
    return [_statement_row(row) for row in await books.fetch(_BY_IDS, merchant, ids)]


async def list_lines(
    books: Database | Connection, wanted: StatementFilter, limit: int, *, from_oldest: bool
) -> list[StatementRow]:
    """The lines nearest to one end of the selection, that end's first."""
    if wanted.source is not None:
        both = await find_lines(books, wanted.merchant, [line_id(wanted.source), line_id(wanted.source, reversal=True)])
        return sorted(filter(wanted.matches, both), key=lambda each: each.position, reverse=not from_oldest)[:limit]
    currency, kinds, cycle = wanted.currency, wanted.kinds, []
    if wanted.payout is not None:
        own = await payout_line(books, wanted.merchant, wanted.payout)
        if own is None or currency not in (None, own.line.currency):
            return []
        currency, kinds, cycle = own.line.currency, [each for each in kinds if each != own.line.kind], [own.cycle]
    sql = page_query(by_payout=bool(cycle), from_oldest=from_oldest)
    rows = await books.fetch(sql, wanted.merchant, currency, kinds, limit, *wanted.above, *wanted.below, *cycle)
    return [_statement_row(row) for row in rows]


async def totals_before(books: Database | Connection, merchant: str, at_ms: int) -> dict[str, int]:
    """In each currency. Unlike the rest, this reads all the merchant's earlier lines."""
    return {currency: int(net) for currency, net in await books.fetch(_BEFORE, merchant, at_ms, KINDS)}


async def payout_line(books: Database | Connection, merchant: str, payout: str) -> StatementRow | None:
    found = await find_lines(books, merchant, [line_id(payout)])
    return next((each for each in found if (each.line.kind, each.line.source) == ("payout_instructed", payout)), None)


def page_query(*, by_payout: bool, from_oldest: bool) -> str:
    order = "at_ms, number, place" if from_oldest else "at_ms DESC, number DESC, place DESC"
    return _PAGE.format(scope=_OF_PAYOUT if by_payout else _OF_MERCHANT, order=order)


def _statement_row(row: asyncpg.Record) -> StatementRow:
    at_ms, number, place, id, kind, source, currency, amount, net, tax, available_ms, cycle, payout = row
    line = StatementLine(id, kind, source, currency, at_ms, amount, net, tax, available_ms, cycle is None)
    return StatementRow(line, (at_ms, number, place), cycle, payout)
